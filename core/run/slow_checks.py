"""In place of a check that outlasts the time limit, running the tests that reach the change."""

import time
from dataclasses import replace

from prefect_gitea.checks.definitions import holds_tests
from prefect_gitea.checks.selection import tests_reaching
from prefect_gitea.checks.verdict import SlowCheck, Verdict
from prefect_gitea.plan.brief import CheckError, Failure
from prefect_gitea.run.branch import net_change
from prefect_gitea.run.regressions import weigh
from prefect_gitea.run.trials import Check, Trial
from prefect_gitea.sandbox.shell import Outcome

FILES_AT_ONCE = 4
MUCH_FASTER = 4


def judge_in_part(check: Check, limit: float) -> Verdict:
    """Run the nearest tests for half of `--timeout`, and others while a quarter has not passed."""
    timeout, started = check.run.services.settings.timeout, time.monotonic()
    verdict, ran, unfinished = Verdict(), list[str](), list[str]()
    for number, files in enumerate(_batches(check)):
        if unfinished or (ran and time.monotonic() - started > timeout / 4):
            break
        part = _for_files(replace(check, limit=timeout / (4 if number else 2)), files)
        if not part:
            break
        check.run.services.frontend.step(f"Running {part.command}")
        if (after := part.once()).outcome.timed_out:
            _refuse_a_hang(part, files, after)
            unfinished += files
        elif found := _judge(part, files, after):
            verdict += found
            ran += files
    if not ran and not check.detected:
        raise CheckError(Failure(outlasting(check.command, limit)))
    slow = SlowCheck(check.command, limit, tuple(ran), tuple(unfinished))
    return verdict + Verdict(slow=(slow,), unproven=not check.detected)


def outlasting(command: str, limit: float) -> str:
    return f"The check `{command}` outlasts the time limit of {limit:g} s (`--timeout`)"


def _batches(check: Check) -> list[list[str]]:
    if not check.runner:
        return []
    workspace = check.run.workspace
    paths, changed = workspace.snapshot.files(), {each.path for each in net_change(check.run)}
    tests = [path for path in paths if holds_tests(path) and check.runner.runs(path)]
    nearest, others = tests_reaching(workspace.root, changed, tests, paths)
    later = [others[n : n + FILES_AT_ONCE] for n in range(0, len(others), FILES_AT_ONCE)]
    return [nearest, *later] if nearest else later


def _for_files(check: Check, files: list[str]) -> Check | None:
    command = check.runner and check.runner.for_files(files)
    return replace(check, command=command) if command else None


def _before(part: Check, files: list[str]) -> Check | None:
    """The same tests on the tree without the change. None if all their files are new."""
    change = net_change(part.run)
    new = {each.path for each in change if not each.before}
    return _for_files(replace(part, without=change), [path for path in files if path not in new])


def _judge(part: Check, files: list[str], after: Trial) -> Verdict | None:
    """What these tests say of the change. None if the runner finds none of them to run."""
    if after.outcome.ok:
        return weigh(part, None, after) if after.results else None
    old = _before(part, files)
    before = old.confirmed(old.once()) if old else Trial(Outcome(command=part.command, exit_code=0))
    if before.outcome.timed_out:
        return weigh(part, None, after)
    if not (before.outcome.ok or before.results or after.results):
        return None
    return weigh(part, before, after)


def _refuse_a_hang(part: Check, files: list[str], after: Trial) -> None:
    """Raise if tests that do not finish with the change are quick without it."""
    assert part.limit
    old = _before(replace(part, limit=part.limit / MUCH_FASTER), files)
    if not old or ((before := old.once()).results.passes and not before.outcome.timed_out):
        what = f"With the change, `{part.command}` does not finish in {part.limit:g} s"
        raise CheckError(Failure(what, after.outcome.output))
