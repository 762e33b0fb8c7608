"""Running checks with a part of the change undone, to learn what that part does."""

from dataclasses import replace

from prefect_gitea.verify.check import Check, CheckRun
from prefect_gitea.verify.context import CheckContext
from prefect_gitea.verify.definitions import defined_tests, holds_tests
from prefect_gitea.verify.results import own_name
from prefect_gitea.verify.tree import code_of, net_change
from prefect_gitea.verify.verdict import Verdict
from prefect_gitea.workspace.codemap.languages import Sources
from prefect_gitea.workspace.dependencies import names_dependencies
from prefect_gitea.workspace.patch import Change, Patch


def discount_if_inconclusive(
    context: CheckContext, verdict: Verdict, command: str, change: Patch
) -> Verdict:
    """Keep the model's check among those that pass only if it fails, twice, without the change.

    The change's tests stay, or a check would fail merely because its file is new.
    """
    if command not in verdict.passed:
        return verdict
    if change and not verdict.results[command].failed:  # A pipe can hide their exit status.
        context.step(f"Running {command} without the change")
        check = Check(context, command, without=code_of(change) or change)
        if not check.confirmed(check.once()).outcome.ok:  # or it hangs, which the change mends
            return verdict
    passed = tuple(each for each in verdict.passed if each != command)
    return replace(verdict, passed=passed, inconclusive=(command,))


def tests_need_the_change(
    context: CheckContext, verdict: Verdict, change: Patch, baseline: CheckRun | None
) -> bool:
    """Tell whether a test that the change adds or edits fails, twice, on the old code."""
    code, written = code_of(change), [*verdict.tests.added, *verdict.tests.changed]
    files = [each.path for each in change if each.after and holds_tests(each.path)]
    if not (code and files and written):
        return False
    failed_before = baseline.failures if baseline else set()
    names_tests = bool(baseline and baseline.results)
    check = _narrowest(context, verdict, files, whole_too=names_tests or not failed_before)
    if not check:
        return False
    check = replace(check, without=code, limit=context.timeout / 2)
    excused = {*failed_before, *verdict.flaky, *verdict.old_failures, *verdict.broken}
    trial = check.confirmed(check.once(), known=excused)
    if trial.outcome.ok or trial.outcome.timed_out:
        return False
    if not trial.results.failed:
        return check.command not in excused and not verdict.flaky
    return any(_is_among(test, written) for test in trial.failures - excused)


def modification_times(context: CheckContext) -> dict[Change, int]:
    """Note when each file was last written that the model changed only by a command."""
    return {
        change: (context.workspace.root / change.path).lstat().st_mtime_ns
        for change in net_change(context)
        if change.after and change.path not in context.written
        if not names_dependencies(change.path)
    }


def written_by_new_tests(
    context: CheckContext, verdict: Verdict, times: dict[Change, int]
) -> Patch:
    """Find the files that are in the change only because the model ran the change's tests.

    The checks have written such a file since `times`. They need none of its changes, and alter it
    with those tests and not without them, unlike a formatter or a code generator.
    """
    now = modification_times(context)
    touched = tuple(change for change, time in times.items() if now.get(change) != time)
    paths = {change.path for change in touched}
    tests = tuple(c for c in net_change(context) if holds_tests(c.path) and c.path not in paths)
    found: set[str] = set()
    for command, results in verdict.results.items() if touched and tests else ():
        context.step(f"Running {command}, to see which files it writes")
        trial = Check(context, command, command == verdict.still_failing, without=touched).once()
        if trial.rewritten and trial.failures <= results.failed.keys():
            older = Check(context, command, without=(*touched, *tests)).once()
            found |= trial.rewritten - older.rewritten
    return tuple(change for change in touched if change.path in found)


def _narrowest(
    context: CheckContext, verdict: Verdict, files: list[str], whole_too: bool
) -> Check | None:
    """Return the quickest command that runs the changed tests.

    Of the commands that ran to their end, one cut down to the changed test files.
    """
    tests = [
        path for path in files if defined_tests(path, Sources(context.workspace.root).text(path))
    ]
    finished = [
        *verdict.passed,
        *verdict.inconclusive,
        verdict.still_failing if verdict.old_failures else None,
    ]
    for command in filter(None, finished):
        call = Check(context, command).invocation
        if call and (part := call.for_files(list(filter(call.runs, tests)))):
            return Check(context, part)
    return Check(context, verdict.passed[-1]) if verdict.passed and whole_too else None


def _is_among(test: str, written: list[str]) -> bool:
    """Tell whether a runner's name is that of a written test, or of its file or package."""
    own = own_name(test)
    if "::" not in test and ("/" in test or any(test in name for name in written)):
        return True
    return any(
        own_name(name) in (own, own.partition("/")[0]) or "::" not in name for name in written
    )
