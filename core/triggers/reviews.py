"""The reviews that nobody asked for, and what a request for one allows."""

import re
from collections.abc import Iterator

from prefect_gitea.gitea.posts import Event, Issue, Review
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.reviews.subject import ReviewRequest
from prefect_gitea.triggers.effects import Firing, StartRun
from prefect_gitea.triggers.finders import REVIEW, last_for_bot

_DRAFT = re.compile(r"\W*(wip|draft)\b", re.IGNORECASE)


def unasked(thread: Thread) -> Iterator[Firing]:
    """With --review-opened: the latest push to a pull request, or else its opening."""
    issue, pushes = thread.issue, thread.events("pull_push")
    if not thread.settings.review_opened or issue.is_draft or issue.author == thread.bot:
        return
    if len(pushes) > 1 or (pushes and pushes[0].push.is_force_push):
        key, who, when = pushes[-1].key, pushes[-1].author, pushes[-1].created_at
    elif thread.mentions_bot(issue) or last_for_bot(thread, "review_request"):
        return
    else:
        key, who, when = "pull-opened", issue.author, issue.created_at
    ready = (e.created_at for e in thread.events("change_title") if _DRAFT.match(e.old_title))
    yield Firing(StartRun(key, REVIEW), who, max([when, *ready]), unasked=True)


def review_request(thread: Thread, key: str | None) -> ReviewRequest:
    """What the request with this key allows. When unsure, it trusts no commit.

    The commit is the last one pushed before the request. So a later push voids the trust, even if
    Gitea has not yet put it on the timeline.
    """
    request = thread.find(key)
    asked = request.event if isinstance(request, Review) else request
    if not asked or isinstance(asked, Issue):
        return ReviewRequest()
    pushes, kind = thread.events("pull_push"), asked.type if isinstance(asked, Event) else ""
    commits = pushes[-1].push.commit_ids if pushes else ()
    trusted = (
        commits
        and pushes[-1].id < asked.id
        and kind in ("comment", "review", "review_request")
        # Gitea asks code owners for a review in the name of the pull request's author.
        and (kind, asked.author) != ("review_request", thread.issue.author)
        # The model, which has read the fork's text, cannot let its code run.
        and asked.author != thread.bot
        and thread.access.permits(asked.author)
    )
    return ReviewRequest(commits[-1] if trusted else None, thread.command(asked) == "review_nits")
