"""Waiting for the answer to the model's question, as a suspended flow run."""

import re
import uuid

from prefect import suspend_flow_run
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext

from prefect_gitea.planning.reply import Question
from prefect_gitea.result import Result
from prefect_gitea.run.context import Run
from prefect_gitea.run.entries import Asked
from prefect_gitea.run.question import fail_with, post_question
from prefect_gitea.tasks.events import emit_here
from prefect_gitea.tasks.steps import Steps


def ask_back(steps: Steps, run: Run, question: Question) -> Result:
    """Ask on the thread. A deployment's run then gives up its process, and any other fails.

    Either starts again from its journal, and finds the answer as it finds any new comment.
    """
    posted, context = steps.run("ask", post_question, run, question), FlowRunContext.get()
    assert context and context.flow_run
    once = f"{run.journal.id} {len(run.journal.all(Asked))}"
    emit_here(run.services, "question.asked", question.text, once=once)
    # No subflow is suspended.
    if posted and context.flow_run.deployment_id and not context.flow_run.parent_task_run_id:
        run.services.say("Waiting for an answer.")
        run.services.frontend.awaiting_answer()
        suspend_flow_run(key=f"question-{run.listener.read_until or 0}-{uuid.uuid4().hex}")
    return fail_with(run, question, posted)


def read_until(run: FlowRun) -> int | None:
    """If the run is suspended for an answer or for approval, the id of the last event it read."""
    details = run.state and run.state.is_paused() and run.state.state_details
    key = details and details.pause_reschedule and details.pause_key
    found = re.fullmatch(r"(?:question|plan-\w+)-(?:(\d+)-)?\w+", key or "")
    return int(found[1] or 0) if found else None
