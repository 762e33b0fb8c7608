"""A run as the user sees it: live on a terminal, one line an event when piped."""

import re
import sys
import threading
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from prefect_gitea.errors import StoppedError
from prefect_gitea.events import (
    Committing,
    Event,
    Finished,
    NodeChanged,
    Notice,
    PlanOutline,
    PlanReady,
    Step,
    TextStreamed,
)
from prefect_gitea.frontend import Frontend
from prefect_gitea.result import Result
from prefect_gitea.settings import Settings

MARKS = {
    "completed": ("✓", "green"),
    "cached": ("✓", "cyan"),
    "failed": ("✗", "red"),
    "skipped": ("-", "yellow"),
}
DECISIONS = {"y": True, "yes": True, "ok": True, "n": False, "no": False}
DIFF_LINES = 400
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str, style: str = "") -> Text:
    """Text from a model or a command, with no markup and no control sequence in it."""
    return Text(_CONTROLS.sub("", text), style=style)


class Terminal(Frontend):
    """The command line's frontend. Progress goes to stderr, so stdout holds only a result."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.console = Console(stderr=True, highlight=False, soft_wrap=True)
        self.interactive = not settings.ci and sys.stdin.isatty() and sys.stderr.isatty()
        self.result: Result | None = None
        self._animated = sys.stderr.isatty() and not settings.ci
        self._busy: dict[str | None, Spinner] = {}
        self._diffs: list[list[str]] = []
        self._live: Live | None = None
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._still()

    def show(self, event: Event) -> None:
        match event:
            case Notice(text):
                self._print(text)
            case Step(text):
                self._spin(None, text)
            case TextStreamed(text):
                self._still()
                print(plain(text), end="", flush=True)
            case PlanReady(plan):
                self._print_plan(plan)
            case Committing(diff):
                self._print_diff(diff)
            case NodeChanged(name, state) if state in MARKS:
                self._spin(name, "")
                mark, colour = MARKS[state]
                self._print(f"{mark} {name} {state}", colour)
            case NodeChanged(name, state):
                self._spin(name, f"{name} {state}")
            case Finished(result):
                self.result = result
                self._still()

    def confirm(self, question: str) -> bool:
        """Ask for yes or no. Enter alone is no answer, since either one may lose work."""
        while (answer := self._read(f"{question} [y/n]")) is not None:
            if answer.lower().startswith(("y", "n")):
                return answer.lower().startswith("y")
        raise StoppedError("The question was not answered.")

    def discuss(self, question: str) -> bool | str:
        while (answer := self._read(f"{question} [y/n, or say what to change]")) is not None:
            if answer:
                return DECISIONS.get(answer.lower().rstrip(".!"), answer)
        raise StoppedError("The question was not answered.")

    def ask(self, question: str) -> str:
        return (self.interactive and self._read(question)) or ""

    def _read(self, question: str) -> str | None:
        with self._lock:
            self._still()
            try:
                return self.console.input(plain(f"{question} ", "bold")).strip()
            except EOFError:
                return None

    def _print(self, text: str, style: str = "") -> None:
        self.console.print(plain(text, style))

    def _print_plan(self, plan: PlanOutline) -> None:
        table = Table("node", "kind", "after", "does", "check", box=None, header_style="dim")
        for node in plan.nodes:
            does = node.does + (f" ({', '.join(node.files)})" if node.files else "")
            cells = (node.id, node.kind, ", ".join(node.depends_on), does, node.validation or "")
            table.add_row(*map(plain, cells))
        for column in table.columns:
            column.overflow = "fold"
        self._print(f"Plan: {plan.title or ''}", "bold")
        if self._animated:
            self.console.print(table, soft_wrap=False)
        if self.interactive and plan.summary:
            self._print(plan.summary)
        for node in plan.nodes:
            if node.diff:
                self._print_diff(node.diff)
        if plan.verify:
            self._print(f"Then: {plan.verify}")

    def _print_diff(self, diff: str) -> None:
        """Show a diff to whoever is at the terminal, unless they have just read the same lines."""
        lines = diff.splitlines()
        edits = [text for text in lines if text.startswith(("+", "-"))]
        if not self.interactive or edits in self._diffs:
            return
        self._diffs.append(edits)
        for text in lines[:DIFF_LINES]:
            self._print(text, {"+": "green", "-": "red"}.get(text[:1], "dim"))
        if more := lines[DIFF_LINES:]:
            self._print(f"… and {len(more):,} more lines, in these files:")
            self._print("\n".join(t for t in more if t.startswith("diff --git")) or "the last one")

    def _spin(self, key: str | None, text: str) -> None:
        with self._lock:
            self._busy.pop(key, None)
            if text and not self._animated:
                self._print(text)
            elif text:
                self._busy[key] = Spinner("dots", plain(text))
            if not self._busy:
                self._still()
            elif not self._live:
                self._live = Live(console=self.console, get_renderable=self._view, transient=True)
                self._live.start()

    def _view(self) -> RenderableType:
        return Group(*self._busy.copy().values())

    def _still(self) -> None:
        with self._lock:
            self._busy.pop(None, None)
            if self._live:
                self._live.stop()
                self._live = None
