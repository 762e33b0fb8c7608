"""Telling the failures that a change causes from those that it found."""

from prefect_gitea.checks.results import Comparison, compare
from prefect_gitea.checks.verdict import Verdict, listed
from prefect_gitea.codemap.failure import gist
from prefect_gitea.plan.brief import CheckError, Failure
from prefect_gitea.run.branch import changed_tests, net_change
from prefect_gitea.run.context import Run
from prefect_gitea.run.trials import Check, Trial

EXPLAINED = 5
TOKENS_A_TEST = 400


def weigh(check: Check, before: Trial | None, after: Trial) -> Verdict:
    """What a check that ran to its end says of the change. Raises `CheckError` if it stops it."""
    after = check.confirmed(after, known=before.failures if before else ())
    plain = Failure.of("The check", after.outcome)
    empty = (check.command,) if after.results.none_ran else ()
    seen = Verdict(flaky=after.flaky, empty=empty, results={check.command: after.results})
    passed = Verdict(passed=() if empty else (check.command,))
    if not before:
        if not after.outcome.ok:
            raise CheckError(plain)
        return seen + passed
    found = compare(before.results, after.results)
    ran_before = before.results.passes or (before.results and not after.outcome.ok)
    all_skipped = after.outcome.ok and after.results.counted  # which is a loss, and no stop
    if ran_before and not (after.results or all_skipped):
        what = f"The check `{check.command}` ran tests before the change, and now runs none"
        raise CheckError(Failure(what, after.outcome.output))
    # Even if it exits 0, as it does after an `|| true` is added to the project's script.
    if found.new_failures and (before.outcome.ok or before.results):
        raise CheckError(_new_failures(check, after, found))
    seen += Verdict(flaky=before.flaky, lost=found.lost)
    if after.outcome.ok:
        return seen + passed
    if before.outcome.ok or not check.detected:
        raise CheckError(plain)
    if (fewer := found.lost.fewer) and _broke_off(check.run, before, after):
        what = f"{plain.what}, and {fewer} test(s) that passed before the change did not run"
        raise CheckError(Failure(what, plain.output))
    return seen + Verdict(still_failing=check.command, old_failures=found.old_failures)


def explained(trial: Trial, tests: tuple[str, ...], most: int, tokens: int) -> str:
    """The first of these failing tests, each with the gist of its output."""
    outputs = {test: trial.results.failed[test] for test in tests[:most]}
    if not all(map(str.strip, outputs.values())):
        return gist(trial.outcome.output, most * tokens)
    return "\n".join(f"FAILED {test}\n{gist(text, tokens)}" for test, text in outputs.items())


def _new_failures(check: Check, after: Trial, found: Comparison) -> Failure:
    new, old = found.new_failures, len(found.old_failures)
    what = f"The check `{check.command}` fails in {len(new)} test(s) that did not fail before: "
    what += listed(new, 10)
    if old:
        fate = "do not count" if check.detected else "must pass too"
        what += f" ({old} more failed before the change, and {fate})"
    return Failure(what, explained(after, new, EXPLAINED, TOKENS_A_TEST))


def _broke_off(run: Run, before: Trial, after: Trial) -> bool:
    """Whether fewer tests pass because the runner stopped early, and not by an edit to them."""
    edits = changed_tests(run, net_change(run))
    same_ending = before.outcome.exit_code == after.outcome.exit_code
    return not (same_ending and (edits.removed or edits.skipped or edits.changed))
