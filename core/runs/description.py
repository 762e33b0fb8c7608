"""Bringing a pull request's description up to date, and keeping what people added to it.

A hidden last line lists a fingerprint of each line that the agent wrote, and of its title. Any
other line is a person's, wherever it stands.
"""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from prefect_gitea.digest import digest
from prefect_gitea.markdown import MARK

CHECK = "### Check"
"""The heading that ends the summary."""
REMAINING = "### Still to do"
"""The heading of the last section, in a pull request that does only a part of its goal."""
_MARKER = re.compile(rf"<!-- {MARK}:description:1 ([0-9a-f ]*)-->")
_UNMARKED = re.compile(r"^### Goal\n.*^Tokens: [^\n]*(?:\n+Closes #\d+)?", re.MULTILINE | re.DOTALL)
_ISSUE = re.compile(r"(?:Closes|Part of) #(\d+)")
_TICKED = re.compile(r"^( *[-*] )\[[xX]\]")


@dataclass(frozen=True)
class _Lines:
    above: list[str]
    ours: list[str]
    below: list[str]


def described(
    summary: str, rest: str, before: str = "", title: str = "", keep_remaining: bool = False
) -> str:
    """Return the description to put in place of `before`. With no summary, the old one stays.

    `title` is the pull request's, if the agent wrote it. The issue is closed once nothing remains.
    """
    old = _sorted(before.replace("\r\n", "\n"))
    if not summary and CHECK in old.ours:
        summary = "\n".join(old.ours[: len(old.ours) - 1 - old.ours[::-1].index(CHECK)]).strip()
    _, remained, old_issue = _ending(old.ours)
    evidence, remaining, issue = _ending(rest.split("\n"))
    remaining, issue = remained if keep_remaining else remaining, issue or old_issue
    reference = issue and f"{'Part of' if remaining else 'Closes'} #{issue}"
    ticked = {_unticked(line): line for line in old.ours if _TICKED.match(line)}
    text = "\n\n".join(filter(None, [summary, evidence, remaining, reference]))
    ours = [ticked.get(line, line) for line in text.split("\n")]
    prints = [*map(_fingerprint, ours), *([_title_print(title)] if title else [])]
    marker = f"<!-- {MARK}:description:1 {' '.join(prints)} -->"
    parts = (old.above, ours, old.below, [marker])
    return "\n\n".join(filter(None, ("\n".join(part).strip("\n") for part in parts)))


def notes_title(body: str, title: str) -> bool:
    """Tell whether the description was written together with this title."""
    return any(_title_print(title) in marker.split() for marker in _MARKER.findall(body))


def _ending(lines: list[str]) -> tuple[str, str, str]:
    """Split the agent's text into its main part, the section on what remains, and the issue."""
    issue = _ISSUE.fullmatch(lines[-1]) if lines else None
    lines = lines[:-1] if issue else lines
    headings = [n for n, line in enumerate(lines) if line in (CHECK, REMAINING)]
    start = headings[-1] if headings and lines[headings[-1]] == REMAINING else len(lines)
    main, remaining = ("\n".join(part).strip() for part in (lines[:start], lines[start:]))
    return main, remaining, issue[1] if issue else ""


def _title_print(title: str) -> str:
    return digest(title)[:8]  # Longer than a line's, so that it matches none.


def _sorted(body: str) -> _Lines:
    if markers := _MARKER.findall(body):
        written, body = markers[-1].split(), _MARKER.sub("", body)
    else:  # Descriptions from before the marker have one fixed form.
        found = _UNMARKED.search(body)
        written = list(map(_fingerprint, found[0].split("\n"))) if found else []
    lines = body.split("\n")
    matcher = SequenceMatcher(None, written, list(map(_fingerprint, lines)), autojunk=False)
    blocks = [range(start, start + size) for _, start, size in matcher.get_matching_blocks()]
    ours = [n for block in blocks if any(lines[n] for n in block) for n in block]
    first, taken = min(ours, default=len(lines)), set(ours)
    below = [line for n, line in enumerate(lines) if n > first and n not in taken]
    return _Lines(lines[:first], [lines[n] for n in ours], below)


def _unticked(line: str) -> str:
    return _TICKED.sub(r"\1[ ]", line)


def _fingerprint(line: str) -> str:
    return digest(_unticked(line.rstrip()))[:5] if line.strip() else "0"
