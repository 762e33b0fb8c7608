"""The life of a flow run, as one table.

Prefect lets a late writer put almost any state on top of any other, and offers no compare-and-set.
So no decision goes by the latest state. Each goes by the whole history, replayed through the table,
in which a state that came too late changes nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

MOST_FAILED_STARTS = 10


class Phase(Enum):
    QUEUED = auto()
    STARTING = auto()
    RUNNING = auto()
    PAUSED = auto()
    """It waits, and keeps its process."""
    SUSPENDED = auto()
    """It waits without a process."""
    CANCELLING = auto()
    CRASHED = auto()
    CANCELLED = auto()
    COMPLETED = auto()
    FAILED = auto()


class Event(Enum):
    """What the writer of a state meant by it."""

    ASK = auto()
    """A person asks for the run, or asks again."""
    REQUEUE = auto()
    SUBMIT = auto()
    RUN = auto()
    PAUSE = auto()
    SUSPEND = auto()
    CANCEL = auto()
    """A person wants it to stop."""
    STOP = auto()
    """It has stopped."""
    CRASH = auto()
    GIVE_UP = auto()
    COMPLETE = auto()
    FAIL = auto()


_OPEN = {
    Event.ASK: Phase.QUEUED,
    Event.REQUEUE: Phase.QUEUED,
    Event.SUBMIT: Phase.STARTING,
    Event.RUN: Phase.RUNNING,
    Event.PAUSE: Phase.PAUSED,
    Event.SUSPEND: Phase.SUSPENDED,
    Event.CANCEL: Phase.CANCELLED,
    Event.STOP: Phase.CANCELLED,
    Event.CRASH: Phase.CRASHED,
    Event.GIVE_UP: Phase.FAILED,
    Event.COMPLETE: Phase.COMPLETED,
    Event.FAIL: Phase.FAILED,
}
_ENDS = (Event.STOP, Event.COMPLETE, Event.FAIL)

TRANSITIONS: dict[Phase, dict[Event, Phase]] = {
    Phase.QUEUED: _OPEN,
    Phase.STARTING: _OPEN,
    Phase.RUNNING: _OPEN | {Event.CANCEL: Phase.CANCELLING},
    Phase.PAUSED: _OPEN | {Event.CANCEL: Phase.CANCELLING},
    Phase.SUSPENDED: _OPEN,
    Phase.CRASHED: _OPEN,
    Phase.CANCELLING: {Event.ASK: Phase.QUEUED}
    | dict.fromkeys((*_ENDS, Event.CRASH), Phase.CANCELLED),
    Phase.CANCELLED: {Event.ASK: Phase.QUEUED},
    Phase.COMPLETED: {Event.ASK: Phase.QUEUED},
    Phase.FAILED: {Event.ASK: Phase.QUEUED},
}
"""An event that a phase's row lacks is ignored."""

OWNED = (Phase.RUNNING, Phase.PAUSED, Phase.CANCELLING)
FINAL = {Phase.CANCELLED: Event.STOP, Phase.COMPLETED: Event.COMPLETE, Phase.FAILED: Event.FAIL}
"""Each final phase, and the event that shows it."""


@dataclass(frozen=True)
class Record:
    """One state in a flow run's history."""

    id: str
    event: Event
    message: str | None = None


@dataclass(frozen=True)
class Status:
    """Where a history has led."""

    phase: Phase = Phase.QUEUED
    owner: str | None = None
    """The one process that may work for the run: the id of the record by which that began."""
    crashes: int = 0
    """How often a process died at work, since a person last asked."""
    failed_starts: int = 0
    """How often in a row no process got as far as work."""
    cause: Record = Record("", Event.ASK)
    """The last record that counted."""
    latest: Record = Record("", Event.ASK)
    """The record that Prefect shows."""

    def after(self, record: Record) -> "Status":
        event, now = record.event, replace(self, latest=record)
        if not (phase := TRANSITIONS[self.phase].get(event)):
            return now
        now = replace(now, phase=phase, cause=record, owner=self.owner if phase in OWNED else None)
        if event is Event.ASK:
            return replace(now, crashes=0, failed_starts=0)
        if event is Event.RUN and not (self.phase is Phase.PAUSED and self.owner):
            return replace(now, owner=record.id, failed_starts=0)
        if event is Event.CRASH and self.owner:
            return replace(now, crashes=self.crashes + 1)
        if event is Event.CRASH:
            return replace(now, failed_starts=self.failed_starts + 1)
        return now

    def lets_work(self, process: str) -> bool:
        return self.owner == process and self.phase is not Phase.CANCELLING

    def correction(self, dead: str | None = None) -> Event | None:
        """What to record so that Prefect shows the truth.

        `dead` is the owner, or the start, that was found to have no process. Naming it makes the
        finding void once the run has moved on.
        """
        if dead and dead == (self.cause.id if self.phase is Phase.STARTING else self.owner):
            return Event.STOP if self.phase is Phase.CANCELLING else Event.CRASH
        # An end on top of another is left alone, as the UI lets people set one.
        shown = self.latest.event in _ENDS or (
            self.latest.event is Event.GIVE_UP and self.phase is Phase.FAILED
        )
        return None if shown else FINAL.get(self.phase)

    def recovery(self, resumes: int) -> Event | None:
        """What follows a crash. A start that failed uses up no resume."""
        if self.phase is not Phase.CRASHED:
            return None
        spent = self.crashes > resumes or self.failed_starts >= MOST_FAILED_STARTS
        return Event.GIVE_UP if spent else Event.REQUEUE


def replay(history: Iterable[Record]) -> Status:
    status = Status()
    for record in history:
        status = status.after(record)
    return status
