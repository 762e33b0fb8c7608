"""A campaign's run in one repository."""

from functools import partial

from prefect_gitea.agent.services import Services
from prefect_gitea.campaigns.part import Part, reporting
from prefect_gitea.flows.solve import run_job
from prefect_gitea.result import Result
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.delivery import finish
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.plans import make_plan
from prefect_gitea.runs.workflow import Steps, execute_plan, work
from prefect_gitea.settings import Options
from prefect_gitea.tasks.parts import post_outcome
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.states import agent_flow


@agent_flow("solve")
def solve_part(
    repo: str,
    goal: str,
    base: str | None,
    verify: str | None,
    part: Part,
    options: Options | None,
    credentials: str,
    llm: str,
) -> Result:
    """Carry out a campaign's goal in one repository."""
    with open_services(options, credentials, llm, part.terms) as services:
        job = Job(goal, repo, base=base, verify=verify, approval=services.settings.approval)
        return take_part(services, job, part)


def take_part(services: Services, job: Job, part: Part) -> Result:
    """Work as any run does, or only try another repository's commands. Then report back."""
    post = partial(post_outcome, services, part.ledger, part.ticket)
    with reporting(services, part, post) as reporter:

        def work_on_part(steps: Steps, run: Run) -> Result:
            if part.pull_request and not run.opened.conflicts:
                return finish(services, run.journal, "The pull request has no conflict.")
            if not part.is_trial:
                return work(steps, run, reporter.on_verified)
            steps.run("plan", make_plan, run)
            ending = execute_plan(steps, run)
            return steps.run("deliver", reporter.judge_trial, run, ending, steps.publish)

        return run_job(services, part.within(job), work_on_part)
