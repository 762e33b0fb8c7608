"""The agent's own reviews of a pull request: what their markers record, and posting one once."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from prefect_gitea.errors import GiteaError, UsageError
from prefect_gitea.gitea import posts
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.issues import diffed_commit
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.markdown import MARK
from prefect_gitea.reviews.findings import Finding
from prefect_gitea.reviews.pull import Pull
from prefect_gitea.safety.hidden import visible

INLINE_MARKER = f"<!-- {MARK}:review-comment -->"
_MARKER = re.compile(
    rf"<!-- {MARK}:review:v1 (?P<head>\w+) (?P<keys>[\w ]*)-->"
    rf"(?:\s*<!-- {MARK}:findings:v1 (?P<standing>[^>]*)-->)?"
)


class Standing(BaseModel):
    """Where things stand after a review."""

    findings: tuple[Finding, ...] = ()
    """Those that are not mended, from earlier reviews too. Only a reproduced one has its proof."""
    read_whole: bool = False
    """No part of the diff went unread, so the next review may start from this one's commit."""


@dataclass(frozen=True)
class EarlierReviews:
    heads: tuple[str, ...]
    """The reviewed commits, the latest last."""
    keys: frozenset[str]
    """Fingerprints of their comments."""
    standing: Standing
    pending: tuple[posts.Review, ...]
    """The user's unpublished reviews."""
    requested: bool = False
    """Gitea still lists the user as one whose review is awaited."""


@dataclass(frozen=True)
class Review:
    body: str
    comments: list[dict[str, Any]]
    keys: list[str]
    standing: Standing

    def __str__(self) -> str:
        inline = (f"{c['path']}:{c['new_position']}: {c['body']}" for c in self.comments)
        return "\n\n".join([self.body, *inline])


def read_earlier(thread: Thread) -> EarlierReviews:
    """Read the earlier reviews. Anyone can write a marker, so only the bot's own count."""
    keys: list[str] = []
    resolved: set[Finding] = set()
    heads, pending, standing, requested = [], [], Standing(), False
    for review in (each for each in thread.all_reviews if each.author == thread.bot):
        if review.state == "PENDING":
            pending.append(review)
        elif review.state == "REQUEST_REVIEW":
            requested = True
        elif marker := _MARKER.match(review.body):
            heads.append(marker["head"])
            keys += marker["keys"].split()
            before = standing.findings
            standing = _recorded(marker["standing"]) or Standing(
                findings=(*before, *map(_as_finding, review.own))
            )
            closed = {(c.path, c.position) for c in review.comments if _is_dropped(thread, c)}
            resolved |= {f for f in standing.findings if (f.path, f.line) in closed} - set(before)
    unresolved = tuple(finding for finding in standing.findings if finding not in resolved)
    standing = standing.model_copy(update={"findings": unresolved})
    return EarlierReviews(tuple(heads), frozenset(keys), standing, tuple(pending), requested)


def abandoned(number: int, earlier: EarlierReviews) -> list[int]:
    """Find the pending reviews that a crash left. Raise for any other pending review."""
    for review in earlier.pending:
        if visible(review.body).strip() or any(
            INLINE_MARKER not in c.body for c in review.comments
        ):
            raise UsageError(
                f"The token's user has a pending review of #{number}, which Gitea would publish "
                "along with this one. Submit or delete it first."
            )
    return [review.id for review in earlier.pending]


def post_once(repo: Gitea, pull: Pull, review: Review, scrub: Callable[[str], str]) -> bool:
    """Post the review. False if a push came meanwhile: its comments would land on other lines."""
    if diffed_commit(repo, pull.number) != pull.head:
        return False
    thread = Thread(repo, pull.number, repo.call("user_get_current")["login"])
    earlier = read_earlier(thread)
    if pull.head in earlier.heads:
        return True
    for pending in abandoned(pull.number, earlier):
        repo.call("repo_delete_pull_review", index=pull.number, id=pending)
    if earlier.requested and review.comments:
        close_request(repo, pull.number)
    # Escaped, it can neither end its comment nor mention anyone. That would also hide a
    # credential from the client's own scrubbing.
    standing = scrub(review.standing.model_dump_json(exclude_defaults=True))
    standing = re.sub(r"[<>@#!]", lambda found: f"\\u{ord(found[0]):04x}", standing)
    markers = (
        f"<!-- {MARK}:review:v1 {pull.head} {' '.join(review.keys)} -->\n"
        f"<!-- {MARK}:findings:v1 {standing} -->"
    )
    try:
        repo.call(
            "repo_create_pull_review",
            index=pull.number,
            event="COMMENT",
            commit_id=pull.head,
            body=f"{markers}\n\n{review.body}",
            comments=[c | {"body": f"{c['body']}\n\n{INLINE_MARKER}"} for c in review.comments],
        )
    except GiteaError:
        if pull.head not in read_earlier(thread.anew()).heads:  # Only the answer may be lost.
            raise
    return True


def close_request(repo: Gitea, number: int) -> None:
    """End the request for the user's review, since nobody can ask again while it stands.

    Only a review that was never a draft does that, and one with inline comments always was.
    """
    made = repo.call("repo_create_pull_review", index=number, event="COMMENT", body="Reviewed.")
    repo.call("repo_delete_pull_review", index=number, id=made["id"])


def _is_dropped(thread: Thread, comment: posts.LineComment) -> bool:
    """Tell whether a writer has resolved a finding. Gitea also lets the author resolve it."""
    who = comment.resolver
    return bool(who and (who != thread.issue.author or thread.access.permits(who)))


def _recorded(text: str | None) -> Standing | None:
    with suppress(ValidationError):
        return Standing.model_validate_json(text or "")
    return None


def _as_finding(comment: posts.LineComment) -> Finding:
    return Finding(path=comment.path, line=comment.position, body=visible(comment.body))
