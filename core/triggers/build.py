"""The checks that fail on a commit, and what their logs say."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.markdown import fenced, line
from prefect_gitea.workspace.codemap.failure import summarize_failure

CANCELLED = ("Has been cancelled", "Canceled after")
"""How Gitea Actions describes a job that a person cancelled. Its state is `failure` too."""
LOG_TOKENS = 1500
MOST_CHECKS = 5
RECENT_TASKS = 500
JOB_REACH = 200
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)


def failed_checks(repo: Gitea, commit: str) -> list[Any]:
    latest = repo.call("repo_get_combined_status_by_ref", ref=commit)["statuses"] or ()
    return [check for check in latest if has_failed(check)]


def has_failed(check: Any) -> bool:
    cancelled = (check["description"] or "").startswith(CANCELLED)
    return check["status"] in ("failure", "error") and not cancelled


def describe_failure(repo: Gitea, commit: str, checks: list[Any], near_job: int | None) -> str:
    """Describe the checks, with logs from Gitea Actions. Another CI's link is not opened."""
    parts = [f"- {line(c['context'], 200)}: {line(c['description'], 500)}" for c in checks[:20]]
    jobs = list(islice(_failed_jobs(repo, commit, near_job), MOST_CHECKS))
    for job in jobs:
        if log := _found(repo, "download_actions_run_job_logs", job_id=job["id"]):
            essence = summarize_failure(_TIMESTAMP.sub("", log), LOG_TOKENS // len(jobs))
            parts.append(f"The log of the job {line(job['name'])}:\n{fenced(essence)}")
    return "\n".join(parts if jobs else [*parts, "No log is available."])


def _failed_jobs(repo: Gitea, commit: str, near_job: int | None) -> Iterator[Any]:
    """Yield the commit's failed jobs.

    Before Gitea 1.26 only a repository's owner may list jobs, and a task names neither its job's
    nor its run's id. Both count up across the whole Gitea, so then the ids around a known job, or
    the task's, are tried.
    """
    recent = []
    with suppress_status(403, 404):  # Actions are switched off.
        recent = list(islice(repo.each("list_action_tasks"), RECENT_TASKS))
    tasks = [task for task in recent if (task["head_sha"], task["status"]) == (commit, "failure")]
    if not tasks:
        return
    if listed := _found(repo, "get_workflow_runs", head_sha=commit):
        # Forgejo names the commit only in a run, and under another name.
        ours = (
            r for r in listed["workflow_runs"] if commit in (r.get("head_sha"), r.get("commit_sha"))
        )
        jobs = (job for run in ours for job in _jobs_of(repo, run["id"]))
    else:
        centre = near_job or tasks[0]["id"]
        ids = sorted(range(1, centre + JOB_REACH)[-2 * JOB_REACH :], key=lambda n: abs(n - centre))
        tried = (_found(repo, "get_workflow_job", job_id=n) for n in ids)
        jobs = (job for job in tried if job and job["head_sha"] == commit)
    failed = (job for job in jobs if "failure" in (job.get("conclusion"), job["status"]))
    yield from islice(failed, len({(task["run_number"], task["name"]) for task in tasks}))


def _jobs_of(repo: Gitea, run: int) -> Iterator[Any]:
    with suppress_status(403, 404):
        yield from repo.each("list_workflow_run_jobs", run=run)


def _found(repo: Gitea, action: str, **arguments: Any) -> Any:
    with suppress_status(403, 404):
        return repo.call(action, **arguments)
