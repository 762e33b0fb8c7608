"""What a flow returns, and what `--ci` prints."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from prefect_gitea.errors import AgentError

RunEnd = Literal["delivered", "answered", "unchanged"]
CheckStatus = Literal["passed", "failed", "failed before", "left to CI"]
RepoStatus = Literal[
    "merged", "open", "previewed", "running", "waiting", "failed", "closed", "unchanged", "skipped"
]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class ModelUsage(_Frozen):
    """One model's part of a usage."""

    model: str
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """In US dollars, where the price is known."""

    def __add__(self, other: "ModelUsage") -> "ModelUsage":
        return ModelUsage(
            model=self.model,
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost=None if self.cost is None or other.cost is None else self.cost + other.cost,
        )


class CallResult(_Frozen):
    id: str
    tool_name: str
    content: str
    is_error: bool = False


class NodeResult(_Frozen):
    id: str
    status: Literal["completed", "failed", "skipped"]
    attempts: int = 0
    cached: bool = False
    text: str = Field("", exclude=True)
    """What it did, or why it failed. A result shows that in `tool_calls`."""


class CheckResult(_Frozen):
    """How one check ended on the final tree."""

    name: str
    command: str
    status: CheckStatus


class RepoResult(_Frozen):
    """Where one repository of a campaign stands."""

    repo: str
    status: RepoStatus
    pull_request_url: str | None = None
    note: str = ""
    """Why it waits, failed or was left alone."""
    verified: bool | None = None
    build: str | None = None
    """The state of the pull request's checks on Gitea."""
    tokens: int = 0
    cost: float | None = None
    diff: str | None = None
    """What a dry run would push."""


class TrialResult(_Frozen):
    """How one model did on one merged pull request."""

    pr: int
    model: str
    solved: bool
    input_tokens: int
    output_tokens: int
    cost: float | None


class Result(_Frozen):
    """The outcome of a run. The token counts cover all of it, however often it was resumed."""

    text: str = ""
    errors: list[str] = []
    input_tokens: int = 0
    output_tokens: int = 0
    tool_calls: list[CallResult] = []
    flow_run_id: str | None = None
    branch: str | None = None
    pull_request_url: str | None = None
    nodes: list[NodeResult] = []

    cached_tokens: int = 0
    """Tokens that the reply cache saved."""
    cache_read_tokens: int = 0
    """The part of the input that the provider's prompt cache had."""
    cache_write_tokens: int = 0
    """The part of the input that the provider's prompt cache took in."""
    reasoning_tokens: int = 0
    """The part of the output that was thinking."""
    model_calls: int = 0
    executor: str | None = None
    model: str | None = None
    cost: float | None = None
    """In US dollars, where each model's price is known."""
    models: list[ModelUsage] = []
    """Each model that was called, with its tokens and its cost."""
    verified: bool = False
    """Every check that ran on the final tree passed, and at least one did."""
    checks: list[CheckResult] = []
    diff_stat: str = ""
    flow_run_url: str | None = None
    outcome: RunEnd | None = None
    """What a successful `run` came to."""
    repos: list[RepoResult] = []
    """A campaign's repositories."""
    trials: list[TrialResult] = []
    """A trial's judged attempts."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def success(self) -> bool:
        return not self.errors


def total_cost(costs: Iterable[float | None]) -> float | None:
    """The sum, or None if there is no cost or one is unknown."""
    parts = list(costs)
    return sum(filter(None, parts)) if parts and None not in parts else None


@dataclass
class ResultDraft:
    """The fields of the result that a flow fills in as it goes. They hold however it ends."""

    text: str = ""
    tool_calls: list[CallResult] = field(default_factory=list)
    nodes: list[NodeResult] = field(default_factory=list)
    branch: str | None = None
    pull_request_url: str | None = None
    verified: bool = False
    checks: list[CheckResult] = field(default_factory=list)
    diff_stat: str = ""
    outcome: RunEnd | None = None
    repos: list[RepoResult] = field(default_factory=list)
    trials: list[TrialResult] = field(default_factory=list)


class RunError(AgentError):
    """A flow failed. `result` says how far it came."""

    def __init__(self, result: Result, exit_status: int = 1) -> None:
        super().__init__(result, exit_status)
        self.result = result
        self.exit_status = exit_status

    def __str__(self) -> str:
        return "\n".join(self.result.errors)
