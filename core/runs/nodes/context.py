"""What nodes and the planner need of their run. `runs.context.Run` is the one that provides it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Protocol

from prefect_gitea.agent.entries import UserMessage
from prefect_gitea.agent.services import Services
from prefect_gitea.agent.tools.toolbox import Tool
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.llm.messages import Message, Model
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.plan.brief import Brief
from prefect_gitea.verify.failure import Failure
from prefect_gitea.workspace.codemap.code_map import CodeMap
from prefect_gitea.workspace.workspace import Workspace


class Repeats:
    """A run's failed attempts, by subject: the files that an edit starts from, or a command.

    Answers that differ only in a comment fail in the same words, so failures are compared.
    """

    def __init__(self) -> None:
        self._failures: defaultdict[str, set[str]] = defaultdict(set)
        self._repeats: Counter[str] = Counter()
        self._stuck: dict[str, bool] = {}

    def add(self, subject: str, failure: Failure, same_answer: bool) -> None:
        self._stuck[subject] = same_answer or str(failure) in self._failures[subject]
        self._repeats[subject] += self._stuck[subject]
        self._failures[subject].add(str(failure))

    def count(self, subject: str) -> int:
        """How many attempts brought nothing new, or 0 if the last one did."""
        return self._repeats[subject] if self._stuck.get(subject) else 0


class Listening(Protocol):
    """What they need of the run's thread. `runs.thread.listener.Listener` provides it."""

    def background(self, model: Model) -> Message: ...

    def tools(self) -> list[Tool]: ...

    def news(self, now: bool = False) -> Sequence[UserMessage]: ...

    def run_job(self, reply: str) -> tuple[str, str] | None: ...


class RunContext(Protocol):
    @property
    def listener(self) -> Listening: ...

    @property
    def services(self) -> Services: ...

    @property
    def journal(self) -> Journal: ...

    @property
    def workspace(self) -> Workspace: ...

    @property
    def code_map(self) -> CodeMap: ...

    @property
    def repeats(self) -> Repeats: ...

    @property
    def may_act_unplanned(self) -> bool: ...

    def brief(self) -> Brief: ...

    @property
    def follows_users_plan(self) -> bool: ...

    def gitea(self) -> Gitea: ...

    def consent(self, question: str) -> bool: ...
