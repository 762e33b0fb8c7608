"""What a conversation writes into a journal."""

from typing import Any, Literal

from pydantic import Field

from prefect_gitea.agent.calls import CallRecord
from prefect_gitea.journal import Entry
from prefect_gitea.llm.messages import Image, Message, Reply
from prefect_gitea.workspace.patch import Patch


class MessagesSent(Entry):
    """Messages to the model, which stand before its reply number `turn`."""

    kind: Literal["told"] = "told"
    chat: str
    turn: int
    key: str
    """What they were sent for, so that they are sent once."""
    messages: tuple[Message, ...]


class ModelReplied(Entry):
    kind: Literal["replied"] = "replied"
    label: str
    reply: Reply
    by: str | None = None
    """The model's fingerprint."""


class UserMessage(Entry):
    """Someone spoke while the run was under way. Each conversation is told at its next turn."""

    kind: Literal["heard"] = "heard"
    comment: int | None = None
    """Its id on Gitea. What is typed on a terminal has none."""
    text: str
    steers: bool = True
    """Its author may ask, so no reply is final that was given without it."""
    attached: str = ""
    images: tuple[Image, ...] = ()


class ToolCalled(Entry):
    """A tool call has ended. With no `record`, one that cannot be undone has begun."""

    kind: Literal["called"] = "called"
    chat: str
    key: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Its short arguments. The reply that holds them all may have been cut short."""
    record: CallRecord | None = None
    patch: Patch = ()
