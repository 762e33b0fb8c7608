"""What the planner and the nodes are told, besides the files."""

from dataclasses import dataclass

from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.runs.plan.graph import Node, describe
from prefect_gitea.verify.failure import Failure


@dataclass(frozen=True)
class Dependency:
    """What a node's dependency did."""

    id: str
    paths: tuple[str, ...]
    output: str


@dataclass(frozen=True)
class Brief:
    goal: str
    failure: Failure | None = None
    """What failed just before this plan was made."""
    earlier: tuple[Dependency, ...] = ()
    summary: str = ""
    """The plan's account of what was wrong, what changes and why."""

    @property
    def evidence(self) -> str:
        return self.failure.output if self.failure else ""


@dataclass(frozen=True)
class PlanRequest:
    brief: Brief
    check: str | None = None
    """The command that will judge the result, if one is known."""
    given: bool = False
    """A person gave that command, so the model need not name one."""
    about_check: str = ""
    has_actions: bool = False
    replanning: bool = False
    finished: tuple[Node, ...] = ()
    """The nodes that earlier plans completed."""
    tried: frozenset[str] = frozenset()
    """The files of the nodes that failed."""
    replans: int = 0
    objection: str = ""
    """What the user said to the last plan, in place of yes or no."""
    account: str = ""
    """What the model did from which this one takes over."""
    may_want_nothing: bool = False
    """The goal is a comment, such as thanks, so even a failing check calls for no change."""
    template: str = ""
    """The repository's form for a pull request."""
    subjects: tuple[str, ...] = ()
    """Those of its latest commits."""

    def done(self) -> list[str]:
        """The last finished nodes, a line each."""
        return [f"{node.id}: {clip_tokens(describe(node), 60)}" for node in self.finished[-40:]]
