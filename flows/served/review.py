"""From a request for a review to one review."""

from prefect_gitea.flows.review import review_pull_request
from prefect_gitea.flows.served.form import ReviewOptions, Word
from prefect_gitea.gitea.issues import open_thread
from prefect_gitea.result import Result
from prefect_gitea.tasks.lease import take_turn
from prefect_gitea.tasks.served import open_served
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.triggers.table import read_review_request


@agent_flow("review")
def review(
    repo: Word,
    pr: int,
    options: ReviewOptions | None = None,
    credentials: Word = "default",
    llm: Word = "default",
) -> Result:
    """Review a pull request, with a summary and inline comments. It changes no code.

    Args:
        repo: A Gitea repository, as OWNER/NAME.
        pr: The pull request's number.
        options: How the run behaves.
        credentials: The name of a Gitea credentials block.
        llm: The name of an LLM block.
    """
    with open_served(repo, pr, options, credentials, llm) as served:
        # The colon is in no branch's name: a review waits only for another review.
        take_turn(served.name, f"review:{pr}")
        services = served.services
        thread = open_thread(services.gitea, served.name, pr, services.settings)
        request = read_review_request(thread, served.request)
        return review_pull_request(services, served.name, pr, request)
