"""The baseline: how the check ends before any change."""

from dataclasses import replace

from prefect_gitea.verify.check import Check, CheckRun
from prefect_gitea.verify.context import CheckContext
from prefect_gitea.verify.entries import Baseline
from prefect_gitea.verify.failure import Failure
from prefect_gitea.verify.regressions import explain_failures
from prefect_gitea.verify.runners import read_output
from prefect_gitea.verify.slow_checks import timeout_notice
from prefect_gitea.verify.verdict import listed


def record_baseline(context: CheckContext, command: str, detected: bool) -> Baseline:
    """Run the check, or take its result from the base commit's cache, and journal it."""
    workspace, key = context.workspace, f"{detected} {command}"
    if kept := workspace.cache and workspace.cache.check_result(key):
        baseline = Baseline.model_validate_json(kept)
        workspace.attempts.by_products.update(baseline.by_products)
    else:
        with workspace.ignored.settling():
            baseline = _measure(Check(context, command, detected))
        # A failure that names no test is often the machine's, and may be gone by the next run.
        outcome = baseline.outcome
        if workspace.cache and (outcome.ok or outcome.timed_out or baseline.results):
            workspace.cache.keep_check_result(key, baseline.model_dump_json())
    context.journal.append(baseline)
    return baseline


def failure_in(baseline: Baseline) -> Failure | None:
    """Put a failed baseline to the model. None if it passed or timed out."""
    if baseline.outcome.ok or baseline.outcome.timed_out:
        return None
    failure, trial = Failure.of("Before this step, the check", baseline.outcome), as_run(baseline)
    if not baseline.detected or not (tests := tuple(trial.results.failed)):
        return failure
    what = f"{failure.what}, in {len(tests)} test(s): {listed(tests, 10)}"
    return replace(failure, what=what, output=explain_failures(trial, tests, most=3, tokens=150))


def describe_baseline(baseline: Baseline, timeout: float) -> str:
    """Say in one sentence how the check ends now, and how it must end after the change."""
    outcome, failing = baseline.outcome, len(as_run(baseline).results.failed)
    if outcome.timed_out:
        slow = timeout_notice(outcome.command, timeout)
        return f"{slow}, so run only the tests near your change."
    if outcome.ok:
        return f"The check `{outcome.command}` passes now, and must pass after the change."
    how = f"in {failing} test(s)" if failing else f"with exit status {outcome.exit_code}"
    duty = "no other test may fail" if baseline.detected else "it must pass"
    return f"The check `{outcome.command}` already fails {how}, and {duty} after the change."


def as_run(baseline: Baseline) -> CheckRun:
    """Convert the journal's entry. One of the first release holds only the output."""
    results = baseline.results or read_output(baseline.outcome.output)
    return CheckRun(baseline.outcome, results, baseline.seconds, baseline.flaky)


def _measure(check: Check) -> Baseline:
    check.context.step(f"Running {check.command}")
    trial = check.once()
    if check.detected:  # Its failures will excuse later ones, which a given check's never do.
        trial = check.confirmed(trial)
    return Baseline(
        outcome=trial.outcome,
        detected=check.detected,
        results=trial.results.abridged(),
        flaky=trial.flaky,
        seconds=trial.seconds,
        by_products=tuple(sorted(check.context.workspace.attempts.by_products)),
    )
