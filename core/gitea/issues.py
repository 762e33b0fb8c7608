"""Opening a thread, and commenting on it once."""

from typing import Any

from prefect_gitea.errors import UsageError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.once import marked, recover
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.markdown import MARK
from prefect_gitea.patience import outlast
from prefect_gitea.settings import Settings


def open_thread(gitea: Gitea, repo: str, number: int, settings: Settings) -> Thread:
    """The thread as the token's user sees it. Raises a `UsageError` if there is none."""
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

    return outlast(look_and_post)
