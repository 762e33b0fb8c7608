"""Turn the view of a run into bubblewrap's mounts for each command."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from prefect_gitea.settings import Settings
from prefect_gitea.workspace.sandbox.bubblewrap import KERNEL, Bubblewrap
from prefect_gitea.workspace.sandbox.environment import SYSTEM
from prefect_gitea.workspace.sandbox.view import Access, Origin, View, machine_view, mounted

RepositoryView = Callable[[Path, Path], View]
"""Gives the view of a folder's git data. It may keep files in the run's state, its second path."""

_TMP = Path("/tmp")
# PostgreSQL refuses root, and wants a user who has a name.
_NOT_ROOT = ("--unshare-user", "--uid", "65534", "--gid", "65534", "--cap-drop", "ALL")


class Sandbox:
    def __init__(
        self,
        program: Bubblewrap,
        root: Path,
        state: Path,
        settings: Settings,
        env: Mapping[str, str],
        repository_view: RepositoryView,
        origin: Origin | None = None,
    ) -> None:
        """With an `origin`, `root` is in a private copy, which is shown at the checkout's path."""
        self.borrowed: Sequence[Path] = ()
        """Files and folders of the checkout that the copy lacks, and that are shown in it."""
        self.shown: Mapping[Path, Path] = {}
        """Files of the workspace, each with the file that is shown in its place."""
        self.prefixes = frozenset[Path]()
        """The installations from conda-forge that commands may read."""
        self.program = program
        self._origin = origin
        self._repository_view = repository_view
        self._root = root
        self._state = state
        self._machine = machine_view(self.seen(root), state, settings, env)
        self._for_setup = mounted(settings.setup_mounts)
        self._lock = threading.Lock()
        self._repositories: dict[Path, View] = {}
        self._busy: list[Path] = []
        self._git_link = (root / ".git").readlink() if (root / ".git").is_symlink() else None
        (state / "tmp").mkdir(exist_ok=True)
        (state / "empty").touch()

    def seen(self, path: Path) -> Path:
        """Return where commands find a path of the workspace."""
        return self._origin.in_checkout(path) if self._origin else path

    @contextmanager
    def around(self, folder: Path, *, setup: bool) -> Iterator[list[str]]:
        """bubblewrap and its options, all but the network's, for a command that runs in `folder`.

        A folder outside the root, such as a scratch worktree, is writable in the root's place.
        """
        workspace = self._root if folder.is_relative_to(self._root) else folder
        with self._lock:
            view = self._view(workspace, setup)
        with self._git_reserved(workspace), tempfile.TemporaryDirectory(dir=self._state) as work:
            mounts = _mounts(view, self._state, self._origin, Path(work))
            yield [*self.program.launcher, *mounts, "--chdir", str(self.seen(folder))]

    def for_server(self, prefix: Path) -> list[str]:
        """bubblewrap and its options, for a server in `prefix`: nothing of the run is in sight.

        A database's superuser can run programs, so the server is confined as a command is.
        """
        view: View = {
            path: access
            for path, access in self._machine.items()
            if (path in SYSTEM or access is Access.HIDDEN) and path != self._state
        }
        view |= {self._state: Access.HIDDEN} | _readable([prefix])
        own = ["--tmpfs", str(_TMP), "--dir", "/template", "--dir", "/data"]
        mounts = _mounts(view, self._state, None, self._state, own)
        return [*self.program.launcher, *_NOT_ROOT, *mounts, "--chdir", "/"]

    def _view(self, workspace: Path, setup: bool) -> View:
        """Build a workspace's view. Its git data is read once, before a command can change it."""
        for folder in (self._root, workspace):
            if folder not in self._repositories and folder.is_dir():
                self._repositories[folder] = self._repository_view(folder, self._state)
        repositories = self._repositories.get(self._root, {}) | self._repositories.get(
            workspace, {}
        )
        machine = self._machine | _readable(self.prefixes) | (self._for_setup if setup else {})
        if origin := self._origin:  # The copy shows all of the checkout that it should.
            machine = {
                path: access
                for path, access in machine.items()
                if origin.in_copy(path) == path or access is Access.HIDDEN
            }
        borrowed: View = {path: Access.OVERLAY if path.is_dir() else path for path in self.borrowed}
        if setup:
            repositories = _with_scratch_git(repositories)
        return (
            {self.seen(path): access for path, access in repositories.items()}
            | {self.seen(path): file for path, file in self.shown.items()}
            | {path: access for path, access in borrowed.items() if path.exists()}
            | machine
            | {self.seen(workspace): Access.WRITE}
        )

    @contextmanager
    def _git_reserved(self, workspace: Path) -> Iterator[None]:
        """Reserve `.git` with an empty folder, which git passes over, where there is none."""
        with self._lock, suppress(OSError):
            self._busy.append(workspace)
            (workspace / ".git").mkdir()
        try:
            yield
        finally:
            with self._lock:
                self._restore_git_link()
            with self._lock, suppress(OSError):
                self._busy.remove(workspace)
                if workspace not in self._busy:
                    (workspace / ".git").rmdir()

    def _restore_git_link(self) -> None:
        """Put back a `.git` that is a symbolic link. No mount can cover the link itself."""
        link = self._root / ".git"
        if not self._git_link or (link.is_symlink() and link.readlink() == self._git_link):
            return
        if link.is_dir() and not link.is_symlink():
            shutil.rmtree(link)
        link.unlink(missing_ok=True)
        link.symlink_to(self._git_link)


def _with_scratch_git(repositories: View) -> View:
    """Let a set-up write git's config and hooks, as husky does, and keep none of it."""
    view = dict(repositories)
    for folder, access in repositories.items():
        is_plain = folder.name == ".git" and folder.is_dir() and not folder.is_symlink()
        if is_plain and access is Access.READ:
            view[folder] = Access.SCRATCH
            for inner in folder.iterdir():
                if inner.name != "hooks" and inner.is_dir():
                    view.setdefault(inner, Access.READ)
    return view


def _scratch_copy(folder: Path, shown: Mapping[str, Access | Path], work: Path) -> Path:
    """Copy a git folder's own files. `shown` has those that are shown in another's place."""
    (copy := Path(tempfile.mkdtemp(dir=work))).joinpath("hooks").mkdir()
    for file in folder.iterdir():
        source = shown.get(file.name, file)
        if isinstance(source, Path) and source.is_file() and not source.is_symlink():
            shutil.copy2(source, copy / file.name)
    return copy


def _readable(prefixes: Iterable[Path]) -> View:
    return {form: Access.READ for prefix in prefixes for form in (prefix, prefix.resolve())}


def _mounts(
    view: View, state: Path, origin: Origin | None, work: Path, own: Sequence[str | Path] = ()
) -> list[str]:
    """Build bubblewrap's arguments, parents first. Overlays keep their own files in `work`.

    `own` mounts stand in place of the run's /tmp.
    """
    source = origin.in_copy if origin else Path
    words: list[str | Path] = [*KERNEL, *(own or ("--bind", state / "tmp", _TMP))]
    sealed = [Path("/")]
    # The run's own /tmp lasts between commands. The way through it to a mount must not be theirs
    # to change, or the next sandbox would be built on their links.
    for name in sorted({path.parts[2] for path in view if path.parent.parts[:2] == _TMP.parts}):
        if (state / "tmp" / name).is_symlink():
            (state / "tmp" / name).unlink(missing_ok=True)
        if view.get(_TMP / name, Access.HIDDEN) is Access.HIDDEN and (_TMP / name).is_dir():
            words += ["--tmpfs", _TMP / name]
            sealed.append(_TMP / name)
    above: list[tuple[Path, Access | Path]] = []
    for path, access in sorted(view.items(), key=lambda entry: entry[0].parts):
        while above and path.parts[: len(above[-1][0].parts)] != above[-1][0].parts:
            above.pop()
        outer, inherited = above[-1] if above else (path, Access.HIDDEN)
        is_copy = origin and path == origin.checkout
        if not is_copy and (access is inherited or not _can_mount(source(path), access, inherited)):
            continue
        if inherited is Access.SCRATCH and isinstance(access, Path) and path.parent == outer:
            continue  # The copy was made from it.
        if inherited is Access.WRITE:
            # A mount point cannot be renamed, so nothing can be moved out from under its cover.
            for between in reversed(path.relative_to(outer).parents[:-1]):
                words += ["--bind", source(outer / between), outer / between]
                above.append((outer / between, Access.WRITE))
        above.append((path, access))
        match access:
            case Access.WRITE:
                words += ["--bind", source(path), path]
            case Access.OVERLAY:
                words += ["--overlay-src", path, "--overlay", source(path)]
                words += [tempfile.mkdtemp(dir=work), path]
            case Access.SCRATCH:
                shown = {each.name: view[each] for each in view if each.parent == path}
                words += ["--bind", _scratch_copy(source(path), shown, work), path]
            case Access.READ if path in SYSTEM and path.is_symlink():
                words += ["--symlink", path.readlink(), path]
            case Access.READ:
                words += ["--ro-bind-try", source(path), path]
            case Access.HIDDEN if path.is_dir():
                words += ["--tmpfs", path]
                sealed.append(path)
            case Access.HIDDEN:
                words += ["--ro-bind", state / "empty", path]
            case Path():
                words += ["--ro-bind", access, path]
    words += [word for path in sealed for word in ("--remount-ro", path)]
    return list(map(str, words))


def _can_mount(place: Path, access: Access | Path, inherited: Access | Path) -> bool:
    """Tell whether a place inside another mount is still there, and no link leads away from it."""
    if inherited in (Access.HIDDEN, Access.OVERLAY):
        return True
    return place == place.resolve() and (access is Access.READ or os.path.lexists(place))
