"""What makes two starts the same run."""

from dataclasses import replace
from pathlib import Path

from prefect_gitea.agent.services import Services
from prefect_gitea.digest import digest
from prefect_gitea.errors import UsageError
from prefect_gitea.gitea.issues import open_thread
from prefect_gitea.markdown import line
from prefect_gitea.runs.entries import RunOpened
from prefect_gitea.runs.in_copy import repository_of
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.thread.request import on_thread
from prefect_gitea.safety.hidden import without_comments, without_invisible
from prefect_gitea.workspace.clone import describe_repository


def identify(services: Services, job: Job) -> tuple[str, RunOpened]:
    """Return the run's identity, and its first entry.

    That is its session, or else its place and goal.
    """
    given = job.plan
    asked = goal = (job.goal or (given and given.goal) or "").strip()
    title, repo, about = goal.split("\n")[0], None, None
    if job.repo:
        repo = describe_repository(services.gitea, job.repo)["full_name"]
    thread = None
    if number := job.issue or job.pull_request:
        if not (repo := repo or repository_of(job.folder, services)):
            raise UsageError("--issue needs --repo, or a checkout whose origin is on your Gitea.")
        thread = open_thread(services.gitea, repo, number, services.settings)
    if thread and job.issue:
        title, body = without_invisible(thread.issue.title), thread.issue.body
        # Not `visible`: unfinished runs are found by this, so it must never change.
        about = job.issue, without_comments(title), without_comments(body).strip()
    elif not goal and (given or job.merge_base):
        goal = title = (given.title or "Run the plan") if given else "Merge the base branch"
    target = (services.gitea.url, repo) if job.repo else job.folder
    place = (target, job.base, job.pull_request, job.schedule, job.occasion)
    session = services.settings.session
    identity = (
        digest(session) if session else digest(place, about, asked, given and given.to_json())
    )
    # The title leaves the process as the names of the branch and of the flow run.
    opened = RunOpened(
        goal=goal,
        title=line(services.screen.scrub(title), 200),
        repo=repo,
        folder=None if job.repo else str(job.folder),
        issue=job.issue,
        verify=job.verify,
    )
    opened = on_thread(opened, job, thread) if thread else opened
    services.screen.check(opened.goal, "the goal")
    return identity, opened


def in_session(job: Job, asked: RunOpened, begun: RunOpened) -> Job:
    """Return the job that continues a session. Its name alone finds the place where it began."""
    if not (asked.goal or job.repo or job.directory):
        folder = Path(begun.folder) if begun.folder else None
        return replace(job, directory=folder, repo=None if folder else begun.repo)
    other_goal = asked.goal and (asked.repo, asked.title) != (begun.repo, begun.title)
    other_place = (job.repo and asked.repo) != (None if begun.folder else begun.repo)
    if other_goal or other_place:
        raise UsageError(f'This session is busy with "{begun.title}". --fresh drops that.')
    return job
