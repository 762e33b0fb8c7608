"""From a repository that the agent has never seen to checks that are known to run."""

from functools import partial

from prefect_gitea.flows.solve import run_job
from prefect_gitea.result import Result
from prefect_gitea.runs.onboarding.proposal import Onboarding
from prefect_gitea.runs.workflow import work
from prefect_gitea.settings import Options
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.tasks.steps import Steps


@agent_flow("onboard")
def onboard(
    repo: str,
    base: str | None = None,
    options: Options | None = None,
    credentials: str = "default",
    llm: str = "default",
) -> Result:
    """Try a repository's checks, and propose `.gitea/agent.toml` if they need one.

    Args:
        repo: A Gitea repository, as OWNER/NAME.
        base: The branch to try, if not the default one.
        options: How the run behaves.
        credentials: The name of a Gitea credentials block.
        llm: The name of an LLM block.
    """
    with open_services(options, credentials, llm) as services:
        onboarding = Steps(services).run("try the checks", Onboarding.begin, services, repo, base)
        if not onboarding.found.problems:
            return onboarding.nothing_needed(services)
        job = onboarding.job(services.settings.approval)
        return run_job(services, job, partial(work, judge=onboarding.judge))
