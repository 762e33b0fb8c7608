"""Which comments are for a run that is under way. The receiver and the run go by the same rules."""

from typing import Any

from prefect_gitea.markdown import MARK
from prefect_gitea.safety.hidden import visible
from prefect_gitea.triggers import mentions
from prefect_gitea.triggers.thread import Thread, author, is_from_agent, key_of

QUESTION = "question"
"""Starts the name in the marker of a comment in which the bot asks back."""


def steers(thread: Thread, comment: Any, waiting: bool = False) -> bool:
    """Whether a run should read this comment, whoever wrote it.

    Orders, thanks and requests that need a flow of their own are not for the model. But to a run
    that is `waiting` for an answer, "ok" and "go ahead" are one.
    """
    text, bot = comment["body"], thread.bot
    if is_from_agent(comment) or thread.has_run(key_of(comment)):
        return False
    if mentions.mentions(text, bot):
        if order := mentions.order(text, bot):
            return waiting and order == "approve"
        if thread.issue["pull_request"] and (
            mentions.asks_for_review(text, bot)
            or mentions.asks_to_merge(text, bot, thread.pull["base"]["ref"])
        ):
            return False
    return waiting or not (mentions.asks_nothing(text, bot) or (text and not visible(text).strip()))


def is_settled(thread: Thread, comment: Any) -> bool:
    """Whether a request needs no run any more: one has taken it in, or `stop` came after it."""
    return "+1" in thread.reactions(comment["id"]) or bool(_stops(thread, after=comment["id"]))


def must_stop(thread: Thread, after: int) -> bool:
    """Whether there is a `stop` that the receiver has not yet carried out."""
    return any(not thread.reactions(stop) for stop in _stops(thread, after))


def since_question(thread: Thread) -> list[Any]:
    """The comments after the bot's last question. Empty if it has asked none."""
    comments, marker = thread.comments, f"<!-- {MARK}:{QUESTION}:"
    asked = [c["id"] for c in comments if author(c) == thread.bot and marker in c["body"]]
    return [comment for comment in comments if asked and comment["id"] > asked[-1]]


def _stops(thread: Thread, after: int) -> list[int]:
    return [
        comment["id"]
        for comment in thread.comments
        if comment["id"] > after
        and thread.order(comment) == "stop"
        and author(comment) != thread.bot
        and thread.may_ask(author(comment))
    ]
