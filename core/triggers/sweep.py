"""Finding the threads that may hold a request, without any webhook."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from prefect_gitea.errors import AgentError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.exchange import PAGE_SIZE
from prefect_gitea.gitea.posts import Issue
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.settings import Settings
from prefect_gitea.triggers.build import failed_checks, has_failed
from prefect_gitea.triggers.events import ThreadRef

MOST_OWNERS = 8
"""Up to so many are searched one by one. A search of all also returns every public repository's."""
SETTLE = timedelta(seconds=3)
"""Gitea's times are whole seconds, and it dates a change a little before it shows it."""


def is_served(repository: Any, settings: Settings) -> bool:
    name = repository["full_name"].lower()
    return bool(
        repository["permissions"]["push"]
        and not (repository["archived"] or repository["mirror"] or repository["empty"])
        and name == (settings.repo or name).lower()
        and (not settings.org or name.startswith(f"{settings.org.lower()}/"))
    )


@dataclass
class _Pull:
    """An open pull request of the bot. A check that fails does not count as a change to it."""

    branch: str | None = None
    failed: set[tuple[str, int]] = field(default_factory=set)


@dataclass
class _Repository:
    due: set[int] = field(default_factory=set)
    """The threads to dispatch. One stays here until that has worked."""
    pulls: dict[int, _Pull] = field(default_factory=dict)
    listed: bool = False
    """Its open threads have been looked through once."""


class Sweep:
    """Polls the served repositories. After a first look at each, it searches all for changes."""

    def __init__(self, gitea: Gitea, bot: str, settings: Settings) -> None:
        self._gitea = gitea
        self._bot = bot
        self._settings = settings
        self._repositories: dict[int, _Repository] = {}
        self._changes = _Changes(gitea)

    def run(self, since: datetime, dispatch: Callable[[ThreadRef], None]) -> list[str]:
        """Dispatch each thread that may ask. Returns the problems; their threads stay due."""
        listed = self._gitea.each("user_current_list_repos")
        served = {each["id"]: each for each in listed if is_served(each, self._settings)}
        self._repositories = {key: self._repositories.get(key) or _Repository() for key in served}
        problems: list[str] = []
        owners = {each["owner"]["login"] for each in served.values()}
        for issue in self._changes.read(owners, since, problems):
            if known := self._repositories.get(issue.repo_id):
                self._note(known, issue, since)

        for key, known in self._repositories.items():
            name = served[key]["full_name"]
            with _listing_problem(name, problems):
                self._list(served[key], known, since)
            for number in list(known.pulls):
                with _listing_problem(f"{name}#{number}", problems):
                    self._check(name, known, number)
            for number in sorted(known.due):
                with _listing_problem(f"{name}#{number}", problems):
                    dispatch(ThreadRef(name, number))
                    known.due.remove(number)
        return problems

    def _list(self, repository: Any, known: _Repository, since: datetime) -> None:
        """Find the older requests, which no search for changes shows."""
        repo = self._gitea.repo(repository["full_name"])
        if not known.listed and (repository["open_issues_count"] or repository["open_pr_counter"]):
            with suppress_status(403, 404):  # It has no issues that the bot may see.
                for issue in filter(None, repo.each("issue_list_issues", state="open", type="all")):
                    self._note(known, Issue.model_validate(issue), since)
        known.listed = True

    def _check(self, name: str, known: _Repository, number: int) -> None:
        """Find a check that has newly failed on a pull request of the bot."""
        pull = known.pulls[number]
        if (failed := _failed_checks(self._gitea.repo(name), number, pull)) is None:
            del known.pulls[number]
        elif failed != pull.failed:
            pull.failed = failed
            known.due.add(number)

    def _note(self, known: _Repository, issue: Issue, since: datetime) -> None:
        number = issue.number
        handed_over = issue.has_label(self._settings.label) or issue.is_assigned(self._bot)
        if handed_over or issue.updated_at >= since:
            known.due.add(number)
        if issue.is_pull and issue.is_open and issue.author == self._bot:
            known.pulls.setdefault(number, _Pull())
        else:
            known.pulls.pop(number, None)


class _Changes:
    """The threads that have changed, closed ones too, by Gitea's clock alone.

    A search may miss a change that is made while it runs, or later in the same second. So the
    start of the search moves past a change only after a second search, which began well after it.
    """

    def __init__(self, gitea: Gitea) -> None:
        self._gitea = gitea
        self._start: datetime | None = None
        self._newest: tuple[datetime, float] | None = None
        """A change that the start will move past, and when it was seen."""
        self._settled: set[tuple[int, datetime]] = set()

    def read(self, owners: set[str], since: datetime, problems: list[str]) -> list[Issue]:
        """Read what is new. A failed search is added to `problems`, and is repeated next time."""
        began, start = time.monotonic(), self._start or since
        filters = [{"owner": o} for o in sorted(owners)] if len(owners) <= MOST_OWNERS else [{}]
        asked = {"state": "all", "type": "all", "since": start.isoformat(timespec="seconds")}
        found: list[Issue] = []
        for each in filters:
            with _listing_problem(each.get("owner", "The search"), problems):
                for issue in filter(None, self._gitea.each("issue_search_issues", **asked, **each)):
                    found.append(Issue.model_validate(issue))
        if problems:
            self._start, self._newest = start, None
            return found

        if self._newest and began - self._newest[1] >= SETTLE.total_seconds():
            start, self._newest = self._newest[0] + timedelta(seconds=1), None
        self._start, newest = start, max((i.updated_at for i in found), default=start - SETTLE)
        if newest >= start and not self._newest:
            self._newest = newest, time.monotonic()
        new = [issue for issue in found if (issue.id, issue.updated_at) not in self._settled]
        self._settled = {(i.id, i.updated_at) for i in found if i.updated_at < newest - SETTLE}
        return new


def _failed_checks(repo: Gitea, number: int, pull: _Pull) -> set[tuple[str, int]] | None:
    """List the failed checks of the pull request's branch. None if either is deleted."""
    with suppress_status(400, 403, 404):
        pull.branch = pull.branch or repo.call("repo_get_pull_request", index=number)["head"]["ref"]
        page = repo.call("repo_get_combined_status_by_ref", ref=pull.branch, limit=PAGE_SIZE)
        if len(checks := page["statuses"] or ()) >= PAGE_SIZE:
            checks = failed_checks(repo, pull.branch)
        return {(page["sha"], check["id"]) for check in checks if has_failed(check)}
    return None


@contextmanager
def _listing_problem(name: str, problems: list[str]) -> Iterator[None]:
    """List whatever goes wrong, so that no thread or repository holds up the others."""
    try:
        yield
    except Exception as error:
        problems.append(f"{name}: {error if isinstance(error, AgentError) else repr(error)}")
