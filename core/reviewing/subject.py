"""What a review is of, and what it goes by."""

from collections.abc import Sequence
from dataclasses import dataclass

from prefect_gitea.reviewing.changes import changed_since
from prefect_gitea.reviewing.config import ReviewConfig
from prefect_gitea.reviewing.diff import FileDiff
from prefect_gitea.reviewing.earlier import EarlierReviews
from prefect_gitea.reviewing.findings import Finding
from prefect_gitea.reviewing.generated import ATTRIBUTES, generated, with_attributes
from prefect_gitea.reviewing.pull import Pull, base_file, linked_issues
from prefect_gitea.reviewing.trees import Trees
from prefect_gitea.safety.hidden import visible
from prefect_gitea.services import Services
from prefect_gitea.workspace.config import PATH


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
        conventions = visible(base_file(repo, pull, "AGENTS.md").decode(errors="replace"))
    files = [FileDiff(f.path, (), "generated") if f.path in marked else f for f in files]
    files = [FileDiff(f.path, (), "skipped") if config.skips(f.path) else f for f in files]
    return Subject(pull, files, since, config, earlier.standing.findings, issues, conventions)
