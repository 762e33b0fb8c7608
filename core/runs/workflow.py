"""The course of a run: plan, approve, run the nodes, verify, and then deliver or plan again.

Nothing here needs Prefect. `tasks/run.py` implements `Steps` with tasks and suspended flow runs.
"""

from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar

from prefect_gitea.errors import DeniedError
from prefect_gitea.events import PlanReady
from prefect_gitea.llm.meter import StuckError
from prefect_gitea.result import Result
from prefect_gitea.runs.checks import verify
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.delivery import answer, deliver, give_up
from prefect_gitea.runs.handover import choose_model, successor
from prefect_gitea.runs.nodes.kinds import admit
from prefect_gitea.runs.planning.reply import Answer, Blocked, Question
from prefect_gitea.runs.plans import (
    LostTests,
    NewComment,
    NoPlan,
    Objection,
    Outcome,
    Planned,
    Reason,
    Stuck,
    has_news,
    judged,
    make_plan,
    may_replan,
    replan,
)
from prefect_gitea.runs.replies import fail_with, post_question
from prefect_gitea.verify.failure import CheckError, Failure
from prefect_gitea.verify.verdict import Verdict

P = ParamSpec("P")
R = TypeVar("R")
Judge = Callable[[Run], Verdict]
Deliver = Callable[[Run, Verdict, Callable[[str], None]], Result]


class Steps(Protocol):
    """What a run needs of the engine that executes it."""

    def run(self, name: str, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Call `function` as the step `name`."""

    def run_nodes(self, run: Run) -> Failure | NewComment | None:
        """Run the plan's nodes. See `node_run.run_nodes`."""

    def await_approval(self, run: Run) -> None:
        """Return once a person has approved the current plan."""

    def await_answer(self, run: Run, question: Question, posted: bool) -> None:
        """Suspend the run until the question is answered. Return only if it cannot wait."""

    def publish(self, page: str) -> None:
        """Show a page on the finished change."""


def work(steps: Steps, run: Run, on_verified: Deliver = deliver, judge: Judge = verify) -> Result:
    """Take an open run to its end: a delivery, an answer, a question or a failure."""
    choose_model(run)
    outcome: Outcome | Answer | Blocked = steps.run("plan", make_plan, run)
    while isinstance(outcome, Planned):
        ending = NewComment() if has_news(run) else execute_plan(steps, run, judge)
        if not isinstance(ending, Verdict):
            outcome = _replan(steps, run, judged(run, ending))
        elif (lost := ending.lost_by_run) and _replan(steps, run, LostTests(lost)) == Planned():
            continue
        elif not has_news(run):
            return steps.run("deliver", on_verified, run, ending, steps.publish)
    match outcome:
        case Answer():
            return steps.run("answer", answer, run, outcome)
        case Question():
            posted = steps.run("ask", post_question, run, outcome)
            steps.await_answer(run, outcome, posted)
            return fail_with(run, outcome, posted)
        case Blocked():
            return give_up(run, None, outcome)
        case NoPlan(failure, words):
            return give_up(run, failure, words)


def execute_plan(steps: Steps, run: Run, judge: Judge = verify) -> Verdict | Reason:
    """Get the plan approved, run its nodes and verify the tree, or return why to plan again."""
    if objection := ask_permission(run):
        return objection
    has_work = run.journal.planned.plan.nodes or run.job.merge_base
    if run.job.approval and has_work and not run.services.frontend.interactive:
        steps.await_approval(run)
    try:
        return steps.run_nodes(run) or steps.run("verify", judge, run)
    except CheckError as error:
        return error.failure
    except StuckError as error:
        if not successor(run):
            raise
        return Stuck(error.why, Failure(f"A node was left unfinished: its model {error.why}", ""))


def ask_permission(run: Run) -> Objection | None:
    """Show the plan, and ask once for all that it needs. A refusal raises `DeniedError`."""
    planned, policy, frontend = run.journal.planned, run.services.policy, run.services.frontend
    run.list_nodes()
    asked = admit(run, planned.plan, policy)
    run.services.emit(PlanReady(planned.plan.outline()))
    if not asked and not (run.job.approval and frontend.interactive):
        return None
    if run.journal.binding_plan.by_user or not run.services.has_model:
        reply: bool | str = frontend.confirm("Run this plan?")
    else:
        reply = frontend.discuss("Run this plan?")
    if isinstance(reply, str):
        return Objection(reply)
    if not reply:
        raise DeniedError("The plan was not approved. --fresh makes a new one.")
    policy.approved.update(asked)
    return None


def _replan(steps: Steps, run: Run, reason: Reason) -> Outcome:
    if may_replan(run, reason):
        return steps.run("re-plan", replan, run, reason)
    return NoPlan(reason if isinstance(reason, Failure) else None)
