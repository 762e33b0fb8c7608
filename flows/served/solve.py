"""From an issue, a goal or a schedule's tick to a pull request."""

from prefect_gitea.agent.services import USUAL
from prefect_gitea.campaigns.part import Part
from prefect_gitea.flows.attempt import make_attempt
from prefect_gitea.flows.part import take_part
from prefect_gitea.flows.served.form import ServedOptions, Word
from prefect_gitea.flows.solve import run_job
from prefect_gitea.gitea.issues import open_thread
from prefect_gitea.result import Result
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.targets import branch_stem
from prefect_gitea.runs.thread.conversation import only_words_possible, reply_in_words
from prefect_gitea.tasks.lease import take_turn
from prefect_gitea.tasks.served import on_schedule, open_served
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.trials.attempt import Attempt


@agent_flow("solve")
def solve(
    repo: Word,
    issue: int | None = None,
    goal: str | None = None,
    base: Word | None = None,
    verify: str | None = None,
    schedule: Word | None = None,
    approval: bool = False,
    options: ServedOptions | None = None,
    credentials: Word = "default",
    llm: Word = "default",
    part: Part | None = None,
    attempt: Attempt | None = None,
) -> Result:
    """Open a pull request for an issue or a goal. A question gets an answer instead.

    Args:
        repo: A Gitea repository, as OWNER/NAME.
        issue: The issue to resolve.
        goal: What to achieve, or what to add to the issue's text.
        base: The branch to start from and merge into.
        verify: The command that must pass on the final tree.
        schedule: The name of a recurring job, whose runs share one pull request.
        approval: Wait for a go-ahead before running the plan.
        options: How the run behaves.
        credentials: The name of a Gitea credentials block.
        llm: The name of an LLM block.
        part: Filled in by a campaign, for each of its runs.
        attempt: Filled in by a trial, for each of its runs.
    """
    terms = attempt.terms if attempt else part.terms if part else USUAL
    with open_served(repo, issue, options, credentials, llm, terms) as served:
        if attempt:
            return make_attempt(served.services, served.name, verify, attempt)
        settings = served.services.settings
        default_base = settings.base
        if issue:
            thread = open_thread(served.services.gitea, served.name, issue, settings)
            if sentence := only_words_possible(thread, served.request):
                return reply_in_words(served.services, thread, sentence)
            default_base = thread.issue.branch or default_base
        job = Job(
            goal,
            served.name,
            base=base or default_base,
            issue=issue,
            verify=verify or settings.verify,
            schedule=schedule,
            occasion=served.request,
            request=served.request,
            approval=approval or settings.approval,
        )
        job = on_schedule(job)
        if part:
            take_turn(served.name, part.branch)
            return take_part(served.services, job, part)
        text = (goal or "").strip()
        branch = branch_stem(job, text.split("\n")[0], text, job.base or served.default_branch)
        take_turn(served.name, branch)
        return run_job(served.services, job)
