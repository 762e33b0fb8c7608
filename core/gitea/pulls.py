"""Find or open the one pull request of a branch."""

import re
from collections.abc import Iterator
from typing import Any

from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.thread import Thread


def find_open(repo: Gitea, base: str, head: str, numbered: bool = False) -> Any:
    """The open pull request from `head`, or None. With `numbered`, also from `head-2` and so on."""
    # The lookup by base and head may answer with a closed one, though an open one exists.
    listed = _open_from(repo, head, numbered, base_branch=base)
    # An older server ignores the filter.
    return next((pull for pull in listed if pull["base"]["ref"] == base), None)


def find_retargeted(repo: Gitea, base: str, head: str) -> Any:
    """The open pull request from `head` or `head-2` that was moved away from `base`, or None."""
    for pull in _open_from(repo, head, numbered=True):
        if pull["base"]["ref"] == base:
            return None
        moves = Thread(repo, pull["number"]).events("change_target_branch")
        if any(move.old_ref == base for move in moves):
            return pull
    return None


def _open_from(repo: Gitea, head: str, numbered: bool, **filters: str) -> Iterator[Any]:
    wanted = re.compile(re.escape(head) + (r"(-\d+)?" if numbered else ""))
    listed = repo.each("repo_list_pull_requests", state="open", **filters)
    return (
        pull for pull in listed if wanted.fullmatch(pull["head"]["ref"]) and not is_from_fork(pull)
    )


def is_from_fork(pull: Any) -> bool:
    return bool(pull["head"]["repo_id"] != pull["base"]["repo_id"])
