"""A past change's hidden tests: finding them, and judging an attempt by them."""

from collections.abc import Collection, Iterator

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import AgentError, StoppedError
from prefect_gitea.markdown import line
from prefect_gitea.trials.history import changed_paths, clone_for, scratch_state
from prefect_gitea.trials.ledger import PastChange, Task, Unusable
from prefect_gitea.verify.check import Check, CheckRun
from prefect_gitea.verify.commands import is_quick
from prefect_gitea.verify.definitions import defined_tests, holds_tests
from prefect_gitea.verify.results import Results, outer_name, without_case
from prefect_gitea.verify.verdict import listed
from prefect_gitea.workspace import lfs
from prefect_gitea.workspace.clone import Clone, Remote
from prefect_gitea.workspace.codemap.languages import Sources
from prefect_gitea.workspace.patch import Change
from prefect_gitea.workspace.workspace import Workspace

BRANCH = "trial"


def examine(
    services: Services, remote: Remote, verify: str | None, change: PastChange
) -> Task | Unusable:
    """Run the change's tests without its code and with it, where an attempt would run them."""
    try:
        with scratch_state(services) as state:
            clone = clone_for(services, remote, change, state)
            clone.make(until=change.before)
            clone.check_out(BRANCH, change.before)
            with clone.open(change.before, untouched=True, verify=verify) as workspace:
                workspace.set_up()
                return _examined(clone, workspace, change)
    except AgentError as error:
        if error.passing or isinstance(error, StoppedError):
            raise
        return Unusable(number=change.number, reason=line(services.worded(str(error)), 300))


def judge(clone: Clone, workspace: Workspace, task: Task, touched: Collection[str]) -> str | None:
    """Say why the attempt in the workspace does not solve the task. None if it does.

    The real change's tests replace whatever the attempt did to tests among the `touched` files.
    """
    paths = {*touched, *_fetch(clone, task.change)}
    _take(clone, workspace, task.change, list(filter(holds_tests, paths)))
    known = set(task.expected.failed)
    return shortfall(task, _run(Check(workspace, task.check), known))


def shortfall(task: Task, run: CheckRun) -> str | None:
    """Say how a run of the task's check falls short of that with the real change."""
    expected = task.expected
    if run.outcome.timed_out:
        return "The tests timed out."
    if failing := sorted(run.failures - expected.failed.keys()):
        return f"Fails: {listed(failing, 3)}."
    if missing := sorted(expected.passed - run.results.passed):
        return f"Did not pass: {listed(missing, 3)}."
    if not expected.passed and run.results.passes < expected.passes:  # The runner names none.
        return f"Only {run.results.passes} of {expected.passes} tests passed."
    return None


def mended(before: CheckRun, after: CheckRun) -> list[str]:
    """List what fails before and passes after. A test that is skipped or gone has not passed."""
    now, gone = after.results, sorted(before.failures - after.failures)
    if not (now.passed or now.counted or now.failed):  # The runner is not known.
        return gone if after.outcome.ok else []
    more_pass = now.passes > before.results.passes
    return [
        name
        for name in gone
        if name not in now.skipped
        # Some runners name no test that passes, and none names a file that it could load.
        if without_case(name) in now.passed or (more_pass and not (now.passed and "::" in name))
    ]


def _examined(clone: Clone, workspace: Workspace, change: PastChange) -> Task:
    paths = _fetch(clone, change)
    _take(clone, workspace, change, tests := list(filter(holds_tests, paths)))
    if not (checks := list(_checks(workspace, tests))):
        raise AgentError("no command that runs its tests was found: give one with --verify")
    befores = [_run(check) for check in checks]
    _take(clone, workspace, change, [path for path in paths if path not in tests])
    if not workspace.setup_failure and workspace.needs_setup(paths):
        with workspace.attempts.open(None):
            workspace.set_up_again()  # If it fails, so do the tests.
    # A check that names tests goes before one that only exits.
    failing = [pair for pair in zip(checks, befores, strict=True) if pair[1].failures]
    reason = "its tests pass without its code"
    for check, before in sorted(failing, key=lambda pair: not pair[1].results):
        after = _run(check)
        if after.outcome.timed_out:
            reason = "its tests take longer than --timeout"
        elif hidden := mended(before, after):
            _require_given_checks(workspace)
            return Task(
                change=change,
                check=check.spec,
                hidden=tuple(hidden),
                expected=_expected(check, before.results, after.results, hidden),
                setup_failed=bool(workspace.setup_failure),
            )
        elif failure := workspace.setup_failure:
            reason = f"the set-up failed: {failure.output.strip()[-200:]}"
        else:
            reason = f"no test that fails before it passes with it, here (`{check.spec.command}`)"
    raise AgentError(reason)


def _require_given_checks(workspace: Workspace) -> None:
    """Raise if the real change fails a check that must pass, since no attempt could then end."""
    for spec in workspace.config.recipe.checks:
        if spec.required and not (run := _run(Check(workspace, spec))).outcome.ok:
            tests = f" in {listed(sorted(run.results.failed), 3)}" if run.results.failed else ""
            raise AgentError(f"with the real change, `{spec.command}` fails here{tests}")


def _expected(check: Check, before: Results, after: Results, hidden: Collection[str]) -> Results:
    """Leave out the tests that came with the real code, as its doctests do."""
    code = set(check.inside(p for p in check.workspace.snapshot.files() if not holds_tests(p)))
    known = before.passed | set(map(without_case, before.failed))
    unloaded = any("::" not in name for name in hidden)  # Then not all tests were seen before.
    passed = frozenset(
        name
        for name in after.passed
        if name in known or (unloaded and outer_name(name) not in code)
    )
    return after.model_copy(update={"passed": passed, "failed": dict.fromkeys(after.failed, "")})


def _checks(workspace: Workspace, tests: list[str]) -> Iterator[Check]:
    """Yield the project's checks that may run these tests, cut down to them where that is safe.

    A changed fixture or file of data can concern any test.
    """
    sources = Sources(workspace.root)
    present = [path for path in tests if workspace.snapshot.version(path)]
    only_tests = all(defined_tests(path, sources.text(path)) for path in present)
    for spec in workspace.config.recipe.checks:
        if not (spec.left_to_ci or is_quick(spec)):
            check = Check(workspace, spec.model_copy(update={"required": False}))
            yield (only_tests and check.for_files(present)) or check


def _run(check: Check, known: Collection[str] = ()) -> CheckRun:
    return check.confirmed(check.once(), known)


def _fetch(clone: Clone, change: PastChange) -> list[str]:
    """Bring the real change into the clone, which no model may see afterwards. Lists its files."""
    clone.checkout.fetch(f"refs/pull/{change.number}/head")
    return changed_paths(clone.checkout.git, change)


def _take(clone: Clone, workspace: Workspace, change: PastChange, paths: list[str]) -> None:
    """Make these files of the workspace as they are after the real change."""
    git = lfs.with_login(clone.checkout.git.with_env(clone.remote.credentials))
    there = set(git.paths("ls-tree", "-r", "--name-only", change.after)).intersection(paths)
    with workspace.attempts.open(None):
        for path in sorted(set(paths) - there):
            Change(path=path, before=None, after=None).apply(workspace.root)
        if there:
            from_stdin = ("--pathspec-from-file=-", "--pathspec-file-nul")
            git.run("restore", f"--source={change.after}", *from_stdin, stdin=there)
        workspace.snapshot.accept(paths)
