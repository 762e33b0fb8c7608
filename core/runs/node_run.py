"""Running a plan's nodes: when each starts, and whether it is skipped, cached or tried again."""

import queue
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from prefect_gitea.errors import AgentError, ModelError, StoppedError
from prefect_gitea.events import ActionDone, NodeBlocked, NodeChanged, NodeState
from prefect_gitea.result import NodeResult
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import NodeEnded
from prefect_gitea.runs.nodes.kinds import kind_of
from prefect_gitea.runs.nodes.work import NodeWork
from prefect_gitea.runs.plan.brief import Dependency
from prefect_gitea.runs.plan.graph import GiteaNode, Node
from prefect_gitea.runs.plan.schedule import Schedule
from prefect_gitea.runs.plans import NewComment, has_news
from prefect_gitea.verify.failure import AttemptError, Failure


class Executor(Protocol):
    """Makes the attempts of nodes, side by side if it can."""

    def submit(self, node: "NodeRun", on_end: Callable[[], None]) -> None:
        """Call `node.attempt` until it succeeds or `node.may_retry` is false, then `on_end`."""

    def wait(self, node: "NodeRun") -> None:
        """Give a node a moment to end, after the run was told to stop."""

    def crash(self, node: "NodeRun") -> AgentError:
        """Return the error of a node that ended with no result."""


def run_nodes(run: Run, executor: Executor) -> Failure | NewComment | None:
    """Run the plan's nodes, and return why to plan again. Raise what no plan could mend.

    A node is submitted only when it can start at once.
    """
    planned, services = run.journal.planned, run.services
    schedule, nodes = Schedule(planned.plan), {node.id: node for node in planned.plan.nodes}
    started: dict[str, NodeRun] = {}
    running: set[str] = set()
    ended: queue.SimpleQueue[str] = queue.SimpleQueue()
    errors: list[AgentError] = []
    interrupted = False

    def start(name: str) -> None:
        started[name] = NodeRun(run, nodes[name], [nodes[p] for p in schedule.parents[name]])
        executor.submit(started[name], lambda: ended.put(name))
        running.add(name)

    try:
        while True:
            halted = services.stop.is_set() or any(
                error.passing or not isinstance(error, ModelError) for error in errors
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
                done = started[ended.get()]
                running.remove(done.node.id)
                schedule.finish(done.node.id)
                if done.fatal or done.key not in run.node_results:
                    errors.append(done.fatal or executor.crash(done))
            else:
                break
    except BaseException:
        services.stop.set()
        for name in running:
            executor.wait(started[name])
        raise
    finally:
        run.list_nodes()
    services.raise_if_stopped()
    if errors:
        raise errors[0]
    failure = failure_of([started[name] for name in nodes if name in started])
    return failure or (NewComment() if interrupted or has_news(run, now=False) else None)


class NodeRun:
    """One node of a run, from its first attempt to its result."""

    def __init__(self, run: Run, node: Node, parents: list[Node]) -> None:
        journal, key = run.journal, run.journal.planned.key
        self.node = node
        self.parents = parents
        self.key = key(node)
        self.failure: Failure | None = None
        """Why its last attempt failed, once it has no more."""
        self.fatal: AgentError | None = None
        """An error that neither another attempt nor another plan can mend."""
        self.may_retry = False
        self._run = run
        self._attempts = 0
        done = {p.id: ended for p in parents if (ended := journal.finished(key(p)))}
        self._unmet = [parent.id for parent in parents if parent.id not in done]
        earlier = tuple(Dependency(e.id, _paths(e), e.output) for e in done.values())
        brief, redone = replace(run.brief(), earlier=earlier), len(journal.endings(self.key))
        self._work = NodeWork(run, node, self.key, redone, brief, done)

    def attempt(self) -> NodeResult:
        """Make the next attempt. After an error, `may_retry` says whether to call this again."""
        self.may_retry = False
        if self._unmet:
            return self._end("skipped", f"Skipped, because {self._unmet[0]} did not complete.")
        try:
            if not self._attempts and (ended := self._still_finished()):
                self._attempts = ended.attempts
                return self._end("cached", _summary(ended))
            self._attempts += 1
            self._emit_state("running" if self._attempts == 1 else "retrying")
            self._run.services.raise_if_stopped()
            return self._end("completed", _summary(self._work.attempt(kind_of(self.node).act)))
        except AttemptError as error:
            self._fail(error.failure)
            raise
        except AgentError as error:
            self.fatal = error
            self._end("skipped" if isinstance(error, StoppedError) else "failed", str(error))
            raise

    def _still_finished(self) -> NodeEnded | None:
        """Find the node's earlier completion. If its files changed since, validate it again."""
        ended, validation = self._run.journal.finished(self.key), self.node.validation
        if ended and validation and self._run.altered.intersection(_paths(ended)):
            return ended if self._run.workspace.check(validation).ok else None
        return ended

    def _fail(self, failure: Failure) -> None:
        services, name, text = self._run.services, self.node.id, str(failure)
        more = kind_of(self.node).repairs and self._attempts < services.settings.attempts
        self.may_retry = more and not self._work.looping and services.has_model
        if not self.may_retry:
            self._run.journal.append(
                NodeEnded(
                    key=self.key, id=name, completed=False, attempts=self._attempts, output=text
                )
            )
            self.failure = replace(failure, what=f"{name}: {failure.what}")
            self._end("failed", text)

    def _end(self, state: NodeState, text: str) -> NodeResult:
        self._run.node_results[self.key] = result = NodeResult(
            id=self.node.id,
            status=state if state in ("failed", "skipped") else "completed",
            attempts=self._attempts,
            cached=state == "cached",
            text=text,
        )
        if self._unmet:
            self._run.services.emit(NodeBlocked(self._unmet[0]))
        elif state == "completed" and isinstance(self.node, GiteaNode):
            self._run.services.emit(ActionDone(self.node.action, text))
        self._emit_state(state)
        return result

    def _emit_state(self, state: NodeState) -> None:
        self._run.services.emit(NodeChanged(self.node.id, state))


def failure_of(nodes: list[NodeRun]) -> Failure | None:
    """Join the first few failures of these nodes into one."""
    if not (failures := [node.failure for node in nodes if node.failure][:5]):
        return None
    what = "; ".join(f"Node {failure.what}" for failure in failures)
    commands = tuple(command for failure in failures for command in failure.commands)
    return Failure(what, "\n".join(failure.output for failure in failures), commands=commands)


def _paths(ended: NodeEnded) -> tuple[str, ...]:
    return tuple(change.path for change in ended.patch)


def _summary(ended: NodeEnded) -> str:
    paths = _paths(ended)
    changed = paths and f"Changed {', '.join(paths[:20])}{' and more' if paths[20:] else ''}."
    return (
        "\n".join(filter(None, [changed or "", ended.output.strip()])) or "Done; no file changed."
    )
