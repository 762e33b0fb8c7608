"""An issue or a pull request, as Gitea shows it now."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal

from prefect_gitea.errors import GiteaError
from prefect_gitea.gitea.access import WriteAccess
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.markdown import MARK
from prefect_gitea.settings import Settings
from prefect_gitea.triggers import mentions
from prefect_gitea.triggers.status import StatusComment, status_comments

ThreadKind = Literal["open issue", "open pull", "closed issue", "closed pull"]
WHILE_OPENING = timedelta(seconds=10)
GHOST = "Ghost"
"""The name of every deleted user."""
_MARKED = re.compile(rf"^<!-- {MARK}", re.MULTILINE)


@dataclass(frozen=True)
class Thread:
    """An issue or a pull request, as the triggers and a run see it. Each part is read once."""

    repo: Gitea
    number: int
    bot: str
    settings: Settings
    since: datetime = datetime(1970, 1, 1, tzinfo=UTC)
    """Nothing said before this counts."""
    recent_job: int | None = None
    """The repository's latest Actions job that a webhook has named."""

    @cached_property
    def issue(self) -> Any:
        return self.repo.call("issue_get_issue", index=self.number)

    @cached_property
    def pull(self) -> Any:
        return self.repo.call("repo_get_pull_request", index=self.number)

    @cached_property
    def timeline(self) -> list[Any]:
        events = self.repo.each("issue_get_comments_and_timeline", index=self.number)
        return [event for event in events if event["user"]]

    @cached_property
    def statuses(self) -> list[StatusComment]:
        return status_comments(self.events("comment"), self.bot)

    @cached_property
    def reviews(self) -> list[Any]:
        """Those that are submitted, with these fields more.

        `event` is its entry in the timeline. `comments` are its inline comments, of which `own`
        came with it, and the others are replies. `withdrawn` says that its verdict no longer holds.
        """
        events = {event["review_id"]: event for event in self.events("review")}
        listed = self.repo.each("repo_list_pull_reviews", index=self.number) if events else ()
        found = [review for review in listed if review["id"] in events]
        return [self._completed(review, events[review["id"]], found) for review in found]

    @cached_property
    def comments(self) -> list[Any]:
        """What was said outside a review, oldest first: also replies on a line.

        A review counts too if it only gives an order, as a single comment on a line may.
        """
        said = self.events("comment")
        for review in self.reviews:
            said += [each for each in review["comments"] if each not in review["own"]]
            said += filter(None, [self.only_order(review)])
        return sorted(said, key=lambda each: each["id"])

    @property
    def last_id(self) -> int:
        """Events and comments share one sequence of ids."""
        return max((each["id"] for each in (*self.timeline, *self.comments)), default=0)

    @property
    def kind(self) -> ThreadKind:
        if self.issue["state"] == "open":
            return "open pull" if self.issue["pull_request"] else "open issue"
        return "closed pull" if self.issue["pull_request"] else "closed issue"

    def has_run(self, key: str) -> bool:
        return any(status.request == key for status in self.statuses)

    def was_busy(self, when: datetime) -> bool:
        return any(not status.ended or status.ended > when for status in self.statuses)

    def events(self, kind: str) -> list[Any]:
        return [event for event in self.timeline if event["type"] == kind]

    def order(self, comment: Any) -> mentions.Order | None:
        text = comment["body"]
        return mentions.order(text, self.bot) if mentions.mentions(text, self.bot) else None

    def only_order(self, review: Any) -> Any:
        """The review's one text, if that is an order. With changes requested, only `stop` is."""
        texts = [each for each in (review["event"], *review["own"]) if each["body"].strip()]
        if len(texts) != 1 or self.has_run(f"review-{review['id']}"):
            return None
        order = self.order(texts[0])
        return (
            texts[0]
            if order == "stop" or (order and review["state"] != "REQUEST_CHANGES")
            else None
        )

    def has_note(self, name: str) -> bool:
        mine = (event for event in self.events("comment") if author(event) == self.bot)
        return any(f"<!-- {MARK}:{name} -->" in comment["body"] for comment in mine)

    @property
    def is_handed_over(self) -> bool:
        return has_label(self.issue, self.settings.label) or is_assigned(self.issue, self.bot)

    def may_ask(self, who: str) -> bool:
        """Whether this person may start or steer a run here."""
        return who != GHOST and (
            who == self.bot
            or self._has_shown_access(who)
            or self._access.permits(who)
            or any(author(review) == who and review["official"] for review in self.reviews)
        )

    def reactions(self, comment: int) -> set[str]:
        """The bot's reactions to a comment. 👍 records that the comment is dealt with."""
        given = self.repo.call("issue_get_comment_reactions", id=comment) or ()
        return {reaction["content"] for reaction in given if author(reaction) == self.bot}

    def react(self, comment: int, content: str) -> None:
        with suppress(GiteaError):  # A Gitea may have this reaction switched off.
            self.repo.call("issue_post_comment_reaction", id=comment, content=content)

    def withdrawal(self, after: int, handed_over: bool = True) -> tuple[Any, str] | None:
        """The event since event `after` that took the work back, and a sentence that says so.

        Only from work that may have been `handed_over` does a lost label or assignment take it.
        """
        label, unwanted = self.settings.label, handed_over and not self.is_handed_over
        for event in (
            e for e in reversed(self.timeline) if e["id"] > after and author(e) != self.bot
        ):
            if event["type"] in ("close", "merge_pull") and self.issue["state"] != "open":
                ended = "merged or closed" if self.issue["pull_request"] else "closed"
                return event, f"#{self.number} was {ended}."
            if unwanted and event["label"] and is_label(event["label"], label):
                return event, f"The label `{label}` was removed."
            removed = event["removed_assignee"] and (event["assignee"] or {}).get("login")
            if unwanted and event["type"] == "assignees" and removed == self.bot:
                return event, "I was unassigned."
        return None

    @cached_property
    def _access(self) -> WriteAccess:
        return WriteAccess(self.repo, self.settings.allow_user)

    def _has_shown_access(self, who: str) -> bool:
        """Whether they labelled or assigned, as only a writer can, or a template on opening."""
        opened = created(self.issue) + WHILE_OPENING
        return any(
            author(event) == who and (who != author(self.issue) or created(event) > opened)
            for event in (*self.events("label"), *self.events("assignees"))
        )

    def _completed(self, review: Any, event: Any, reviews: list[Any]) -> Any:
        """Gitea's review keeps the time of its draft, and its text as it was before any edit."""
        comments = []
        if review["comments_count"]:
            where = {"index": self.number, "id": review["id"]}
            found = self.repo.each("repo_get_pull_review_comments", **where)
            comments = sorted(found, key=lambda comment: comment["id"])
        # Gitea also calls a review dismissed when its author requests further changes.
        dismissed = any(e["review_id"] == review["id"] for e in self.events("dismiss_review"))
        approved = review["state"] == "REQUEST_CHANGES" and any(
            r["state"] == "APPROVED" and r["id"] > review["id"] and author(r) == author(review)
            for r in reviews
        )
        return review | {
            "event": event,
            "body": event["body"],
            "submitted_at": event["created_at"],
            "comments": comments,
            "own": [comment for comment in comments if comment["id"] < event["id"]],
            "withdrawn": approved or (dismissed and review["dismissed"]),
        }


def is_from_agent(comment: Any) -> bool:
    """Whether it has the agent's marker. A person who quotes one has it after a `>`."""
    return bool(_MARKED.search(comment["body"]))


def key_of(event: Any) -> str:
    """The name of the request that an event or a comment makes."""
    return f"event-{event['id']}"


def has_label(issue: Any, label: str) -> bool:
    return any(is_label(each, label) for each in issue["labels"] or ())


def is_label(label: Any, name: str) -> bool:
    return bool(label["name"].lower() == name.lower())


def is_assigned(issue: Any, bot: str) -> bool:
    return any(user["login"] == bot for user in issue["assignees"] or ())


def author(thing: Any) -> str:
    return str((thing.get("user") or {}).get("login", ""))


def created(thing: Any) -> datetime:
    return datetime.fromisoformat(thing.get("submitted_at") or thing["created_at"])
