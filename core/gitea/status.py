"""The one comment that shows a request's run. Its hidden first line records the request."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Self
from uuid import UUID

from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.posts import Post
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.markdown import MARK

_FIRST_LINE = re.compile(rf"<!-- {MARK}:status:1 (\S+) ([0-9a-f-]{{36}}) (open|ended) -->")
_ENDED_AT = re.compile(rf"<!-- {MARK}:ended:1 (\S+) -->\Z")


@dataclass(frozen=True)
class Status:
    headline: str
    details: str = ""
    ended: bool = False


@dataclass(frozen=True)
class StatusComment:
    request: str
    """The key of the request that the run answers."""
    run: UUID
    id: int | None = None
    """None until it is posted."""
    ended: datetime | None = None

    @classmethod
    def read(cls, comment: Post) -> Self | None:
        """Read a comment of the bot. Its run ended with its last edit, unless it was restored."""
        if not (found := _FIRST_LINE.match(comment.body)):
            return None
        noted = _ENDED_AT.search(comment.body)
        end = datetime.fromisoformat(noted[1]) if noted else comment.updated_at
        return cls(found[1], UUID(found[2]), comment.id, end if found[3] == "ended" else None)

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
    """Return the id of the event or the comment that made a request, if one did."""
    return int(found[1]) if (found := re.fullmatch(r"event-(\d+)", request or "")) else None
