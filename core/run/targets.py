"""Where a run works and where its change goes: the user's folder, or a clone and a pull request."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from prefect_gitea.digest import digest
from prefect_gitea.run.entries import Opened
from prefect_gitea.run.job import Job
from prefect_gitea.run.report import Report
from prefect_gitea.workspace.checkout import branch_name

NOTHING = "Nothing changed, so there is no commit and no pull request."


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
        """The Gitea repository that it belongs to."""

    def open(self, opened: Opened, resumed: bool) -> Opened:
        """Get the files ready. Returns `opened` with the branch and the commits filled in."""

    def uncommitted(self) -> set[str]:
        """The files that hold work of the user's."""

    def deliver(
        self, report: Report, message: str, mixed: list[str], recheck: Callable[[], Report]
    ) -> Delivery:
        """Commit the change, unless `mixed` names files of it that also hold the user's work.

        `recheck` judges the files anew, after someone else's commits have changed them.
        """


def branch_stem(job: Job, title: str, goal: str, base: str) -> str:
    """The name of a run's branch, to which a number is added if it is taken."""
    if job.issue:
        return f"agent/issue-{job.issue}"
    return f"agent/{branch_name(job.schedule or title)}-{digest(job.schedule or goal, base)[:6]}"
