"""Judging the final tree: every check runs on it, and their results become one verdict."""

from dataclasses import replace

from prefect_gitea.verify.baseline import as_run
from prefect_gitea.verify.check import Check
from prefect_gitea.verify.context import CheckContext, Commands
from prefect_gitea.verify.entries import CheckTimedOut
from prefect_gitea.verify.experiments import (
    discount_if_inconclusive,
    modification_times,
    tests_need_the_change,
    written_by_new_tests,
)
from prefect_gitea.verify.failure import CheckError, Failure
from prefect_gitea.verify.regressions import (
    add_test_edits,
    compare_with_base_branch,
    compare_with_baseline,
)
from prefect_gitea.verify.results import Results
from prefect_gitea.verify.slow_checks import judge_in_part, timeout_notice
from prefect_gitea.verify.tree import as_committed, branch_change, net_change
from prefect_gitea.verify.verdict import Verdict

SECOND_TRY_SECONDS = 30
"""How long a required check that was too slow is tried again, if a part can run in its place."""


def judge(context: CheckContext, commands: Commands) -> Verdict:
    """Judge the whole branch. Raises `CheckError` if a required check fails, or a test newly."""
    context.step("Verifying")
    baseline, own = context.baseline, _projects_check(context, commands.given)
    before = as_run(baseline) if baseline and not baseline.outcome.timed_out else None
    checks = {command: Check(context, command) for command in commands.required}
    if own:
        checks.setdefault(own.command, own)
    with as_committed(context) as edited:
        times = modification_times(context)
        verdict = sum(map(_run_check, checks.values()), Verdict())
        by_products = written_by_new_tests(context, verdict, times)
        verdict = add_test_edits(context, verdict, before.results if before else Results())
        if (change := branch_change(context)) != net_change(context):
            verdict = compare_with_base_branch(context, verdict, own, change)
        if (chosen := commands.chosen) and not (own and chosen == own.command):
            verdict = discount_if_inconclusive(context, verdict, chosen, change)
        reproduced = tests_need_the_change(context, verdict, change, before)
    files = tuple(each.path for each in change)
    return replace(
        verdict, reproduced=reproduced, uncommitted=edited, files=files, by_products=by_products
    )


def _projects_check(context: CheckContext, given: str | None) -> Check | None:
    """Return the check that a person gave, or else the detected one."""
    if given:
        return Check(context, given)
    if (baseline := context.baseline) and baseline.detected:
        return Check(context, baseline.outcome.command, detected=True)
    return None


def _run_check(check: Check) -> Verdict:
    """Run one check: whole if its time allows, and else in part."""
    context, timeout = check.context, check.context.timeout
    baseline, too_slow = context.baseline, _too_slow(context)
    same = baseline and baseline.outcome.command == check.command and not baseline.outcome.timed_out
    before = as_run(baseline) if baseline and same else None
    was_quick = (
        before and before.seconds < timeout / 2 and (before.outcome.ok or before.results.passes)
    )
    limit = timeout / 2 if too_slow else None
    if check.command in too_slow and not was_quick:
        if check.detected:
            return judge_in_part(check, too_slow[check.command])
        # It may have hung on the very fault that the change mends.
        limit = min(timeout / 2, SECOND_TRY_SECONDS) if check.invocation else limit
    limited = replace(check, limit=limit)
    if not (after := limited.once()).outcome.timed_out:
        return compare_with_baseline(limited, before, after)
    if check.command not in too_slow:
        too_slow[check.command] = limit or timeout
        context.journal.append(
            CheckTimedOut(command=check.command, limit=limit or timeout, timeout=timeout)
        )
    if was_quick:
        what = f"{timeout_notice(check.command, limit or timeout)}, and did not before the change"
        raise CheckError(Failure(what, after.outcome.output, commands=(check.command,)))
    return judge_in_part(check, too_slow[check.command])


def _too_slow(context: CheckContext) -> dict[str, float]:
    """Map the checks that timed out in this run to their limits. A higher limit clears them."""
    timeout, baseline = context.timeout, context.baseline
    slow = {e.command: e.limit for e in context.journal.all(CheckTimedOut) if e.timeout >= timeout}
    if baseline and baseline.outcome.timed_out and baseline.seconds >= timeout:
        slow[baseline.outcome.command] = timeout
    return slow
