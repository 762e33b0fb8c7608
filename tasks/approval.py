"""Waiting for a go-ahead, as a paused flow run."""

import re
import uuid
from itertools import pairwise

from prefect import get_client, pause_flow_run, suspend_flow_run
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext

from prefect_gitea.digest import digest
from prefect_gitea.errors import DeniedError
from prefect_gitea.plan.graph import Plan
from prefect_gitea.run.context import Run

PAUSE_SECONDS = 24 * 3600
READING = "Reading"
"""The state of a waiting run that is woken to read a comment. It approves nothing."""


def await_approval(run: Run) -> None:
    """Wait for a go-ahead for the current plan, if the job asks for one.

    A deployment's run gives up its process and its slot, and starts again from its journal.
    """
    plan, context = run.journal.planned.plan, FlowRunContext.get()
    assert context and context.flow_run
    flow_run = context.flow_run
    waits = run.job.approval and (plan.nodes or run.job.merge_base)
    if not waits or run.services.frontend.interactive or _is_approved(flow_run, plan):
        return
    if not flow_run.deployment_id and (run.services.settings.ci or not run.services.flow_run_url):
        raise DeniedError(
            "--approval needs a terminal, or a Prefect UI and no --ci. The plan is kept: the same "
            "command on a terminal asks for the go-ahead."
        )
    run.services.say("Waiting for a go-ahead: resume the flow run.")
    key = f"{_name(plan)}-{run.listener.read_until or 0}-{uuid.uuid4().hex}"
    with run.services.frontend.awaiting_approval(plan):
        if flow_run.deployment_id and not flow_run.parent_task_run_id:  # No subflow is suspended.
            suspend_flow_run(key=key)
        else:
            pause_flow_run(key=key, timeout=PAUSE_SECONDS, poll_interval=1)


def is_reading(client: SyncPrefectClient, run: FlowRun) -> bool:
    """Whether the run has left its wait only to read a comment, and so may come back to it."""
    states = sorted(client.read_flow_run_states(run.id), key=lambda state: state.timestamp)
    woken = [then.name for paused, then in pairwise(states) if paused.is_paused()]
    return woken[-1:] == [READING] and not (states[-1].is_paused() or states[-1].is_final())


def plan_precedes(client: SyncPrefectClient, run: FlowRun, comment: int) -> bool:
    """Whether the plan that waits was made before this comment, which only then can approve it."""
    now = run.state and re.match(r"plan-\w+-", run.state.state_details.pause_key or "")
    if not now:
        return True
    keys = (state.state_details.pause_key or "" for state in client.read_flow_run_states(run.id))
    pauses = (re.match(rf"{now[0]}(?:(\d+)-)?", key) for key in keys)
    return any(int(pause[1] or 0) < comment for pause in pauses if pause)


def _is_approved(run: FlowRun, plan: Plan) -> bool:
    """Whether a pause for this very plan was resumed. One that was cancelled and retried is not."""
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
