"""What a trigger can lead to: a new run, a change to a run's state, or a comment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from prefect_gitea.gitea.status import StatusComment


@dataclass(frozen=True)
class ServedFlow:
    """A deployed flow, as far as starting it goes."""

    name: str
    number_parameter: Literal["issue", "pr"]
    takes_approval: bool = True
    is_quiet: bool = False
    """Nobody asked for it, so it gets no reaction and no status comment."""


@dataclass(frozen=True)
class StartRun:
    key: str
    """Names the request for good. The run's status comment stores it, so it starts only once."""
    flow: ServedFlow
    parameters: Mapping[str, Any] = field(default_factory=dict)
    comment: int | None = None
    """The comment to react to. Without one, it is the thread itself."""
    joins: bool = False
    """It is a comment that a run under way takes in, so it waits to see whether one does."""
    resumes: bool = False
    """It says to go on, so it starts a run only if the last one did not fail or stop."""


@dataclass(frozen=True)
class ControlRun:
    order: Literal["stop", "approve", "retry"]
    comment: int


@dataclass(frozen=True)
class WakeRun:
    """Have a run that waits for an answer or for approval read this comment, unless it has."""

    comment: int


@dataclass(frozen=True)
class WithdrawRun:
    """Stop a run whose request was taken back."""

    status: StatusComment
    why: str


@dataclass(frozen=True)
class Acknowledge:
    """Give 👍 to a comment that asks for nothing."""

    comment: int


@dataclass(frozen=True)
class PostNote:
    """A comment to post once, in place of a run."""

    name: str
    text: str


Effect = StartRun | ControlRun | WakeRun | WithdrawRun | Acknowledge | PostNote


@dataclass(frozen=True)
class Firing:
    """One occurrence of a trigger."""

    effect: Effect
    who: str
    when: datetime
    trusted: bool = False
    """It needs no check of write access."""
    unsolicited: bool = False
    """Its author asked for nothing, and so gets no refusal."""
    handover: bool = False
    """It hands the issue over and adds nothing, so a run that is under way answers it too."""
