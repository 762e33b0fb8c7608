"""What a review is of, and what it goes by."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from prefect_gitea.agent.services import Services
from prefect_gitea.reviews.changes import changed_since
from prefect_gitea.reviews.config import ReviewConfig
from prefect_gitea.reviews.diff import FileDiff
from prefect_gitea.reviews.earlier import EarlierReviews
from prefect_gitea.reviews.findings import Finding
from prefect_gitea.reviews.pull import Pull, base_file, linked_issues
from prefect_gitea.reviews.trees import Trees
from prefect_gitea.safety.hidden import visible
from prefect_gitea.workspace.codemap.conventions import RULE_FILES
from prefect_gitea.workspace.config import PATH
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.text import decode

ATTRIBUTES = ".gitattributes"


def generated(base: Git, paths: Sequence[str]) -> set[str]:
    """Pick the paths that have the attribute in `base`, a checkout of the base branch."""
    fields = base.run("check-attr", "-z", "--stdin", "linguist-generated", stdin=paths).split("\0")
    values = zip(fields[::3], fields[2::3], strict=False)
    return {path for path, value in values if value in ("set", "true")}


@contextmanager
def with_attributes(attributes: bytes) -> Iterator[Git]:
    """Make a repository of only the root's attributes, for a review that has no checkout."""
    with tempfile.TemporaryDirectory() as folder:
        (git := Git(Path(folder))).run("init", "-q", "--template=")
        (git.root / ATTRIBUTES).write_bytes(attributes)
        yield git


@dataclass(frozen=True)
class ReviewRequest:
    """What the person who asked for a review granted and wished."""

    trusted_commit: str | None = None
    """The commit of which someone with write access asked for this review."""
    nits: bool = False


@dataclass(frozen=True)
class Subject:
    pull: Pull
    files: Sequence[FileDiff]
    """The diff to read: the pull request's, or what changed `since` a reviewed commit."""
    since: str | None
    config: ReviewConfig
    earlier: Sequence[Finding]
    issues: str
    conventions: str
    """The base's AGENTS.md, for a review with no checkout."""


def read_subject(
    services: Services, pull: Pull, earlier: EarlierReviews, trees: Trees | None, nits: bool
) -> Subject:
    repo = services.gitea.repo(pull.repo)
    config = ReviewConfig.read(base_file(repo, pull, PATH), services.settings, pull.repo)
    if nits:
        config = config.model_copy(update={"lowest_severity": "nit"})
    files, since, issues, conventions = pull.files, None, "", ""
    if trees:
        pull = trees.pull
        if issues := linked_issues(repo, pull):
            services.screen.check(issues, "an issue that the pull request names")
        if earlier.standing.read_whole and not services.settings.fresh:
            newer = changed_since(trees.git, pull, earlier.heads[-1])
            files, since = (files, None) if newer is None else (newer, earlier.heads[-1])
        marked = generated(trees.git, [file.path for file in files])
    else:
        with with_attributes(base_file(repo, pull, ATTRIBUTES)) as git:
            marked = generated(git, [file.path for file in files])
        texts = (visible(decode(base_file(repo, pull, path))).strip() for path in RULE_FILES)
        conventions = next(filter(None, texts), "")
    files = [FileDiff(f.path, (), "generated") if f.path in marked else f for f in files]
    files = [FileDiff(f.path, (), "skipped") if config.skips(f.path) else f for f in files]
    return Subject(pull, files, since, config, earlier.standing.findings, issues, conventions)
