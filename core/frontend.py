"""Whoever watches a run: a terminal, a comment on Gitea, an MCP client, or nobody."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from prefect_gitea import events
from prefect_gitea.events import Event, NodeState
from prefect_gitea.result import Result
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.scope import scoped

__all__ = ["Frontend", "NodeState"]


class Frontend:
    """Shows a run's events and asks its questions, from any thread. This one does neither."""

    interactive = False
    served = False
    """The run answers a request on Gitea, and not whoever started its process."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        """Set it to stop the run."""

    def show(self, event: Event) -> None:
        """Render the event, or ignore it."""

    def confirm(self, question: str) -> bool:
        """Ask for a yes or a no. It is called only when `interactive`."""
        return False

    def discuss(self, question: str) -> bool | str:
        """Ask as `confirm` does, but let the user answer in words."""
        return self.confirm(question)

    def ask(self, question: str) -> str:
        return ""

    def step(self, text: str) -> None:
        self.show(events.Step(text))

    def planned(self, plan: Plan) -> None:
        self.show(events.PlanReady(plan.outline()))

    @contextmanager
    def awaiting_approval(self, plan: Plan) -> Iterator[None]:
        self.show(events.AwaitingApproval(plan.outline()))
        yield
        self.show(events.Approved())

    def awaiting_answer(self) -> None:
        self.show(events.AwaitingAnswer())

    def node_changed(self, name: str, state: NodeState) -> None:
        self.show(events.NodeChanged(name, state))

    def changed(self, diff: str) -> None:
        self.show(events.Committing(diff))

    def finished(self, result: Result) -> None:
        self.show(events.Finished(result))

    def active(self) -> AbstractContextManager[None]:
        """Watch the flows that are called inside. Prefect would store a flow's parameter."""
        return scoped(_active, self)

    @staticmethod
    def current() -> "Frontend":
        return _active.get(None) or Frontend()


_active: ContextVar[Frontend] = ContextVar("frontend")
