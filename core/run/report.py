"""The pull request's text and the commit message, from the plan and the recorded results."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prefect_gitea.checks.verdict import Verdict, listed
from prefect_gitea.llm.messages import Usage
from prefect_gitea.markdown import LISTED, code, fenced, inert, line
from prefect_gitea.nodes.entries import NodeEnded
from prefect_gitea.plan.graph import Plan, describe
from prefect_gitea.run.description import CHECK
from prefect_gitea.run.entries import Opened
from prefect_gitea.safety.hidden import visible, without_invisible
from prefect_gitea.workspace.patch import Patch

DRAWN = 40
COMMIT_BODY = 3000
_CLOSING = re.compile(r"\b(clos|fix|resolv|reopen)(\w*:?\s+[\w./-]*)[#!](?=\d)", re.IGNORECASE)
_HEADING = re.compile(r"^#{1,6} +(.+)", re.MULTILINE)
_NOT_PROSE = re.compile(
    r"^```.*?^```|^(?:#{1,6} | *[-*] \[[ xX]\])[^\n]*", re.MULTILINE | re.DOTALL
)


@dataclass(frozen=True)
class Report:
    opened: Opened
    plan: Plan
    endings: Mapping[str, NodeEnded]
    verdict: Verdict
    change: Patch
    usage: Usage
    run_url: str | None
    template: str = ""
    """The repository's form for a pull request."""

    @property
    def title(self) -> str:
        """The title, without any "fixes #3": only the run's own issue is ours to close."""
        return _CLOSING.sub(r"\1\2", line(self.plan.title or "") or line(self.opened.title))

    def commit_message(self, credit: str | None = None) -> str:
        """The title, and the summary as plain paragraphs. `credit` is a name and an address."""
        text = _NOT_PROSE.sub("", without_invisible(self.plan.summary or "")).replace("**", "")
        paragraphs = [_wrapped(each) for each in re.split(r"\n\s*\n", text) if each.strip()]
        while len(paragraphs) > 1 and sum(map(len, paragraphs)) > COMMIT_BODY:
            paragraphs.pop()
        if not paragraphs and self.change:
            paths = [change.path for change in self.change]
            more = f" and {len(paths) - 8} more files" if paths[8:] else ""
            paragraphs = [_wrapped(f"This changes {', '.join(map(line, paths[:8]))}{more}.")]
        parts = [self.title, *paragraphs, *([f"Co-authored-by: {credit}"] if credit else [])]
        return _CLOSING.sub(r"\1\2", "\n\n".join(parts))

    def verification(self) -> str:
        return self.verdict.summary(sum(bool(node.validation) for node in self.plan.nodes))

    def summary(self) -> str:
        """The plan's own account. The template follows it, if the account ignores that."""
        opened, said = self.opened, inert(self.plan.summary or "", page=True)
        if not said:
            goal = inert(opened.title if opened.issue else opened.goal)
            paths = listed([change.path for change in self.change])
            said = f"{goal}\n\nThis changes {paths}." if paths else goal
        form = inert(visible(self.template), page=True)
        parts = _HEADING.findall(form) or form.split("\n")
        follows = any(part.strip("-*[] ").lower() in said.lower() for part in parts if part)
        return said if follows or not form else f"{said}\n\n{form}"

    def evidence(self, warning: str = "") -> str:
        """What follows the summary: the check, and folded away, how the change was made."""
        usage, link = self.usage, f" · [Flow run]({self.run_url})" if self.run_url else ""
        drawn = any(self.plan.parents().values()) and len(self.plan.nodes) <= DRAWN
        parts = [
            CHECK,
            warning and f"**{warning}**",
            self.verification(),
            self.verdict.test_changes(),
            "<details><summary>How it was made</summary>",
            drawn and _mermaid(self.plan),
            self.plan.nodes and _table(self._rows()),
            f"Tokens: {usage.input_tokens:,} input, {usage.output_tokens:,} output, "
            f"{usage.cached_tokens:,} cached{link}",
            "</details>",
            self.opened.issue and f"Closes #{self.opened.issue}",
        ]
        return "\n\n".join(str(part) for part in parts if part)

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


def _wrapped(paragraph: str) -> str:
    """A paragraph at git's usual width. Each item of a list keeps a line of its own."""
    items = re.split(r"\n(?= *[-*] )", paragraph[:COMMIT_BODY].strip())
    wrapper = textwrap.TextWrapper(72, break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(" ".join(item.split())) for item in items)


def _mermaid(plan: Plan) -> str:
    names = {node.id: f"n{place}" for place, node in enumerate(plan.nodes)}
    labels = {name: re.sub(r"[^\w .-]", lambda c: f"#{ord(c[0])};", name) for name in names}
    boxes = [f'{names[name]}["{labels[name]}"]' for name in names]
    edges = [f"{names[p]} --> {names[n]}" for n, parents in plan.parents().items() for p in parents]
    return fenced("\n  ".join(["flowchart LR", *boxes, *edges]), "mermaid")


def _table(rows: Sequence[Sequence[str]]) -> str:
    escaped = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)
