"""What nodes and the planner need of their run. `run.context.Run` is the one that provides it."""

from collections.abc import Sequence
from typing import Protocol

from prefect_gitea.chat.entries import Heard
from prefect_gitea.codemap.code_map import CodeMap
from prefect_gitea.entry import Records
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.llm.messages import Message, Model
from prefect_gitea.nodes.repeats import Repeats
from prefect_gitea.plan.brief import Brief
from prefect_gitea.services import Services
from prefect_gitea.tools.handlers import Tool
from prefect_gitea.workspace.workspace import Workspace


class Listening(Protocol):
    """What they need of the run's thread. `run.thread.listener.Listener` provides it."""

    def background(self, model: Model) -> Message: ...

    def tools(self) -> list[Tool]: ...

    def news(self, now: bool = False) -> Sequence[Heard]: ...

    def carry_out(self, reply: str) -> tuple[str, str] | None: ...


class RunContext(Protocol):
    @property
    def listener(self) -> Listening: ...

    @property
    def services(self) -> Services: ...

    @property
    def journal(self) -> Records: ...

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
