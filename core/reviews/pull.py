"""What a review reads of a pull request from Gitea."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prefect_gitea.errors import GiteaError, UsageError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.issues import is_from_fork
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.reviews.diff import FileDiff, read_diff
from prefect_gitea.safety.hidden import visible

SETTLE_SECONDS = 30
MOST_ISSUES = 3
_REFERENCE = re.compile(r"(?<![\w/&])#([1-9]\d{0,8})\b")


@dataclass(frozen=True)
class Pull:
    repo: str
    number: int
    head: str
    branch: str | None
    """The head's branch, unless that is in a fork."""
    base: str
    """The latest commit of the base branch, which gives the rules."""
    merge_base: str
    """The commit that the change starts from."""
    title: str
    description: str
    files: list[FileDiff]

    @property
    def text(self) -> str:
        return f"{self.title}\n\n{self.description}".strip()


def read_pull(repo: Gitea, number: int) -> Pull:
    """Read a pull request. Its diff follows a push only after a moment, which this waits for."""
    for pull, head in _when_settled(repo, number):
        diff = repo.call("repo_download_pull_diff_or_patch", index=number, diffType="diff")
        if head == diffed_commit(repo, number):
            return Pull(
                repo=pull["base"]["repo"]["full_name"],
                number=number,
                head=head,
                branch=None if is_from_fork(pull) else pull["head"]["ref"],
                base=pull["base"]["sha"] or pull["merge_base"],
                merge_base=pull["merge_base"],
                title=visible(pull["title"]),
                description=visible(pull["body"]),
                files=read_diff(_bytes(diff).decode(errors="replace")),
            )
    raise GiteaError(f"Gitea has not yet taken in the last push to #{number}. Try again.")


def await_push(repo: Gitea, number: int) -> None:
    """Give Gitea time to take in a push. Until then, it puts comments on the lines before it."""
    next(_when_settled(repo, number), None)


def diffed_commit(repo: Gitea, number: int) -> str:
    refs = repo.call("repo_list_git_refs", ref=f"pull/{number}/head")
    return str(refs[0]["object"]["sha"])


def base_file(repo: Gitea, pull: Pull, path: str) -> bytes:
    """A file of the base branch. Empty if there is none."""
    with suppress_status(404):
        return _bytes(repo.call("repo_get_raw_file", filepath=path, ref=pull.base))
    return b""


def linked_issues(repo: Gitea, pull: Pull) -> str:
    """The issues that the pull request's text names, as far as the token may read them."""
    texts = []
    for number in list(dict.fromkeys(_REFERENCE.findall(pull.text)))[:MOST_ISSUES]:
        with suppress_status(403, 404):
            issue = Thread(repo, int(number)).issue
            texts.append(f"#{number}: {visible(issue.title)}\n\n{visible(issue.body)}".strip())
    return "\n\n".join(texts)


def _when_settled(repo: Gitea, number: int) -> Iterator[tuple[Any, str]]:
    """The pull request and its commit, whenever its diff is of its last push, until time is up."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while time.monotonic() < deadline:
        pull, head = _described(repo, number), diffed_commit(repo, number)
        if head == pull["head"]["sha"] or pull["state"] != "open":
            yield pull, head
        time.sleep(0.25)


def _described(repo: Gitea, number: int) -> Any:
    with suppress_status(404):
        return repo.call("repo_get_pull_request", index=number)
    name = "{owner}/{repo}".format_map(repo.active)
    raise UsageError(f"{name} has no pull request #{number} that the token can see.")


def _bytes(content: str | bytes | None) -> bytes:
    return content if isinstance(content, bytes) else (content or "").encode()
