"""Who may write to a repository. Gitea seldom says so, and then it takes other proof."""

from functools import cached_property
from typing import Any

from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.responses import suppress_status

_WRITES = ("write", "admin", "owner")


class WriteAccess:
    """The people who are known to have write access now. When unsure, it denies."""

    def __init__(self, repo: Gitea) -> None:
        """`repo` is not confined, as it may have to ask about the organisation."""
        self._repo = repo
        self._owner = repo.active["owner"]
        self._known: dict[str, bool] = {}

    def permits(self, login: str) -> bool:
        if (name := login.lower()) not in self._known:
            self._known[name] = (
                name in self._writers or self._has_permission(login) or self._is_owner(login)
            )
        return self._known[name]

    @cached_property
    def reading_teams(self) -> list[str]:
        """The teams whose members Gitea lists as possible assignees, though they cannot push."""

        def hides_writers(units: dict[str, str]) -> bool:
            rights = {unit: right for unit, right in units.items() if right != "none"}
            assignable = rights.keys() & {"repo.issues", "repo.pulls"} or any(
                right in _WRITES for right in rights.values()
            )
            return bool(assignable or not units) and rights.get("repo.code") not in _WRITES

        return [team["name"] for team in self._teams if hides_writers(team["units_map"] or {})]

    @property
    def hides_code(self) -> bool:
        """Whether some team may open issues here, and may not read the code."""
        with suppress_status(403, 404):
            return self._repo.call("repo_get")["private"] and any(
                units.get("repo.code", "none") == "none" != units.get("repo.issues", "none")
                for units in (team["units_map"] or {} for team in self._teams)
            )
        return True

    @property
    def unseen_teams(self) -> list[str]:
        """The teams that may write, and whose members it cannot tell from a reading team's."""
        with suppress_status(403, 404):
            if self.reading_teams:
                unseen = [name for name, members in self._members.items() if members is None]
                sees_owners = len(unseen) < len(self._members)
                return [name for name in unseen if not (name == "Owners" and sees_owners)]
        return []

    @cached_property
    def _teams(self) -> list[Any]:
        with suppress_status(405):  # A user's repository has none.
            return list(self._repo.call("repo_list_teams"))
        return []

    @cached_property
    def _writers(self) -> set[str]:
        with suppress_status(403, 404):
            assignees = _logins(self._repo.call("repo_get_assignees"))
            return self._proved(assignees) if self.reading_teams else assignees
        return set()

    @cached_property
    def _members(self) -> dict[str, set[str] | None]:
        """Of each team that may write. Only its members see them, with `read:organization`."""
        found: dict[str, set[str] | None] = {}
        for team in self._teams:
            if (team["units_map"] or {}).get("repo.code") in _WRITES:
                found[team["name"]] = None
                with suppress_status(403, 404):
                    members = self._repo.whole("org_list_team_members", id=team["id"])
                    found[team["name"]] = _logins(members)
        return found

    def _proved(self, assignees: set[str]) -> set[str]:
        writers = {login for members in self._members.values() for login in members or ()}
        if writers:  # So it is a member, and sees all the others. Anyone else is a collaborator.
            writers |= assignees - _logins(self._repo.whole("org_list_members", org=self._owner))
        return writers

    def _has_permission(self, login: str) -> bool:
        """Ask Gitea, which tells only an administrator, and ignores a team's rights by unit."""
        with suppress_status(403, 404):
            answer = self._repo.call("repo_get_repo_permissions", collaborator=login)
            return answer["permission"] in _WRITES
        return False

    def _is_owner(self, login: str) -> bool:
        with suppress_status(403, 404):
            if self.reading_teams:
                where = {"org": self._owner, "username": login}
                return bool(self._repo.call("org_get_user_permissions", **where)["is_owner"])
        return False


def _logins(users: list[Any]) -> set[str]:
    return {user["login"].lower() for user in users}
