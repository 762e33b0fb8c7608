"""Setting a base branch up in a clone of its own, and running every check there."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from prefect_gitea.errors import AgentError, ServiceError, UsageError
from prefect_gitea.events import Emit, Step
from prefect_gitea.markdown import line
from prefect_gitea.option_types import Rules
from prefect_gitea.runs.onboarding.causes import cause_of
from prefect_gitea.settings import Settings
from prefect_gitea.verify.check import NO_NETWORK, Check, CheckRun
from prefect_gitea.verify.commands import is_quick
from prefect_gitea.verify.definitions import own_tests
from prefect_gitea.verify.failure import Failure
from prefect_gitea.verify.regressions import left_to_ci
from prefect_gitea.verify.verdict import Row
from prefect_gitea.workspace.clone import Clone, Remote
from prefect_gitea.workspace.config import RepositoryConfig
from prefect_gitea.workspace.recipe import CheckSpec
from prefect_gitea.workspace.sandbox.shell import Outcome
from prefect_gitea.workspace.store import remove
from prefect_gitea.workspace.workspace import Workspace

_EMPTY_THE_TREE = "git ls-files -z | xargs -0 rm -f --; "


@dataclass(frozen=True)
class Rehearsal:
    """How a recipe fared on the base branch."""

    config: RepositoryConfig
    rows: tuple[Row, ...] = ()
    problems: tuple[Failure, ...] = ()
    """The `what` of each is one line that names the cause."""

    @property
    def passes(self) -> int:
        """How many tests passed."""
        return sum(row.after.results.passes for row in self.rows if row.after)

    def lines(self) -> Iterator[str]:
        """Say how each check ended."""
        for row in self.rows:
            reason = f" ({row.spec.left_to_ci})" if row.spec.left_to_ci else ""
            yield f"{row.status}: {line(row.spec.name, 100)}{reason}"


@dataclass(frozen=True)
class BaseBranch:
    """A branch on Gitea, and what it takes to work in a clone of it."""

    remote: Remote
    name: str
    settings: Settings
    stop: threading.Event
    emit: Emit

    def rehearse(self, proposed: Rules | None = None, to_the_end: bool = True) -> Rehearsal:
        """Try the branch as a served run would find it, or with `proposed` as its `agent.toml`.

        A proposal is the model's, so its set-up reaches only the hosts that the model's would.
        Without `to_the_end`, the first check that fails is the last.
        """
        settings = self.settings.model_copy(update={"network": bool(self.settings.network)})
        (runs := settings.home / "runs").mkdir(parents=True, exist_ok=True, mode=0o700)
        state = Path(tempfile.mkdtemp(dir=runs))
        try:
            clone = Clone(self.remote, state, settings, self.stop, self.emit)
            clone.make()
            if not (commit := clone.checkout.tip(self.name)):
                raise UsageError(f"{self.remote.name} has no branch {self.name}.")
            clone.check_out(self.name, commit)
            opening = clone.open(
                commit, not proposed, verify=settings.verify, branch=self.name, proposed=proposed
            )
            with opening as workspace:
                found = self._rehearse(workspace, to_the_end)
                if proposed and proposed.verify and not (found.problems or found.passes):
                    return replace(found, problems=_cannot_fail(workspace))
                return found
        finally:
            with suppress(OSError):
                remove(state)

    def _rehearse(self, workspace: Workspace, to_the_end: bool) -> Rehearsal:
        self.emit(Step(f"Setting up {self.name}"))
        if failed := _set_up(workspace):
            cause = cause_of(CheckRun(failed), workspace.shell.network.refused)
            problem = Failure(f"the set-up fails: {cause}", failed.output)
            return Rehearsal(workspace.config, problems=(problem,))
        rows: list[Row] = []
        for spec in sorted(workspace.config.recipe.checks, key=lambda spec: not is_quick(spec)):
            rows.append(row := self._row(workspace, spec))
            if row.failure and not to_the_end:
                break
        problems = tuple(row.failure for row in rows if row.failure) or _untested(workspace, rows)
        return Rehearsal(workspace.config, tuple(rows), problems)

    def _row(self, workspace: Workspace, spec: CheckSpec) -> Row:
        if spec.left_to_ci:
            return left_to_ci(spec, spec.left_to_ci)
        self.emit(Step(f"Running {line(spec.name, 100)}"))
        check, name = Check(workspace, spec), f"`{line(spec.name, 80)}`"
        try:
            run = check.once()
        except ServiceError as error:
            return Row(spec, "failed", failure=Failure(f"{name} cannot run: {error}"))
        if run.obstacle == NO_NETWORK and not spec.required:  # A run leaves it too.
            return left_to_ci(spec, NO_NETWORK)
        run = check.confirmed(run) if run.results.passes else run
        if not (run.failures or run.results.none_ran):
            return Row(spec, "passed", after=run)
        failure = Failure(f"{name} fails: {cause_of(run)}", run.outcome.output)
        return Row(spec, "failed", after=run, failure=failure)


def _set_up(workspace: Workspace) -> Outcome | None:
    """Return how the set-up failed, if it did."""
    try:
        workspace.set_up()
    except AgentError:  # A given one raises.
        if not workspace.setup_failure:
            raise
    return workspace.setup_failure


def _untested(workspace: Workspace, rows: list[Row]) -> tuple[Failure, ...]:
    """Object if nothing was checked, or if the repository has tests and none of them ran."""
    if not any(row.after for row in rows):
        why = "every check is left to CI" if rows else "no test command was found"
        return (Failure(f"{why}, so a change would not be verified"),)
    if any(row.ran_tests for row in rows):
        return ()
    first = own_tests(workspace.snapshot.files())[:1]
    return tuple(Failure(f"no check runs the tests, such as {line(test, 100)}") for test in first)


def _cannot_fail(workspace: Workspace) -> tuple[Failure, ...]:
    """Object to checks that name no test, if all of them also pass with every file removed."""
    for spec in workspace.config.recipe.checks:
        emptied = spec.model_copy(update={"command": _EMPTY_THE_TREE + spec.command})
        if not Check(workspace, emptied).once().outcome.ok:
            return ()
    return (Failure("`verify` also passes with every file removed, so it checks nothing"),)
