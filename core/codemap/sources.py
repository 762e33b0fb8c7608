"""Read a repository's files without following a link out of it."""

import os
import stat
from pathlib import Path

MOST_BYTES = 400_000


class Sources:
    """Paths stay strings here: making 50,000 `Path` objects costs more than the system calls."""

    def __init__(self, root: Path) -> None:
        self._prefix = f"{root.resolve()}/"
        self._plain_folders = {"": True}

    def status(self, path: str) -> os.stat_result | None:
        """None for anything but a regular file that is reached through no link."""
        try:
            found = os.lstat(self._prefix + path)
        except (OSError, ValueError):
            return None
        plain = stat.S_ISREG(found.st_mode) and self._is_plain(path.rpartition("/")[0])
        return found if plain else None

    def read(self, path: str, limit: int = MOST_BYTES) -> bytes:
        """The start of a text file. Empty for one that is binary, missing, unreadable or a link."""
        if not self._is_plain(path.rpartition("/")[0]):
            return b""
        try:
            file = os.open(self._prefix + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                data = os.read(file, limit)
            finally:
                os.close(file)
        except (OSError, ValueError):
            return b""
        return b"" if b"\0" in data else data

    def text(self, path: str) -> str:
        return self.read(path).decode("utf-8-sig", errors="replace")

    def _is_plain(self, folder: str) -> bool:
        if folder not in self._plain_folders:
            parent, _, name = folder.rpartition("/")
            leaves = name == ".." or os.path.islink(self._prefix + folder)  # noqa: PTH114
            self._plain_folders[folder] = not leaves and self._is_plain(parent)
        return self._plain_folders[folder]
