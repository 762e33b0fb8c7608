"""The one comment that shows a request's run. Its hidden first line records the request."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.markdown import MARK, fenced

LONGEST_QUOTE = 4000
_FIRST_LINE = re.compile(rf"<!-- {MARK}:status:1 (\S+) ([0-9a-f-]{{36}}) (open|ended) -->")
_ENDED_AT = re.compile(rf"<!-- {MARK}:ended:1 (\S+) -->\Z")


@dataclass(frozen=True)
class Status:
    headline: str
    details: str = ""
    ended: bool = False


DELETED = Status("Stopped", "Its flow run was deleted in Prefect. To start again, ask anew.", True)


@dataclass(frozen=True)
class StatusComment:
    request: str
    """The key of the request that the run answers."""
    run: UUID
    id: int | None = None
    """None until it is posted."""
    ended: datetime | None = None

    @property
    def begins(self) -> int:
        """The id in the timeline after which events concern its run."""
        return event_of(self.request) or self.id or 0

    def show(self, repo: Gitea, number: int, status: Status, link: str | None) -> int:
        """Edit the comment, or post it if it is not there. Returns its id."""
        state = "ended" if status.ended else "open"
        body = (
            f"<!-- {MARK}:status:1 {self.request} {self.run} {state} -->\n"
            f"**{status.headline}**{f' · [Flow run]({link})' if link else ''}\n\n{status.details}"
        )
        if self.id:
            with suppress_status(404):
                repo.call("issue_edit_comment", id=self.id, body=body)
                return self.id
        return int(repo.call("issue_create_comment", index=number, body=body)["id"])


def event_of(request: str | None) -> int | None:
    """The id of the event or the comment that made a request, if one did."""
    return int(found[1]) if (found := re.fullmatch(r"event-(\d+)", request or "")) else None


def status_comments(comments: Iterable[Any], bot: str) -> list[StatusComment]:
    return [
        StatusComment(
            found[1],
            UUID(found[2]),
            comment["id"],
            _end(comment) if found[3] == "ended" else None,
        )
        for comment in comments
        if (found := _FIRST_LINE.match(comment["body"])) and comment["user"]["login"] == bot
    ]


def _end(comment: Any) -> datetime:
    """A run ends with the last edit of its comment, unless that was restored later."""
    noted = _ENDED_AT.search(comment["body"])
    return datetime.fromisoformat(noted[1] if noted else comment["updated_at"])


def find_status(repo: Gitea, number: int, bot: str, run: UUID) -> StatusComment | None:
    repo.call("issue_get_issue", index=number)  # An unknown one is 404 here, and 500 below.
    posted = status_comments(repo.each("issue_get_comments", index=number), bot)
    return next((comment for comment in posted if comment.run == run), None)


def quoted(text: str) -> str:
    """Fence a model's or a command's text, so that Gitea finds no mention, link or HTML in it."""
    half = LONGEST_QUOTE // 2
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
