"""Finding the tests that no longer run, since the run began and since the branch did."""

from dataclasses import replace

from prefect_gitea.checks.definitions import SuiteChange
from prefect_gitea.checks.results import Loss, Results, compare, own_name
from prefect_gitea.checks.verdict import Verdict, listed
from prefect_gitea.plan.brief import Failure
from prefect_gitea.run.branch import changed_tests, net_change
from prefect_gitea.run.context import Run
from prefect_gitea.run.trials import Check
from prefect_gitea.workspace.patch import Patch


def since_the_start(run: Run, verdict: Verdict, before: Results) -> Verdict:
    """Add what this run did to tests. `before` is how they ended when it began."""
    edits = changed_tests(run, net_change(run))
    lost = _with_edits(verdict.lost, edits, before)
    return replace(verdict, tests=edits, lost=lost, lost_by_run=lost)


def since_the_base(run: Run, verdict: Verdict, check: Check | None, branch: Patch) -> Verdict:
    """Restate a run's verdict for a branch that has other commits too, by a check of its base."""
    edits, base, lost = changed_tests(run, branch), Results(), Loss()
    # A test that the branch added and this run skipped is no loss against the base, but hides one.
    skips = [*verdict.tests.skipped, *(n for r in verdict.results.values() for n in r.skipped)]
    skipped = tuple(n for n in verdict.lost.tests if own_name(n) in set(map(own_name, skips)))
    if check and check.command in verdict.results:
        run.services.frontend.step(f"Running {check.command} on {run.opened.base}")
        trial = replace(check, without=branch).once()
        base = Results() if trial.outcome.timed_out else trial.results
        found = compare(base, verdict.results[check.command])
        lost = found.lost
        if verdict.still_failing and (trial.outcome.ok or base):
            broken = found.new_failures or ((check.command,) if trial.outcome.ok else ())
            verdict = replace(verdict, broken=broken, old_failures=found.old_failures)
    return replace(verdict, tests=edits, lost=_with_edits(lost + Loss(skipped), edits, base))


def as_failure(lost: Loss) -> Failure:
    """Put a loss to the model."""
    which = f": {listed(lost.tests)}" if lost.tests else ""
    return Failure(
        f"With your change, {len(lost.tests) or lost.fewer} test(s) no longer run{which}",
        "Make them run and pass again. If the goal needs them gone, change nothing and "
        '"answer" why: the change is then delivered as not verified.',
    )


def _with_edits(lost: Loss, edits: SuiteChange, before: Results) -> Loss:
    """Add the tests that the source skips or removes, where the runner does not name its passes."""
    if any("::" in name for name in before.passed):
        return lost
    idle = set(map(own_name, [*before.failed, *before.skipped])) - set(map(own_name, before.passed))
    moved = set(map(own_name, edits.added))
    removed = [name for name in edits.removed if "::" in name and own_name(name) not in moved]
    edited = tuple(name for name in [*edits.skipped, *removed] if own_name(name) not in idle)
    known = set(map(own_name, edited))
    return Loss((*edited, *(n for n in lost.tests if own_name(n) not in known)), lost.fewer)
