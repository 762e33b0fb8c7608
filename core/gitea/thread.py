"""The one reading of an issue or a pull request, for triggers, runs and reviews alike."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Self

from prefect_gitea.errors import GiteaError
from prefect_gitea.gitea import commands
from prefect_gitea.gitea.access import WriteAccess
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.commands import Command
from prefect_gitea.gitea.posts import (
    GHOST,
    Attachment,
    Branches,
    Event,
    Issue,
    LineComment,
    Post,
    Review,
)
from prefect_gitea.gitea.status import StatusComment
from prefect_gitea.markdown import MARK
from prefect_gitea.settings import Settings

WHILE_OPENING = timedelta(seconds=10)
TRIAGE_NOTE = "triage"


@dataclass(frozen=True)
class Thread:
    """An issue or a pull request, as Gitea shows it now. Each part is read once, when needed."""

    repo: Gitea
    number: int
    bot: str = ""
    settings: Settings = field(default_factory=Settings)

    def anew(self) -> Self:
        """Return the same thread, to be read again."""
        return replace(self)

    def beside(self, number: int) -> Self:
        """Another thread of the same repository."""
        return replace(self, number=number)

    # What Gitea has

    @cached_property
    def issue(self) -> Issue:
        return Issue.model_validate(self.repo.call("issue_get_issue", index=self.number))

    @cached_property
    def branches(self) -> Branches:
        return Branches.model_validate(self.repo.call("repo_get_pull_request", index=self.number))

    @cached_property
    def timeline(self) -> list[Event]:
        """The timeline, less Gitea's `null` for each deleted comment that referred to it."""
        events = self.repo.each("issue_get_comments_and_timeline", index=self.number)
        return [Event.model_validate(event) for event in events if event and event["user"]]

    def events(self, kind: str) -> list[Event]:
        return [event for event in self.timeline if event.type == kind]

    @cached_property
    def all_reviews(self) -> list[Review]:
        """Every review, with the bot's drafts and the requests for a review."""
        listed = [*filter(None, self.repo.each("repo_list_pull_reviews", index=self.number))]
        return [self._review(review, listed) for review in listed]

    @property
    def reviews(self) -> list[Review]:
        """The reviews that are submitted."""
        return [each for each in self.all_reviews if each.event] if self.events("review") else []

    @cached_property
    def comments(self) -> list[Post]:
        """What was said outside a review, oldest first: also replies on a line.

        Gitea makes a review of a single comment on a line, so some reviews count too.
        """
        said: list[Post] = [*self.events("comment")]
        for review in self.reviews:
            said += [each for each in review.comments if each not in review.own]
            said += filter(None, [self.as_comment(review)])
        return sorted(said, key=lambda each: each.id)

    @property
    def last_id(self) -> int:
        """The latest id in the one sequence that events and comments share."""
        return max((each.id for each in (*self.timeline, *self.comments)), default=0)

    def find(self, key: str | None) -> Post | None:
        """Return the description, event, comment or review that made the request with this key."""
        inline = (comment for review in self.reviews for comment in review.comments)
        posts = (self.issue, *self.timeline, *self.reviews, *inline)
        return next((post for post in posts if post.key == key), None)

    def attachments(self, post: Post) -> tuple[Attachment, ...]:
        """Return a post's files. Gitea lists none for a review or its comments."""
        return self._comment_assets.get(post.id, ()) if isinstance(post, Event) else post.assets

    # Who may ask

    @cached_property
    def access(self) -> WriteAccess:
        return WriteAccess(self.repo)

    def may_ask(self, who: str) -> bool:
        """Tell whether this person may start or steer a run here."""
        allowed = (name.lower().removeprefix("@") for name in self.settings.allow_user)
        return who != GHOST and (
            who == self.bot
            or who.lower() in allowed
            or self._has_shown_access(who)
            or self.access.permits(who)
            or any(review.author == who and review.official for review in self.reviews)
        )

    # What is asked

    @property
    def is_handed_over(self) -> bool:
        return self.issue.has_label(self.settings.label) or self.issue.is_assigned(self.bot)

    def mentions_bot(self, post: Post) -> bool:
        return commands.mentions(post.body, self.bot)

    def command(self, post: Post) -> Command | None:
        """Read a post's command: a person's exact one, or the bot's for their sentence."""
        if post.author == self.bot and (intent := commands.marked_intent(post.body)):
            return intent[0]
        if post.is_from_agent or not self.mentions_bot(post):
            return None
        return commands.command(post.body, self.bot, self._base)

    def asked_by(self, post: Post) -> Post:
        """Return the sentence behind the bot's command in this post, or else the post."""
        intent = commands.marked_intent(post.body) if post.author == self.bot else None
        return (self.find(intent[1]) if intent else None) or post

    def as_comment(self, review: Review) -> Post | None:
        """Return a review's one text, if it is only a comment or a command that steers a run."""
        texts = [each for each in (review.event, *review.own) if each and each.body.strip()]
        if len(texts) != 1 or review.author == self.bot or self.has_run(review.key):
            return None
        others = () if review.state == "REQUEST_CHANGES" else ("approve", "go_ahead", "retry")
        is_comment = review.state == "COMMENT" or self.command(texts[0]) in ("stop", *others)
        return texts[0] if is_comment else None

    def is_for_model(self, comment: Post) -> bool:
        """Tell whether a run should read this comment, whoever wrote it.

        Commands are for the code.
        """
        if comment.is_from_agent or self.has_run(comment.key):
            return False
        thanks = commands.command(comment.body, self.bot) == "thanks"
        return not thanks and self.command(comment) in (None, "fix", "go_on")

    def stops(self, after: int) -> list[Post]:
        """Return the commands to stop that came after the event `after`, from those who may ask."""
        later = (comment for comment in self.comments if comment.id > after)
        return [c for c in later if self.command(c) == "stop" and self.may_ask(c.author)]

    def must_stop(self, after: int) -> bool:
        """Tell whether there is a `stop` that the receiver has not yet carried out."""
        return any(not self.reactions(stop.id) for stop in self.stops(after))

    def withdrawal(
        self, after: int, request: str | None = None, handed_over: bool = True
    ) -> tuple[Post, str] | None:
        """Find what took a request back since the event `after`, with a sentence that says so.

        Closing the thread always counts. Removing the label or assignee counts if `handed_over`.
        """
        label, unwanted = self.settings.label, handed_over and not self.is_handed_over
        for event in (e for e in reversed(self.timeline) if e.id > after and e.author != self.bot):
            if event.type in ("close", "merge_pull") and not self.issue.is_open:
                ended = "merged or closed" if self.issue.is_pull else "closed"
                return event, f"#{self.number} was {ended}."
            if unwanted and event.label and event.label.is_named(label):
                return event, f"The label `{label}` was removed."
            unassigned = event.type == "assignees" and event.removed_assignee
            if unwanted and unassigned and event.assignee == self.bot:
                return event, "I was unassigned."
        withdrawn = (each for each in self.reviews if each.key == request and each.withdrawn)
        return next(((review, "The review was withdrawn.") for review in withdrawn), None)

    # What the bot has done

    @cached_property
    def statuses(self) -> list[StatusComment]:
        return [status for each in self._own_comments if (status := StatusComment.read(each))]

    @property
    def open_statuses(self) -> list[StatusComment]:
        return [status for status in self.statuses if not status.ended]

    @property
    def awaits_triage(self) -> bool:
        return self.issue.is_open and not (self.statuses or self.has_note(TRIAGE_NOTE))

    def has_run(self, key: str) -> bool:
        return any(status.request == key for status in self.statuses)

    def was_busy(self, when: datetime) -> bool:
        return any(not status.ended or status.ended > when for status in self.statuses)

    def has_note(self, name: str) -> bool:
        return any(f"<!-- {MARK}:{name} -->" in comment.body for comment in self._own_comments)

    def reactions(self, comment: int) -> set[str]:
        """Return the bot's reactions to a comment."""
        given = self.repo.call("issue_get_comment_reactions", id=comment) or ()
        return {each["content"] for each in given if (each["user"] or {}).get("login") == self.bot}

    def is_dealt_with(self, comment: int) -> bool:
        """Tell whether a comment has 👍 or 😕, which records that no later run is to act on it."""
        return bool(self.reactions(comment) & {"+1", "confused"})

    def is_settled(self, comment: int) -> bool:
        """Tell whether a request needs no run: it is dealt with, or `stop` came after it."""
        return self.is_dealt_with(comment) or bool(self.stops(after=comment))

    def react(self, comment: int, content: str) -> None:
        with suppress(GiteaError):  # A Gitea may have this reaction switched off.
            self.repo.call("issue_post_comment_reaction", id=comment, content=content)

    @property
    def _own_comments(self) -> list[Event]:
        return [event for event in self.events("comment") if event.author == self.bot]

    @property
    def _base(self) -> str | None:
        return self.branches.base if self.issue.is_pull else None

    @cached_property
    def _comment_assets(self) -> dict[int, tuple[Attachment, ...]]:
        """The comments' attachments, which the timeline leaves out."""
        comments = map(Post.model_validate, self.repo.each("issue_get_comments", index=self.number))
        return {comment.id: comment.assets for comment in comments}

    def _has_shown_access(self, who: str) -> bool:
        """Tell whether they labelled or assigned, as only a writer or a template can."""
        opened = self.issue.created_at + WHILE_OPENING
        return any(
            event.author == who and (who != self.issue.author or event.created_at > opened)
            for event in (*self.events("label"), *self.events("assignees"))
        )

    def _review(self, review: dict[str, Any], listed: list[dict[str, Any]]) -> Review:
        """Complete a review. Gitea's keeps the time of its draft, and its text before any edit."""
        comments = []
        if review["comments_count"]:
            where = {"index": self.number, "id": review["id"]}
            found = self.repo.each("repo_get_pull_review_comments", **where)
            comments = sorted(map(LineComment.model_validate, found), key=lambda each: each.id)
        event = next((e for e in self.events("review") if e.review_id == review["id"]), None)
        # Gitea also calls a review dismissed when its author requests further changes.
        dismissed = any(e.review_id == review["id"] for e in self.events("dismiss_review"))
        approved = review["state"] == "REQUEST_CHANGES" and any(
            each["state"] == "APPROVED"
            and each["id"] > review["id"]
            and each["user"] == review["user"]
            for each in listed
        )
        read = Review.model_validate(review | {"created_at": review["submitted_at"]})
        submitted = {"body": event.body, "created_at": event.created_at} if event else {}
        withdrawn = approved or (dismissed and review["dismissed"])
        return read.model_copy(
            update={"event": event, "comments": tuple(comments), "withdrawn": withdrawn} | submitted
        )
