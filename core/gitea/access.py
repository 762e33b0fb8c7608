"""Who may write to a repository."""

from collections.abc import Iterable
from functools import cached_property

from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.responses import suppress_status

_WRITES = ("write", "admin", "owner")


class WriteAccess:
    """People with write access, and those on the allow-list. When unsure, it denies."""

    def __init__(self, repo: Gitea, allowed: Iterable[str]) -> None:
        self._repo = repo
        self._known = {name.lower().removeprefix("@"): True for name in allowed}

    def permits(self, login: str) -> bool:
        if (name := login.lower()) not in self._known:
            self._known[name] = name in self._writers or self._has_permission(login)
        return self._known[name]

    def _has_permission(self, login: str) -> bool:
        """Whether they may write, which Gitea tells only to a repository's administrator."""
        with suppress_status(403, 404):
            answer = self._repo.call("repo_get_repo_permissions", collaborator=login)
            return answer["permission"] in _WRITES
        return False

    @cached_property
    def _writers(self) -> set[str]:
        """The writers, who are the possible assignees. Empty if a reading team adds to those."""
        teams = []
        with suppress_status(403, 404):
            with suppress_status(405):  # A user's repository has no teams.
                teams = self._repo.call("repo_list_teams")
            if all((team["units_map"] or {}).get("repo.code") in _WRITES for team in teams):
                return {user["login"].lower() for user in self._repo.call("repo_get_assignees")}
        return set()
