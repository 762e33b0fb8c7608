"""One function for each trigger, which finds its occurrences in a thread."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from prefect_gitea.safety.hidden import visible
from prefect_gitea.triggers import inline, mentions, steering
from prefect_gitea.triggers.build import failed_checks
from prefect_gitea.triggers.effects import (
    Acknowledge,
    AnswerRun,
    ControlRun,
    Firing,
    PostNote,
    ServedFlow,
    StartRun,
    WithdrawRun,
)
from prefect_gitea.triggers.thread import (
    Thread,
    author,
    created,
    has_label,
    is_assigned,
    is_label,
    key_of,
)

SOLVE = ServedFlow("solve", "issue")
REVIEW = ServedFlow("review", "pr", takes_approval=False)
FOLLOW_UP = ServedFlow("follow-up", "pr", pushes_to_pull=True)
FIX_BUILD = ServedFlow("fix-build", "pr")
LONGEST_GOAL = 30_000


def labelled(thread: Thread) -> Iterator[Firing]:
    label = thread.settings.label
    events = [e for e in thread.events("label") if e["label"] and is_label(e["label"], label)]
    if events and has_label(thread.issue, label):
        yield Firing(StartRun(key_of(events[-1]), SOLVE), events[-1], wordless=True)


def assigned(thread: Thread) -> Iterator[Firing]:
    if (event := last_for_bot(thread, "assignees")) and is_assigned(thread.issue, thread.bot):
        yield Firing(StartRun(key_of(event), SOLVE), event, wordless=True)


def issue_opened(thread: Thread) -> Iterator[Firing]:
    if mentions.mentions(thread.issue["body"], thread.bot):
        yield Firing(StartRun("opened", SOLVE), thread.issue, wordless=True)


def pull_opened(thread: Thread) -> Iterator[Firing]:
    """A new pull request. A mention in its description asks for a review, never for a change."""
    if mentions.mentions(thread.issue["body"], thread.bot):
        yield Firing(StartRun("opened", REVIEW), thread.issue)


def mentioned(thread: Thread) -> Iterator[Firing]:
    """Comments that speak to the bot. On a closed thread, only an order such as `stop` counts."""
    for event in thread.comments:
        key, text, comment = key_of(event), event["body"], event["id"]
        if not mentions.mentions(text, thread.bot):
            continue
        order, joins = mentions.order(text, thread.bot), steering.steers(thread, event)
        idle = all(status.ended for status in thread.statuses)
        if mentions.asks_nothing(text, thread.bot) and (idle or not order):
            yield from _acknowledged(thread, event)
        elif order:
            yield Firing(ControlRun(order, comment), event)
        elif thread.kind == "open issue":
            yield Firing(StartRun(key, SOLVE, {"goal": _goal(text)}, comment, joins), event)
        elif thread.kind == "open pull" and mentions.asks_for_review(text, thread.bot):
            yield Firing(StartRun(key, REVIEW, {}, comment), event)
        elif thread.kind == "open pull":
            goal = inline.listed(_leading_to(thread, event)) if inline.is_inline(event) else text
            yield Firing(replace(_follow_up(thread, key, text, goal, comment), joins=joins), event)


def answered(thread: Thread) -> Iterator[Firing]:
    """What people say after the bot's last question, while a run may be waiting for it."""
    if all(status.ended for status in thread.statuses):
        return
    for comment in steering.since_question(thread):
        if steering.steers(thread, comment, waiting=True):
            yield Firing(AnswerRun(comment["id"]), comment, unasked=True)


def withdrawn(thread: Thread) -> Iterator[Firing]:
    """A thread that was closed, or lost its label or its assignment, since a run began on it."""
    for status in thread.statuses:
        if not status.ended and (found := thread.withdrawal(after=status.begins)):
            yield Firing(WithdrawRun(status, found[1]), found[0], trusted=True)


def review_requested(thread: Thread) -> Iterator[Firing]:
    if (event := last_for_bot(thread, "review_request")) and not event["removed_assignee"]:
        yield Firing(StartRun(key_of(event), REVIEW), event)


def reviewed(thread: Thread) -> Iterator[Firing]:
    """Reviews that mention the bot, or request changes to a pull request that it works on."""
    ours = author(thread.issue) == thread.bot or thread.is_handed_over
    for review in thread.reviews:
        if review["withdrawn"] or thread.only_order(review):
            continue
        own = [comment for comment in review["own"] if not thread.has_run(key_of(comment))]
        texts = [each["body"] for each in (review, *own)]
        wants_changes = ours and review["state"] == "REQUEST_CHANGES"
        asks = not all(mentions.asks_nothing(text, thread.bot) for text in texts if text.strip())
        if wants_changes or (asks and any(mentions.mentions(text, thread.bot) for text in texts)):
            text = f"{review['body']}\n\n{inline.listed(own)}"
            run = _follow_up(thread, f"review-{review['id']}", text, text, None)
            if not (wants_changes or own) and mentions.asks_for_review(text, thread.bot):
                run = StartRun(run.key, REVIEW)
            yield Firing(run, review, trusted=review["official"])


def build_failed(thread: Thread) -> Iterator[Firing]:
    """A failed check on the bot's pull request. Rounds count from a person's last request."""
    if author(thread.issue) != thread.bot:
        return
    head, keys = thread.pull["head"]["sha"], [status.request for status in thread.statuses]
    if (key := f"build-{head}") in keys or not (checks := failed_checks(thread.repo, head)):
        return
    latest = max(checks, key=created)
    rounds = next((n for n, k in enumerate(keys[::-1]) if not k.startswith("build-")), len(keys))
    if rounds < thread.settings.build_rounds:
        run = StartRun(key, FIX_BUILD, {"commit": head, "near_job": thread.recent_job})
        yield Firing(run, latest, trusted=True)
    elif rounds:
        text = (
            f"The build still fails after {rounds} round(s) of fixes, so I stop here. "
            f"Mention `@{thread.bot}` with a hint, and I will try again."
        )
        yield Firing(PostNote(f"red-build:{keys[-1]}", text), latest, trusted=True)


def _acknowledged(thread: Thread, comment: Any) -> Iterator[Firing]:
    if created(comment) >= thread.since and not thread.reactions(comment["id"]):
        yield Firing(Acknowledge(comment["id"]), comment, unasked=True)


def last_for_bot(thread: Thread, kind: str) -> Any:
    events = reversed(thread.events(kind))
    return next((e for e in events if (e["assignee"] or {}).get("login") == thread.bot), None)


def _follow_up(thread: Thread, key: str, said: str, goal: str, comment: int | None) -> StartRun:
    words = (said, thread.bot, thread.pull["base"]["ref"])
    task = None if mentions.asks_only_to_merge(*words) else _goal(goal)
    merge = mentions.asks_to_merge(*words)
    return StartRun(key, FOLLOW_UP, {"goal": task, "merge_base": merge}, comment)


def _leading_to(thread: Thread, reply: Any) -> list[Any]:
    """The conversation up to a reply. It becomes a goal, so a visitor's words are left out."""
    talks = (talk for review in thread.reviews for talk in inline.conversations(review))
    above = next(talk[: talk.index(reply)] for talk in talks if reply in talk)
    return [*(each for each in above if thread.may_ask(author(each))), reply]


def _goal(text: str) -> str:
    text = visible(text).strip()
    return text if len(text) <= LONGEST_GOAL else f"{text[:LONGEST_GOAL]}\n[The rest is cut.]"
