"""What the planner and the nodes are told, besides the files."""

from dataclasses import dataclass, replace
from typing import Self

from prefect_gitea.errors import RejectedError
from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.runs.plan.graph import Node, describe
from prefect_gitea.workspace.codemap.failure import summarize_failure
from prefect_gitea.workspace.sandbox.shell import Outcome


@dataclass(frozen=True)
class Failure:
    what: str
    output: str = ""
    tried: str = ""
    """The command or the diff of the attempt."""

    @classmethod
    def of(cls, role: str, outcome: Outcome) -> Self:
        how = "timed out" if outcome.timed_out else f"failed with exit status {outcome.exit_code}"
        return cls(f"{role} `{outcome.command}` {how}", outcome.output)

    def within(self, tokens: int) -> Self:
        tried = self.tried if len(self.tried) <= tokens * 3 else f"{self.tried[: tokens * 3]}…"
        return replace(self, output=summarize_failure(self.output, tokens), tried=tried)

    def __str__(self) -> str:
        return (
            f"{self.what}:\n{summarize_failure(self.output, 400)}"
            if self.output.strip()
            else self.what
        )


class AttemptError(RejectedError):
    """An attempt failed in a way that another might mend."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure))
        self.failure = failure


class CheckError(AttemptError):
    """The final tree failed its check."""

    whole_run = True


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
    may_want_nothing: bool = False
    """The goal is a comment, such as thanks, so even a failing check calls for no change."""
    template: str = ""
    """The repository's form for a pull request."""
    subjects: tuple[str, ...] = ()
    """Those of its latest commits."""

    def done(self) -> list[str]:
        """The last finished nodes, a line each."""
        return [f"{node.id}: {clip_tokens(describe(node), 60)}" for node in self.finished[-40:]]
