"""The plan as a graph of task runs. A node is submitted only when it can start at once."""

import queue
from typing import Any

from prefect import State
from prefect.futures import PrefectTaskRunFuture
from prefect.states import Cancelled, Completed

from prefect_gitea.errors import AgentError, ModelError
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.node_run import NodeRun, failure_of
from prefect_gitea.runs.plan.brief import Failure
from prefect_gitea.runs.plan.graph import GiteaNode
from prefect_gitea.runs.plan.schedule import Schedule
from prefect_gitea.runs.plans import has_news
from prefect_gitea.tasks.steps import Steps, edges, task_named

STOP_SECONDS = 3
INTERRUPTED = Failure("A maintainer has commented, so the model reads that before more is done.")


def run_nodes(steps: Steps, run: Run) -> Failure | None:
    """Run the plan's nodes, and return what failed. An error that no plan could mend is raised."""
    planned, services = run.journal.planned, run.services
    schedule, nodes = Schedule(planned.plan), {node.id: node for node in planned.plan.nodes}
    started: dict[str, NodeRun] = {}
    futures: dict[str, PrefectTaskRunFuture[Any]] = {}
    ended: queue.SimpleQueue[NodeRun] = queue.SimpleQueue()
    running: set[str] = set()
    errors: list[AgentError] = []
    interrupted = False

    def start(name: str) -> None:
        parents = schedule.parents[name]
        started[name] = node = NodeRun(run, nodes[name], [nodes[parent] for parent in parents])
        task = task_named(
            "node",
            name,
            retries=services.settings.attempts - 1,
            retry_delay_seconds=0,
            retry_condition_fn=lambda *_, **__: node.may_retry,
        )
        after = [futures[p].task_run_id for p in parents if p in futures] or steps.last
        future = task.submit(services, lambda: _attempt(node), wait_for=edges(after))
        assert isinstance(future, PrefectTaskRunFuture)
        futures[name] = future
        running.add(name)
        future.add_done_callback(lambda _: ended.put(node))

    try:
        while True:
            halted = services.stop.is_set() or any(
                e.passing or not isinstance(e, ModelError) for e in errors
            )
            has_slot = len(running) < services.settings.concurrency
            if not (halted or interrupted) and has_slot and (ready := schedule.take()):
                if ready.id in planned.inherited and planned.key(ready) in run.node_results:
                    schedule.finish(ready.id)
                elif has_news(run, now=isinstance(ready, GiteaNode)):
                    interrupted = True
                else:
                    start(ready.id)
            elif running:
                done = ended.get()
                running.remove(done.node.id)
                schedule.finish(done.node.id)
                if done.fatal or done.key not in run.node_results:
                    errors.append(done.fatal or AgentError(futures[done.node.id].state.message))
            else:
                break
    except BaseException:
        services.stop.set()
        for name in running:
            futures[name].wait(STOP_SECONDS)
        raise
    finally:
        run.list_nodes()
    services.raise_if_stopped()
    if errors:
        raise errors[0]
    awaited = {parent for parents in schedule.parents.values() for parent in parents}
    steps.last = [f.task_run_id for name, f in futures.items() if name not in awaited] or steps.last
    failure = failure_of([started[name] for name in nodes if name in started])
    return failure or (INTERRUPTED if interrupted or has_news(run, now=False) else None)


def _attempt(node: NodeRun) -> State[Any] | None:
    result = node.attempt()
    if result.status == "skipped":
        return Cancelled(name="Skipped", message=result.text)
    return Completed(name="Cached") if result.cached else None
