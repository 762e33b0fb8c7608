"""Copying installed files from one run's folder to another's.

A virtual environment's scripts, and an editable install, name the folder that they were made in.
So text files and links that name the old folder are rewritten. Binary files are not.
"""

import os
import shutil
import stat
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypedDict

from prefect_gitea.workspace.store import files_below, remove

MAX_TEXT_BYTES = 20_000_000
_SNIFFED_BYTES = 1024


class Mentions(TypedDict):
    folder: str
    paths: list[str]
    """The files and links that name `folder`, relative to it."""


def copy_out(folder: Path, kept: Path, parts: Sequence[str]) -> Mentions:
    """Copy `parts`, which are relative to `folder`, into `kept`."""
    name, paths = bytes(folder), []
    for part in parts:
        copy(folder / part, kept / part)
        found = (path for path, status in files_below(kept / part) if name in _text(path, status))
        paths += [os.path.relpath(path, kept) for path in found]
    return {"folder": str(folder), "paths": paths}


def copy_in(kept: Path, folder: Path, parts: Sequence[str], mentions: Mentions) -> None:
    """Copy `parts` from `kept` into `folder`, as if they had been made there."""
    old, new = os.fsencode(mentions["folder"]), bytes(folder)
    for part in parts:
        target = folder / part
        if target.parent.resolve() != target.parent:
            raise OSError(f"the way to {part} leads through a link")
        remove(target)
        copy(kept / part, target)
        for path in (folder / p for p in mentions["paths"] if f"{p}/".startswith(f"{part}/")):
            rewrite(path, lambda text: text.replace(old, new))


def rewrite(path: Path, change: Callable[[bytes], bytes]) -> None:
    """Apply `change` to the text files and links at or below `path`."""
    for name, status in list(files_below(path)):
        if (text := change(old := _text(name, status))) == old:
            continue
        (file := Path(name)).unlink()
        if stat.S_ISLNK(status.st_mode):
            file.symlink_to(os.fsdecode(text))
        else:
            file.write_bytes(text)
            file.chmod(stat.S_IMODE(status.st_mode))


def copy(source: Path, target: Path) -> None:
    """Copy files with `cp`.

    `cp` is several times as fast as `shutil`, and shares blocks where the file system can.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() or source.is_file():  # not worth a process
        shutil.copy2(source, target, follow_symlinks=False)
        return
    done = subprocess.run(["cp", "-a", source, target], capture_output=True, env={}, check=False)
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace")[:300].strip())


def _text(path: str, status: os.stat_result) -> bytes:
    """Return a link's target, or a text file's content."""
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(os.fsencode(path))  # noqa: PTH115 (bytes)
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_TEXT_BYTES:
        return b""
    with open(path, "rb") as file:  # noqa: PTH123 (there are many thousands)
        if b"\0" in (start := file.read(_SNIFFED_BYTES)):
            return b""
        return b"" if b"\0" in (text := start + file.read()) else text
