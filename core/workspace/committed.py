"""Letting commands see the change as a commit, as they would in CI."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prefect_gitea.errors import GitError
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.sandbox.shell import Shell

_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "gitea-agent"), ("EMAIL", "gitea-agent@localhost"))
}


@contextmanager
def shown_committed(shell: Shell, root: Path, paths: Collection[str]) -> Iterator[None]:
    """Show the sandbox a HEAD and an index that hold these files as they are now.

    Otherwise `git diff --exit-code` would fail on any change, and `git ls-files` miss a new file.
    The repository's own HEAD and index stay as they are.
    """
    if not (paths and shell.sandboxed):
        yield
        return
    with tempfile.TemporaryDirectory(dir=shell.scratch.on_host.parent) as folder:
        files: dict[Path, Path] = {}
        with suppress(GitError, FileNotFoundError):  # There is no repository, or no commit in it.
            files = _commit(Git(root), paths, Path(folder))
        with shell.showing(files):
            yield


def _commit(git: Git, paths: Collection[str], folder: Path) -> dict[Path, Path]:
    """Commit on no branch. Maps HEAD and the index to the files that stand in for them."""
    data = Path(git.run("rev-parse", "--absolute-git-dir"))
    if not data.is_relative_to(folder.parent):  # It belongs to a folder above the run's own.
        return {}
    shutil.copy2(data / "index", folder / "index")
    git = git.with_env({"GIT_INDEX_FILE": str(folder / "index"), **_IDENTITY})
    git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=sorted(paths))
    tree = git.run("write-tree")
    commit = git.run("commit-tree", "--no-gpg-sign", "-p", "HEAD", "-m", "The change", tree)
    (folder / "HEAD").write_text(f"{commit}\n")
    return {data / name: folder / name for name in ("HEAD", "index")}
