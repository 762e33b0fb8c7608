"""A trial's run of one model on one pull request."""

from functools import partial

from prefect_gitea.agent.services import Services
from prefect_gitea.flows.solve import run_as
from prefect_gitea.result import Result
from prefect_gitea.settings import Options
from prefect_gitea.tasks.parts import post_outcome, read_ledger
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.trials.attempt import Attempt, Contest
from prefect_gitea.trials.ledger import Ledger


@agent_flow("solve")
def solve_attempt(
    repo: str,
    verify: str | None,
    attempt: Attempt,
    options: Options | None,
    credentials: str,
    llm: str,
) -> Result:
    """Attempt a merged pull request again, and run its hidden tests."""
    with open_services(options, credentials, llm, attempt.terms) as services:
        return make_attempt(services, repo, verify, attempt)


def make_attempt(services: Services, repo: str, verify: str | None, attempt: Attempt) -> Result:
    """Work as any run does, on the repository as it was. Then report back."""
    task = Ledger(read_ledger(attempt.ledger), lambda *_: None).tasks[attempt.number]
    post = partial(post_outcome, services, attempt.ledger, attempt.ticket)
    contest = Contest(services, repo, verify, attempt, task, post)
    with contest.reporting():
        job, asked = contest.job, contest.asked
        return run_as(services, job, attempt.identity, asked, contest.work, contest.target)
