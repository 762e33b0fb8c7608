"""One node in a run: whether it is skipped, cached or tried, and whether it is tried again."""

from dataclasses import replace

from prefect_gitea.errors import AgentError, StoppedError
from prefect_gitea.frontend import NodeState
from prefect_gitea.result import NodeResult
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import NodeEnded
from prefect_gitea.runs.nodes.kinds import kind_of
from prefect_gitea.runs.nodes.work import NodeWork
from prefect_gitea.runs.plan.brief import AttemptError, Dependency, Failure
from prefect_gitea.runs.plan.graph import GiteaNode, Node
from prefect_gitea.story import tell


class NodeRun:
    def __init__(self, run: Run, node: Node, parents: list[Node]) -> None:
        journal, key = run.journal, run.journal.planned.key
        self.node = node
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
            self._tell("running" if self._attempts == 1 else "retrying")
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
        """The node's earlier completion. If its files changed since, it must validate again."""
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
        if state == "cached":
            tell("It was finished before, and does not run again.")
        elif self._unmet:
            tell(text)
        elif state == "completed" and isinstance(self.node, GiteaNode):
            tell(f"{self.node.action} is done.", text)
        self._tell(state)
        return result

    def _tell(self, state: NodeState) -> None:
        self._run.services.frontend.node_changed(self.node.id, state)


def failure_of(nodes: list[NodeRun]) -> Failure | None:
    """The first few failures of these nodes, as one."""
    if not (failures := [node.failure for node in nodes if node.failure][:5]):
        return None
    what = "; ".join(f"Node {failure.what}" for failure in failures)
    return Failure(what, "\n".join(failure.output for failure in failures))


def _paths(ended: NodeEnded) -> tuple[str, ...]:
    return tuple(change.path for change in ended.patch)


def _summary(ended: NodeEnded) -> str:
    paths = _paths(ended)
    changed = paths and f"Changed {', '.join(paths[:20])}{' and more' if paths[20:] else ''}."
    return (
        "\n".join(filter(None, [changed or "", ended.output.strip()])) or "Done; no file changed."
    )
