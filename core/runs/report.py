"""The pull request's text and the commit message, from the plan and the recorded results.

Git, Gitea and CI servers all obey certain words in a message. A pull request's title and
description can become one too, in a squash merge.
"""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.llm.messages import Usage
from prefect_gitea.markdown import LISTED, LONGEST_PAGE, LONGEST_TEXT, code, fenced, inert, line
from prefect_gitea.runs.description import CHECK, REMAINING
from prefect_gitea.runs.entries import NodeEnded, RunOpened
from prefect_gitea.runs.plan.graph import Plan, describe
from prefect_gitea.safety.hidden import visible, without_invisible
from prefect_gitea.verify.verdict import Verdict, listed
from prefect_gitea.workspace.codemap.code_map import CodeMap
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.patch import Patch

WIDTH = 72
_CLOSES = r"\b((?:clos|fix|resolv|reopen)\w*:?\s+)"
_CI_SWITCHES = (
    (r"\[(\s*(?:skip[\w\s-]{2,30}|[\w\s-]{2,30}skip|no[\s_-]+ci)\s*)\]", r"(\1)"),
    (r"\*+(NO_CI)\*+", r"\1"),
)
_DIRECTIVES = (
    *_CI_SWITCHES,
    (rf"{_CLOSES}([\w./-]*)[#!](?=\d)", r"\1\2"),
    (rf"{_CLOSES}(https?://\S+/(?:issues|pulls)/\d+)", r"\1<\2>"),
    (r"(?<![\w`])@(?:\d+(?:[.,]\d+)?[wdhm])+\b", r"`\g<0>`"),  # time spent on an issue
    (r"\A(?:fixup|squash|amend)!", r"`\g<0>`"),
    (r"(?<=\n)( *)(\w+(?:-\w+)+ ?:|(?-i:BREAKING CHANGE:))(?=\s|true)", r"\1`\2`"),  # a trailer
)
_FENCED = re.compile(r"(^```.*?^```)", re.MULTILINE | re.DOTALL)
_FORM = re.compile(r"^(?:#{1,6} | *[-*] \[[ xX]\]).*", re.MULTILINE)

DRAWN = 40
LONGEST_PART = 300
SHORT_ID = 10
"""Gitea links an id of this length to its commit."""
LONGEST_TITLE = 255
"""Gitea's limit for a pull request."""
_HEADING = re.compile(r"^#{1,6} +(.+)", re.MULTILINE)

TEMPLATES = [f"{folder}pull_request_template.md" for folder in ("", ".gitea/", ".github/")]
"""Where Gitea looks, in its order."""
TEMPLATE_TOKENS = 600
SUBJECTS = 4


def commit_message(title: str, summary: str, credit: str | None = None) -> str:
    """Write the summary as plain paragraphs under the title. `credit` is a name and an address."""
    parts = [title]
    text = "\n".join(without_invisible(summary)[:LONGEST_PAGE].splitlines())
    for number, part in enumerate(_FENCED.split(text)):
        prose = re.split(r"\n\s*\n", _FORM.sub("", part).replace("**", ""))
        parts += [part] if number % 2 else [_wrapped(each) for each in prose if each.strip()]
    message = without_directives("\n\n".join(parts))
    return f"{message}\n\nCo-authored-by: {credit}" if credit else message


def without_directives(text: str) -> str:
    """Respell what would switch CI off, close an issue, log time, squash, or act as a trailer."""
    return _respelled(text, _DIRECTIVES)


def without_ci_switches(text: str) -> str:
    """Respell `[skip ci]` and its like, which count even inside code."""
    return _respelled(text, _CI_SWITCHES)


def _respelled(text: str, rules: tuple[tuple[str, str], ...]) -> str:
    for pattern, spelling in rules:
        text = re.sub(pattern, spelling, text, flags=re.IGNORECASE)
    return text


def _wrapped(paragraph: str) -> str:
    """Wrap a paragraph at git's usual width. Each item of a list keeps a line of its own."""
    items = re.split(r"\n(?= *[-*] )", paragraph.strip())
    wrapper = textwrap.TextWrapper(WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(" ".join(item.split())) for item in items)


@dataclass(frozen=True)
class Report:
    opened: RunOpened
    plan: Plan
    endings: Mapping[str, NodeEnded]
    verdict: Verdict
    change: Patch
    usage: Usage
    run_url: str | None
    template: str = ""
    """The repository's form for a pull request."""
    refused: Sequence[str] = ()
    """The hosts that commands or `web_fetch` were not allowed to reach."""
    models: str = ""
    """Which model did what, where there were several."""
    commits: Sequence[tuple[str, str]] = ()
    """The id and the subject of each commit of the branch, oldest first."""

    @property
    def subject(self) -> str:
        """The model's title, or else the issue's or the goal's."""
        return line(self.plan.title or "", LONGEST_TEXT) or line(self.opened.title, LONGEST_TEXT)

    @property
    def title(self) -> str:
        """The pull request's title, with no "fixes #3": only the run's issue is ours to close."""
        title = without_directives(self.subject)
        if len(title) <= LONGEST_TITLE:
            return title
        return f"{title[: LONGEST_TITLE - 1].rsplit(' ', 1)[0]}…"

    def commit_message(self, credit: str | None = None) -> str:
        paths = [line(change.path) for change in self.change[:8]]
        more = f" and {len(self.change) - 8} more files" if self.change[8:] else ""
        files = f"This changes {', '.join(paths)}{more}." if paths else ""
        return commit_message(self.subject, self.plan.summary or files, credit)

    def verification(self) -> str:
        return self.verdict.summary(sum(bool(node.validation) for node in self.plan.nodes))

    def summary(self) -> str:
        """Return the plan's own account. The template follows it, if the account ignores that."""
        opened, said = self.opened, inert(self.plan.summary or "", page=True)
        if not said:
            said = inert(opened.title if opened.issue else opened.goal)
        form = inert(visible(self.template), page=True)
        parts = _HEADING.findall(form) or form.split("\n")
        follows = any(part.strip("-*[] ").lower() in said.lower() for part in parts if part)
        return said if follows or not form else f"{said}\n\n{form}"

    def evidence(self, warning: str = "") -> str:
        """Return what follows the summary: the check, and folded away, how the change was made."""
        usage, link = self.usage, f" · [Flow run]({self.run_url})" if self.run_url else ""
        drawn = any(self.plan.parents().values()) and len(self.plan.nodes) <= DRAWN
        files = listed(self.verdict.files)
        remaining = self.remaining()
        parts = [
            CHECK,
            warning and f"**{warning}**",
            self.verification(),
            _table(self.verdict.table()),
            self.verdict.test_changes(),
            refusals(self.refused),
            self.models,
            files and not self.plan.summary and f"This changes {files}.",
            self._commit_list(),
            "<details><summary>How it was made</summary>",
            drawn and _mermaid(self.plan),
            self.plan.nodes and _table(self._rows()),
            f"Tokens: {usage.input_tokens:,} input, {usage.output_tokens:,} output, "
            f"{usage.cached_tokens:,} cached{link}",
            "</details>",
            remaining and f"{REMAINING}\n\n{remaining}",
            self.opened.issue and f"{'Part of' if remaining else 'Closes'} #{self.opened.issue}",
        ]
        return "\n\n".join(str(part) for part in parts if part)

    def remaining(self) -> str:
        """List the parts of the goal that are left for later."""
        parts = (inert(line(part, LONGEST_PART)) for part in (self.plan.remaining or ())[:LISTED])
        return "\n".join(f"- {part}" for part in parts if part)

    def _commit_list(self) -> str:
        rows = [
            f"{number}. {name[:SHORT_ID]} {inert(line(subject, LONGEST_TITLE))}"
            for number, (name, subject) in enumerate(self.commits[:LISTED], 1)
        ]
        more = f"\n\nAnd {len(self.commits) - LISTED:,} more." if self.commits[LISTED:] else ""
        return "### Commits\n\n" + "\n".join(rows) + more if rows[1:] else ""

    def _rows(self) -> list[Sequence[str]]:
        rows: list[Sequence[str]] = [
            ("Node", "Kind", "Step", "Validation", "Attempts"),
            ["---"] * 5,
        ]
        for node in self.plan.nodes[:LISTED]:
            ended = self.endings[node.id]
            step = code(ended.command or describe(node), 100)
            check = code(node.validation, 100) if node.validation else ""
            rows.append((code(node.id), node.kind, step, check, str(ended.attempts)))
        if more := self.plan.nodes[LISTED:]:
            rows.append((f"and {len(more)} more", "", "", "", ""))
        return rows


def refusals(hosts: Sequence[str]) -> str:
    """Return a sentence on the hosts that were refused, if any were."""
    if not hosts:
        return ""
    return f"The network refused {', '.join(map(code, hosts))}. `--allow-host` allows a host."


def _mermaid(plan: Plan) -> str:
    names = {node.id: f"n{place}" for place, node in enumerate(plan.nodes)}
    labels = {name: re.sub(r"[^\w .-]", lambda c: f"#{ord(c[0])};", name) for name in names}
    boxes = [f'{names[name]}["{labels[name]}"]' for name in names]
    edges = [f"{names[p]} --> {names[n]}" for n, parents in plan.parents().items() for p in parents]
    return fenced("\n  ".join(["flowchart LR", *boxes, *edges]), "mermaid")


def _table(rows: Sequence[Sequence[str]]) -> str:
    escaped = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)


@dataclass(frozen=True)
class RepositoryStyle:
    template: str
    subjects: list[str]
    """Those of the latest commits, if there are enough to show a style."""

    @classmethod
    def of(cls, code_map: CodeMap, git: Git) -> Self:
        paths = {path.lower(): path for path in code_map.paths()}
        texts = (code_map.text(paths[name]) for name in TEMPLATES if name in paths)
        template = next(filter(None, texts), "")
        if template.startswith("---\n"):
            template = template.partition("\n---\n")[2]
        log = ("log", f"-{SUBJECTS}", "--no-merges", "--no-show-signature", "--format=%s")
        subjects = [line(each, 120) for each in git.run(*log, check=False).splitlines()]
        return cls(clip_tokens(template.strip(), TEMPLATE_TOKENS), subjects if subjects[1:] else [])
