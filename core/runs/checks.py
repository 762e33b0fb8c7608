"""Which commands judge a run. The model cannot weaken them, however often it plans again."""

import os
import shlex

from prefect_gitea.agent.entries import ModelReplied
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import NodeEnded
from prefect_gitea.runs.plan.graph import CommandNode, PatchNode
from prefect_gitea.safety.policy import SHELL, Tier
from prefect_gitea.verify.baseline import describe_baseline, failure_in, record_baseline
from prefect_gitea.verify.context import BaseBranch, CheckContext, Commands
from prefect_gitea.verify.entries import Baseline
from prefect_gitea.verify.failure import Failure
from prefect_gitea.verify.judge import judge
from prefect_gitea.verify.runners import detect_test_command
from prefect_gitea.verify.slow_checks import timeout_notice
from prefect_gitea.verify.tree import undoing
from prefect_gitea.verify.verdict import Verdict, listed
from prefect_gitea.workspace.patch import Patch


def verify(run: Run) -> Verdict:
    """Judge the whole branch. Raises `CheckError` if a required check fails, or a test newly."""
    given, required, binding = given_check(run), required_checks(run), run.journal.binding_plan
    if required and not run.services.policy.allows_shell:
        run.services.policy.require(SHELL, Tier.DANGEROUS)
    chosen = None if binding.by_user or given else binding.plan.verify
    commands = Commands(required, given, chosen)
    verdict = judge(_context(run), commands)
    if not verdict.by_products or run.follows_users_plan:
        return verdict
    _take_back(run, verdict.by_products)
    return judge(_context(run), commands)


def given_check(run: Run) -> str | None:
    """Return the check that a person gave. The user's beats the repository's."""
    return run.job.verify or run.opened.verify or run.workspace.config.verify


def required_checks(run: Run) -> list[str]:
    """List the commands that must pass on the final tree."""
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
    given = given_check(run)
    if run.journal.last(Baseline) or (run.job.plan and given):
        return
    if not run.services.policy.allows_shell:
        return
    if not (command := given or detect_test_command(run.workspace.root, run.code_map.paths())):
        return
    if record_baseline(_context(run), command, detected=not given).outcome.timed_out:
        run.services.say(f"{timeout_notice(command, run.services.settings.timeout)}.")


def baseline_failure(run: Run) -> Failure | None:
    """Return how the check failed before any change, if it ran to its end and failed."""
    baseline = run.journal.last(Baseline)
    return failure_in(baseline) if baseline else None


def describe_check(run: Run) -> str:
    """Tell the model what the check is, and how it ends before any change."""
    if baseline := run.journal.last(Baseline):
        return describe_baseline(baseline, run.services.settings.timeout)
    given = given_check(run)
    return f"The check is `{given}`, and it must pass." if given else "No check was found."


def _take_back(run: Run, by_products: Patch) -> None:
    """Undo these changes, as one more finished step of the run."""
    workspace, context = run.workspace, _context(run)
    names = listed([change.path for change in by_products])
    run.services.say(f"Left out of the change, as its tests write them: {names}.")
    with workspace.attempts.open(None) as attempt:
        for change in by_products:
            undoing(context, change).apply(workspace.root)
        workspace.attempts.collect(attempt)
        name, patch = "by-products", attempt.patch
        ended = NodeEnded(key=name, id=name, completed=True, attempts=1, patch=patch)
        workspace.attempts.keep(attempt, lambda: run.journal.append(ended))


def _context(run: Run) -> CheckContext:
    opened, base = run.opened, None
    if run.job.repo and opened.base_commit:
        base = BaseBranch(opened.base, opened.base_commit, merging=run.job.merge_base)
    return CheckContext(
        workspace=run.workspace,
        journal=run.journal,
        timeout=run.services.settings.timeout,
        step=run.services.step,
        patches=run.journal.patches(),
        base=base,
        written=_written_on_purpose(run),
        installs=_installs(run),
    )


def _written_on_purpose(run: Run) -> frozenset[str]:
    """List the paths that a finished node names, or that the model gave to a file tool."""
    # A patch lists all that the investigation changed, also what its commands wrote on the side.
    nodes = [node for node in run.journal.finished_nodes() if not isinstance(node, PatchNode)]
    listing = [node for node in nodes if not (isinstance(node, CommandNode) and node.replay)]
    calls = [call for each in run.journal.all(ModelReplied) for call in each.reply.tool_calls]
    paths = [
        *(path for node in listing for path in node.files or ()),
        *(str(call.arguments.get("path")) for call in calls if call.name in ("write", "edit")),
    ]
    relative = (
        os.path.normpath(path).removeprefix(f"{run.workspace.shell.root}/") for path in paths
    )
    return frozenset(path for path in relative if not path.startswith(("/", "../")))


def _installs(run: Run) -> list[str]:
    """List the commands that worked for the finished nodes marked `replay`."""
    journal = run.journal
    return [
        ended.command
        for node in journal.finished_nodes()
        if isinstance(node, CommandNode) and node.replay
        if (ended := journal.finished(journal.planned.key(node))) and ended.command
    ]


def _no_conflict_markers(paths: tuple[str, ...]) -> str:
    """Build a command that fails while one of these files holds a marker."""
    return f"! grep -snHE '^(<<<<<<<|>>>>>>>) ' -- {shlex.join(paths)} | grep ."
