"""Judging the final tree: each check that the change can affect runs on it, and gives one row."""

import time
from collections.abc import Sequence
from dataclasses import replace

from prefect_gitea.verify.baseline import Base
from prefect_gitea.verify.check import Check, CheckRun
from prefect_gitea.verify.commands import is_affected, is_quick
from prefect_gitea.verify.context import CheckContext
from prefect_gitea.verify.experiments import (
    discount_if_inconclusive,
    modification_times,
    tests_need_the_change,
    written_by_tests,
)
from prefect_gitea.verify.failure import CheckError, Failure
from prefect_gitea.verify.regressions import (
    compare_with,
    for_whole_branch,
    left_to_ci,
    lost_tests,
    refused,
)
from prefect_gitea.verify.slow_checks import batches, timeout_notice
from prefect_gitea.verify.tree import as_committed, branch_change, net_change
from prefect_gitea.verify.verdict import NAMED, Row, Verdict, listed
from prefect_gitea.workspace.recipe import CheckSpec

SECOND_TRY_SECONDS = 30
"""How long a given check that was too slow is tried again, if a part can run in its place."""


def judge(context: CheckContext, specs: Sequence[CheckSpec], chosen: CheckSpec | None) -> Verdict:
    """Judge the whole branch. Raises `CheckError` with every failure that stops the change.

    `chosen` is the one of `specs` that the model chose, if any.
    """
    context.step("Verifying")
    with as_committed(context) as edited:
        start, whole = Base(context, net_change(context)), branch_change(context)
        files = tuple(each.path for each in whole)
        started = sorted((s for s in specs if is_affected(s, files)), key=lambda s: not is_quick(s))
        left = [left_to_ci(spec, spec.left_to_ci) for spec in started if spec.left_to_ci]
        checks = [Check(context.workspace, s, context.step) for s in started if not s.left_to_ci]
        times = modification_times(context)
        runs = [_first_run(start, check) for check in checks]
        now = modification_times(context)
        rows = [_judge_run(start, check, run) for check, run in zip(checks, runs, strict=True)]
        if failures := [row.failure for row in rows if row.failure]:
            raise CheckError(Failure.joined(failures), [row.result for row in (*rows, *left)])
        touched = tuple(change for change, at in times.items() if now.get(change) != at)
        by_products = written_by_tests(start, rows, touched)
        base, lost = start, lost_tests(start, rows)
        verdict = Verdict(lost=lost, lost_by_run=lost)
        if context.base and whole != start.change:
            base = Base(context, whole, context.base.commit)
            rows, lost = for_whole_branch(start, base, rows)
        rows = [discount_if_inconclusive(base, r) if r.spec == chosen else r for r in rows]
        return replace(
            verdict,
            rows=(*rows, *left),
            lost=lost,
            tests=base.edits,
            reproduced=tests_need_the_change(base, rows),
            uncommitted=edited,
            missing_tools=tuple(context.workspace.shell.missing_tools) if checks else (),
            files=files,
            by_products=by_products,
        )


def _judge_run(base: Base, check: Check, after: CheckRun | None) -> Row:
    """Judge the change by a run of the check, or by a part if the whole is too slow."""
    if after and not after.outcome.timed_out:
        return compare_with(base, check, after)
    if after and (row := _refuse_a_hang(base, check, after)):
        return row
    return _judge_in_part(base, check)


def _first_run(base: Base, check: Check) -> CheckRun | None:
    """Run the check on the final tree. None if it is known to be too slow."""
    if (before := base.recorded(check)) and before.outcome.timed_out:
        if not check.spec.required:
            return None
        half = base.context.timeout / 2  # It may have hung on the very fault that the change mends.
        check = replace(check, limit=min(half, SECOND_TRY_SECONDS) if check.invocation else half)
    check.step(f"Running {check.spec.name}")
    return check.once()


def _refuse_a_hang(base: Base, check: Check, after: CheckRun) -> Row | None:
    """Refuse the change if a check that timed out needs less than half as long without it."""
    limit = check.limit or base.context.timeout
    before = base.run(replace(check, limit=limit / 2))
    if before.seconds >= limit / 2 or not (before.outcome.ok or before.results.passes):
        return None
    what = f"{timeout_notice(check.spec.name, limit)}, and did not before the change"
    return refused(check, what, after.outcome.output)


def _judge_in_part(base: Base, check: Check) -> Row:
    """Run the nearest tests for half of `--timeout`, and others while a quarter has not passed."""
    timeout, started = base.context.timeout, time.monotonic()
    parts, ran, unfinished = list[Row](), list[str](), list[str]()
    for number, files in enumerate(batches(check, base.change)):
        part = replace(check, limit=timeout / (4 if number else 2)).for_files(files)
        if not part or unfinished or (ran and time.monotonic() - started > timeout / 4):
            break
        check.step(f"Running {part.command}")
        after = part.once()
        if after.outcome.timed_out:
            row = _refuse_a_hang(base, part, after)
            unfinished += files
        elif after.results or (not after.outcome.ok and base.run(part).results):
            row = compare_with(base, part, after)
            parts.append(row)
            ran += files
        else:  # The runner finds no test in these files.
            continue
        if row and row.failure:
            return replace(row, spec=check.spec)
    notice = timeout_notice(check.spec.name, timeout)
    if not ran and check.spec.required:
        return refused(check, notice)
    if ran:
        notice += f", so only tests that reach the changed files ran: {listed(ran, 2 * NAMED)}"
    if unfinished:
        notice += f". These did not finish either: {listed(unfinished)}"
    row = Row(check.spec, "passed", remark=f"{notice}.", parts=tuple(parts))
    if any(part.status != "passed" for part in parts):
        return replace(row, status="failed before", old=tuple(n for p in parts for n in p.old))
    if ran and not check.spec.required:
        return replace(row, note="in part", counts=any(part.counts for part in parts))
    return replace(row, status="left to CI", note="too slow")
