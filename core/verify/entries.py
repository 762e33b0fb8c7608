"""What the checks write into a run's journal."""

from typing import Literal

from prefect_gitea.journal import Entry
from prefect_gitea.verify.results import Results
from prefect_gitea.workspace.sandbox.shell import Outcome


class Baseline(Entry):
    """How the check ended before any change."""

    kind: Literal["checked"] = "checked"
    outcome: Outcome
    detected: bool = False
    """Nobody gave this command; it is the project's own."""
    results: Results = Results()
    flaky: tuple[str, ...] = ()
    seconds: float = 0
    by_products: tuple[str, ...] = ()
    """The files that it leaves behind."""


class CheckTimedOut(Entry):
    """A check of the changed tree did not end in time, and is not waited for so long again."""

    kind: Literal["outlasted"] = "outlasted"
    command: str
    limit: float
    """The seconds that it had."""
    timeout: float
    """The run's `--timeout` then."""
