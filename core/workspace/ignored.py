"""The files that commands leave behind, which are no part of the change."""

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from prefect_gitea.digest import digest
from prefect_gitea.workspace.paths import folders_of
from prefect_gitea.workspace.snapshot import Snapshot
from prefect_gitea.workspace.store import remove

RECORD = "ignored.json"
_DEPENDENCY_FOLDERS = ("node_modules", ".venv")
_CACHES_IN_DEPENDENCIES = ("__pycache__", ".cache", ".tmp", ".vite", ".vite-temp")
_INSTALLED_IN_HOME = (
    ".local/bin/*",
    ".local/lib/node_modules/*",
    ".local/lib/python*/site-packages/*",
)
"""Where `pip install` goes without a virtual environment, and `npm install --global`."""

MANY = 100
"""More new files than this in one folder go into a change only on purpose."""
FOLDERS = (
    *("build", "dist", "target", "_build", "htmlcov", "coverage", "*.egg-info", ".eggs", "venv"),
    *(".tox", ".nox", ".hypothesis", ".cache", ".gradle", ".next", ".nyc_output", ".benchmarks"),
)
FILES = (
    *("*.py[co]", "*.o", "*.so", "*.class", "*.tsbuildinfo", "a.out", "*.orig", "*.rej", "*.bak"),
    *(".coverage", ".coverage.*", "coverage.xml", "coverage.out", "nohup.out", ".eslintcache"),
)


class _Record(BaseModel):
    version: int = 1
    settled: set[str] = set()
    """The entries that are not the model's: the user's, and what `setup` and the check made."""
    stamps: dict[str, str] | None = None
    """Their fingerprints. A record of an older release has none."""
    provided: set[str] = set()
    """Those that were there before the first check: the user's, and what `setup` made."""


@dataclass(frozen=True)
class Drift:
    """What the model's commands did to the ignored files."""

    made: list[str]
    altered: list[str]
    """Older entries that were changed or removed."""
    needs_setup: bool
    """Some of these are dependencies, or may have been made by `setup`."""

    @property
    def entries(self) -> list[str]:
        return [*self.made, *self.altered]


class IgnoredFiles:
    """All that a check can read and no commit holds, with a record of how it should be.

    An entry is one ignored file, or a whole folder of dependencies, which ends in a slash. One that
    starts with `~/` is a package in the run's HOME. Caches that their tools keep true are left out.
    """

    def __init__(self, snapshot: Snapshot, state: Path) -> None:
        self._snapshot = snapshot
        self._root = snapshot.root
        self._home = state.resolve() / "home"
        self._file = state / RECORD
        if self._file.exists():
            self._tell_snapshot(self._load())

    def settle(self) -> None:
        """Record the entries before the model begins. A resumed run keeps its record."""
        if (record := self._load()).stamps is not None:
            return
        stamps = self._stamps()
        if self._file.exists():  # An older release listed only the workspace's plain files.
            made = {e for e in stamps if e[-1] != "/" and e[:2] != "~/"} - record.settled
            stamps = {entry: stamp for entry, stamp in stamps.items() if entry not in made}
        self._save(stamps, provided=set(stamps))

    @contextmanager
    def settling(self, installing: bool = False) -> Iterator[None]:
        """Accept what this block does to the entries. Call it only while they have not drifted."""
        record = self._load()
        try:
            yield
        finally:
            stamps = self._stamps()
            added = stamps.keys() - record.settled if installing else set()
            self._save(stamps, record.provided | added)

    def drift(self) -> Drift:
        """Compare the entries with the record."""
        record, now = self._load(), self._stamps()
        made = sorted(now.keys() - record.settled)
        altered = sorted(e for e, stamp in (record.stamps or {}).items() if now.get(e) != stamp)
        installed = (e for e in (*made, *altered) if e.endswith("/") or e in record.provided)
        return Drift(made, altered, needs_setup=any(installed))

    def remove(self, entries: Iterable[str]) -> None:
        """Remove these entries, unless a link has taken the place of a folder above them."""
        for entry in entries:
            path = self._home / entry[2:] if entry.startswith("~/") else self._root / entry
            if path.parent.resolve() == path.parent and not self._snapshot.version(entry):
                with suppress(NotADirectoryError):
                    remove(path)

    def _stamps(self) -> dict[str, str]:
        stamps: dict[str, str] = {}
        for listed in self._snapshot.ignored():
            if not any(map(_is_cache, _folders_of(self._root, listed))):
                stamps |= _entries_in(self._root, listed.rstrip("/"))
        for path in (path for glob in _INSTALLED_IN_HOME for path in self._home.glob(glob)):
            if path.parent.resolve() == path.parent and path.name != "__pycache__":
                stamps[f"~/{path.relative_to(self._home)}{'/' * _is_folder(path)}"] = _stamp(path)
        return stamps

    def _load(self) -> _Record:
        if self._file.exists():
            return _Record.model_validate_json(self._file.read_bytes())
        return _Record()

    def _save(self, stamps: dict[str, str], provided: set[str]) -> None:
        record = _Record(settled=set(stamps), stamps=stamps, provided=provided)
        (partial := self._file.with_suffix(".partial")).write_text(record.model_dump_json())
        partial.replace(self._file)
        self._tell_snapshot(record)

    def _tell_snapshot(self, record: _Record) -> None:
        """Let a new file into a patch once .gitignore has an exception for it."""

        def is_new(path: str) -> bool:
            file, folders = self._root / path, _folders_of(self._root, path)
            return (
                path not in record.settled
                and not path.endswith(("/", ".gitignore"))
                and not any(_is_cache(folder) or _holds_dependencies(folder) for folder in folders)
                and os.path.lexists(file)
                and file.lstat().st_ctime >= self._snapshot.taken_at
            )

        self._snapshot.is_new = is_new


def _entries_in(root: Path, name: str) -> Iterator[tuple[str, str]]:
    """Yield the entries at or below a path from `root`, each with its fingerprint."""
    path = root / name
    with suppress(OSError):  # gone, or another user's
        if not _is_folder(path):
            # Without its .gitignore, a folder's other files would count as changes.
            if path.name != ".gitignore":
                yield name, _stamp(path)
        elif _holds_dependencies(path):
            yield f"{name}/", _stamp(path)
        elif not _is_cache(path):
            for child in list(path.iterdir()):
                yield from _entries_in(root, f"{name}/{child.name}")


def _stamp(path: Path) -> str:
    """Fingerprint a file, or all files in a folder, by name, size, mode and time."""
    files, waiting = list[tuple[str, int, int, int]](), [str(path)]
    while waiting:
        with suppress(OSError):
            status = os.lstat(name := waiting.pop())
            if stat.S_ISDIR(status.st_mode):
                with os.scandir(name) as found:
                    waiting += [e.path for e in found if e.name not in _CACHES_IN_DEPENDENCIES]
            else:
                files.append((name, status.st_size, status.st_mode, status.st_mtime_ns))
    return digest(sorted(files))


def _folders_of(root: Path, path: str) -> list[Path]:
    return [root / folder for folder in Path(path).parents[:-1]]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _holds_dependencies(folder: Path) -> bool:
    return folder.name in _DEPENDENCY_FOLDERS or os.path.lexists(folder / "pyvenv.cfg")


def _is_cache(folder: Path) -> bool:
    """Tell whether a folder is a tool's cache, or a repository of its own."""
    tagged = any(os.path.lexists(folder / sign) for sign in ("CACHEDIR.TAG", ".git"))
    return folder.name == "__pycache__" or (tagged and not _holds_dependencies(folder))


def leftovers_among(new: Iterable[str], known: Collection[str]) -> set[str]:
    """Pick the new files that are build products or caches, unless the project keeps such things.

    It does if one of its `known` files is in the same folder, or stands beside it and is its like.
    """
    suspects = {path: reasons for path in new if (reasons := _reasons(path))}
    kept = {reason for path in known for reason in _reasons(path)} if suspects else set()
    return {path for path, reasons in suspects.items() if reasons - kept}


def heaps_among(new: Iterable[str], known: Iterable[str]) -> dict[str, set[str]]:
    """Find the folders that have gained `MANY` files, each with those files.

    A file counts for the highest folder above it that holds no `known` file, or else for its own.
    """
    old, places = folders_of(known), dict[str, str]()
    for path in new:
        above = sorted(folders_of([path]), key=len) or ["./"]
        places[path] = next((folder for folder in above if folder not in old), above[-1])
    heaps = {place: set[str]() for place, n in Counter(places.values()).items() if n > MANY}
    for path, place in places.items():
        heaps.get(place, set()).add(path)
    return heaps


def _reasons(path: str) -> set[str]:
    file = PurePosixPath(path)
    folders = {str(f) for f in file.parents if any(fnmatchcase(f.name, glob) for glob in FOLDERS)}
    return folders | {f"{file.parent}/{glob}" for glob in FILES if fnmatchcase(file.name, glob)}
