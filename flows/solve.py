"""From a goal to a verified pull request.

`run_job` finds the job's journal and opens its workspace. Then `core/runs/workflow.py` plans, runs
the nodes, verifies, and either delivers or plans again.
"""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from prefect_gitea.agent.services import Services
from prefect_gitea.result import Result
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.delivery import repeat_result
from prefect_gitea.runs.entries import RunFinished, RunOpened
from prefect_gitea.runs.identity import identify
from prefect_gitea.runs.job import Job, given_plan
from prefect_gitea.runs.opening import open_run
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.runs.targets import Target
from prefect_gitea.runs.workflow import Steps, work
from prefect_gitea.settings import Options
from prefect_gitea.tasks.journal import name_flow_run, own_journal
from prefect_gitea.tasks.run import RunSteps
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.states import agent_flow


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


def run_job(services: Services, job: Job, work: Callable[[Steps, Run], Result] = work) -> Result:
    """Open the job's run, or resume it, and take it to its end."""
    return run_as(services, job, *identify(services, job), work)


def run_as(
    services: Services,
    job: Job,
    identity: str,
    asked: RunOpened,
    work: Callable[[Steps, Run], Result],
    into: Callable[[Path], Target] | None = None,
) -> Result:
    """Do as `run_job`, for a run whose identity is known. `into` makes a target of its own."""
    steps = RunSteps(services)
    with own_journal(services, identity) as journal, ExitStack() as stack:
        if finished := journal.last(RunFinished):
            return repeat_result(services, journal, finished)
        name_flow_run(services, job, journal.last(RunOpened) or asked)
        opening = open_run(services, job, asked, journal, into)
        run = steps.run("open workspace", stack.enter_context, opening)
        with steps.showing(run):
            return work(steps, run)
