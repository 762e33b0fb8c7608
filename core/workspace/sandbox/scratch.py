"""The files that we keep in, or read from, the folder that a run's commands may write.

Commands can plant links and pipes there, so nothing here follows a link or waits for a writer.
"""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Set
from contextlib import suppress
from pathlib import Path, PurePosixPath

from prefect_gitea.errors import EditError

MAX_BYTES = 10_000_000
"""A larger file is not read."""
KEPT_BYTES = 20_000_000
"""What a failed attempt, or a run that is not at work, may leave there: scripts and outputs."""
FULL_BYTES = 5_000_000


class Scratch:
    """A folder outside the workspace that commands may write, and that lasts for the run."""

    def __init__(self, on_host: Path, workspace: Path, sandboxed: bool) -> None:
        on_host.mkdir(exist_ok=True)
        self.on_host = on_host
        self.path = "/tmp" if sandboxed else str(on_host)
        """Where commands find it. The methods take paths as commands see them."""
        self._workspace = workspace

    def holds(self, path: str) -> bool:
        """Tell whether the path is in it. One in a workspace that lies in /tmp is not."""
        named = Path(os.path.normpath(path))
        return named.is_relative_to(self.path) and not named.is_relative_to(self._workspace)

    def read(self, path: str) -> str:
        try:
            data = _read(self.on_host, os.path.relpath(path, self.path))
        except (OSError, ValueError) as error:
            raise EditError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
        return data.decode(errors="replace")

    def write(self, path: str, data: bytes) -> None:
        name = os.path.relpath(path, self.path)
        if "/" in name or name in (".", ".."):
            raise EditError(f"Write the file directly in {self.path}, or use a command.")
        try:
            _keep(self.on_host, name, data)
        except (OSError, ValueError) as error:
            raise EditError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from None

    def keep_output(self, output: bytes) -> str:
        """Write an output to a file, whose name is the same for the same output in any clone."""
        digest = hashlib.sha256(output.replace(bytes(self._workspace), b"")).hexdigest()
        path = f"{self.path}/output-{digest[:8]}.txt"
        try:
            self.write(path, output)
        except EditError:  # a full disk, or a folder in its place
            return ""
        return path

    def make_room(self) -> str:
        """Free the disk for the other runs, if it is full. Returns a note for the output."""
        if not _is_full(self.on_host):
            return ""
        removed = ", ".join(remove_large(self.on_host)[:10])
        return f"\n[The disk is full.{removed and f' Removed from {self.path}: {removed!a}'}]"


def _keep(scratch: Path, name: str, data: bytes) -> None:
    """Write a file at the top of `scratch`. A link of that name is replaced. Raises `OSError`."""
    folder = os.open(scratch, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        with tempfile.TemporaryDirectory(dir=scratch.parent) as private:
            (draft := Path(private, name)).write_bytes(data)
            os.replace(draft, name, dst_dir_fd=folder)
    finally:
        os.close(folder)


def _read(scratch: Path, path: str) -> bytes:
    """Return the content of a plain file, by its path below `scratch`. Raises `OSError`."""
    parts = PurePosixPath(path).parts
    if {"..", "/"} & set(parts):
        raise OSError(0, "it is outside the scratch folder")
    opened = os.open(scratch, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for part in parts:
            inner = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=opened)
            os.close(opened)
            opened = inner
        status = os.fstat(opened)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "it is not a plain file")
        if status.st_size > MAX_BYTES:
            raise OSError(0, f"it is larger than {MAX_BYTES:,} bytes")
        with open(opened, "rb", closefd=False) as file:
            return file.read(MAX_BYTES)
    finally:
        os.close(opened)


def names(scratch: Path) -> set[str]:
    with suppress(OSError):
        return {entry.name for entry in scratch.iterdir()}
    return set()


def remove_large(scratch: Path, spared: Set[str] = frozenset()) -> list[str]:
    """Remove the largest files and folders at its top, until the rest is within `KEPT_BYTES`.

    Those that are `spared` neither go nor count. Returns the names of those that went.
    """
    sizes = {name: _size(scratch / name) for name in names(scratch) - spared}
    left, removed = sum(sizes.values()), list[str]()
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if left <= KEPT_BYTES:
            break
        shutil.rmtree(scratch / name, ignore_errors=True)
        with suppress(OSError):
            (scratch / name).unlink()
        left -= sizes[name]
        removed.append(name)
    return removed


def _is_full(folder: Path) -> bool:
    """Tell whether the disk that holds the folder is."""
    with suppress(OSError):
        return shutil.disk_usage(folder).free < FULL_BYTES
    return False


def _size(path: Path) -> int:
    """Return the bytes that it takes on the disk, with all below it."""
    total, waiting = 0, [str(path)]
    while waiting:
        with suppress(OSError):
            status = os.lstat(name := waiting.pop())
            total += status.st_blocks * 512
            if stat.S_ISDIR(status.st_mode):
                with os.scandir(name) as entries:
                    waiting += [entry.path for entry in entries]
    return total
