"""Which commands judge a run, and judging its final tree by them. The model cannot weaken them."""

import shlex
from dataclasses import replace

from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import Baseline, CheckTimedOut
from prefect_gitea.runs.plan.brief import CheckError, Failure
from prefect_gitea.safety.policy import SHELL, Tier
from prefect_gitea.verify.check import Check, CheckRun
from prefect_gitea.verify.detection import detect_test_command
from prefect_gitea.verify.output import read_output
from prefect_gitea.verify.regressions import explained, since_the_base, since_the_start, weigh
from prefect_gitea.verify.reproduction import counted_if_telling, tests_need_the_change
from prefect_gitea.verify.results import Results
from prefect_gitea.verify.slow_checks import judge_in_part, timeout_notice
from prefect_gitea.verify.tree import as_committed, branch_change, net_change
from prefect_gitea.verify.verdict import Verdict, listed

SECOND_TRY_SECONDS = 30
"""How long a required check that was too slow is tried again, if a part can run in its place."""


def given_check(run: Run) -> str | None:
    """The check that a person gave. The user's beats the repository's."""
    return run.job.verify or run.opened.verify or run.workspace.config.verify


def required_checks(run: Run) -> list[str]:
    """The commands that must pass on the final tree, however often the plan was changed."""
    first = run.journal.binding_plan
    abandoned = [
        node.validation
        for node in (first.plan.nodes if first.by_user and first != run.journal.planned else ())
        if not run.journal.finished(first.key(node))
    ]
    markers = _no_conflict_markers(run.opened.conflicts) if run.opened.conflicts else None
    return list(filter(None, [markers, *abandoned, given_check(run) or first.plan.verify]))


def run_baseline(run: Run) -> None:
    """Record how the check ends before any change. With none given, it is the project's own."""
    with run.workspace.ignored.settling():
        _check_before_the_change(run)


def _check_before_the_change(run: Run) -> None:
    given = given_check(run)
    if run.journal.last(Baseline) or (run.job.plan and given):
        return
    if not run.services.policy.allows_shell:
        return
    if not (command := given or detect_test_command(run.workspace.root, run.code_map.paths())):
        return
    check, cache = Check(run, command, detected=not given), run.workspace.cache
    key = f"{check.detected} {command}"
    if kept := cache and cache.check_result(key):
        checked = Baseline.model_validate_json(kept)
        run.workspace.attempts.by_products.update(checked.by_products)
    else:
        checked = _checked(check)
        # A failure that names no test is often the machine's, and may be gone by the next run.
        if cache and (checked.outcome.ok or checked.outcome.timed_out or checked.results):
            cache.keep_check_result(key, checked.model_dump_json())
    if checked.outcome.timed_out:
        run.services.say(f"{timeout_notice(command, run.services.settings.timeout)}.")
    run.journal.append(checked)


def _checked(check: Check) -> Baseline:
    check.run.services.frontend.step(f"Running {check.command}")
    trial = check.once()
    if check.detected:  # Its failures will excuse later ones, which a given check's never do.
        trial = check.confirmed(trial)
    return Baseline(
        outcome=trial.outcome,
        detected=check.detected,
        results=trial.results.abridged(),
        flaky=trial.flaky,
        seconds=trial.seconds,
        by_products=tuple(sorted(check.run.workspace.attempts.by_products)),
    )


def baseline_failure(run: Run) -> Failure | None:
    """How the check failed before any change. None if it passed, timed out or did not run."""
    checked = run.journal.last(Baseline)
    if not checked or checked.outcome.ok or checked.outcome.timed_out:
        return None
    failure, trial = Failure.of("Before this step, the check", checked.outcome), _trial(checked)
    if not checked.detected or not (tests := tuple(trial.results.failed)):
        return failure
    what = f"{failure.what}, in {len(tests)} test(s): {listed(tests, 10)}"
    return Failure(what, explained(trial, tests, most=3, tokens=150))


def describe_check(run: Run) -> str:
    """One sentence for the model: what the check is, and how it ends before any change."""
    checked = run.journal.last(Baseline)
    if not checked:
        given = given_check(run)
        return f"The check is `{given}`, and it must pass." if given else "No check was found."
    outcome, failing = checked.outcome, len(_trial(checked).results.failed)
    if outcome.timed_out:
        slow = timeout_notice(outcome.command, run.services.settings.timeout)
        return f"{slow}, so run only the tests near your change."
    if outcome.ok:
        return f"The check `{outcome.command}` passes now, and must pass after the change."
    how = f"in {failing} test(s)" if failing else f"with exit status {outcome.exit_code}"
    duty = "no other test may fail" if checked.detected else "it must pass"
    return f"The check `{outcome.command}` already fails {how}, and {duty} after the change."


def verify(run: Run) -> Verdict:
    """Judge the whole branch. Raises `CheckError` if a required check fails, or a test newly."""
    if required_checks(run) and not run.services.policy.allows_shell:
        run.services.policy.require(SHELL, Tier.DANGEROUS)
    run.services.frontend.step("Verifying")
    checked, own = run.journal.last(Baseline), _projects_check(run)
    baseline = _trial(checked) if checked and not checked.outcome.timed_out else None
    checks = {command: Check(run, command) for command in required_checks(run)}
    if own:
        checks.setdefault(own.command, own)
    with as_committed(run) as edited:
        verdict = sum(map(_judge_by, checks.values()), Verdict())
        verdict = since_the_start(run, verdict, baseline.results if baseline else Results())
        if (change := branch_change(run)) != net_change(run):
            verdict = since_the_base(run, verdict, own, change)
        if (chosen := _models_check(run)) and not (own and chosen == own.command):
            verdict = counted_if_telling(run, verdict, chosen, change)
        reproduced = tests_need_the_change(run, verdict, change, baseline)
        files = tuple(each.path for each in change)
        return replace(verdict, reproduced=reproduced, uncommitted=edited, files=files)


def _projects_check(run: Run) -> Check | None:
    """The check that a person gave, or else the detected one."""
    if given := given_check(run):
        return Check(run, given)
    checked = run.journal.last(Baseline)
    return (
        Check(run, checked.outcome.command, detected=True) if checked and checked.detected else None
    )


def _models_check(run: Run) -> str | None:
    first = run.journal.binding_plan
    return None if first.by_user or given_check(run) else first.plan.verify


def _judge_by(check: Check) -> Verdict:
    """Run one check: whole if its time allows, and else in part."""
    run, timeout = check.run, check.run.services.settings.timeout
    checked, outlasted = run.journal.last(Baseline), _outlasted(run)
    same = checked and checked.outcome.command == check.command and not checked.outcome.timed_out
    before = _trial(checked) if checked and same else None
    was_quick = (
        before and before.seconds < timeout / 2 and (before.outcome.ok or before.results.passes)
    )
    limit = timeout / 2 if outlasted else None
    if check.command in outlasted and not was_quick:
        if check.detected:
            return judge_in_part(check, outlasted[check.command])
        # It may have hung on the very fault that the change mends.
        limit = min(timeout / 2, SECOND_TRY_SECONDS) if check.runner else limit
    limited = replace(check, limit=limit)
    if not (after := limited.once()).outcome.timed_out:
        return weigh(limited, before, after)
    if check.command not in outlasted:
        outlasted[check.command] = limit or timeout
        run.journal.append(
            CheckTimedOut(command=check.command, limit=limit or timeout, timeout=timeout)
        )
    if was_quick:
        what = f"{timeout_notice(check.command, limit or timeout)}, and did not before the change"
        raise CheckError(Failure(what, after.outcome.output))
    return judge_in_part(check, outlasted[check.command])


def _outlasted(run: Run) -> dict[str, float]:
    """The checks that were too slow in this run, with their limits. A higher limit clears them."""
    timeout, checked = run.services.settings.timeout, run.journal.last(Baseline)
    slow = {e.command: e.limit for e in run.journal.all(CheckTimedOut) if e.timeout >= timeout}
    if checked and checked.outcome.timed_out and checked.seconds >= timeout:
        slow[checked.outcome.command] = timeout
    return slow


def _trial(checked: Baseline) -> CheckRun:
    """The baseline. An entry of the first release holds only the output."""
    results = checked.results or read_output(checked.outcome.output)
    return CheckRun(checked.outcome, results, checked.seconds, checked.flaky)


def _no_conflict_markers(paths: tuple[str, ...]) -> str:
    """A command that fails while one of these files holds a marker."""
    return f"! grep -snHE '^(<<<<<<<|>>>>>>>) ' -- {shlex.join(paths)} | grep ."
