"""From a goal to a verified pull request."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from prefect_gitea.agent.services import Services
from prefect_gitea.result import Result
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.delivery import answer, deliver, give_up, repeat_result
from prefect_gitea.runs.entries import RunFinished, RunOpened
from prefect_gitea.runs.identity import identify
from prefect_gitea.runs.job import Job, given_plan
from prefect_gitea.runs.opening import open_run
from prefect_gitea.runs.plan.brief import CheckError, Failure
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.runs.planning.reply import Answer, Blocked, Question
from prefect_gitea.runs.plans import (
    ask_permission,
    has_news,
    make_plan,
    plan_for_lost_tests,
    plan_for_news,
    plan_otherwise,
    plan_what_is_left,
)
from prefect_gitea.settings import Options
from prefect_gitea.tasks.graph import INTERRUPTED, run_nodes
from prefect_gitea.tasks.journal import name_flow_run, own_journal
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.tasks.steps import Steps
from prefect_gitea.tasks.waiting import ask_question, await_approval
from prefect_gitea.verify.judge import verify as verify_tree
from prefect_gitea.verify.verdict import Verdict


@agent_flow("solve")
def solve(
    goal: str | None = None,
    repo: str | None = None,
    directory: Path | None = None,
    base: str | None = None,
    issue: int | None = None,
    plan: Plan | Path | None = None,
    verify: str | None = None,
    options: Options | None = None,
    credentials: str = "default",
    llm: str = "default",
) -> Result:
    """Plan a goal, carry it out, verify it and deliver it. A failure raises `RunError`.

    Args:
        goal: What to achieve, in words.
        repo: A Gitea repository, as OWNER/NAME: work in a clone, and open a pull request.
        directory: Without `repo`, the checkout to work in.
        base: The branch to start from and merge into.
        issue: Take the goal from this issue.
        plan: A plan, or its file, in place of the model's.
        verify: The command that must pass on the final tree.
        options: How the run behaves.
        credentials: The name of a Gitea credentials block.
        llm: The name of an LLM block.
    """
    with open_services(options, credentials, llm) as services:
        approval = services.settings.approval
        job = Job(goal, repo, directory, base, issue, given_plan(plan), verify, approval=approval)
        return run_job(services, job)


def work(
    steps: Steps,
    run: Run,
    on_verified: Callable[[Run, Verdict, Callable[[str], None]], Result] = deliver,
) -> Result:
    """Plan, run and verify, and plan again after a failure, until there is something to hand in."""
    words = steps.run("plan", make_plan, run)
    while not words:
        outcome = INTERRUPTED if has_news(run) else approve_run_and_verify(steps, run)
        if outcome is INTERRUPTED:
            words = steps.run("re-plan", plan_for_news, run)
        elif isinstance(outcome, Failure):
            allowed = run.may_replan or has_news(run)
            planned = allowed and steps.run("re-plan", plan_what_is_left, run, outcome)
            if isinstance(planned, Question):
                return ask_question(steps, run, planned)
            if planned is not True:
                return give_up(run, outcome, planned or None)
        elif (
            run.may_replan
            and (lost := outcome.lost_by_run)
            and steps.run("re-plan", plan_for_lost_tests, run, lost)
        ):
            continue
        elif not has_news(run):
            return steps.run("deliver", on_verified, run, outcome, steps.publish)
    match words:
        case Answer():
            return steps.run("answer", answer, run, words)
        case Question():
            return ask_question(steps, run, words)
        case Blocked():
            return give_up(run, None, words)


def run_job(services: Services, job: Job, work: Callable[[Steps, Run], Result] = work) -> Result:
    """Open the job's run, or resume it, and do the work in it."""
    steps, (identity, asked) = Steps(services), identify(services, job)
    with own_journal(services, identity) as journal, ExitStack() as stack:
        if finished := journal.last(RunFinished):
            return repeat_result(services, journal, finished)
        name_flow_run(services, job, journal.last(RunOpened) or asked)
        opening = open_run(services, job, asked, journal)
        run = steps.run("open workspace", stack.enter_context, opening)
        with steps.showing(run):
            return work(steps, run)


def approve_run_and_verify(steps: Steps, run: Run) -> Verdict | Failure:
    while objection := ask_permission(run):
        steps.run("re-plan", plan_otherwise, run, objection)
    await_approval(run)
    try:
        return run_nodes(steps, run) or steps.run("verify", verify_tree, run)
    except CheckError as error:
        return error.failure
