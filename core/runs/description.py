"""Bringing a pull request's description up to date, and keeping what people added to it.

A hidden last line lists a fingerprint of each line that the agent wrote. Any other line is a
person's, wherever it stands.
"""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from prefect_gitea.digest import digest
from prefect_gitea.markdown import MARK

CHECK = "### Check"
"""The heading that ends the summary."""
_MARKER = re.compile(rf"<!-- {MARK}:description:1 ([0-9a-f ]*)-->")
_UNMARKED = re.compile(r"^### Goal\n.*^Tokens: [^\n]*(?:\n+Closes #\d+)?", re.MULTILINE | re.DOTALL)
_CLOSES = re.compile(r"Closes #\d+")
_TICKED = re.compile(r"^( *[-*] )\[[xX]\]")


@dataclass(frozen=True)
class _Lines:
    above: list[str]
    ours: list[str]
    below: list[str]


def described(summary: str, rest: str, before: str = "") -> str:
    """Return the description to put in place of `before`. With no summary, the old one stays."""
    old = _sorted(before.replace("\r\n", "\n"))
    if not summary and CHECK in old.ours:
        summary = "\n".join(old.ours[: len(old.ours) - 1 - old.ours[::-1].index(CHECK)]).strip()
    closes = [line for line in old.ours[-1:] if _CLOSES.fullmatch(line)]
    closes = [] if _CLOSES.fullmatch(rest.rpartition("\n")[2]) else closes
    ticked = {_unticked(line): line for line in old.ours if _TICKED.match(line)}
    text = "\n\n".join(filter(None, [summary, rest, *closes]))
    ours = [ticked.get(line, line) for line in text.split("\n")]
    marker = f"<!-- {MARK}:description:1 {' '.join(map(_fingerprint, ours))} -->"
    parts = (old.above, ours, old.below, [marker])
    return "\n\n".join(filter(None, ("\n".join(part).strip("\n") for part in parts)))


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
