"""Whoever watches a run: a terminal, a comment on Gitea, or nobody."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal

from prefect_gitea.result import RepoResult, Result
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.scope import scoped

NodeState = Literal["running", "retrying", "completed", "cached", "failed", "skipped"]


class Frontend:
    """Whoever watches a run: by default, nobody. A subclass shows and asks, from any thread."""

    interactive = False

    def __init__(self) -> None:
        self.stop = threading.Event()
        """Set it to stop the run."""

    def say(self, text: str) -> None:
        """Something that the user should know."""

    def step(self, text: str) -> None:
        """What the run is busy with now."""

    def stream(self, text: str) -> None:
        """The next piece of a model's reply."""

    def confirm(self, question: str) -> bool:
        """Ask for a yes or a no. It is called only when `interactive`."""
        return False

    def discuss(self, question: str) -> bool | str:
        """As `confirm`, but the user may answer in words."""
        return self.confirm(question)

    def ask(self, question: str) -> str:
        return ""

    def planned(self, plan: Plan) -> None:
        """A plan is about to run."""

    @contextmanager
    def awaiting_approval(self, plan: Plan) -> Iterator[None]:
        """Surrounds the wait for a go-ahead."""
        yield

    def awaiting_answer(self) -> None:
        """The model's question is in the thread, and the run is about to be suspended."""

    def node_changed(self, name: str, state: NodeState) -> None:
        pass

    def repos_changed(self, repos: Sequence[RepoResult]) -> None:
        """A campaign's repositories stand like this now."""

    def changed(self, diff: str) -> None:
        """The run is about to commit this."""

    def finished(self, result: Result) -> None:
        """The run ended, in whichever way."""

    def active(self) -> AbstractContextManager[None]:
        return scoped(_active, self)

    @staticmethod
    def current() -> "Frontend":
        return _active.get(None) or Frontend()


_active: ContextVar[Frontend] = ContextVar("frontend")
