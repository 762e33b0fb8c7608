"""What is kept of each repository from run to run, within one size limit for them all.

    repositories/KEY/ENTRY/       a mirror, what a set-up installed, or how a check ended
    repositories/KEY/ENTRY.size   its bytes; it is there once the entry is whole, dated by last use
    repositories/KEY.lock

No command sees these folders. A run gets copies.
"""

import os
import shutil
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from prefect_gitea.errors import StoppedError
from prefect_gitea.settings import Settings

VERSION = 1
UNUSED_DAYS = 30


class Store:
    """One repository's entries. They are read and written only inside `locked`."""

    def __init__(self, settings: Settings, key: str, stop: threading.Event) -> None:
        self.folder = settings.home / "repositories" / f"v{VERSION}-{key}"
        self.limit = settings.store_megabytes * 10**6
        self._stop = stop

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = _lock_of(self.folder)
        while not lock.is_locked:
            if self._stop.is_set():
                raise StoppedError("The run was stopped.")
            with suppress(Timeout):
                lock.acquire(timeout=0.5)
        try:
            self.folder.mkdir(exist_ok=True)
            yield
        finally:
            lock.release()

    def find(self, name: str) -> Path | None:
        """Return the entry's folder, if it is whole."""
        if not (size := self.folder / f"{name}.size").exists():
            return None
        size.touch()
        return self.folder / name

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield an empty folder that replaces the entry, once the block has ended well."""
        _drop(entry := self.folder / name)
        entry.mkdir()
        try:
            yield entry
        except BaseException:
            _drop(entry)
            raise
        self.measure(name)

    def measure(self, name: str) -> None:
        """Record the entry's size after a change."""
        size = sum(status.st_size for _, status in files_below(self.folder / name))
        (self.folder / f"{name}.size").write_text(str(size))

    def trim(self) -> None:
        """Drop what is long unused, or over the limit, from each repository that is not busy."""
        entries = [(*_use_of(entry), entry) for entry in self.folder.parent.glob("*/*/")]
        total = sum(size for _, size, _ in entries)
        for used, size, entry in sorted(entries):
            if time.time() - used < UNUSED_DAYS * 86_400 and total <= self.limit:
                return
            with suppress(Timeout), _lock_of(entry.parent).acquire(timeout=0):
                if _use_of(entry) == (used, size):
                    _drop(entry)
                    total -= size


def files_below(path: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield everything at or below `path` but folders. No link is followed."""
    waiting = [str(path)]
    while waiting:
        status = os.lstat(name := waiting.pop())
        if stat.S_ISDIR(status.st_mode):
            with os.scandir(name) as entries:
                waiting += [entry.path for entry in entries]
        else:
            yield name, status


def remove(path: Path) -> None:
    """Remove a file, a link or a folder, even one that a tool has made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)


def _lock_of(folder: Path) -> FileLock:
    return FileLock(f"{folder}.lock")


def _use_of(entry: Path) -> tuple[float, int]:
    """Return an entry's last use and its size. Both are zero if it is half written."""
    with suppress(OSError, ValueError):
        size = Path(f"{entry}.size")
        return size.stat().st_mtime, int(size.read_text())
    return 0, 0


def _drop(entry: Path) -> None:
    Path(f"{entry}.size").unlink(missing_ok=True)
    remove(entry)
