"""What a review reads of a pull request from Gitea."""

import re
from dataclasses import dataclass

from prefect_gitea.errors import GiteaError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.issues import diffed_commit, is_from_fork, when_settled
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.reviews.diff import FileDiff, read_diff
from prefect_gitea.safety.hidden import visible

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
    for pull, head in when_settled(repo, number):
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


def base_file(repo: Gitea, pull: Pull, path: str) -> bytes:
    """Return a file of the base branch. Empty if there is none."""
    with suppress_status(404):
        return _bytes(repo.call("repo_get_raw_file", filepath=path, ref=pull.base))
    return b""


def linked_issues(repo: Gitea, pull: Pull) -> str:
    """Return the issues that the pull request's text names, as far as the token may read them."""
    texts = []
    for number in list(dict.fromkeys(_REFERENCE.findall(pull.text)))[:MOST_ISSUES]:
        with suppress_status(403, 404):
            issue = Thread(repo, int(number)).issue
            texts.append(f"#{number}: {visible(issue.title)}\n\n{visible(issue.body)}".strip())
    return "\n\n".join(texts)


def _bytes(content: str | bytes | None) -> bytes:
    return content if isinstance(content, bytes) else (content or "").encode()
