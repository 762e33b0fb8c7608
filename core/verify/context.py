"""What the checks know of a run. `runs.checks` builds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from prefect_gitea.journal import Log
from prefect_gitea.workspace.patch import Patch
from prefect_gitea.workspace.workspace import Workspace


@dataclass(frozen=True)
class BaseBranch:
    """The branch that the pull request goes into."""

    name: str | None
    commit: str
    merging: bool
    """The run merges this commit, so the change is measured against it."""


@dataclass(frozen=True)
class CheckContext:
    workspace: Workspace
    journal: Log
    timeout: float
    """The seconds that one command may take."""
    step: Callable[[str], None]
    """Shows what the run is busy with."""
    patches: Sequence[Patch]
    """The run's finished work, oldest first."""
    base: BaseBranch | None
    """None in a user's checkout, where the change is that of the run alone."""
    written: frozenset[str]
    """The paths that the plan lists, or that the model gave to a file tool."""
    installs: Sequence[str]
    """The plan's finished commands that are marked `replay`."""
