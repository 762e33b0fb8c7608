"""Opening a run's pull request, or bringing the agent's own up to date."""

from contextlib import suppress
from functools import partial
from typing import Any

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import GiteaError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.issues import find_open
from prefect_gitea.markdown import line
from prefect_gitea.retry import with_retries
from prefect_gitea.runs.description import described, notes_title
from prefect_gitea.runs.report import Report, without_ci_switches
from prefect_gitea.safety.policy import Tier

ASK_REVIEW = "repo_create_pull_review_requests"


def publish(
    services: Services,
    repo: Gitea,
    report: Report,
    number: int | None,
    warning: str,
    changed: bool = True,
) -> int:
    """Open or update the pull request, and return its number. A person's keeps its text."""
    opened, evidence = report.opened, without_ci_switches(report.evidence(warning))
    summary = without_ci_switches(report.summary())
    assert opened.base and opened.branch
    follow_up, bot = bool(number), services.gitea.call("user_get_current")["login"]
    if number:
        pull = repo.call("repo_get_pull_request", index=number)
    else:
        body = described(summary, evidence, title=report.title)
        pull = with_retries(
            partial(_open, services, repo, opened.base, opened.branch, report.title, body)
        )
    if pull["user"]["login"] == bot:
        if follow_up and not (changed and report.plan.summary):
            summary = ""
        title = pull["title"] if notes_title(pull["body"], pull["title"]) else ""
        if not follow_up and (title or _is_a_subject(repo, pull)):
            title = report.title
        keep = follow_up and report.plan.remaining is None
        body = described(summary, evidence, pull["body"], title, keep_remaining=keep)
        wanted = {"body": body, "title": title or pull["title"]}
        if edits := {field: text for field, text in wanted.items() if text != pull[field]}:
            repo.call("repo_edit_pull_request", index=pull["number"], **edits)
    permitted = services.policy.permission(ASK_REVIEW, Tier.MODERATE) != "no"
    if not follow_up and permitted and opened.asker not in (None, bot):
        with suppress(GiteaError):  # Whoever wrote the issue may not be allowed to review.
            repo.call(ASK_REVIEW, index=pull["number"], reviewers=[opened.asker])
    return int(pull["number"])


def _is_a_subject(repo: Gitea, pull: Any) -> bool:
    """Tell whether the title is a commit's subject, as the agent's is where no note says so."""
    commits = repo.each("repo_get_pull_request_commits", index=pull["number"], files=False)
    return any(each["commit"]["message"].split("\n")[0] == pull["title"] for each in commits)


def _open(services: Services, repo: Gitea, base: str, head: str, title: str, body: str) -> Any:
    services.fence()
    try:
        return repo.call("repo_create_pull_request", base=base, head=head, title=title, body=body)
    except GiteaError as error:
        # Gitea refuses a second one with 409. After a passing fault, this one may have arrived.
        if (error.status == 409 or error.passing) and (pull := find_open(repo, base, head)):
            return pull
        raise


def person(gitea: Gitea, login: str | None = None) -> tuple[str, str]:
    """Return the name and the address by which Gitea knows a user's commits.

    By default, the token's.
    """
    user = gitea.call("user_get", username=login) if login else gitea.call("user_get_current")
    name = line(user["full_name"].replace("<", "").replace(">", "")) or user["login"]
    return name, user["email"]
