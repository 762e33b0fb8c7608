"""The pull request's text and the commit message, from the plan and the recorded results."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prefect_gitea.checks.verdict import Verdict, listed
from prefect_gitea.llm.messages import Usage
from prefect_gitea.markdown import LISTED, LONGEST_TEXT, code, fenced, inert, line
from prefect_gitea.nodes.entries import NodeEnded
from prefect_gitea.plan.graph import Plan, describe
from prefect_gitea.run.commit_message import commit_message, without_directives
from prefect_gitea.run.description import CHECK
from prefect_gitea.run.entries import Opened
from prefect_gitea.safety.hidden import visible
from prefect_gitea.workspace.patch import Patch

DRAWN = 40
LONGEST_TITLE = 255
"""Gitea's limit for a pull request."""
_HEADING = re.compile(r"^#{1,6} +(.+)", re.MULTILINE)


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
    refused: Sequence[str] = ()
    """The hosts that commands or `web_fetch` were not allowed to reach."""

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
        """The plan's own account. The template follows it, if the account ignores that."""
        opened, said = self.opened, inert(self.plan.summary or "", page=True)
        if not said:
            said = inert(opened.title if opened.issue else opened.goal)
        form = inert(visible(self.template), page=True)
        parts = _HEADING.findall(form) or form.split("\n")
        follows = any(part.strip("-*[] ").lower() in said.lower() for part in parts if part)
        return said if follows or not form else f"{said}\n\n{form}"

    def evidence(self, warning: str = "") -> str:
        """What follows the summary: the check, and folded away, how the change was made."""
        usage, link = self.usage, f" · [Flow run]({self.run_url})" if self.run_url else ""
        drawn = any(self.plan.parents().values()) and len(self.plan.nodes) <= DRAWN
        files = listed(self.verdict.files)
        parts = [
            CHECK,
            warning and f"**{warning}**",
            self.verification(),
            self.verdict.test_changes(),
            refusals(self.refused),
            files and not self.plan.summary and f"This changes {files}.",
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


def refusals(hosts: Sequence[str]) -> str:
    """A sentence on the hosts that were refused, if any were."""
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
