"""Running a check so that it tells of each test, and again where a failure may be chance."""

import shlex
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

from prefect_gitea.verify.context import CheckContext
from prefect_gitea.verify.output import read_go_events, read_junit
from prefect_gitea.verify.results import Results
from prefect_gitea.verify.runners import Invocation, read_output, recognise
from prefect_gitea.verify.tree import undoing
from prefect_gitea.workspace.codemap.languages import Sources
from prefect_gitea.workspace.patch import Patch, version_of
from prefect_gitea.workspace.sandbox.shell import TIMED_OUT, Outcome

REPORT_BYTES = 100_000_000
RERUNS = 2


@dataclass(frozen=True)
class CheckRun:
    """How one run of a check ended."""

    outcome: Outcome
    results: Results = field(default_factory=Results)
    seconds: float = 0
    flaky: tuple[str, ...] = ()
    """What failed in an earlier run on the same tree, and not in this one."""
    rewritten: frozenset[str] = frozenset()
    """Of the files that were undone for it, those that it changed again."""

    @property
    def failures(self) -> set[str]:
        """The failing tests, or the command itself if it fails and names none."""
        return set(self.results.failed) or (set() if self.outcome.ok else {self.outcome.command})


@dataclass(frozen=True)
class Check:
    """A command that judges the workspace."""

    context: CheckContext
    command: str
    detected: bool = False
    """It is the agent's own choice, so it may be told to go on after a failure."""
    limit: float | None = None
    """Seconds, fewer than `--timeout`."""
    without: Patch = ()
    """What is undone while it runs."""

    @cached_property
    def invocation(self) -> Invocation | None:
        return recognise(self.command, self.context.workspace.root)

    def once(self) -> CheckRun:
        """Run the command alone, and remove whatever it leaves behind."""
        workspace, report = self.context.workspace, f"report-{uuid.uuid4().hex}"
        command = self.command
        if self.invocation:
            command = self.invocation.reporting(
                f"{workspace.shell.scratch}/{report}", self.detected
            )
        trial = self._trial(command, report)
        if "unrecognized arguments: --junitxml" in trial.outcome.output:  # its plugin is off
            return self._trial(self.command, report)
        return trial

    def confirmed(self, trial: CheckRun, known: Collection[str] = ()) -> CheckRun:
        """Run again while a failure is new, to tell flaky tests. `known` ones need not repeat.

        A test that passes alone may still fail after another, so only the whole check clears it.
        """
        seen = set(known)
        for _ in range(RERUNS):
            if trial.outcome.timed_out or not (doubtful := trial.failures - seen):
                break
            seen |= doubtful
            self.context.step("Running what failed again")
            if self._fail_alone(doubtful) or (again := self.once()).outcome.timed_out:
                break
            trial = again
        return replace(trial, flaky=tuple(sorted(seen - set(known) - trial.failures)))

    def _fail_alone(self, tests: set[str]) -> bool:
        files = set(self.context.workspace.snapshot.files())
        named = self.command not in tests
        part = (
            self.invocation.for_tests(sorted(tests), files) if self.invocation and named else None
        )
        return bool(part and replace(self, command=part).once().failures >= tests)

    def _trial(self, command: str, report: str) -> CheckRun:
        workspace = self.context.workspace
        with workspace.attempts.open(None, checking=True):
            for change in sorted(self.without, key=lambda change: bool(change.before)):
                undoing(self.context, change).apply(workspace.root)
            undone = {each.path: version_of(workspace.root / each.path) for each in self.without}
            started = time.monotonic()
            outcome = workspace.test(_within(self.limit, command))
            seconds = time.monotonic() - started
            rewritten = frozenset(
                each.path
                for each in self.without
                if version_of(workspace.root / each.path) != undone[each.path]
            )
        outcome = outcome.model_copy(update={"command": self.command})
        if self.limit and seconds >= self.limit and not outcome.ok:
            outcome = outcome.model_copy(update={"timed_out": True, "exit_code": TIMED_OUT})
        return CheckRun(*self._read(outcome, report), seconds, rewritten=rewritten)

    def _read(self, outcome: Outcome, report: str) -> tuple[Outcome, Results]:
        workspace = self.context.workspace
        written = Sources(workspace.shell.scratch_on_host).read(report, REPORT_BYTES)
        if written:
            (workspace.shell.scratch_on_host / report).unlink()
        if written.startswith(b"<"):
            here = written.replace(bytes(workspace.shell.root) + b"/", b"")
            # The report's name differs in each run, and the output goes into cached prompts.
            lines = (line for line in outcome.output.split("\n") if report not in line)
            shown = outcome.model_copy(update={"output": "\n".join(lines)})
            return shown, read_junit(here, workspace.snapshot.files())
        if written:
            results, text = read_go_events(written.decode(errors="replace"))
            return outcome.model_copy(update={"output": outcome.output + text[-20_000:]}), results
        whole = workspace.shell.whole_output(outcome)
        return outcome, read_output(whole.replace(f"{workspace.shell.root}/", ""))


def _within(seconds: float | None, command: str) -> str:
    """Wrap `command` in a shell that ends after `seconds`, with all that it started."""
    if not seconds:
        return command
    return f'(sleep {seconds:.3f}; kill -KILL $$) & "$0" -c {shlex.quote(command)}; exit $?'
