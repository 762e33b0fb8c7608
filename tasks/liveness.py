"""Reading a flow run's state and whether its process lives, and moving it to its next state.

On its own machine a lock file says so, however long the process stalls. From another, the lease
lapses when it has not been renewed. That is timed here, since two machines' clocks may differ.
"""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.states import AwaitingRetry, Cancelled, Cancelling, Completed, Crashed, Failed

from prefect_gitea.lifecycle import FINAL, OWNED, Event, Phase, Record, Status, replay
from prefect_gitea.tasks.outage import retry_prefect

GAVE_UP = "GaveUp"
AWAITING_RESUME = "AwaitingResume"
"""Not Prefect's AwaitingRetry, which is how a person asks again."""
DIED = "Its process died."
DELETED = replay([Record("", Event.STOP)])
_BY_NAME = {"Scheduled": Event.ASK, "AwaitingRetry": Event.ASK, GAVE_UP: Event.GIVE_UP}
_BY_TYPE = {
    StateType.SCHEDULED: Event.REQUEUE,
    StateType.PENDING: Event.SUBMIT,
    StateType.RUNNING: Event.RUN,
    StateType.PAUSED: Event.PAUSE,
    StateType.CANCELLING: Event.CANCEL,
    StateType.CANCELLED: Event.STOP,
    StateType.CRASHED: Event.CRASH,
    StateType.COMPLETED: Event.COMPLETE,
    StateType.FAILED: Event.FAIL,
}

LAPSE_SECONDS = 120.0
START_SECONDS = 300.0
"""A run has no lease while it starts, and a worker may be pulling an image for it."""
LONGEST_GAP = 35
"""No more of the time between two looks counts: the server, or this process, was away."""
KILL_SECONDS = 35.0
"""A worker gives a cancelled process 30 s to exit, and then forces Cancelled on its flow run."""
LOCK_FILE_SECONDS = 7 * 86_400


def read_status(client: SyncPrefectClient, run: UUID) -> Status:
    states = retry_prefect(lambda: client.read_flow_run_states(run))
    history = sorted(states, key=lambda state: state.timestamp)
    return replay(map(_record, history)) if history else DELETED


def propose(client: SyncPrefectClient, run: UUID, state: State[Any], force: bool = False) -> None:
    """Offer a state. Unless forced, Prefect takes no crash on top of a cancel or an end."""
    retry_prefect(lambda: client.set_flow_run_state(run, state, force=force))


def settle(client: SyncPrefectClient, run: UUID, dead: str | None = None) -> Status:
    """Make Prefect show where the run stands. See `Status.correction`."""
    status, before = read_status(client, run), None
    while status != before and (event := status.correction(dead)):
        why = status.cause.message if status.cause.event is not Event.CRASH else None
        state: State[Any] = {
            Event.CRASH: Crashed(message=DIED),
            Event.STOP: Cancelled(message=why),
            Event.COMPLETE: Completed(message=why),
            Event.FAIL: Failed(message=why),
        }[event]
        # The UI forces Cancelling on a run that has just ended, and only force puts that end back.
        restores = event in (Event.COMPLETE, Event.FAIL) and status.latest.event is Event.CANCEL
        propose(client, run, state, force=restores)
        before, status = status, read_status(client, run)
    return status


def cancel(client: SyncPrefectClient, run: UUID, why: str) -> Phase:
    """Cancel the run unless it has ended. Returns the phase in which that leaves it."""
    propose(client, run, Cancelling(message=why))
    # Prefect counts a crash as an end, and takes no Cancelling on top of it.
    if read_status(client, run).phase not in (*FINAL, Phase.CANCELLING):
        propose(client, run, Cancelled(message=why))
    return settle(client, run).phase


def retry(client: SyncPrefectClient, run: UUID) -> None:
    """Queue the run at a person's word, if it has ended short of its goal."""
    if settle(client, run).phase in (Phase.CRASHED, Phase.CANCELLED, Phase.FAILED):
        time.sleep(_seconds_until_killed(client, run))
        propose(client, run, AwaitingRetry())


def _seconds_until_killed(client: SyncPrefectClient, run: UUID) -> float:
    """Say for how long a worker may still finish a cancel, which would cancel a retry too."""
    if not client.read_flow_run(run).infrastructure_pid:
        return 0
    cancels = (s.timestamp for s in client.read_flow_run_states(run) if s.is_cancelling())
    ago = min((time.time() - each.timestamp() for each in cancels), default=KILL_SECONDS)
    return min(KILL_SECONDS, max(0, KILL_SECONDS - ago))


def end_task_runs(client: SyncPrefectClient, run: UUID) -> None:
    """End the task runs that a killed process has left Running."""
    for task_run in client.read_task_runs(
        flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [run]}}),
        task_run_filter=TaskRunFilter.model_validate(
            {"state": {"type": {"any_": ["RUNNING", "PENDING"]}}}
        ),
    ):
        client.set_task_run_state(task_run.id, Crashed(message=DIED), force=True)


def _record(state: State[Any]) -> Record:
    event = _BY_NAME.get(state.name or "") or _BY_TYPE[state.type]
    if event is Event.PAUSE and state.state_details.pause_reschedule:
        event = Event.SUSPEND
    return Record(state.id.hex, event, state.message)


class Lock(Enum):
    HELD = auto()
    RELEASED = auto()
    ABANDONED = auto()
    ELSEWHERE = auto()


class LockFiles:
    """One file for each lease that was taken on this machine, named after its token."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "owners"

    @contextmanager
    def hold(self, token: str) -> Iterator[Callable[[], object]]:
        """Lock the file. Unless what this yields is called, it counts as abandoned afterwards."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with (new := self._folder / f"{token}.new").open("wb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            new.rename(self._folder / token)
            yield lambda: file.write(b"released")

    def read(self, token: str) -> Lock:
        try:
            with (self._folder / token).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return Lock.RELEASED if file.read() else Lock.ABANDONED
        except BlockingIOError:
            return Lock.HELD
        except FileNotFoundError:
            return Lock.ELSEWHERE

    def prune(self) -> None:
        for file in self._folder.glob("*"):
            with suppress(OSError):
                is_old = time.time() - file.stat().st_mtime > LOCK_FILE_SECONDS
                if is_old and self.read(file.name) is not Lock.HELD:
                    file.unlink()


class Holder(Enum):
    ALIVE = auto()
    GONE = auto()
    UNHEARD = auto()
    """It has not renewed its lease since the first look, and that has not lapsed yet."""


@dataclass
class _Watched:
    status: Status
    labels: object
    looked: float
    silent: float = 0
    renewed: bool = False


class Liveness:
    """Watches flow runs over several looks, and records the death of each that it finds dead.

    That record is the fence: a holder that was only cut off reads it, and stops.
    """

    def __init__(self, client: SyncPrefectClient, home: Path) -> None:
        self._client = client
        self._locks = LockFiles(home)
        self._watched: dict[UUID, _Watched] = {}

    def look(self, run: FlowRun) -> Holder:
        watched = self._watch(run)
        phase, owner = watched.status.phase, watched.status.owner
        if phase is Phase.STARTING:
            owner, is_dead = watched.status.cause.id, watched.silent >= START_SECONDS
        elif phase not in OWNED or not owner:
            return Holder.GONE
        elif (lock := self._locks.read(owner)) is Lock.HELD:
            return Holder.ALIVE
        else:
            # After a release Prefect's engine records the end, which it cannot on top of a cancel.
            left = lock is Lock.RELEASED and phase is Phase.CANCELLING
            is_dead = left or lock is Lock.ABANDONED or watched.silent >= LAPSE_SECONDS
        if is_dead:
            record_death(self._client, run.id, owner)
            return Holder.GONE
        return Holder.ALIVE if watched.renewed else Holder.UNHEARD

    def keep_only(self, runs: list[FlowRun]) -> None:
        self._watched = {run.id: self._watched[run.id] for run in runs if run.id in self._watched}

    def _watch(self, run: FlowRun) -> _Watched:
        now, watched = time.monotonic(), self._watched.get(run.id)
        if not (watched and run.state_id and watched.status.latest.id == run.state_id.hex):
            watched = self._watched[run.id] = _Watched(
                settle(self._client, run.id), run.labels, now
            )
        elif watched.labels != run.labels:
            watched.labels, watched.silent, watched.renewed = run.labels, 0, True
        else:
            watched.silent += min(now - watched.looked, LONGEST_GAP)
        watched.looked = now
        return watched


def record_death(client: SyncPrefectClient, run: UUID, process: str | None = None) -> None:
    """End a flow run whose process is known to be dead. By default that is its present owner."""
    if settle(client, run, process or read_status(client, run).owner).phase not in OWNED:
        end_task_runs(client, run)
