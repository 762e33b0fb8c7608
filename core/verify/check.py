"""Running a check so that it tells of each test, and again where a failure may be chance."""

import os
import posixpath
import re
import shlex
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from prefect_gitea.errors import ServiceError
from prefect_gitea.verify.commands import typed
from prefect_gitea.verify.findings import read_findings
from prefect_gitea.verify.output import read_go_events, read_junit
from prefect_gitea.verify.results import Results
from prefect_gitea.verify.runners import Invocation, read_output, recognise
from prefect_gitea.verify.tree import undo
from prefect_gitea.workspace.codemap.languages import Sources
from prefect_gitea.workspace.committed import shown_committed
from prefect_gitea.workspace.patch import Patch, version_of
from prefect_gitea.workspace.recipe import CheckSpec
from prefect_gitea.workspace.sandbox.shell import CANNOT_START, TIMED_OUT, Outcome
from prefect_gitea.workspace.workspace import Workspace

REPORT_BYTES = 100_000_000
RERUNS = 2
NOT_FOUND = 127
NO_NETWORK = "it needs a network"
_MISSING = re.compile(r"(?m)([^\s:]{1,100}): (?:(?:command )?not found|No such file or directory)$")
_OFFLINE = re.compile(
    r"Could not resolve host|Temporary failure in name resolution|Name or service not known"
    r"|\bENOTFOUND\b|\bEAI_AGAIN\b|Network is unreachable|\bdns error\b"
)


@dataclass(frozen=True)
class CheckRun:
    """How one run of a check ended."""

    outcome: Outcome
    results: Results = field(default_factory=Results)
    seconds: float = 0
    flaky: tuple[str, ...] = ()
    """What failed in an earlier run on the same tree, and not in this one."""
    rewritten: frozenset[str] = frozenset()
    """The files of the tree that it changed."""
    unserved: str = ""
    """Why it could not start: a service of its own is missing."""

    @property
    def failures(self) -> set[str]:
        """The failing tests, or the command itself if it fails and names none."""
        return set(self.results.failed) or (set() if self.outcome.ok else {self.outcome.command})

    @property
    def obstacle(self) -> str:
        """What it lacks here, if it failed for that and names no test and no finding."""
        if self.outcome.ok or self.results.failed or self.results.findings:
            return ""
        if self.outcome.exit_code == NOT_FOUND:
            return f"{['a program', *_MISSING.findall(self.outcome.output)][-1]} is not installed"
        return NO_NETWORK if _OFFLINE.search(self.outcome.output) else ""


@dataclass(frozen=True)
class Check:
    """A command that judges the workspace. Its results name files as seen from its folder."""

    workspace: Workspace
    spec: CheckSpec
    step: Callable[[str], None] = lambda _: None
    """Shows what the run is busy with."""
    limit: float | None = None
    """Seconds, fewer than `--timeout`."""
    without: Patch = ()
    """What is undone while it runs."""
    only: tuple[str, ...] = ()
    """The test files that it was cut down to."""

    @cached_property
    def command(self) -> str:
        """What a person would type in the root."""
        return typed(self.spec, self.workspace.config.recipe.env)

    @cached_property
    def invocation(self) -> Invocation | None:
        return recognise(self.spec.command, self.workspace.root / self.spec.folder)

    def inside(self, paths: Iterable[str]) -> list[str]:
        """Name those of the paths that are in its folder, as seen from there."""
        folder = f"{posixpath.normpath(self.spec.folder)}/".removeprefix("./")
        return [path.removeprefix(folder) for path in paths if path.startswith(folder)]

    def runs(self, path: str) -> bool:
        """Tell whether it is known to run this test file."""
        return bool(self.invocation and any(map(self.invocation.runs, self.inside([path]))))

    def for_files(self, paths: Sequence[str]) -> Self | None:
        """Cut it down to those of these test files that it runs. None if it cannot be."""
        own, call = tuple(filter(self.runs, paths)), self.invocation
        part = self._running(call.for_files(self.inside(own))) if call else None
        return part and replace(part, only=own)

    def for_tests(self, names: Collection[str]) -> Self | None:
        """Cut it down to these tests and few others. None if it cannot be."""
        files, call = set(self.inside(self.workspace.snapshot.files())), self.invocation
        return self._running(call.for_tests(sorted(names), files)) if call else None

    def once(self) -> CheckRun:
        """Run the command alone, and remove whatever it leaves behind."""
        report, command = f"report-{uuid.uuid4().hex}", self.spec.command
        if self.invocation:  # A person's command is not told to go on after a failure.
            file = f"{self.workspace.shell.scratch.path}/{report}"
            command = self.invocation.reporting(file, thorough=not self.spec.required)
        try:
            trial = self._trial(command, report)
        except ServiceError as error:
            outcome = Outcome(command=self.command, exit_code=CANNOT_START, output=str(error))
            return CheckRun(outcome, unserved=str(error))
        if "unrecognized arguments: --junitxml" in trial.outcome.output:  # its plugin is off
            return self._trial(self.spec.command, report)
        return trial

    def confirmed(self, trial: CheckRun, known: Collection[str] = ()) -> CheckRun:
        """Run again while a failure is new, to tell flaky tests. `known` ones need not repeat.

        A test that passes alone may still fail after another, so only the whole check clears it.
        A linter's findings are never chance, nor is a missing program or network.
        """
        seen = set(known)
        for _ in range(0 if trial.results.findings or trial.obstacle else RERUNS):
            if trial.outcome.timed_out or not (doubtful := trial.failures - seen):
                break
            seen |= doubtful
            self.step("Running what failed again")
            if self._fail_alone(doubtful) or (again := self.once()).outcome.timed_out:
                break
            trial = again
        return replace(trial, flaky=tuple(sorted(seen - set(known) - trial.failures)))

    def _running(self, command: str | None) -> Self | None:
        spec = self.spec.model_copy(update={"name": command, "command": command})
        return replace(self, spec=spec) if command else None

    def _fail_alone(self, tests: set[str]) -> bool:
        part = None if self.command in tests else self.for_tests(tests)
        return bool(part and part.once().failures >= tests)

    def _trial(self, command: str, report: str) -> CheckRun:
        workspace, snapshot = self.workspace, self.workspace.snapshot
        whole = typed(self.spec.model_copy(update={"command": command}))
        with workspace.attempts.open(None, checking=True):
            undo(workspace, self.without)
            undone = {each.path: version_of(workspace.root / each.path) for each in self.without}
            changed = {*workspace.attempts.kept, *undone}
            with shown_committed(workspace.shell, workspace.root, changed):
                started = time.monotonic()
                outcome = self._run(_within(self.limit, whole))
                seconds = time.monotonic() - started
            had = {p: v for p in snapshot.changed() if (v := snapshot.version(p))} | undone
            rewritten = frozenset(p for p, v in had.items() if version_of(workspace.root / p) != v)
        outcome = outcome.model_copy(update={"command": self.command})
        if self.limit and seconds >= self.limit and not outcome.ok:
            outcome = outcome.model_copy(update={"timed_out": True, "exit_code": TIMED_OUT})
        return CheckRun(*self._read(outcome, report), seconds, rewritten=rewritten)

    def _run(self, command: str) -> Outcome:
        """Run with the check's own variables and services.

        A person's command has those of the recipe, and runs also where a service cannot.
        """
        spec, shell = self.spec, self.workspace.shell
        as_recipe = spec.required and spec.services == self.workspace.config.recipe.services
        outcome = shell.run(
            command,
            env=None if spec.required and not spec.env else spec.env,
            services=None if as_recipe else spec.services,
            offline=spec.offline,
        )
        return outcome.model_copy(update={"output": outcome.output.replace(f"{shell.root}/", "")})

    def _read(self, outcome: Outcome, report: str) -> tuple[Outcome, Results]:
        shell = self.workspace.shell
        here = f"{shell.root / self.spec.folder}/"
        files = self.inside({*self.workspace.snapshot.files(), *(c.path for c in self.without)})
        written = Sources(shell.scratch.on_host).read(report, REPORT_BYTES)
        if written:
            (shell.scratch.on_host / report).unlink()
        if written.startswith(b"<"):
            # The report's name differs in each run, and the output goes into cached prompts.
            lines = (line for line in outcome.output.split("\n") if report not in line)
            shown = outcome.model_copy(update={"output": "\n".join(lines)})
            return shown, read_junit(written.replace(os.fsencode(here), b""), sorted(files))
        if written:
            results, text = read_go_events(written.decode(errors="replace"))
            return outcome.model_copy(update={"output": outcome.output + text[-20_000:]}), results
        whole = shell.whole_output(outcome).replace(here, "").replace(f"{shell.root}/", "")
        results = read_output(whole)
        if outcome.ok or results.failed:
            return outcome, results
        findings = read_findings(whole, {*files, *self.workspace.snapshot.files()})
        return outcome, results.model_copy(update={"findings": findings})


def _within(seconds: float | None, command: str) -> str:
    """Wrap `command` in a shell that ends after `seconds`, with all that it started."""
    if not seconds:
        return command
    return f'(sleep {seconds:.3f}; kill -KILL $$) & "$0" -c {shlex.quote(command)}; exit $?'
