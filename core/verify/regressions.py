"""Telling the failures that a change causes from those that it found."""

from dataclasses import replace

from prefect_gitea.verify.check import Check, CheckRun
from prefect_gitea.verify.context import CheckContext
from prefect_gitea.verify.definitions import SuiteChange
from prefect_gitea.verify.failure import CheckError, Failure
from prefect_gitea.verify.results import Comparison, Loss, Results, compare, own_name
from prefect_gitea.verify.tree import changed_tests, net_change
from prefect_gitea.verify.verdict import Verdict, listed
from prefect_gitea.workspace.codemap.failure import summarize_failure
from prefect_gitea.workspace.patch import Patch

EXPLAINED = 5
TOKENS_A_TEST = 400


def compare_with_baseline(check: Check, before: CheckRun | None, after: CheckRun) -> Verdict:
    """Compare a finished check with its baseline. Raises `CheckError` if it stops the change."""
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
        raise CheckError(Failure(what, after.outcome.output, commands=(check.command,)))
    # Even if it exits 0, as it does after an `|| true` is added to the project's script.
    if found.new_failures and (before.outcome.ok or before.results):
        raise CheckError(_new_failures(check, after, found))
    seen += Verdict(flaky=before.flaky, lost=found.lost)
    if after.outcome.ok:
        return seen + passed
    if before.outcome.ok or not check.detected:
        raise CheckError(plain)
    if (fewer := found.lost.fewer) and _stopped_early(check.context, before, after):
        what = f"{plain.what}, and {fewer} test(s) that passed before the change did not run"
        raise CheckError(Failure(what, plain.output, commands=plain.commands))
    return seen + Verdict(still_failing=check.command, old_failures=found.old_failures)


def explain_failures(trial: CheckRun, tests: tuple[str, ...], most: int, tokens: int) -> str:
    """Describe the first of these failing tests, each with the gist of its output."""
    outputs = {test: trial.results.failed[test] for test in tests[:most]}
    if not all(map(str.strip, outputs.values())):
        return summarize_failure(trial.outcome.output, most * tokens)
    return "\n".join(
        f"FAILED {test}\n{summarize_failure(text, tokens)}" for test, text in outputs.items()
    )


def _new_failures(check: Check, after: CheckRun, found: Comparison) -> Failure:
    new, old = found.new_failures, len(found.old_failures)
    what = f"The check `{check.command}` fails in {len(new)} test(s) that did not fail before: "
    what += listed(new, 10)
    if old:
        fate = "do not count" if check.detected else "must pass too"
        what += f" ({old} more failed before the change, and {fate})"
    output = explain_failures(after, new, EXPLAINED, TOKENS_A_TEST)
    return Failure(what, output, commands=(check.command,))


def _stopped_early(context: CheckContext, before: CheckRun, after: CheckRun) -> bool:
    """Tell whether fewer tests pass because the runner stopped early, and not by an edit."""
    edits = changed_tests(context, net_change(context))
    same_ending = before.outcome.exit_code == after.outcome.exit_code
    return not (same_ending and (edits.removed or edits.skipped or edits.changed))


def add_test_edits(context: CheckContext, verdict: Verdict, before: Results) -> Verdict:
    """Add what this run did to tests. `before` is how they ended when it began."""
    edits = changed_tests(context, net_change(context))
    lost = _with_edits(verdict.lost, edits, before)
    return replace(verdict, tests=edits, lost=lost, lost_by_run=lost)


def compare_with_base_branch(
    context: CheckContext, verdict: Verdict, check: Check | None, branch: Patch
) -> Verdict:
    """Restate a run's verdict for a branch that has other commits too, by a check of its base."""
    edits, base, lost = changed_tests(context, branch), Results(), Loss()
    # A test that the branch added and this run skipped is no loss against the base, but hides one.
    skips = [*verdict.tests.skipped, *(n for r in verdict.results.values() for n in r.skipped)]
    skipped = tuple(n for n in verdict.lost.tests if own_name(n) in set(map(own_name, skips)))
    if context.base and check and check.command in verdict.results:
        context.step(f"Running {check.command} on {context.base.name}")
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
