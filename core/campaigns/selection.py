"""Selecting a campaign's repositories, and which of them may see another's contents."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, Self

from prefect_gitea.agent.services import Services
from prefect_gitea.campaigns.request import Campaign, matches, owners
from prefect_gitea.errors import AgentError, UsageError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.markdown import line
from prefect_gitea.workspace.clone import Clone, remote_of
from prefect_gitea.workspace.shell import open_shell

MAX_REPOSITORIES = 1000


class Visibility(IntEnum):
    PUBLIC = 0
    INTERNAL = 1
    """Not private itself, but its owner is hidden from strangers."""
    PRIVATE = 2


@dataclass(frozen=True)
class Repository:
    id: int
    name: str
    default_branch: str = "main"
    visibility: Visibility = Visibility.PRIVATE

    @classmethod
    def of(cls, found: Any) -> Self:
        hidden = found["internal"] or found["owner"]["visibility"] != "public"
        visibility = Visibility.PRIVATE if found["private"] else Visibility(int(hidden))
        return cls(found["id"], found["full_name"], found["default_branch"], visibility)

    def may_be_shown_in(self, other: "Repository") -> bool:
        """Tell whether `other` may see its contents: not if it is more open, or a stranger's."""
        same_owner = self.name.partition("/")[0] == other.name.partition("/")[0]
        return self.visibility == Visibility.PUBLIC or (
            same_owner and other.visibility >= self.visibility
        )


@dataclass(frozen=True)
class Selection:
    repositories: list[Repository]
    excluded: dict[str, str]
    """Those that match and cannot take a pull request, each with the reason."""

    def __str__(self) -> str:
        counts = Counter(self.excluded.values())
        left = ", ".join(f"{count} {why}" for why, count in sorted(counts.items()))
        return f"Repositories: {len(self.repositories)}{left and f' (passed over: {left})'}."


def select_repositories(
    gitea: Gitea, campaign: Campaign, most: int = MAX_REPOSITORIES
) -> Selection:
    """Select the repositories that match all of the patterns, the organisation and the topic."""
    patterns, chosen, excluded = campaign.patterns, dict[int, Repository](), dict[str, str]()
    asked = [",".join(patterns), campaign.org and f"--org {campaign.org}"]
    what = line(" ".join(filter(None, [*asked, campaign.topic and f"--topic {campaign.topic}"])))
    for found in _candidates(gitea, campaign):
        if not matches(found["full_name"], patterns):
            continue
        if why := _exclusion(found):
            excluded[found["full_name"]] = why
        else:
            chosen[found["id"]] = Repository.of(found)
        if len(chosen) > most:
            raise UsageError(f"More than {most:,} repositories match {what}. Narrow that down.")
    selection = Selection(sorted(chosen.values(), key=lambda each: each.name.lower()), excluded)
    if not chosen:
        but = f" that the agent can work in. {selection}" if excluded else "."
        raise UsageError(f"No repository matches {what}{but}")
    return selection


def _candidates(gitea: Gitea, campaign: Campaign) -> Iterator[Any]:
    search: dict[str, Any] = {"sort": "id"}
    if campaign.topic:
        search |= {"q": campaign.topic, "topic": True}
    named = {campaign.org} if campaign.org else owners(campaign.patterns)
    if named is None:
        yield from gitea.each("repo_search", **search)
    for owner in sorted(named or ()):
        with suppress_status(404):
            uid = gitea.call("user_get", username=owner)["id"]
            yield from gitea.each("repo_search", uid=uid, exclusive=True, **search)


def _exclusion(found: Any) -> str | None:
    obstacles = {
        "archived": found["archived"],
        "mirrored": found["mirror"],
        "read-only": not found["permissions"]["push"],
        "empty": found["empty"],
        "without pull requests": not found["has_pull_requests"],
    }
    return next((why for why, holds in obstacles.items() if holds), None)


def skip_reason(services: Services, repo: str, base: str, command: str) -> str | None:
    """Run `--only-if` in a clone, with no set-up. Return why to skip the repository, or None."""
    settings, stop, emit = services.settings, services.stop, services.emit
    (runs := settings.home / "runs").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="only-if-", dir=runs, ignore_cleanup_errors=True) as f:
        clone = Clone(remote_of(services.gitea, repo), state := Path(f), settings, stop, emit)
        clone.make()
        if not (commit := clone.checkout.tip(base)):
            raise UsageError(f"{repo} has no branch {base}.")
        clone.check_out(base, commit)
        with open_shell(clone.root, state, settings, stop, emit) as shell:
            outcome = shell.run(command)
    services.raise_if_stopped()
    if outcome.timed_out:
        raise AgentError(f"--only-if did not end within {settings.timeout:g} s.")
    said = line(outcome.output.strip().rpartition("\n")[2], 100)
    return None if outcome.ok else f"--only-if exits {outcome.exit_code}{said and f': {said}'}"
