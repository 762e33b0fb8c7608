"""What a sandboxed command sees of the file system. Whatever is not named here is absent."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import platformdirs

from prefect_gitea.errors import UsageError
from prefect_gitea.sandbox.toolchains import LOGINS, SYSTEM, toolchains
from prefect_gitea.settings import Settings


class Access(Enum):
    HIDDEN = auto()
    READ = auto()
    WRITE = auto()
    OVERLAY = auto()
    """Reads reach the folder itself, and writes its twin in a private copy."""


View = dict[Path, Access | Path]
"""The deepest entry decides. A path as the value is a file shown in the entry's place."""

_USER_LOGINS = (".ssh", ".gnupg", ".aws", ".kube", ".docker", ".netrc", ".git-credentials")


def machine_view(root: Path, state: Path, settings: Settings, env: Mapping[str, str]) -> View:
    """The part of the view that stays the same for a whole run."""
    # Commands write the run's HOME, so what they put on its PATH must open nothing.
    found = [name for name in env["PATH"].split(os.pathsep) if name != f"{state}/home/.local/bin"]
    programs = toolchains({**env, "PATH": os.pathsep.join(found)}, root)
    shown = {*SYSTEM, *programs, Path("/etc/resolv.conf").resolve()}
    private = {
        Path.home(),
        *(Path.home() / name for name in _USER_LOGINS),
        settings.home,
        state,
        Path(os.getenv("PREFECT_HOME") or "~/.prefect"),
        platformdirs.user_config_path("prefect-gitea"),
        *filter(None, (settings.config_file, settings.log_file)),
        *(prefix / name for prefix in programs for name in LOGINS),
        *_not_for_everyone(Path("/etc"), depth=2),
    }
    view: View = dict.fromkeys(filter(os.path.exists, shown), Access.READ)
    for path in filter(os.path.exists, (path.expanduser() for path in private)):
        view |= dict.fromkeys((path.resolve(), path.absolute()), Access.HIDDEN)
    view.pop(Path("/"), None)  # the home of a user who has none
    return view | mounted(settings.mounts) | {root: Access.READ, state / "home": Access.WRITE}


def mounted(names: tuple[str, ...]) -> View:
    paths = [Path(name).expanduser().absolute() for name in names]
    for path in paths:
        if not path.exists():
            raise UsageError(f"Cannot mount {path} in the sandbox: it does not exist.")
    return {form: Access.READ for path in paths for form in (path, path.resolve())}


def _not_for_everyone(folder: Path, depth: int) -> Iterator[Path]:
    """The files that not everyone may read, such as /etc/shadow, which root otherwise would."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                continue
            if not entry.stat().st_mode & stat.S_IROTH:
                if _has_content(entry):  # each cover costs time on every command
                    yield Path(entry)
            elif depth > 1 and entry.is_dir():
                yield from _not_for_everyone(Path(entry), depth - 1)


def _has_content(entry: os.DirEntry[str]) -> bool:
    if not os.access(entry, os.R_OK):
        return False
    return any(Path(entry).iterdir()) if entry.is_dir() else entry.stat().st_size > 0
