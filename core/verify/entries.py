"""What the checks write into a run's journal."""

from typing import Literal

from prefect_gitea.journal import Entry
from prefect_gitea.verify.results import Results
from prefect_gitea.workspace.sandbox.shell import Outcome


class Baseline(Entry):
    """How a check ended without the change."""

    kind: Literal["checked"] = "checked"
    outcome: Outcome
    detected: bool = False
    """Nobody gave this command; it is the project's own."""
    results: Results = Results()
    flaky: tuple[str, ...] = ()
    seconds: float = 0
    by_products: tuple[str, ...] = ()
    """The files that it leaves behind."""
    rewritten: tuple[str, ...] = ()
    commit: str = ""
    """That of the base branch, if it ran there and not on the tree that the run began with."""
    timeout: float = 0
    """The run's `--timeout` then."""


class CheckTimedOut(Entry):
    """A check did not end in time. Only the journals of an earlier release hold this."""

    kind: Literal["outlasted"] = "outlasted"
    command: str
    limit: float
    """The seconds that it had."""
    timeout: float
    """The run's `--timeout` then."""
