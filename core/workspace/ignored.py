"""The files that commands leave behind, which are no part of the change."""

import os
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from prefect_gitea.workspace.paths import folders_of
from prefect_gitea.workspace.snapshot import Snapshot

RECORD = "ignored.json"
_MANAGED = ("node_modules", ".venv", "__pycache__")
_SIGNS_OF_A_TOOL = ("CACHEDIR.TAG", "pyvenv.cfg", ".git")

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
    since: float
    """When the model's work began."""
    settled: set[str] = set()
    """The user's files, and what `setup` and the check made."""


class IgnoredFiles:
    def __init__(self, snapshot: Snapshot, state: Path) -> None:
        self._snapshot = snapshot
        self._root = snapshot.root
        self._file = state / RECORD
        if self._file.exists():
            self._tell_snapshot(self._load())

    @property
    def since(self) -> float:
        """When the model's work began."""
        return self._load().since

    def settle(self) -> None:
        """Take the ignored files that are there now for none of the model's. Once for a folder."""
        if not self._file.exists():
            self._save(_Record(settled=self._listed(), since=time.time()))

    def made(self) -> list[str]:
        """The ignored files that appeared since, but for dependencies and tools' own caches."""
        return sorted(self._listed() - self._load().settled)

    @contextmanager
    def settling(self) -> Iterator[None]:
        """Take the ignored files that appear in this block for none of the model's."""
        made = set(self.made())
        try:
            yield
        finally:
            self._save(self._load().model_copy(update={"settled": self._listed() - made}))

    def _listed(self) -> set[str]:
        files = set()
        for entry in self._snapshot.ignored():
            if not any(map(_is_a_tools, _folders_of(self._root, entry))):
                files |= set(_files_in(self._root, entry, True)) if entry[-1] == "/" else {entry}
        # Without its .gitignore, a folder's other files would count as changes.
        return {path for path in files if not path.endswith(".gitignore")}

    def _load(self) -> _Record:
        if self._file.exists():
            return _Record.model_validate_json(self._file.read_bytes())
        return _Record(since=self._snapshot.taken_at)

    def _save(self, record: _Record) -> None:
        (partial := self._file.with_suffix(".partial")).write_text(record.model_dump_json())
        partial.replace(self._file)
        self._tell_snapshot(record)

    def _tell_snapshot(self, record: _Record) -> None:
        """Let a new file into a patch once .gitignore has an exception for it."""

        def is_new(path: str) -> bool:
            file = self._root / path
            return (
                path not in record.settled
                and not path.endswith(("/", ".gitignore"))
                and not any(map(_is_a_tools, _folders_of(self._root, path)))
                and os.path.lexists(file)
                and file.lstat().st_ctime >= self._snapshot.taken_at
            )

        self._snapshot.is_new = is_new


def _files_in(root: Path, folder: str, skip_tools: bool = False) -> Iterator[str]:
    """The files and links below a folder, by their paths from `root`."""
    try:
        entries = (
            [] if skip_tools and _is_a_tools(root / folder) else list(os.scandir(root / folder))
        )
    except OSError:  # gone, or another user's
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _files_in(root, f"{folder}{entry.name}/", skip_tools)
        elif entry.is_symlink() or entry.is_file():
            yield folder + entry.name


def _folders_of(root: Path, path: str) -> list[Path]:
    return [root / folder for folder in Path(path).parents[:-1]]


def _is_a_tools(folder: Path) -> bool:
    """Whether a folder holds dependencies, or a cache that its tool keeps true."""
    return folder.name in _MANAGED or any(os.path.lexists(folder / s) for s in _SIGNS_OF_A_TOOL)


def leftovers_among(new: Iterable[str], known: Collection[str]) -> set[str]:
    """The new files that are build products or caches, unless the project keeps such things.

    It does if one of its `known` files is in the same folder, or stands beside it and is its like.
    """
    suspects = {path: reasons for path in new if (reasons := _reasons(path))}
    kept = {reason for path in known for reason in _reasons(path)} if suspects else set()
    return {path for path, reasons in suspects.items() if reasons - kept}


def heaps_among(new: Iterable[str], known: Iterable[str]) -> dict[str, set[str]]:
    """The folders that have gained `MANY` files, each with those files.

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
