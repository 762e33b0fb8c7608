"""What a run on a thread is asked, and by whom."""

import re
from typing import Any

from prefect_gitea.errors import UsageError
from prefect_gitea.llm.prompts import render
from prefect_gitea.run.entries import InlineComment, Opened
from prefect_gitea.run.job import Job
from prefect_gitea.run.replies import answered
from prefect_gitea.run.thread.posts import shortened, whole
from prefect_gitea.triggers import mentions, steering
from prefect_gitea.triggers.inline import conversations, is_inline, line_of, place
from prefect_gitea.triggers.thread import Thread, author, created, key_of

_ABOUT_REVIEW = re.compile(r"\b(review|comments|feedback|remarks)\b", re.IGNORECASE)


def on_thread(opened: Opened, job: Job, thread: Thread) -> Opened:
    """The run's first entry, with the thread in its goal."""
    if job.issue and thread.issue["pull_request"]:
        raise UsageError(
            f"#{job.issue} is a pull request, not an issue. To add commits to it, mention the bot "
            "there, or start the deployment follow-up."
        )
    request = _request(thread, job.request) or (thread.issue if job.issue else {})
    inline = _inline(thread, request) if job.pull_request else []
    commits = {review["id"]: review["commit_id"] for review in thread.reviews}
    goal = render(
        "run/thread/goal",
        issue=job.issue,
        pull=job.pull_request,
        thread=shortened(whole(thread)),
        asker=author(request) if job.request else "",
        asked=opened.goal,
        inline={comment["id"]: place(comment) for comment in inline},
    )
    found = {
        "goal": goal.strip(),
        "asker": author(request) or None,
        "inline": tuple(
            InlineComment(
                id=c["id"],
                path=c["path"],
                line=line_of(c),
                commit=commits[c["pull_request_review_id"]],
            )
            for c in inline
        ),
        "read_until": _read_until(thread, request if job.request else None),
    }
    return opened.model_copy(update=found)


def _request(thread: Thread, key: str | None) -> Any:
    """The event, comment or review that has this key."""
    known = {"opened": thread.issue} | {key_of(event): event for event in thread.timeline}
    for review in thread.reviews:
        known |= {f"review-{review['id']}": review} | {key_of(c): c for c in review["comments"]}
    return known.get(key or "")


def _inline(thread: Thread, request: Any) -> list[Any]:
    """The inline comments that a request is about."""
    if is_inline(request):
        return [request]
    if "own" in request:
        return list(request["own"])
    if not _ABOUT_REVIEW.search(request.get("body", "")):
        return []
    talks = [talk for review in thread.reviews for talk in conversations(review)]
    done = {answered(c["body"]) for talk in talks for c in talk if author(c) == thread.bot}
    last = (talk[-1] for talk in talks if not any(c["resolver"] for c in talk))
    return [c for c in last if author(c) != thread.bot and c["id"] not in done]


def _read_until(thread: Thread, request: Any) -> int:
    """The id after which comments are news. So is a request that came while this run was queued."""
    for comment in thread.comments if request else ():
        if (
            created(comment) >= created(request)
            and comment is not request
            and mentions.mentions(comment["body"], thread.bot)
            and steering.steers(thread, comment)
            and not steering.is_settled(thread, comment)
        ):
            return int(comment["id"]) - 1
    return thread.last_id
