"""Telling whether the holder of a lease is alive.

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
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun

from prefect_gitea.lifecycle import OWNED, Phase, Status
from prefect_gitea.tasks.transitions import end_task_runs, read_status, settle

LAPSE_SECONDS = 120.0
START_SECONDS = 300.0
"""A run has no lease while it starts, and a worker may be pulling an image for it."""
LONGEST_GAP = 35
"""No more of the time between two looks counts: the server, or this process, was away."""
LOCK_FILE_SECONDS = 7 * 86_400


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
