"""What the planner is asked for."""

from dataclasses import dataclass

from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.plan.brief import Brief
from prefect_gitea.plan.graph import Node, describe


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
    may_want_nothing: bool = False
    """The goal is a comment, such as thanks, so even a failing check calls for no change."""
    template: str = ""
    """The repository's form for a pull request."""
    subjects: tuple[str, ...] = ()
    """Those of its latest commits."""

    def done(self) -> list[str]:
        """The last finished nodes, a line each."""
        return [f"{node.id}: {clip_tokens(describe(node), 60)}" for node in self.finished[-40:]]
