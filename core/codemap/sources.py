"""Read a repository's files without following a link out of it."""

import os
import stat
from pathlib import Path

MOST_BYTES = 400_000


class Sources:
    """Paths stay strings here: making 50,000 `Path` objects costs more than the system calls."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._prefix = f"{self._root}/"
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
        if not (found := self.status(path)):
            return b""
        try:
            with open(self._prefix + path, "rb", buffering=0) as file:  # noqa: PTH123
                data = file.read(min(limit, found.st_size))
        except OSError:
            return b""
        return b"" if b"\0" in data else data

    def text(self, path: str) -> str:
        return self.read(path).decode("utf-8-sig", errors="replace")

    def _is_plain(self, folder: str) -> bool:
        if folder not in self._plain_folders:
            parent, _, name = folder.rpartition("/")
            self._plain_folders[folder] = (
                name != ".." and self._is_plain(parent) and not (self._root / folder).is_symlink()
            )
        return self._plain_folders[folder]
