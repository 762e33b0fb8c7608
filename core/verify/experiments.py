"""Running checks with a part of the change undone, to learn what that part does."""

from collections.abc import Sequence
from dataclasses import replace

from prefect_gitea.markdown import code
from prefect_gitea.verify.baseline import Base
from prefect_gitea.verify.check import Check
from prefect_gitea.verify.commands import is_quick
from prefect_gitea.verify.context import CheckContext
from prefect_gitea.verify.definitions import defined_tests, holds_tests
from prefect_gitea.verify.results import own_name
from prefect_gitea.verify.tree import code_of, net_change
from prefect_gitea.verify.verdict import Row
from prefect_gitea.workspace.codemap.languages import Sources, language_of
from prefect_gitea.workspace.dependencies import names_dependencies
from prefect_gitea.workspace.patch import Change, Patch


def discount_if_inconclusive(base: Base, row: Row) -> Row:
    """Let the model's check count only if it fails, twice, without the change.

    The change's tests stay, or a check would fail merely because its file is new.
    """
    if not (row.verifies and row.after):
        return row
    if base.change and not row.after.results.failed:  # A pipe can hide their exit status.
        base.context.step(f"Running {row.spec.name} without the change")
        check = replace(_check(base, row), without=code_of(base.change) or base.change)
        if not check.confirmed(check.once()).outcome.ok:  # or it hangs, which the change mends
            return row
    remark = (
        f"{code(row.spec.name)}, which the model chose, does not count: it exits 0 without the "
        "change too, or though tests fail."
    )
    return replace(row, counts=False, note="does not count", remark=remark)


def tests_need_the_change(base: Base, rows: Sequence[Row]) -> bool:
    """Tell whether a test that the change adds or edits fails, twice, on the old code."""
    without, written = code_of(base.change), [*base.edits.added, *base.edits.changed]
    files = [each.path for each in base.change if each.after and holds_tests(each.path)]
    if not (without and files and written and (check := _narrowest(base, rows, files))):
        return False
    check = replace(check, without=without, limit=base.context.timeout / 2)
    flaky = [name for row in rows for name in row.flaky]
    excused = {*flaky, *(name for row in rows for name in (*row.old, *row.new))}
    excused.update(name for row in rows if row.before for name in row.before.failures)
    trial = check.confirmed(check.once(), known=excused)
    if trial.outcome.ok or trial.outcome.timed_out:
        return False
    if not trial.results.failed:  # It says nothing of the tests if it fails without them too.
        new = check.inside(each.path for each in base.change if not each.before)
        is_new_test = set(check.spec.command.split()) & set(new) & set(check.inside(files))
        return not (flaky or (not is_new_test and base.run(check).failures))
    return any(_is_among(test, written) for test in trial.failures - excused)


def modification_times(context: CheckContext) -> dict[Change, int]:
    """Note when each file was last written that the model changed only by a command."""
    return {
        change: (context.workspace.root / change.path).lstat().st_mtime_ns
        for change in net_change(context)
        if change.after and change.path not in context.written
        if not names_dependencies(change.path)
    }


def written_by_tests(base: Base, rows: Sequence[Row], touched: Patch) -> Patch:
    """Find the files that are in the change only because the model ran the tests.

    The checks have just written the files of `touched`, too. They need none of such a file's
    changes, and alter it without any of the change, or only with the change's tests. A formatter
    or a code generator does neither, unless it was due anyway: so source code always stays.
    """
    paths = {change.path for change in touched}
    tests = tuple(c for c in base.change if holds_tests(c.path) and c.path not in paths)
    found: set[str] = set()
    for row in rows if touched else ():
        if not row.after or is_quick(row.spec):
            continue
        base.context.step(f"Running {row.spec.name}, to see which files it writes")
        check = _check(base, row)
        trial = replace(check, without=touched).once()
        if (written := trial.rewritten & paths) and trial.failures <= row.after.failures:
            found |= {path for path in written & base.run(check).rewritten if not language_of(path)}
            if tests and written - found:
                found |= written - replace(check, without=(*touched, *tests)).once().rewritten
    return tuple(change for change in touched if change.path in found)


def _check(base: Base, row: Row) -> Check:
    return Check(base.context.workspace, row.spec, base.context.step)


def _narrowest(base: Base, rows: Sequence[Row], files: list[str]) -> Check | None:
    """Return the quickest command that runs the changed tests.

    Of the checks that ran to their end, one cut down to the changed test files, or else a whole.
    """
    sources = Sources(base.context.workspace.root)
    tests = [path for path in files if defined_tests(path, sources.text(path))]
    suites = [each for row in rows for each in row.parts or [row] if not is_quick(each.spec)]
    for row in suites:
        if row.after and (part := _check(base, row).for_files(tests)):
            return part
    whole = [row for row in suites if row.verifies and _check(base, row).inside(files)]
    whole.sort(key=lambda row: bool(row.after and row.after.results))
    return _check(base, whole[-1]) if whole else None


def _is_among(test: str, written: list[str]) -> bool:
    """Tell whether a runner's name is that of a written test, or of its file or package."""
    own = own_name(test)
    if "::" not in test and ("/" in test or any(test in name for name in written)):
        return True
    return any(
        own_name(name) in (own, own.partition("/")[0]) or "::" not in name for name in written
    )
