"""Where a run works and where its change goes: a checkout's copy, or a clone and a pull request."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from prefect_gitea.digest import digest
from prefect_gitea.runs.entries import RunOpened
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.report import Report
from prefect_gitea.workspace.checkout import branch_name
from prefect_gitea.workspace.patch import Limits, Patch
from prefect_gitea.workspace.workspace import Workspace

NOTHING = "Nothing changed, so there is no commit and no pull request."

Commits = Sequence[tuple[str, Patch]]
"""The message and the patch of each commit, in order."""


@dataclass(frozen=True)
class Delivery:
    note: str
    branch: str | None = None
    pull_request_url: str | None = None
    changed: bool = False
    """There was a change to deliver."""


class Target(Protocol):
    root: Path

    def repo(self) -> str | None:
        """Return the Gitea repository that it belongs to."""

    def open(self, opened: RunOpened, resumed: bool) -> RunOpened:
        """Give `opened` with the branch, and the commits at which the work starts."""

    def workspace(
        self, opened: RunOpened, limits: Limits, resumed: bool
    ) -> AbstractContextManager[Workspace]:
        """Open the workspace, without the journal's patches if it is new."""

    def offer_work(self) -> str:
        """Return a sentence on how to get the finished work of a run that has not delivered it."""

    def deliver(self, report: Report, commits: Commits, recheck: Callable[[], Report]) -> Delivery:
        """Commit the change.

        `recheck` judges the files anew, after someone else's commits have changed them.
        """


def branch_stem(job: Job, title: str, goal: str, base: str) -> str:
    """Return the name of a run's branch, to which a number is added if it is taken."""
    if job.issue:
        return f"agent/issue-{job.issue}"
    return f"agent/{branch_name(job.schedule or title)}-{digest(job.schedule or goal, base)[:6]}"
