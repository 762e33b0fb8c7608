"""What a run is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from prefect_gitea.errors import UsageError
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.runs.plan.parse import read_plan

MAX_GOAL_CHARACTERS = 200_000


@dataclass(frozen=True)
class Job:
    goal: str | None = None
    repo: str | None = None
    directory: Path | None = None
    base: str | None = None
    issue: int | None = None
    plan: Plan | None = None
    verify: str | None = None
    pull_request: int | None = None
    """Work on this pull request's branch."""
    merge_base: bool = False
    """Merge the base branch in first. Resolving its conflicts becomes part of the goal."""
    schedule: str | None = None
    """The name of a recurring job, whose runs share one pull request."""
    occasion: str | None = None
    """Tells this run from others with the same goal, as a schedule's tick does."""
    request: str | None = None
    """The key of the request on Gitea that it answers, if the receiver started it."""
    approval: bool = False
    """Wait for a go-ahead before running each plan."""
    plan_only: bool = False
    """Stop at the plan, and leave the user's checkout as it is."""
    dry_run: bool = False
    """Its change is shown and not delivered, so it does nothing outside its workspace."""
    onboarding: bool = False
    """It writes `.gitea/agent.toml` and nothing else, so it opens as if there were none."""
    hint: str = ""
    """What the model is told after the goal. It is no part of the run's identity or its report."""

    def __post_init__(self) -> None:
        if self.repo and self.directory:
            raise UsageError("Give --repo to work in a clone, or -d to work in place, not both.")
        if len(self.goal or "") > MAX_GOAL_CHARACTERS:
            raise UsageError(f"The goal is over the limit of {MAX_GOAL_CHARACTERS:,} characters.")

    @property
    def folder(self) -> Path:
        return Path(self.directory or ".").expanduser().resolve()


def given_plan(plan: Plan | Path | None) -> Plan | None:
    return read_plan(plan.expanduser()) if isinstance(plan, Path) else plan
