"""Sends checked actions and reads their pages."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from prefect_gitea.errors import DeniedError, GiteaError, UsageError
from prefect_gitea.frontend import wording
from prefect_gitea.gitea import responses
from prefect_gitea.gitea.arguments import Arguments
from prefect_gitea.gitea.catalogue import REPOSITORY, Action
from prefect_gitea.gitea.connection import IN_DOUBT, Connection
from prefect_gitea.gitea.discovery import Discovery
from prefect_gitea.gitea.request import build

_MERGES = "merges or approves"
_CHANGES_CODE = "changes code other than through its workspace"
_UNKNOWN = "makes a write that this release of the agent does not know"
# Patterns of `METHOD path` below the repository, for writes.
_NEVER = (
    (r"POST .*/(merge|dismissals|undismissals)", _MERGES),
    (r"\w+ /(contents|diffpatch|merge-upstream|mirror-sync|hooks/git)\b.*", _CHANGES_CODE),
    (r"POST /pulls/.*/update|PATCH /branches/.*|DELETE ", _CHANGES_CODE),
    (r"\w+ /(forks|transfer|push_mirrors)\b.*", "copies or moves the repository"),
)

PAGE_SIZE = 50
_NEEDS_A_COMMIT = re.compile(r"repo\.(branches|commits|files|git|pulls|statuses|tags)")
# These are whole without `page`. With it, the timeline has empty pages in its middle.
_UNPAGED = ("issue_get_comments_and_timeline",)
_REPEATABLE = re.compile(
    r"issue_(add_label|clear_labels|edit_issue_deadline|post_.*_reaction)"
    r"|repo_create_pull_review_requests"
)
# With one of these arguments, an edit changes the name by which the next one would find its object.
_RENAMES = {"repo_edit": "name", "repo_rename_branch": "name", "repo_edit_wiki_page": "title"}


@dataclass(frozen=True)
class Confinement:
    owner: str
    repo: str

    def objection(self, action: Action) -> str | None:
        """Say why no arguments could make the action acceptable, if none could."""
        if not action.path.startswith(REPOSITORY):
            return "reaches outside it"
        if action.new and not action.reads:
            return _UNKNOWN
        route = f"{action.method} {action.path.removeprefix(REPOSITORY)}"
        found = (why for rule, why in _NEVER if not action.reads and re.fullmatch(rule, route))
        return next(found, None)

    def admit(self, action: Action) -> None:
        if why := self.objection(action):
            raise self._denied(action.name, why)

    def require(self, action: Action, arguments: Arguments) -> None:
        if not all(self._ours(*named) for named in self._repositories(action, arguments)):
            raise self._denied(action.name, "touches another repository")
        if not action.reads and (added := arguments.keys() & action.added):
            raise self._denied(f"{action.name} with {min(added)}", _UNKNOWN)
        if action.group == "repo.pulls.reviews" and arguments.get("event") == "APPROVED":
            raise self._denied(action.name, _MERGES)
        if action.name == "repo_edit" and arguments.keys() & {"name", "default_branch"}:
            raise self._denied(action.name, "renames it or changes its default branch")

    def require_redirect(self, target: str) -> None:
        parts = target.partition("?")[0].split("/")
        if parts[1] != "repos" or len(parts) < 4 or ".." in parts or not self._ours(*parts[2:4]):
            raise DeniedError(
                f"{self.owner}/{self.repo} has moved to {'/'.join(parts[2:4])}. Use that name."
            )

    def _repositories(self, action: Action, arguments: Arguments) -> list[tuple[str, str]]:
        named = [
            (arguments.get(f"{side}owner", self.owner), arguments.get(f"{side}repo", self.repo))
            for side in ("", "other_")
        ]
        # A branch of a fork is written owner:branch or owner/repo:branch.
        if action.name in ("repo_create_pull_request", "repo_compare_diff"):
            refs = "...".join(arguments.get(key, "") for key in ("base", "head", "basehead"))
            for ref in re.split(r"\.{2,3}", refs):
                source, colon, _ = ref.partition(":")
                owner, _, repo = source.partition("/")
                named += [(owner, repo or self.repo)] if colon else []
        return named

    def _ours(self, owner: str, repo: str) -> bool:
        return (owner.lower(), repo.lower()) == (self.owner.lower(), self.repo.lower())

    def _denied(self, name: str, why: str) -> DeniedError:
        return DeniedError(f"{name} is denied: a run on {self.owner}/{self.repo} never {why}.")


def is_repeatable(action: Action, arguments: Arguments) -> bool:
    """Tell whether sending a call twice has the effect of sending it once."""
    if action.reads or _REPEATABLE.fullmatch(action.name):
        return True
    return (
        action.method in ("PUT", "PATCH")
        and not action.new
        and _RENAMES.get(action.name) not in arguments
        and action.name != "repo_update_file"  # The second names a version that is gone.
        and "oauth2" not in action.path  # Each edit of an application makes a new secret.
    )


@dataclass(frozen=True)
class Exchange:
    connection: Connection
    discovery: Discovery
    login: tuple[str, str] | None
    confinement: Confinement | None = None
    ids: dict[str, int] = field(default_factory=dict)
    """For each name in lower case, the repository that had it when it was first read."""

    def one(self, name: str, arguments: Arguments) -> Any:
        action = (known := self.discovery.known).find(name)
        if "limit" in arguments and "page" in action.query:
            arguments = {"page": 1} | arguments  # Some lists ignore a limit without a page.
        needs_login = action.group == "users.tokens"
        if needs_login and not self.login:
            raise UsageError(
                f"Gitea takes no token for {name}: give the credentials a username and password."
            )
        repeatable = is_repeatable(action, arguments)
        response = self.connection.send(
            build(action, arguments, known),
            reads=action.reads,
            repeatable=repeatable,
            login=self.login if needs_login else None,
            on_redirect=self._check_redirect,
        )
        if response.status < 400:
            result = responses.result(action, response, self.connection.url)
            if name == "repo_get":
                self.ids.setdefault(result["full_name"].lower(), result["id"])
            return result
        error = responses.refusal(action, arguments, response, self.connection.url)
        if response.status in (502, 504) and not repeatable:  # A proxy lost Gitea's answer.
            error.args = (f"{error} {IN_DOUBT}",)
        return self._explained(action, arguments, error)

    def _check_redirect(self, target: str) -> None:
        """Let a confined client follow its own repository to a new name, and go nowhere else."""
        if not (confinement := self.confinement):
            return
        if known := self.ids.get(f"{confinement.owner}/{confinement.repo}".lower()):
            now = replace(self, confinement=None).one("repo_get_by_id", {"id": known})
            confinement = Confinement(*now["full_name"].split("/"))
        confinement.require_redirect(target)

    def _explained(self, action: Action, arguments: Arguments, error: GiteaError) -> Any:
        """Explain a refusal: a 404 may be a missing repository, an empty one, or "no"."""
        if error.status == 404 and action.name == "get_version":
            address = wording().setting("gitea_url")
            raise GiteaError(f"There is no Gitea at {self.connection.url}. Check {address}.", 404)
        if error.status not in (400, 404, 409) or not action.path.startswith(REPOSITORY):
            repository = {}
        elif action.name == "repo_get":
            self.one("get_version", {})
            raise GiteaError(
                f"There is no repository {arguments['owner']}/{arguments['repo']} at "
                f"{self.connection.url}, or the token's user may not see it.",
                error.status,
            )
        else:
            repository = self._repository(arguments)
        if error.status == 404 and action.reply == "boolean":
            return False
        if repository and action.name == "repo_get_wiki_pages":  # No page, so no wiki yet.
            return []
        if repository.get("empty") and action.reads and _NEEDS_A_COMMIT.match(action.group):
            if action.reply == "list" and action.path.count("{") == 2:
                return []
            raise GiteaError(f"{repository['full_name']} is empty: it has no commit.", error.status)
        if action.group.startswith("repo.pulls") and repository.get("has_pull_requests") is False:
            raise GiteaError(
                f"Pull requests are switched off in {repository['full_name']}. "
                "Switch them on in its settings.",
                error.status,
            )
        raise error

    def _repository(self, arguments: Arguments) -> Arguments:
        try:
            return dict(self.one("repo_get", {key: arguments[key] for key in ("owner", "repo")}))
        except GiteaError as error:
            if error.status == 404 or error.passing:
                raise
            return {}

    def every(self, name: str, arguments: Arguments) -> Iterator[Any]:
        """Yield each item once. It reads past the end, as counts, links and short pages mislead."""
        action = self.discovery.known.find(name)
        paged = "page" in action.query and name not in _UNPAGED
        size = {key: PAGE_SIZE for key in ("limit",) if paged and key in action.query}
        seen: set[int | bytes] = set()
        before = None
        for page in count(arguments.get("page", 1)):
            response = self.one(name, size | arguments | {"page": page} if paged else arguments)
            items = response[action.items] if action.items else response
            if not paged:
                yield from items
                return
            keys = [_identity(item) for item in items]
            if not keys or keys == before:
                return
            yield from (item for item, key in zip(items, keys, strict=True) if key not in seen)
            seen.update(keys)
            before = keys


def _identity(item: Any) -> int | bytes:
    # A tag's id is its commit, which other tags may share.
    if isinstance(item, dict) and isinstance(number := item.get("id"), int):
        return number
    return hashlib.sha256(json.dumps(item, sort_keys=True).encode()).digest()
