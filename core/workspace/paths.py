"""The workspace's boundary: which paths may be read, and which may be written."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from prefect_gitea.errors import DeniedError


def resolve(root: Path, path: str) -> Path:
    """Where `path` really is, with symlinks followed, if that is in `root` and not in `.git`."""
    root = root.resolve()
    try:
        real = Path(os.path.realpath(root / path))
    except ValueError:
        raise DeniedError(f"{path!r} is not a valid path.") from None
    if not real.is_relative_to(root):
        raise DeniedError(f"{path} is outside the workspace.")
    if ".git" in (part.lower() for part in real.relative_to(root).parts):
        raise DeniedError(f"{path} is inside .git.")
    return real


def writable(root: Path, path: str, protected: Iterable[str] = ()) -> Path:
    root, real = root.resolve(), resolve(root, path)
    relative = real.relative_to(root)
    if is_protected(relative.as_posix(), protected):
        raise DeniedError(f"{path} is protected: the agent may not change it.")
    if any((root / folder / ".git").exists() for folder in relative.parents[:-1]):
        raise DeniedError(f"{path} belongs to a submodule: change it in its own repository.")
    return real


def is_protected(path: str, globs: Iterable[str]) -> bool:
    """A glob protects what it matches and everything below. Letter case is ignored."""
    pure = PurePosixPath(path.lower())
    return any(
        name == glob or fnmatchcase(name, glob) or fnmatchcase(name, glob.replace("**/", ""))
        for glob in (pattern.lower().removeprefix("./").strip("/") for pattern in globs)
        for name in map(str, (pure, *pure.parents[:-1]))
    )


def covers(scope: Iterable[str] | None, path: str) -> bool:
    """Whether `path` is one of these files or lies in one of these folders. None covers all."""
    if scope is None:
        return True
    entries = (entry.rstrip("/") for entry in scope)
    return any(entry in (".", path) or path.startswith(f"{entry}/") for entry in entries)
