"""The triggers around the agent's reviews, and what a request for a review allows."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from prefect_gitea.gitea.access import WriteAccess
from prefect_gitea.markdown import fenced
from prefect_gitea.reviewing.earlier import read_earlier
from prefect_gitea.reviewing.findings import Finding
from prefect_gitea.reviewing.subject import ReviewRequest
from prefect_gitea.safety.hidden import visible
from prefect_gitea.triggers import mentions, steering
from prefect_gitea.triggers.effects import Firing, StartRun
from prefect_gitea.triggers.finders import FOLLOW_UP, LONGEST_GOAL, REVIEW, last_for_bot
from prefect_gitea.triggers.thread import Thread, author, created, key_of

_DRAFT = re.compile(r"\W*(wip|draft)\b", re.IGNORECASE)
_NITS = re.compile(
    r"(?<!\bno )(?<!without )(?<!skip )(?<!skip the )\bnit(s|pick\w*)?\b", re.IGNORECASE
)


def unasked(thread: Thread) -> Iterator[Firing]:
    """With --review-opened: the latest push to a pull request, or else its opening."""
    issue, pushes = thread.issue, thread.events("pull_push")
    if (
        not thread.settings.review_opened
        or issue["pull_request"]["draft"]
        or author(issue) == thread.bot
    ):
        return
    if len(pushes) > 1 or (pushes and _push(pushes[0]).get("is_force_push")):
        key, source = key_of(pushes[-1]), pushes[-1]
    elif mentions.mentions(issue["body"], thread.bot) or last_for_bot(thread, "review_request"):
        return
    else:
        key, source = "pull-opened", issue
    ready = (event for event in thread.events("change_title") if _DRAFT.match(event["old_title"]))
    when = max([source, *ready], key=created)["created_at"]
    yield Firing(StartRun(key, REVIEW), source | {"created_at": when}, unasked=True)


def fix_it(thread: Thread) -> Iterator[Firing]:
    """Comments that ask to fix the agent's findings, which become a follow-up's goal.

    In a review with inline comments of its own, "it" means those.
    """
    reviews = (each["event"] for each in thread.reviews if not (each["own"] or each["withdrawn"]))
    for event in (*thread.events("comment"), *reviews):
        (key,) = _keys(event)
        if thread.has_run(key) or not mentions.asks_to_fix(event["body"], thread.bot):
            continue
        if findings := read_earlier(thread.repo, thread.number).standing.findings:
            goal = "Fix these findings of the review. Check each first, and skip one that is wrong."
            if ">" in event["body"]:
                asked = visible(event["body"]).strip()[: LONGEST_GOAL // 2]
                goal += f" If the request quotes only some, fix only those. It is:\n{asked}"
            for told in map(_told, findings):
                goal += f"\n\n{told}" if len(goal) + len(told) < LONGEST_GOAL else ""
            parameters = {"goal": goal, "merge_base": False}
            joins = event["type"] == "comment" and steering.steers(thread, event)
            yield Firing(StartRun(key, FOLLOW_UP, parameters, event["id"], joins), event)


def review_request(thread: Thread, key: str | None) -> ReviewRequest:
    """What the request with this key allows. When unsure, it trusts no commit.

    The commit is the last one pushed before the request. So a later push voids the trust, even if
    Gitea has not yet put it on the timeline.
    """
    if not (event := next((e for e in thread.timeline if key in _keys(e)), None)):
        return ReviewRequest()
    who, pushes = author(event), thread.events("pull_push")
    # Gitea asks code owners for a review in the name of the pull request's author.
    automatic = event["type"] == "review_request" and who == author(thread.issue)
    commits = _push(pushes[-1]).get("commit_ids") if pushes else None
    trusted = (
        commits
        and pushes[-1]["id"] < event["id"]
        and not automatic
        and WriteAccess(thread.repo, allowed=()).permits(who)
    )
    nits = bool(_NITS.search(visible(event["body"])))
    return ReviewRequest(commits[-1] if commits and trusted else None, nits)


def _keys(event: Any) -> list[str]:
    """The key of the request that a person can make with this event."""
    if event["type"] == "review":
        return [f"review-{event['review_id']}"]
    return [key_of(event)] if event["type"] in ("comment", "review_request") else []


def _push(event: Any) -> dict[str, Any]:
    with suppress(ValueError):
        return dict(json.loads(event["body"]))
    return {}


def _told(finding: Finding) -> str:
    parts = [
        f"On {finding.place}:\n{finding.body}",
        finding.suggestion and f"The suggested line:\n{fenced(finding.suggestion)}",
        finding.proof and f"This command fails, and must pass:\n{fenced(finding.proof)}",
    ]
    return "\n".join(filter(None, parts))
