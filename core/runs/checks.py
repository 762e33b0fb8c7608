"""Which commands judge a run. The model cannot weaken them, however often it plans again."""

import os
import re
import shlex
from dataclasses import replace

from prefect_gitea.agent.entries import ModelReplied
from prefect_gitea.llm.budget import clip_tokens, is_small
from prefect_gitea.markdown import fenced
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import NodeEnded
from prefect_gitea.runs.plan.graph import CommandNode, PatchNode
from prefect_gitea.safety.policy import SHELL, Tier
from prefect_gitea.verify.baseline import Base, run_beforehand
from prefect_gitea.verify.check import Check, CheckRun
from prefect_gitea.verify.commands import is_quick, runs_tests, typed
from prefect_gitea.verify.context import BaseBranch, CheckContext
from prefect_gitea.verify.definitions import own_tests
from prefect_gitea.verify.failure import CheckError, Failure
from prefect_gitea.verify.judge import judge
from prefect_gitea.verify.regressions import explain_failures
from prefect_gitea.verify.slow_checks import timeout_notice
from prefect_gitea.verify.tree import undo
from prefect_gitea.verify.verdict import Row, Verdict, listed
from prefect_gitea.workspace.patch import Patch
from prefect_gitea.workspace.recipe import CheckSpec

COMMAND_TOKENS = 400


def verify(run: Run) -> Verdict:
    """Judge the whole branch. Raises `CheckError` if a given check fails, or another newly."""
    specs, binding, draft = all_checks(run), run.journal.binding_plan, run.services.draft
    if not run.services.policy.allows_shell and any(spec.required for spec in specs):
        run.services.policy.require(SHELL, Tier.DANGEROUS)
    own = [check.command for check in _runnable(run)]
    chosen = None
    if (command := _plans_check(run)) and not (binding.by_user or command in own):
        chosen = _planned(run, command)
    try:
        verdict = judge(_context(run), specs, chosen)
        if verdict.by_products and not run.follows_users_plan:
            _take_back(run, verdict.by_products)
            verdict = judge(_context(run), specs, chosen)
    except CheckError as error:
        draft.checks = list(error.checks)
        raise
    draft.checks = [row.result for row in verdict.rows]
    markers = _no_conflict_markers(run.opened.conflicts)  # That none is left proves nothing.
    rows = [replace(row, counts=False) if row.spec == markers else row for row in verdict.rows]
    return replace(verdict, rows=tuple(rows), tests_left=_leaves_the_tests(run, rows))


def _leaves_the_tests(run: Run, rows: list[Row]) -> bool:
    """Tell whether only linters and builds have judged a change that CI may also test."""
    if any(row.ran_tests for row in rows) or not any(row.spec.left_to_ci for row in rows):
        return False
    return bool(own_tests(run.workspace.snapshot.files()))


def project_checks(run: Run) -> list[CheckSpec]:
    """List the user's checks, else the repository's. Without a shell, only given ones count."""
    specs = run.workspace.config.recipe.checks
    return [spec for spec in specs if spec.required or run.services.policy.allows_shell]


def given_check(run: Run) -> str | None:
    """Return the checks that a person gave, as one command."""
    return run.job.verify or run.opened.verify or run.workspace.config.verify


def has_tests(run: Run) -> bool:
    """Tell whether the project has a check that runs tests here, so that the model needs none."""
    return any(runs_tests(check.spec) for check in _installed(run))


def may_change_its_check(run: Run) -> bool:
    """Tell whether the plan's check is the model's own, and only adds to the project's tests."""
    return not (run.journal.binding_plan.by_user or given_check(run)) and has_tests(run)


def _plans_check(run: Run) -> str | None:
    binding, latest = run.journal.binding_plan.plan.verify, run.journal.planned.plan.verify
    return latest if latest == binding or may_change_its_check(run) else binding


def all_checks(run: Run) -> list[CheckSpec]:
    """List the checks of the final tree: the project's, and what the binding plan adds."""
    first, own = run.journal.binding_plan, project_checks(run)
    planned = [
        node.validation
        for node in (first.plan.nodes if first.by_user and first != run.journal.planned else ())
        if not run.journal.finished(first.key(node))
    ]
    planned.append(None if given_check(run) else _plans_check(run))
    env = run.workspace.config.recipe.env
    known = {typed(spec, env): spec for spec in own if not spec.left_to_ci}
    raised = [known[command] for command in planned if command in known]
    kept = [s.model_copy(update={"required": True}) if s in raised else s for s in own]
    added = [_planned(run, each) for each in dict.fromkeys(planned) if each and each not in known]
    markers = [_no_conflict_markers(run.opened.conflicts)] if run.opened.conflicts else []
    return [*markers, *kept, *added]


def main_check(run: Run) -> str | None:
    """Return the one command to hold a node to: a check that has just failed, or else the tests."""
    checks = sorted(_runnable(run), key=lambda check: is_quick(check.spec))
    failed = run.failure.commands if run.failure else ()
    commands = [check.command for check in checks]
    return next((each for each in commands if each in failed), commands[0] if commands else None)


def run_baseline(run: Run) -> None:
    """Run the check that the user gave before any change, since mending it may be the goal.

    A small model cannot run a command, so it is shown how the project's checks end, too.
    """
    if run.job.plan or not run.services.policy.allows_shell:
        return
    services, context = run.services, _context(run)
    given = run.job.verify or run.opened.verify
    if not (given or (services.has_model and is_small(services.model(services.settings.planner)))):
        return
    for check in _runnable(run):
        if run_beforehand(context, check).outcome.timed_out:
            services.say(f"{timeout_notice(check.spec.name, context.timeout)}.")


def baseline_failure(run: Run) -> Failure | None:
    """Return how the checks failed before any change, as far as that is known."""
    failures = []
    for check, before in _known(run, _runnable(run)):
        if not before or before.outcome.ok or before.outcome.timed_out:
            continue
        failure = Failure.of("Before this step, the check", before.outcome)
        if not check.spec.required and (tests := tuple(before.results.failed)):
            what = f"{failure.what}, in {len(tests)} test(s): {listed(tests, 10)}"
            output = explain_failures(before, tests, most=3, tokens=150)
            failure = replace(failure, what=what, output=output)
        failures.append(failure)
    return Failure.joined(failures) if failures else None


def describe_check(run: Run) -> str:
    """Tell the model each check's command, and what is known of how it ends before any change."""
    if not (checks := _installed(run)):
        return "No check was found."
    duty = "must pass" if checks[0].spec.required else "must not get worse"
    use = (
        "They may lack what was not installed"
        if run.workspace.setup_failure
        else "You can run them"
    )
    lines = [f"These checks {duty} with your change. {use}:"]
    for check, before in _known(run, checks):
        facts = []
        if before and before.outcome.timed_out:
            facts.append("outlasts the time limit, so run only the tests near your change")
        elif before and before.outcome.ok:
            facts.append("passes now")
        elif before:
            failing = len(before.results.failed)
            facts.append(f"already fails in {failing} test(s)" if failing else "already fails")
        command = clip_tokens(check.command, COMMAND_TOKENS)
        shown = f"\n{fenced(command)}" if {"\n", "`"} & set(command) else f"`{command}`"
        lines.append(f"- {': '.join([*facts, shown])}")
    return "\n".join(lines)


def _planned(run: Run, command: str) -> CheckSpec:
    """Describe a command of the plan, which has the surroundings of the model's own commands."""
    services = run.workspace.config.recipe.services
    return CheckSpec(name=command, command=command, services=services, required=True)


def _runnable(run: Run) -> list[Check]:
    specs = sorted(project_checks(run), key=lambda spec: not is_quick(spec))
    return [Check(run.workspace, s, run.services.step) for s in specs if not s.left_to_ci]


def _installed(run: Run) -> list[Check]:
    """List the checks that can run, without a found one whose program is not on the PATH."""
    checks = _runnable(run)
    starts = {
        check.command: found[0]
        for check in checks
        if not (check.spec.required or "PATH" in check.spec.env)
        if (found := re.match(r"\w[\w.-]*(?=\s|$)", check.spec.command))
    }
    if not starts:
        return checks
    names = " ".join(sorted(set(starts.values())))
    probe = f'for name in {names}; do command -v "$name" >/dev/null || echo "$name"; done'
    missing = run.workspace.shell.run(probe, quiet=True, services=()).output.split("\n")
    return [check for check in checks if starts.get(check.command) not in missing]


def _known(run: Run, checks: list[Check]) -> list[tuple[Check, CheckRun | None]]:
    """Pair each check with how it ended on the tree that the run began with, if it ran there."""
    base = Base(_context(run), ())
    return [(check, base.recorded(check)) for check in checks]


def _take_back(run: Run, by_products: Patch) -> None:
    """Undo these changes, as one more finished step of the run."""
    workspace = run.workspace
    names = listed([change.path for change in by_products])
    run.services.say(f"Left out of the change, as its tests write them: {names}.")
    with workspace.attempts.open(None) as attempt:
        undo(workspace, by_products)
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


def _no_conflict_markers(paths: tuple[str, ...]) -> CheckSpec:
    """Build a check that fails while one of these files holds a marker."""
    command = f"! grep -snHE '^(<<<<<<<|>>>>>>>) ' -- {shlex.join(paths)} | grep ."
    return CheckSpec(name="no conflict markers", command=command, required=True)
