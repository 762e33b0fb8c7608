"""From a repository's merged pull requests to the model that it should use."""

from functools import partial

from prefect_gitea.flows.attempt import solve_attempt
from prefect_gitea.result import Result
from prefect_gitea.settings import Options
from prefect_gitea.tasks.parts import SubflowPool
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.tasks.trial import collect_subflow, conclude, open_trial, show_report
from prefect_gitea.trials.request import Trial


@agent_flow("trial")
def trial(
    repo: str,
    last: int = 20,
    models: str | list[str] | None = None,
    verify: str | None = None,
    at_once: int = 4,
    options: Options | None = None,
    credentials: str = "default",
    llm: str = "default",
) -> Result:
    """Let models attempt merged pull requests again, and report which one to use.

    Nothing is written to Gitea. If an attempt could not be judged, this raises `RunError`.

    Args:
        repo: A Gitea repository, as OWNER/NAME.
        last: How many merged pull requests that changed code and tests to take.
        models: Each an LLM block, or else a model at the configured endpoint.
        verify: The command that runs the tests.
        at_once: The most attempts that run at one time.
        options: How the attempts behave. `max_tokens_total` covers them all.
        credentials: The name of a Gitea credentials block.
        llm: The name of the LLM block that is the configured model and endpoint.
    """
    with (
        open_services(options, credentials, llm) as services,
        open_trial(services, Trial(repo, last, models or (), verify, at_once)) as coordinator,
        SubflowPool(services, at_once, partial(collect_subflow, coordinator)) as pool,
    ):
        while True:
            for row, attempt in coordinator.start_next():
                given = (repo, verify, attempt, options, credentials, llm)
                pool.start(row.key, partial(solve_attempt, *given))
            if not pool.busy:
                return conclude(coordinator)
            services.step(f"Running {', '.join(map(coordinator.name_of, coordinator.running()))}")
            show_report(coordinator)
            while not pool.collect(seconds=0.5):
                pass
