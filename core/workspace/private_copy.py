"""A private copy of a checkout: its files as they are now, its git data and its ignored files."""

import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from prefect_gitea.errors import UsageError
from prefect_gitea.workspace import relocation
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.sandbox.shell import Shell
from prefect_gitea.workspace.sandbox.view import Origin
from prefect_gitea.workspace.shell import without_logins
from prefect_gitea.workspace.snapshot import INSTALLED
from prefect_gitea.workspace.store import files_below, remove

FILE_COST = 50_000
"""Making a file takes as long as copying so many bytes."""
SMALL = 100_000_000
"""In the sandbox, an ignored file or folder is copied if it costs less: it can then be removed."""
ALL_SMALL = 500_000_000
"""What the ignored folders that are copied may cost together."""
LARGEST = 20_000_000_000
"""Without overlays, an ignored file or folder that costs more is left out."""
_SHARED = ("packed-refs", "refs", "reftable", "shallow", "info")
_PER_WORKTREE = ("HEAD", "MERGE_HEAD", "index", "sharedindex.*")
# The copied index stays valid, since the copied files keep their sizes and times.
_CONFIG = "\n[core]\nbare = false\ncheckStat = minimal\ntrustctime = false\n"


class PrivateCopy:
    """The folder `copy` in `state`. Call `make`, open a shell, and call `add_ignored`.

    For a subfolder of a repository, the whole repository is copied.
    """

    def __init__(self, folder: Path, state: Path, home: Path, stop: threading.Event) -> None:
        """The agent's `home` is never copied, though it may lie in the checkout."""
        top = Git(folder).top_level() or folder
        self.work_tree = state.resolve() / "copy"
        self.root = self.work_tree / folder.relative_to(top)
        # A repository of dotfiles holds the user's whole home.
        self._alone = top != folder and Path.home().resolve().is_relative_to(top)
        pair = (folder, self.root) if self._alone else (top, self.work_tree)
        self.origin = Origin(*pair, state.resolve())
        self._home = home if home.is_relative_to(self.origin.checkout) else None
        self._stop = stop
        self._ignored: list[Path] = []

    def make(self) -> None:
        """Make the copy anew, with all that git does not ignore."""
        remove(self.work_tree)
        try:
            self._ignored = list(self._copy_repository(self.origin.checkout))
        except PermissionError as error:
            raise UsageError(f"Cannot copy {error.filename}: {error.strerror}.") from None
        if self._home:  # The sandbox mounts over it.
            self.origin.in_copy(self._home).mkdir(parents=True, exist_ok=True)
        self.root.mkdir(parents=True, exist_ok=True)

    def add_ignored(self, shell: Shell, notify: Callable[[str], None]) -> None:
        """Give the copy the ignored files. The sandbox borrows the large ones from the checkout."""
        origin = self.origin
        paths = [path for path in self._ignored if not os.path.lexists(origin.in_copy(path))]
        large = list(_large_among(paths)) if shell.sandboxed else []
        for path in large:
            self._reserve(path)
        if large and not shell.borrow(large):
            notify("Overlays do not work here, so the ignored files are copied.")
            for path in large:
                remove(origin.in_copy(path))
        for path in sorted(set(paths) - set(shell.borrowed)):
            try:
                if _cost(path, LARGEST) > LARGEST:
                    raise OSError("it is too large to copy")
                self._copy_ignored(shell, path)
            except OSError as error:
                notify(f"The run works without {path}, or a part of it: {error}")

    def restore_ignored(self, shell: Shell, place: Path) -> None:
        """Bring back an ignored file or folder that the copy has lost, if the checkout has it."""
        original = self.origin.in_checkout(place)
        if os.path.lexists(place) or place.parent.resolve() != place.parent:
            return
        if original in shell.borrowed:
            self._reserve(original)
        elif os.path.lexists(original):
            self._copy_ignored(shell, original)

    def _copy_ignored(self, shell: Shell, path: Path) -> None:
        relocation.copy(path, self.origin.in_copy(path))
        if not shell.sandboxed:
            relocation.rewrite(self.origin.in_copy(path), self.origin.repointed)

    def _reserve(self, path: Path) -> None:
        """Make the place at which the sandbox shows a borrowed file or folder."""
        (place := self.origin.in_copy(path)).parent.mkdir(parents=True, exist_ok=True)
        if not path.is_dir():
            place.touch()
            return
        place.mkdir()
        # We choose the check by the programs that a virtual environment has.
        with suppress(OSError):
            if (path / "pyvenv.cfg").is_file():
                for name in ("pyvenv.cfg", "bin"):
                    relocation.copy(path / name, place / name)

    def _copy_repository(self, source: Path) -> Iterator[Path]:
        """Copy a repository or a plain folder, with those inside it. Yields what it ignores."""
        (target := self.origin.in_copy(source)).mkdir(parents=True, exist_ok=True)
        _copy_git_data(source, target / ".git")
        places = {"GIT_DIR": str(target / ".git"), "GIT_WORK_TREE": str(source)}
        git = Git(source, places, self._stop)

        @cache
        def is_folder(name: str) -> bool:
            """Make the folder in the copy, unless a link or a file has taken its place."""
            if real := (source / name).is_dir() and (source / name).resolve() == source / name:
                (target / name).mkdir(parents=True, exist_ok=True)
            return real

        files = git.paths("ls-files", "-co", "--exclude-standard")
        folders = git.paths("ls-files", "-o", "--directory", "--exclude-standard")
        for name in sorted({name.rstrip("/") for name in (*files, *folders)}):
            if self._home and (source / name).is_relative_to(self._home):
                continue
            if not is_folder(os.path.dirname(name)) or _copy_file(source / name, target / name):  # noqa: PTH120
                continue
            if is_folder(name) and Git(source / name).top_level() == source / name:
                yield from self._copy_repository(source / name)
        flags = ("--porcelain", "--ignored=matching", "-uall", "--ignore-submodules=all")
        for entry in git.paths("status", "--no-renames", *flags):
            path, home = source / entry[3:], self._home
            ours = home and (path.is_relative_to(home) or home.is_relative_to(path))
            if entry.startswith("!!") and path.name != "__pycache__" and not ours:
                yield path


def _copy_git_data(source: Path, target: Path) -> None:
    """Give the copy a repository of its own, with the history and the index and without hooks."""
    git = Git(source)
    if git.top_level() != source:
        git.run("init", "-q", "--template=", str(target.parent))
    else:
        asked = git.run("rev-parse", "--git-common-dir", "--git-dir").split("\n")
        common, own = (source / name for name in asked)
        shutil.copytree(common / "objects", target / "objects", copy_function=_link)
        for folder, globs in ((common, _SHARED), (own, _PER_WORKTREE)):
            for path in (path for glob in globs for path in folder.glob(glob)):
                (shutil.copytree if path.is_dir() else shutil.copy2)(path, target / path.name)
        config = without_logins(os.fsdecode((common / "config").read_bytes())) + _CONFIG
        (target / "config").write_bytes(os.fsencode(config))
        change = ("config", "--file", str(target / "config"))
        git.run(*change, "--unset-all", "core.worktree", check=False)
        git.run(*change, "lfs.storage", str(common / "lfs"))
    for name in ("hooks", "info"):
        (target / name).mkdir(exist_ok=True)
    with (target / "info/exclude").open("a") as exclude:
        exclude.write(f"\n{INSTALLED}")


def _link(source: str, target: str) -> None:
    """Share an object, which git never changes. One that it has packed meanwhile is gone."""
    try:
        os.link(source, target)
    except OSError:
        with suppress(FileNotFoundError):
            shutil.copy2(source, target)


def _copy_file(source: Path, target: Path) -> bool:
    """Copy a file or a link. False if there is none."""
    with suppress(FileNotFoundError):
        if stat.S_IFMT(source.lstat().st_mode) in (stat.S_IFREG, stat.S_IFLNK):
            shutil.copy2(source, target, follow_symlinks=False)
            return True
    return False


def _large_among(paths: list[Path]) -> Iterator[Path]:
    """Yield the ignored files and folders that would take too long to copy."""
    left = ALL_SMALL
    for path in paths:
        is_folder = path.is_dir() and not path.is_symlink()
        limit = min(SMALL, left) if is_folder else SMALL
        if (cost := _cost(path, limit)) > limit:
            yield path
        elif is_folder:
            left -= cost


def _cost(path: Path, limit: int) -> int:
    """Estimate the work of copying a file or a folder, in bytes, up to just over `limit`."""
    total = 0
    with suppress(OSError):
        for _, status in files_below(path):
            if (total := total + FILE_COST + status.st_size) > limit:
                break
    return total
