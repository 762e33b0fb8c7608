"""Waiting for a person's go-ahead or answer, as a suspended flow run."""

import re
import uuid
from itertools import pairwise

from prefect import get_client, pause_flow_run, suspend_flow_run
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext

from prefect_gitea.digest import digest
from prefect_gitea.errors import DeniedError
from prefect_gitea.events import Approved, AwaitingAnswer, AwaitingApproval
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import QuestionAsked
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.runs.planning.reply import Question
from prefect_gitea.tasks.events import emit_here

PAUSE_SECONDS = 24 * 3600
READING = "Reading"
"""The state of a waiting run that is woken to read a comment. It approves nothing."""


def await_approval(run: Run) -> None:
    """Wait for a go-ahead for the current plan.

    A deployment's run gives up its process and its slot, and starts again from its journal.
    """
    plan, context = run.journal.planned.plan, FlowRunContext.get()
    assert context and context.flow_run
    flow_run = context.flow_run
    if _is_approved(flow_run, plan):
        return
    if not flow_run.deployment_id and (run.services.settings.ci or not run.services.flow_run_url):
        raise DeniedError(
            "--approval needs a terminal, or a Prefect UI and no --ci. The plan is kept: the same "
            "command on a terminal asks for the go-ahead."
        )
    run.services.say("Waiting for a go-ahead: resume the flow run.")
    key = f"{_name(plan)}-{run.listener.read_until or 0}-{uuid.uuid4().hex}"
    run.services.emit(AwaitingApproval(plan.outline()))
    if flow_run.deployment_id and not flow_run.parent_task_run_id:  # No subflow is suspended.
        suspend_flow_run(key=key)
    else:
        pause_flow_run(key=key, timeout=PAUSE_SECONDS, poll_interval=1)
    run.services.emit(Approved())


def is_reading(client: SyncPrefectClient, run: FlowRun) -> bool:
    """Tell whether the run has left its wait only to read a comment, and so may come back to it."""
    states = sorted(client.read_flow_run_states(run.id), key=lambda state: state.timestamp)
    woken = [then.name for paused, then in pairwise(states) if paused.is_paused()]
    return woken[-1:] == [READING] and not (states[-1].is_paused() or states[-1].is_final())


def plan_precedes(client: SyncPrefectClient, run: FlowRun, comment: int) -> bool:
    """Tell whether the waiting plan is older than this comment, and so can be approved by it."""
    now = run.state and re.match(r"plan-\w+-", run.state.state_details.pause_key or "")
    if not now:
        return True
    keys = (state.state_details.pause_key or "" for state in client.read_flow_run_states(run.id))
    pauses = (re.match(rf"{now[0]}(?:(\d+)-)?", key) for key in keys)
    return any(int(pause[1] or 0) < comment for pause in pauses if pause)


def _is_approved(run: FlowRun, plan: Plan) -> bool:
    """Tell whether a pause for this very plan was resumed.

    One that was cancelled and retried is not.
    """
    with get_client(sync_client=True) as client:
        states = sorted(client.read_flow_run_states(run.id), key=lambda state: state.timestamp)
    return any(
        paused.is_paused()
        and (paused.state_details.pause_key or "").startswith(_name(plan))
        and (then.is_running() or then.name == "Resuming")
        for paused, then in pairwise(states)
    )


def _name(plan: Plan) -> str:
    return f"plan-{digest(plan.to_json())}"


def await_answer(run: Run, question: Question, posted: bool) -> None:
    """Suspend a deployment's run whose question is on the thread. Any other run cannot wait.

    It starts again from its journal, and finds the answer as it finds any new comment.
    """
    context = FlowRunContext.get()
    assert context and context.flow_run
    once = f"{run.journal.id} {len(run.journal.all(QuestionAsked))}"
    emit_here(run.services, "question.asked", question.text, once=once)
    # No subflow is suspended.
    if posted and context.flow_run.deployment_id and not context.flow_run.parent_task_run_id:
        run.services.say("Waiting for an answer.")
        run.services.emit(AwaitingAnswer())
        suspend_flow_run(key=f"question-{run.listener.read_until or 0}-{uuid.uuid4().hex}")


def read_until(run: FlowRun) -> int | None:
    """Return the id of the last event read, if the run waits for an answer or approval."""
    details = run.state and run.state.is_paused() and run.state.state_details
    key = details and details.pause_reschedule and details.pause_key
    found = re.fullmatch(r"(?:question|plan-\w+)-(?:(\d+)-)?\w+", key or "")
    return int(found[1] or 0) if found else None
