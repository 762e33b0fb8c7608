"""From a request on a pull request to new commits on its branch."""

from prefect_gitea.errors import UsageError
from prefect_gitea.flows.served.form import ServedOptions, Word
from prefect_gitea.flows.solve import run_job
from prefect_gitea.gitea.issues import open_thread
from prefect_gitea.result import Result
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.thread.conversation import only_words_possible, reply_in_words
from prefect_gitea.tasks.lease import take_turn
from prefect_gitea.tasks.served import open_served
from prefect_gitea.tasks.states import agent_flow


@agent_flow("follow-up")
def follow_up(
    repo: Word,
    pr: int,
    goal: str | None = None,
    merge_base: bool = False,
    approval: bool = False,
    options: ServedOptions | None = None,
    credentials: Word = "default",
    llm: Word = "default",
) -> Result:
    """Add commits to a pull request, on top of whatever people have pushed.

    Args:
        repo: A Gitea repository, as OWNER/NAME.
        pr: The pull request's number.
        goal: What to change.
        merge_base: Merge the base branch in first, and resolve the conflicts.
        approval: Wait for a go-ahead before running the plan.
        options: How the run behaves.
        credentials: The name of a Gitea credentials block.
        llm: The name of an LLM block.
    """
    with open_served(repo, pr, options, credentials, llm) as served:
        if not (goal or merge_base):
            raise UsageError("Nothing to do: give a goal, or switch on merge_base.")
        services, pull = served.services, served.pull_request(pr)
        thread = open_thread(services.gitea, served.name, pr, services.settings)
        if sentence := only_words_possible(thread, served.request):
            return reply_in_words(services, thread, sentence)
        job = Job(
            goal,
            served.name,
            verify=services.settings.verify,
            pull_request=pr,
            merge_base=merge_base,
            occasion=services.flow_run_id,
            request=served.request,
            approval=approval or services.settings.approval,
        )
        take_turn(served.name, pull["head"]["ref"])
        return run_job(services, job)
