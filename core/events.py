"""All that a run reports, as one stream of typed events.

Code emits facts. Each subscriber picks the events that it cares for, and words them itself: the
terminal, the status comment, Prefect's log, an MCP client, and the user's observers.
Events arrive from any thread.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from prefect_gitea.result import RepoResult, Result

NodeState = Literal["running", "retrying", "completed", "cached", "failed", "skipped"]


@dataclass(frozen=True)
class Notice:
    """Something that the user should know."""

    text: str


@dataclass(frozen=True)
class Step:
    """What the run is busy with now. An empty text ends the previous step."""

    text: str


@dataclass(frozen=True)
class WorkStarted:
    place: str
    """A repository or a folder."""
    commit: str | None
    goal: str


@dataclass(frozen=True)
class PromptSent:
    text: str
    """As the model saw it, less the messages that an earlier prompt held."""


@dataclass(frozen=True)
class TextStreamed:
    """The next piece of a model's reply."""

    text: str


@dataclass(frozen=True)
class ModelReplied:
    text: str
    tools: Sequence[str]
    """The names of those that it calls."""
    input_tokens: int
    output_tokens: int
    cached: bool


@dataclass(frozen=True)
class ToolFinished:
    name: str
    arguments: dict[str, Any]
    text: str
    """The result or the error, as the model reads it."""
    result: Any = None
    error: Exception | None = None


@dataclass(frozen=True)
class CommandFinished:
    command: str
    exit_code: int | None
    seconds: float
    output: str


@dataclass(frozen=True)
class NodeOutline:
    id: str
    kind: str
    does: str
    depends_on: Sequence[str]
    files: Sequence[str]
    validation: str | None
    diff: str | None


@dataclass(frozen=True)
class PlanOutline:
    """A plan as a front end shows it."""

    title: str | None
    summary: str | None
    verify: str | None
    nodes: Sequence[NodeOutline]
    json: str
    """All of the plan but its diffs."""


@dataclass(frozen=True)
class PlanReady:
    plan: PlanOutline


@dataclass(frozen=True)
class AwaitingApproval:
    plan: PlanOutline


@dataclass(frozen=True)
class Approved:
    pass


@dataclass(frozen=True)
class AwaitingAnswer:
    """The model's question is in the thread, and the run is about to be suspended."""


@dataclass(frozen=True)
class NodeChanged:
    name: str
    state: NodeState


@dataclass(frozen=True)
class NodeBlocked:
    """A node is skipped, because this parent did not complete."""

    parent: str


@dataclass(frozen=True)
class AttemptMade:
    number: int
    diff: str


@dataclass(frozen=True)
class ActionDone:
    """A `gitea` node has had its effect."""

    action: str
    output: str


@dataclass(frozen=True)
class Committing:
    diff: str


@dataclass(frozen=True)
class Delivered:
    note: str
    diff_stat: str


@dataclass(frozen=True)
class ReposChanged:
    """Where the repositories of a campaign stand now."""

    repos: Sequence[RepoResult]


@dataclass(frozen=True)
class ErrorRaised:
    """A task or the run failed. For an error that nothing expected, the text is its traceback."""

    text: str


@dataclass(frozen=True)
class Finished:
    """The run ended, in whichever way."""

    result: Result


Event = (
    Notice
    | Step
    | WorkStarted
    | PromptSent
    | TextStreamed
    | ModelReplied
    | ToolFinished
    | CommandFinished
    | PlanReady
    | AwaitingApproval
    | Approved
    | AwaitingAnswer
    | NodeChanged
    | NodeBlocked
    | AttemptMade
    | ActionDone
    | Committing
    | Delivered
    | ReposChanged
    | ErrorRaised
    | Finished
)
Emit = Callable[[Event], None]
"""Takes an event: the stream itself, or one of its subscribers."""


def discard(event: Event) -> None:
    """Do nothing with the event."""


class Observer(Protocol):
    """A user's code that sees each call. Calls that run in parallel report from their threads."""

    def on_result(self, name: str, arguments: dict[str, Any], result: Any) -> None: ...

    def on_error(self, name: str, arguments: dict[str, Any], error: Exception) -> None: ...


def observing(observer: Observer) -> Emit:
    """Make a subscriber that passes each finished tool call to the observer."""

    def observe(event: Event) -> None:
        if not isinstance(event, ToolFinished):
            return
        try:
            if event.error is None:
                observer.on_result(event.name, event.arguments, event.result)
            else:
                observer.on_error(event.name, event.arguments, event.error)
        except Exception:  # The call has had its effect, and the model must still learn so.
            logging.getLogger(__name__).exception("An observer failed on %s", event.name)

    return observe
