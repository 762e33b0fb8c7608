"""A scratch git worktree that starts as a copy of a checkout, uncommitted work included."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from prefect_gitea.errors import DeniedError, GitError
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.paths import is_protected


class Worktree:
    def __init__(self, checkout: Path, parent: Path) -> None:
        top = Git(checkout).top_level()
        if not top or not Git(top).commit_id("HEAD"):
            raise GitError("A worktree needs a git repository with at least one commit.")
        parent.mkdir(parents=True, exist_ok=True)
        self._origin = Git(top)
        self._prefix = checkout.resolve().relative_to(top)
        self._start = _snapshot(self._origin)
        self.path = Path(tempfile.mkdtemp(prefix="scratch-", dir=parent)).resolve()
        self._origin.run("worktree", "add", "--detach", "--no-checkout", str(self.path), "HEAD")
        # Named outright, because a command may rewrite the worktree's `.git` file.
        own = Git(self.path).run("rev-parse", "--absolute-git-dir")
        self._git = Git(self.path, {"GIT_DIR": own, "GIT_WORK_TREE": str(self.path)})
        self._own = Path(own)
        self._git.run("read-tree", "-u", "--reset", self._start)
        self._git.run("reset", "-q")
        self.root = self.path / self._prefix
        """The twin of the checkout, which may be a folder inside its repository."""
        self.root.mkdir(parents=True, exist_ok=True)

    def changed(self) -> list[str]:
        return self._between(_snapshot(self._git, self._start))

    def bring_back(self, protected: Sequence[str]) -> list[str]:
        """Apply the changes to the checkout's files, all or none."""
        end = _snapshot(self._git, self._start)
        changed = self._between(end)
        for path in map(Path, changed):
            if not path.is_relative_to(self._prefix):
                raise DeniedError(f"{path} is outside the workspace.")
            if is_protected(path.relative_to(self._prefix).as_posix(), protected):
                raise DeniedError(f"{path} is protected: the agent may not change it.")
        if changed:
            with tempfile.NamedTemporaryFile() as patch:
                patch.write(self._git.output("diff-tree", "-p", "--binary", self._start, end))
                patch.flush()
                self._origin.run("apply", "--whitespace=nowarn", patch.name)
        return changed

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        shutil.rmtree(self._own, ignore_errors=True)

    def _between(self, end: str) -> list[str]:
        return self._git.paths("diff-tree", "-r", "--name-only", self._start, end)


def _snapshot(git: Git, base: str = "HEAD") -> str:
    """Return the tree of the files as they are, made without touching the real index."""
    with tempfile.TemporaryDirectory() as folder:
        private = git.with_env({"GIT_INDEX_FILE": f"{folder}/index"})
        private.run("read-tree", base)
        private.run("add", "-A")
        return private.run("write-tree")
