"""How a served run gives up its process and its slot, and is started again at a set time."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import takewhile
from typing import Any

from prefect import State, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound, Pause
from prefect.states import Scheduled

from prefect_gitea.errors import AgentError, PrefectAwayError, StoppedError, WaitError
from prefect_gitea.patience import Patience
from prefect_gitea.services import Services
from prefect_gitea.settings import Settings
from prefect_gitea.tasks.lease import Lease, can_come_back, is_paused_by_hand
from prefect_gitea.tasks.outage import explained, patiently
from prefect_gitea.tasks.progress import Progress

WAITING = "Waiting"
"""The state of a run that waits for a known time."""
AWAITING_RECOVERY = "AwaitingRecovery"
"""The state of a run that waits for a fault to pass."""
SHORTEST_PAUSE = timedelta(seconds=5)
LONGEST_PAUSE = timedelta(minutes=15)


@contextmanager
def coming_back(run: FlowRun, services: Services, progress: Progress) -> Iterator[None]:
    """In place of failing for a cause that will pass, wait for that with no process or slot.

    A run that a person has paused leaves in the same way, and one that is deleted says so.
    """
    try:
        yield
    except (Exception, Pause) as raised:
        error = explained(raised) if isinstance(raised, Exception) else None
        can_leave = can_come_back(run)
        try:
            hours = services.settings.outage_hours if can_leave else 0
            state = _state_of(run, hours, services, progress)
        except ObjectNotFound:
            progress.deleted()
            raise StoppedError("The flow run was deleted.") from None
        if not can_leave or state.is_cancelling() or state.is_final():
            raise
        if Lease.current().was_paused or is_paused_by_hand(state):
            if state.is_paused():  # It may have been resumed already.
                progress.paused()
            raise Pause(state=state) from None
        if not (error and (waiting := waiting_state(run, error, services.settings))):
            raise
        Lease.current().fence()
        waiting.message = services.worded(str(error))
        with Patience().active():  # It may be Gitea that is away.
            progress.awaiting_comeback(waiting.message, waiting.state_details.scheduled_time)
        with get_client(sync_client=True) as client:
            # Not forced, so that a run which is being cancelled stays so.
            raise Pause(state=client.set_flow_run_state(run.id, waiting).state) from None


def _state_of(run: FlowRun, hours: float, services: Services, progress: Progress) -> State[Any]:
    """The flow run's state. While Prefect is away no slot can be given up, so the process waits."""
    with get_client(sync_client=True) as client:
        read = partial(client.read_flow_run, run.id)
        try:
            now = patiently(read, Patience())
        except PrefectAwayError as away:
            if not hours:
                raise
            with Patience().active():
                progress.awaiting_comeback(str(away), None)
            now = patiently(read, Patience(hours * 3600, services.stop))
    assert now.state
    return now.state


def waiting_state(run: FlowRun, error: AgentError, settings: Settings) -> State[None] | None:
    """The state in which the run waits for this error to pass. None if it is to fail."""
    if isinstance(error, WaitError):
        return Scheduled(name=WAITING, scheduled_time=error.until)
    if not error.passing:
        return None
    now = datetime.now(UTC)
    since = _troubled_since(run) or now
    # A pause as long as all those before it doubles the time between tries.
    shortest = max(timedelta(seconds=settings.patience / 2), SHORTEST_PAUSE)
    until = max(now + min(max(now - since, shortest), LONGEST_PAUSE), error.until or now)
    if until - since > timedelta(hours=settings.outage_hours):
        return None
    return Scheduled(name=AWAITING_RECOVERY, scheduled_time=until)


def _troubled_since(run: FlowRun) -> datetime | None:
    """When it first waited for a fault, since it last ended or waited for anything else."""
    with get_client(sync_client=True) as client:
        states = sorted(client.read_flow_run_states(run.id), key=lambda state: state.timestamp)

    def is_unbroken(state: State[None]) -> bool:
        ended = state.is_final() and state.name != "Crashed"
        return not (ended or state.is_paused() or state.name == WAITING)

    latest = takewhile(is_unbroken, reversed(states))
    return min((each.timestamp for each in latest if each.name == AWAITING_RECOVERY), default=None)
