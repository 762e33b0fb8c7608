"""Which files of a change the base branch marks as `linguist-generated`."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from prefect_gitea.workspace.git import Git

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
