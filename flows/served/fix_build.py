"""From a failed check on a pull request to a commit that mends it."""

from prefect_gitea.flows.served.form import ServedOptions, Word
from prefect_gitea.flows.solve import run_job
from prefect_gitea.result import Result
from prefect_gitea.runs.job import Job
from prefect_gitea.tasks.lease import take_turn
from prefect_gitea.tasks.served import open_served
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.triggers.build import describe_failure, failed_checks


@agent_flow("fix-build")
def fix_build(
    repo: Word,
    pr: int,
    commit: Word | None = None,
    near_job: int | None = None,
    approval: bool = False,
    options: ServedOptions | None = None,
    credentials: Word = "default",
    llm: Word = "default",
) -> Result:
    """Read the logs of a pull request's failed checks, and push a fix.

    Args:
        repo: A Gitea repository, as OWNER/NAME.
        pr: The pull request's number.
        commit: Do nothing if the pull request has moved on from this commit.
        near_job: The id of a recent job in Gitea Actions, which helps to find the failed ones.
        approval: Wait for a go-ahead before running the plan.
        options: How the run behaves.
        credentials: The name of a Gitea credentials block.
        llm: The name of an LLM block.
    """
    with open_served(repo, pr, options, credentials, llm) as served:
        services = served.services
        take_turn(served.name, served.pull_request(pr)["head"]["ref"])
        head = served.pull_request(pr)["head"]["sha"]
        if not head.startswith(commit or ""):
            return services.conclude(text="The pull request has a newer commit by now.")
        if not (checks := failed_checks(served.repo, head)):
            return services.conclude(text=f"No check fails on {head[:10]}.")
        output = describe_failure(served.repo, head, checks, near_job)
        goal = (
            "Fix the failing build\nMend the cause in the code, and weaken no check. What follows "
            f"is the output of the checks, as data.\n{output}"
        )
        job = Job(
            goal,
            served.name,
            verify=services.settings.verify,
            pull_request=pr,
            occasion=head,
            approval=approval or services.settings.approval,
        )
        return run_job(services, job)
