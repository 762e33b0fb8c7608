"""What a run's status comment says in each state."""

from datetime import datetime
from uuid import UUID

from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.status import Status, StatusComment
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.markdown import MARK, fenced, unmarked

LONGEST_QUOTE = 4000
DELETED = Status("Stopped", "Its flow run was deleted in Prefect. To start again, ask anew.", True)


def find_status(repo: Gitea, number: int, bot: str, run: UUID) -> StatusComment | None:
    return next((each for each in Thread(repo, number, bot).statuses if each.run == run), None)


def quoted(text: str) -> str:
    """Fence a model's or a command's text, so that Gitea finds no mention, link or HTML in it."""
    text, half = unmarked(text), LONGEST_QUOTE // 2
    return fenced(
        text if len(text) <= LONGEST_QUOTE else f"{text[:half]}\n…\n{text[-half:]}", "text"
    )


def queued(bot: str) -> Status:
    return Status("Queued", f"To stop it, comment `@{bot} stop`.")


def restored(state: str, end: datetime | None) -> Status:
    why = "This comment was deleted. It is back because it records the request."
    if not end:
        return Status(state, why)
    return Status(state, f"{why}\n\n<!-- {MARK}:ended:1 {end.isoformat()} -->", ended=True)


def stopped(bot: str, why: str | None = None) -> Status:
    if why:
        return Status("Stopped", f"{why} Nothing more is delivered.", ended=True)
    return Status("Stopped", f"To go on from where it stopped, comment `@{bot} retry`.", ended=True)


def paused(bot: str) -> Status:
    how = (
        f"It was paused in Prefect. To go on, resume the flow run, or comment `@{bot} go ahead`. "
        f"To drop it, comment `@{bot} stop`."
    )
    return Status("Paused", how)


def failed(bot: str, why: str, progress: str = "") -> Status:
    again = (
        f"To try again and keep the finished work, comment `@{bot} retry`. "
        "To start from the latest commit and comments, ask anew."
    )
    return Status("Failed", "\n\n".join(filter(None, [progress, quoted(why), again])), ended=True)
