"""Telling the failures that a change causes from those that it found."""

from collections.abc import Sequence
from dataclasses import replace

from prefect_gitea.markdown import code, inert, line
from prefect_gitea.verify.baseline import Base
from prefect_gitea.verify.check import Check, CheckRun
from prefect_gitea.verify.commands import is_quick
from prefect_gitea.verify.failure import Failure
from prefect_gitea.verify.findings import new_findings
from prefect_gitea.verify.results import Comparison, Loss, Results, compare, own_name
from prefect_gitea.verify.verdict import Row, listed
from prefect_gitea.workspace.codemap.failure import summarize_failure
from prefect_gitea.workspace.codemap.languages import language_of
from prefect_gitea.workspace.dependencies import is_lock_file
from prefect_gitea.workspace.recipe import CheckSpec

EXPLAINED = 5
TOKENS_A_TEST = 400
FINDINGS_SHOWN = 50


def compare_with(base: Base, check: Check, after: CheckRun) -> Row:
    """Judge a finished run of a check, by how it ends on `base` where that matters."""
    if after.unserved and not check.spec.required:
        return left_to_ci(check.spec, after.unserved)
    before = base.needed_for(check, after)
    after = check.confirmed(after, known=before.failures if before else ())
    found = compare(before.results, after.results) if before else Comparison()
    findings = after.results.findings
    new = found.new_failures if before and (before.outcome.ok or before.results) else ()
    if before:
        moved = check.inside(c.path for c in base.change if not (c.before and c.after))
        fresh = new_findings(before.results.findings, findings, moved)
        new, findings = (*new, *map(str, fresh)), tuple(f for f in findings if f not in fresh)
    old = (*found.old_failures, *map(str, findings)) if before and before.failures else ()
    row = Row(check.spec, "passed", after=after, before=before, new=new, old=old, lost=found.lost)
    if failure := _failure(base, check, row) or _rewriting(base, check, after):
        return replace(row, status="failed", failure=failure)
    if before and after.obstacle and after.obstacle == before.obstacle:
        return left_to_ci(check.spec, after.obstacle)
    if not after.outcome.ok:
        return replace(row, status="failed before")
    return replace(row, counts=False, note="no test ran") if after.results.none_ran else row


def left_to_ci(spec: CheckSpec, reason: str) -> Row:
    """Make the row of a check that cannot run here."""
    return Row(spec.model_copy(update={"left_to_ci": reason}), "left to CI", inert(line(reason)))


def refused(check: Check, what: str, output: str = "") -> Row:
    """Make the row of a check that stops the change."""
    return Row(check.spec, "failed", failure=Failure(what, output, commands=(check.command,)))


def _failure(base: Base, check: Check, row: Row) -> Failure | None:
    """Say why the check stops the change, if it does."""
    before, after, name = row.before, row.after, _named(check)
    assert after
    what, output = f"{name} failed with exit status {after.outcome.exit_code}", after.outcome.output
    ran_before = before and (before.results.passes or (before.results and not before.outcome.ok))
    all_skipped = after.outcome.ok and after.results.counted  # which is a loss, and no stop
    if row.new:  # Even if it exits 0, as it does after an `|| true` is added to a script.
        if after.results.failed:
            what = f"{name} fails in {len(row.new)} test(s) that did not fail before: "
            what += listed(row.new, 10)
            output = explain_failures(after, row.new, EXPLAINED, TOKENS_A_TEST)
        else:
            what = f"{name} has new findings"
            output = "\n".join(row.new[:FINDINGS_SHOWN]) if row.old else output
        if row.old:
            fate = "must be mended too" if check.spec.required else "do not count"
            what += f" ({len(row.old)} more failed before the change, and {fate})"
    elif ran_before and not (after.results or all_skipped):
        what = f"{name} ran tests before the change, and now runs none"
    elif after.outcome.ok:
        return None
    elif before and not before.outcome.ok and not check.spec.required:
        edited = base.edits.removed or base.edits.skipped or base.edits.changed
        if not row.lost.fewer or (edited and before.outcome.exit_code == after.outcome.exit_code):
            return None
        what += f", and {row.lost.fewer} test(s) that passed before the change did not run"
    return Failure(what, output, commands=(check.command,))


def _rewriting(base: Base, check: Check, after: CheckRun) -> Failure | None:
    """Refuse a check that rewrote the source, since it has then judged another tree.

    What it also rewrites without the change is no fault of the change, unless that holds the file.
    """
    changed = {each.path for each in base.change}
    formats = is_quick(check.spec) and not after.results  # Tests write data, which is no source.
    files = {p for p in after.rewritten if language_of(p) or (formats and not is_lock_file(p))}
    if files - changed:
        files -= base.run(check).rewritten - changed
    if not files:
        return None
    return Failure(
        f"{_named(check)} rewrites {listed(sorted(files), 10)}, so it has not judged what would "
        "be committed. Run it, and keep what it writes to them",
        "" if after.outcome.ok else after.outcome.output,
        commands=(check.command,),
    )


def _named(check: Check) -> str:
    if check.spec.name == check.command:
        return f"The check `{check.command}`"
    return f"The check {check.spec.name} ({code(check.command)})"


def explain_failures(trial: CheckRun, tests: tuple[str, ...], most: int, tokens: int) -> str:
    """Describe the first of these failing tests, each with the gist of its output."""
    outputs = {test: trial.results.failed[test] for test in tests[:most]}
    if not all(map(str.strip, outputs.values())):
        return summarize_failure(trial.outcome.output, most * tokens)
    return "\n".join(
        f"FAILED {test}\n{summarize_failure(text, tokens)}" for test, text in outputs.items()
    )


def for_whole_branch(start: Base, base: Base, rows: Sequence[Row]) -> tuple[list[Row], Loss]:
    """Restate a run's rows and lost tests for a branch that has other commits too.

    What those commits broke does not stop the run, but it is no old failure either.
    """
    restated = []
    for row in rows:
        if row.after:
            check = Check(base.context.workspace, row.spec, base.context.step)
            again = compare_with(base, check, replace(row.after, flaky=()))
            row = replace(again, after=row.after, failure=None)
        restated.append(row)
    # A test that the branch added and this run skipped is no loss against the base, but hides one.
    skips = [*start.edits.skipped, *(n for r in rows if r.after for n in r.after.results.skipped)]
    hidden = (n for n in lost_tests(start, rows).tests if own_name(n) in set(map(own_name, skips)))
    return restated, lost_tests(base, restated, Loss(tuple(hidden)))


def lost_tests(base: Base, rows: Sequence[Row], known: Loss | None = None) -> Loss:
    """Gather the tests that no longer run. The source tells, unless every runner names them."""
    in_part = any(row.parts for row in rows)
    rows = [each for row in rows for each in row.parts or [row]]
    lost = sum((row.lost for row in rows), known or Loss())
    suites: list[Results] = [r.before.results for r in rows if r.before and r.before.results]
    if suites and not in_part and all(any("::" in name for name in each.passed) for each in suites):
        return lost
    idle = {own_name(name) for each in suites for name in (*each.failed, *each.skipped)}
    idle -= {own_name(name) for each in suites for name in each.passed}
    moved = set(map(own_name, base.edits.added))
    removed = [name for name in base.edits.removed if "::" in name and own_name(name) not in moved]
    edited = tuple(name for name in [*base.edits.skipped, *removed] if own_name(name) not in idle)
    named = set(map(own_name, edited))
    return Loss((*edited, *(n for n in lost.tests if own_name(n) not in named)), lost.fewer)


def as_failure(lost: Loss) -> Failure:
    """Put a loss to the model."""
    which = f": {listed(lost.tests)}" if lost.tests else ""
    return Failure(
        f"With your change, {len(lost.tests) or lost.fewer} test(s) no longer run{which}",
        "Make them run and pass again. If the goal needs them gone, change nothing and "
        '"answer" why: the change is then delivered as not verified.',
    )
