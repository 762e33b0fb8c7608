"""The files that a recipe is read from: those of a commit, or of the user's folder."""

from functools import cached_property
from pathlib import Path

from prefect_gitea.workspace.codemap.languages import Sources
from prefect_gitea.workspace.git import Git, list_files


class Tree:
    def __init__(self, root: Path, commit: str | None = None) -> None:
        """Without a `commit`, it is the files in `root` that git does not ignore."""
        self.git = Git(root)
        self.commit = commit
        self._texts: dict[str, str] = {}

    @cached_property
    def paths(self) -> frozenset[str]:
        if not self.commit:
            return frozenset(list_files(self.git.root))
        return frozenset(self.git.paths("ls-tree", "-r", "--name-only", self.commit))

    def read(self, path: str) -> str:
        """Return a file's text, with no byte order mark and plain line ends. Empty if missing."""
        if path not in self.paths:
            return ""
        if path not in self._texts:
            data = (
                self.git.output("cat-file", "blob", f"{self.commit}:./{path}", check=False)
                if self.commit
                else Sources(self.git.root).read(path)
            )
            self._texts[path] = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        return self._texts[path]
