"""A run's steps on Prefect: each node is a task run, and a wait is a suspended flow run."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from prefect import State
from prefect.futures import PrefectTaskRunFuture
from prefect.states import Cancelled, Completed

from prefect_gitea.errors import AgentError
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.node_run import NodeRun, run_nodes
from prefect_gitea.runs.planning.reply import Question
from prefect_gitea.runs.plans import NewComment
from prefect_gitea.tasks import waiting
from prefect_gitea.tasks.steps import Steps, edges, task_named
from prefect_gitea.verify.failure import Failure

STOP_SECONDS = 3


class RunSteps(Steps):
    """Implements `runs.workflow.Steps`."""

    def run_nodes(self, run: Run) -> Failure | NewComment | None:
        tasks = _NodeTasks(self)
        reason = run_nodes(run, tasks)
        awaited = {name for names in run.journal.planned.plan.parents().values() for name in names}
        self.last = tasks.ids(*(name for name in tasks.futures if name not in awaited))
        return reason

    def await_approval(self, run: Run) -> None:
        waiting.await_approval(run)

    def await_answer(self, run: Run, question: Question, posted: bool) -> None:
        waiting.await_answer(run, question, posted)


class _NodeTasks:
    """Implements `runs.node_run.Executor`. Prefect's retries make a node's later attempts."""

    def __init__(self, steps: Steps) -> None:
        self.futures: dict[str, PrefectTaskRunFuture[Any]] = {}
        self._steps = steps

    def submit(self, node: NodeRun, on_end: Callable[[], None]) -> None:
        services = self._steps.services
        task = task_named(
            "node",
            node.node.id,
            retries=services.settings.attempts - 1,
            retry_delay_seconds=0,
            retry_condition_fn=lambda *_, **__: node.may_retry,
        )
        after = self.ids(*(parent.id for parent in node.parents))
        future = task.submit(services, lambda: _attempt(node), wait_for=edges(after))
        assert isinstance(future, PrefectTaskRunFuture)
        self.futures[node.node.id] = future
        future.add_done_callback(lambda _: on_end())

    def wait(self, node: NodeRun) -> None:
        self.futures[node.node.id].wait(STOP_SECONDS)

    def crash(self, node: NodeRun) -> AgentError:
        return AgentError(self.futures[node.node.id].state.message)

    def ids(self, *names: str) -> list[UUID | None]:
        """Return the task runs of these nodes or, if none was submitted, the previous step's."""
        submitted: list[UUID | None] = [
            self.futures[name].task_run_id for name in names if name in self.futures
        ]
        return submitted or self._steps.last


def _attempt(node: NodeRun) -> State[Any] | None:
    result = node.attempt()
    if result.status == "skipped":
        return Cancelled(name="Skipped", message=result.text)
    return Completed(name="Cached") if result.cached else None
