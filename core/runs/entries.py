"""The entries of a run's journal. A conversation has its own, in `agent`."""

import hashlib
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from prefect_gitea.journal import Entry
from prefect_gitea.llm.messages import Usage
from prefect_gitea.result import Result
from prefect_gitea.runs.plan.graph import Node, Plan
from prefect_gitea.workspace.patch import Patch


class InlineComment(BaseModel):
    """A review comment that a follow-up answers."""

    model_config = ConfigDict(frozen=True)

    id: int
    path: str
    line: int
    """In the new file, or if it is negative, in the old one."""
    commit: str | None = None
    """The one that was reviewed, in which the line has that number."""


class RunOpened(Entry):
    """What the run is about, and where its work starts."""

    kind: Literal["opened"] = "opened"
    goal: str
    title: str
    repo: str | None = None
    folder: str | None = None
    """The user's checkout. A run in a clone has none."""
    issue: int | None = None
    verify: str | None = None
    branch: str | None = None
    base: str | None = None
    commit: str | None = None
    """Where the work starts."""
    base_commit: str | None = None
    conflicts: tuple[str, ...] = ()
    """What merging the base branch left to resolve."""
    asker: str | None = None
    """The login of the person who asked."""
    inline: tuple[InlineComment, ...] = ()
    read_until: int | None = None
    """The id of the thread's last event that the goal covers. Later comments are news."""
    shortened: bool = False
    """The goal lacks the middle of the thread."""

    @model_validator(mode="before")
    @classmethod
    def _from_older_release(cls, data: Any) -> Any:
        """Fill in `shortened` for an entry that has only the note in its goal."""
        if isinstance(data, dict) and "shortened" not in data:
            return data | {"shortened": "Read them with read_thread" in str(data.get("goal"))}
        return data


class LossReported(Entry):
    """The model was told of tests that no longer run, which happens once in a run."""

    kind: Literal["loss_reported"] = "loss_reported"


class PlanMade(Entry):
    kind: Literal["planned"] = "planned"
    plan: Plan
    """A later revision also holds the nodes that earlier ones finished."""
    revision: int = 0
    inherited: dict[str, int] = Field(default_factory=dict)
    """For each of those nodes, the revision that it comes from."""
    by_user: bool = False
    asked_for: bool = False
    """The user asked the model for it, in place of a plan that they had read."""

    def key(self, node: Node) -> str:
        digest = hashlib.sha256(node.model_dump_json(exclude_defaults=True).encode()).hexdigest()
        return f"{digest[:16]}-{self.inherited.get(node.id, self.revision)}"


class Committed(Entry):
    """The model called `commit`: its changes up to here become the `patch` node `id`."""

    kind: Literal["committed"] = "committed"
    id: str
    message: str


class CommitsPublished(Entry):
    """The finished nodes' commits are on a branch that others see, so later work goes on top."""

    kind: Literal["published"] = "published"


class PlanRejected(Entry):
    """A round of planning gave no plan, so the next round must not repeat its replies."""

    kind: Literal["rejected"] = "rejected"


class HandedOver(Entry):
    """Another model's turn begins."""

    kind: Literal["handed_over"] = "handed_over"
    before: str
    after: str
    why: str
    """What the model before did. Empty if that was in an earlier run on the pull request."""
    escalated: bool
    fingerprints: tuple[str, ...]
    """Those of the models that get no further turn."""


class QuestionAsked(Entry):
    """The model asked back, and planning stands still until someone answers."""

    kind: Literal["asked"] = "asked"
    text: str
    read_until: int | None = None


class RuleProposed(Entry):
    """The node `id` records a maintainer's rule. Its diff may change a file of rules."""

    kind: Literal["rule"] = "rule"
    id: str
    diff: str


class RunFinished(Entry):
    kind: Literal["finished"] = "finished"
    result: Result


class ActionStarted(Entry):
    """A Gitea action is about to be sent."""

    kind: Literal["intended"] = "intended"
    key: str


class NodeEnded(Entry):
    """A node completed, or used up its attempts."""

    kind: Literal["node"] = "node"
    key: str
    id: str
    completed: bool
    attempts: int
    output: str = ""
    result: Any = None
    """What a Gitea action returned."""
    command: str | None = None
    """The command that worked, which may be a repaired one."""
    patch: Patch = ()
    mixed: tuple[str, ...] = ()
    """Files of the patch that held the user's uncommitted work."""
    usage: Usage = Usage()
