"""What a thread is made of, as types: the description, events, comments and reviews."""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import AliasPath, BaseModel, ConfigDict, Field, model_validator

from prefect_gitea.markdown import MARK
from prefect_gitea.safety.hidden import without_invisible

GHOST = "Ghost"
"""The name of every deleted user."""
LONGEST_LINE = 300
_MARKED = re.compile(rf"^<!-- {MARK}", re.MULTILINE)


def _at(*path: str, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasPath(*path))


class _FromGitea(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Drop nulls, which Gitea writes for an empty list and for whatever was deleted."""
        return {name: value for name, value in given.items() if value is not None}


class Label(_FromGitea):
    name: str

    def is_named(self, name: str) -> bool:
        return self.name.lower() == name.lower()


class User(_FromGitea):
    login: str


class Attachment(_FromGitea):
    name: str
    uuid: str


class Post(_FromGitea):
    """Anything that someone wrote or did in a thread."""

    id: int
    author: str = _at("user", "login", default=GHOST)
    body: str = ""
    created_at: datetime
    updated_at: datetime
    assets: tuple[Attachment, ...] = ()

    @property
    def key(self) -> str:
        """The name of the request that it makes. Status comments store it."""
        return f"event-{self.id}"

    @property
    def is_from_agent(self) -> bool:
        """Whether it has the agent's marker. A person who quotes one has it after a `>`."""
        return bool(_MARKED.search(self.body))


class Issue(Post):
    """The head of a thread. A pull request has one too."""

    number: int
    title: str
    state: str
    html_url: str
    ref: str = ""
    labels: tuple[Label, ...] = ()
    assignees: tuple[User, ...] = ()
    repo_id: int = _at("repository", "id")
    repo_name: str = _at("repository", "full_name")
    pull_request: dict[str, Any] | None = None
    is_draft: bool = _at("pull_request", "draft", default=False)
    is_merged: bool = _at("pull_request", "merged", default=False)

    @property
    def key(self) -> str:
        return "opened"

    @property
    def is_pull(self) -> bool:
        return self.pull_request is not None

    @property
    def is_open(self) -> bool:
        return self.state == "open"

    @property
    def branch(self) -> str | None:
        """The branch that is chosen in the issue's sidebar, which may also hold a tag."""
        name = self.ref.removeprefix("refs/heads/")
        return name if name and not name.startswith("refs/") else None

    def has_label(self, name: str) -> bool:
        return any(label.is_named(name) for label in self.labels)

    def is_assigned(self, login: str) -> bool:
        return any(user.login == login for user in self.assignees)


class Branches(_FromGitea):
    """The two sides of a pull request."""

    base: str = _at("base", "ref")
    head_commit: str = _at("head", "sha")
    base_repo: int = _at("base", "repo_id")
    head_repo: int = _at("head", "repo_id")

    @property
    def is_from_fork(self) -> bool:
        return self.head_repo != self.base_repo


class Event(Post):
    """An entry of the timeline, which holds comments too. Its `type` says which fields count."""

    type: str
    label: Label | None = None
    assignee: str | None = _at("assignee", "login")
    removed_assignee: bool = False
    review_id: int = 0
    old_title: str = ""
    old_ref: str = ""
    ref_issue: Issue | None = None

    @property
    def push(self) -> "Push":
        with suppress(ValueError, AttributeError):
            return Push.model_validate(json.loads(self.body))
        return Push()


class Push(_FromGitea):
    is_force_push: bool = False
    commit_ids: tuple[str, ...] = ()


class LineComment(Post):
    """A comment on a line of the diff."""

    path: str
    position: int = 0
    original_position: int = 0
    diff_hunk: str = ""
    resolver: str | None = _at("resolver", "login")

    @property
    def line(self) -> int:
        """In the new file, or if it is negative, in the old one."""
        return self.position or -self.original_position

    @property
    def place(self) -> str:
        return f"{self.path}:{abs(self.line)}{'' if self.position else ' before the change'}"

    @property
    def line_text(self) -> str:
        """What its line said then. A push moves lines, and not their comments."""
        text = without_invisible(self.diff_hunk.rstrip("\n").rpartition("\n")[2][1:]).strip()
        return text if len(text) <= LONGEST_LINE else ""  # Redaction could miss half a secret.


class Review(Post):
    state: str
    commit_id: str = ""
    official: bool = False
    """Gitea counts it towards a merge, so its author may write."""
    event: Event | None = None
    """Its entry in the timeline. A draft has none, nor has a request for a review."""
    comments: tuple[LineComment, ...] = ()
    """Oldest first. A reply from a browser joins the review that it answers."""
    withdrawn: bool = False
    """It was dismissed, or its author has approved since."""

    @property
    def key(self) -> str:
        return f"review-{self.id}"

    @property
    def own(self) -> list[LineComment]:
        """The comments that came with it. The others are replies."""
        return [c for c in self.comments if not self.event or c.id < self.event.id]

    @property
    def conversations(self) -> list[list[LineComment]]:
        """The comments on each line."""
        found: dict[tuple[str, int], list[LineComment]] = {}
        for comment in self.comments:
            found.setdefault((comment.path, comment.line), []).append(comment)
        return list(found.values())
