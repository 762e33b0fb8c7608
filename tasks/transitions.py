"""Reading a flow run's history for `lifecycle`, and changing its state from outside."""

from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import StateType
from prefect.states import AwaitingRetry, Cancelled, Cancelling, Completed, Crashed, Failed

from prefect_gitea.lifecycle import FINAL, Event, Phase, Record, Status, replay
from prefect_gitea.tasks.outage import patiently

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


def read_status(client: SyncPrefectClient, run: UUID) -> Status:
    states = patiently(lambda: client.read_flow_run_states(run))
    history = sorted(states, key=lambda state: state.timestamp)
    return replay(map(_record, history)) if history else DELETED


def propose(client: SyncPrefectClient, run: UUID, state: State[Any], force: bool = False) -> None:
    """Offer a state. Unless forced, Prefect takes no crash on top of a cancel or an end."""
    patiently(lambda: client.set_flow_run_state(run, state, force=force))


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
        propose(client, run, AwaitingRetry())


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
