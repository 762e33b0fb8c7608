"""Finding issues and pull requests, commenting on them once, and waiting for a push to show."""

import re
import time
from collections.abc import Iterator
from typing import Any

from prefect_gitea.errors import UsageError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.once import marked, recover
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.markdown import MARK
from prefect_gitea.retry import with_retries
from prefect_gitea.settings import Settings

SETTLE_SECONDS = 30


def open_thread(gitea: Gitea, repo: str, number: int, settings: Settings) -> Thread:
    """Return the thread as the token's user sees it. Raises a `UsageError` if there is none."""
    bot = ""
    with suppress_status(403):  # The token may lack `read:user`.
        bot = gitea.call("user_get_current")["login"]
    with suppress_status(404):
        if (thread := Thread(gitea.repo(repo), number, bot, settings)).issue:
            return thread
    raise UsageError(f"The repository has no issue #{number}.")


def comment_once(repo: Gitea, number: int, body: str, name: str) -> Any:
    action, arguments, marker = (
        "issue_create_comment",
        {"index": number, "body": body},
        f"{MARK}:{name}",
    )

    def look_and_post() -> Any:
        earlier = recover(repo, action, arguments, marker)
        return earlier.result or repo.call(action, **marked(action, arguments, marker))

    return with_retries(look_and_post)


def find_open(repo: Gitea, base: str, head: str, numbered: bool = False) -> Any:
    """Return the open pull request from `head`, or None.

    With `numbered`, also from `head-2` and so on.
    """
    # The lookup by base and head may answer with a closed one, though an open one exists.
    listed = _open_from(repo, head, numbered, base_branch=base)
    # An older server ignores the filter.
    return next((pull for pull in listed if pull["base"]["ref"] == base), None)


def find_retargeted(repo: Gitea, base: str, head: str) -> Any:
    """Find the open pull request from `head` or `head-2` that was moved away from `base`."""
    for pull in _open_from(repo, head, numbered=True):
        if pull["base"]["ref"] == base:
            return None
        moves = Thread(repo, pull["number"]).events("change_target_branch")
        if any(move.old_ref == base for move in moves):
            return pull
    return None


def _open_from(repo: Gitea, head: str, numbered: bool, **filters: str) -> Iterator[Any]:
    wanted = re.compile(re.escape(head) + (r"(-\d+)?" if numbered else ""))
    listed = repo.each("repo_list_pull_requests", state="open", **filters)
    return (
        pull for pull in listed if wanted.fullmatch(pull["head"]["ref"]) and not is_from_fork(pull)
    )


def is_from_fork(pull: Any) -> bool:
    return bool(pull["head"]["repo_id"] != pull["base"]["repo_id"])


def await_push(repo: Gitea, number: int) -> None:
    """Give Gitea time to take in a push. Until then, it puts comments on the lines before it."""
    next(when_settled(repo, number), None)


def diffed_commit(repo: Gitea, number: int) -> str:
    refs = repo.call("repo_list_git_refs", ref=f"pull/{number}/head")
    return str(refs[0]["object"]["sha"])


def when_settled(repo: Gitea, number: int) -> Iterator[tuple[Any, str]]:
    """Yield the pull request and its commit while its diff is up to date, until time is up."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while time.monotonic() < deadline:
        pull, head = _described(repo, number), diffed_commit(repo, number)
        if head == pull["head"]["sha"] or pull["state"] != "open":
            yield pull, head
        time.sleep(0.25)


def _described(repo: Gitea, number: int) -> Any:
    with suppress_status(404):
        return repo.call("repo_get_pull_request", index=number)
    name = "{owner}/{repo}".format_map(repo.active)
    raise UsageError(f"{name} has no pull request #{number} that the token can see.")
