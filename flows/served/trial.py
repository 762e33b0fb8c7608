"""A trial on a work pool. It queues its attempts, gives up its slot, and comes back to look."""

from prefect_gitea.errors import WaitError
from prefect_gitea.flows.served.form import TrialOptions, Word
from prefect_gitea.result import Result
from prefect_gitea.tasks.lease import AlreadyRunningError
from prefect_gitea.tasks.parts import BUSY_SECONDS, next_look, queue_run, solve_deployment
from prefect_gitea.tasks.served import open_unattended
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.tasks.trial import conclude, open_trial
from prefect_gitea.trials.request import Trial


@agent_flow("trial")
def trial(
    repo: Word,
    last: int = 20,
    models: str | list[str] | None = None,
    verify: str | None = None,
    at_once: int = 8,
    options: TrialOptions | None = None,
    credentials: Word = "default",
    llm: Word = "default",
) -> Result:
    """Let models attempt merged pull requests again, and report which one to use.

    Args:
        repo: A Gitea repository, as OWNER/NAME.
        last: How many merged pull requests that changed code and tests to take.
        models: Each an LLM block, or else a model at the configured endpoint.
        verify: The command that runs the tests.
        at_once: The most attempts that are queued or running at one time.
        options: How the attempts behave. `max_tokens_total` covers them all.
        credentials: The name of a Gitea credentials block.
        llm: The name of the LLM block that is the configured model and endpoint.
    """
    with open_unattended(options, credentials, llm) as services:
        solve, verify = solve_deployment("trial"), verify or services.settings.verify
        own = options and options.model_dump(mode="json", exclude_unset=True)
        blocks = {"credentials": credentials, "llm": llm}
        shared = {"repo": repo, "verify": verify, "options": own, **blocks}
        try:
            with open_trial(services, Trial(repo, last, models or (), verify, at_once)) as work:
                for row, attempt in work.start_next():
                    parameters = {**shared, "attempt": attempt.model_dump(mode="json")}
                    run = queue_run(services, solve, row.ticket, work.name_of(row), parameters)
                    work.ledger.update(row, flow_run=run)
                if not work.running():
                    return conclude(work)
                rows = work.rows()
        except AlreadyRunningError as error:
            raise WaitError(str(error), next_look(BUSY_SECONDS)) from None
        judged = sum(row.is_judged for row in rows)
        raise WaitError(f"{judged} of {len(rows)} attempts are judged.", next_look(BUSY_SECONDS))
