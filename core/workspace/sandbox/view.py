"""What a sandboxed command sees of the file system. Whatever is not named here is absent.

A checkout's environment names its path: in scripts, in editable installs and on PATH. The sandbox
mounts the copy at that path. Without a sandbox, whatever names the path is pointed at the copy.
"""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import platformdirs

from prefect_gitea.errors import UsageError
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.sandbox.environment import LOGINS, SYSTEM, toolchains
from prefect_gitea.workspace.signing import private_keys

# An editable install is an entry of `sys.path`, or one in the table of a finder of setuptools.
_SITECUSTOMIZE = """\
import importlib.machinery, os, sys

def moved(path, old={old!r}, new={new!r}, state={state!r}):
    real = os.path.realpath(path) + "/"
    inside = real.startswith(old + "/") and not real.startswith(state + "/")
    return new + real[len(old):-1] if inside else path

sys.path[:] = [moved(path) for path in sys.path if path != os.path.dirname(__file__)]
for name, module in list(sys.modules.items()):
    if name.startswith("__editable__") and hasattr(module, "MAPPING"):
        module.MAPPING.update({{key: moved(path) for key, path in module.MAPPING.items()}})
        for paths in getattr(module, "NAMESPACES", {{}}).values():
            paths[:] = map(moved, paths)
shadowed = importlib.machinery.PathFinder.find_spec("sitecustomize")
if shadowed:
    shadowed.loader.exec_module(sys.modules["sitecustomize"])
"""


class Access(Enum):
    HIDDEN = auto()
    READ = auto()
    WRITE = auto()
    OVERLAY = auto()
    """Reads reach the folder itself, and writes its twin in a private copy."""
    SCRATCH = auto()
    """A folder with copies of its files, whose changes are lost when the command ends."""


View = dict[Path, Access | Path]
"""The deepest entry decides. A path as the value is a file shown in the entry's place."""

_USER_LOGINS = (".ssh", ".gnupg", ".aws", ".kube", ".docker", ".netrc", ".git-credentials")


def machine_view(root: Path, state: Path, settings: Settings, env: Mapping[str, str]) -> View:
    """Return the part of the view that stays the same for a whole run."""
    # Commands write the run's HOME, so what they put on its PATH must open nothing.
    found = [name for name in env["PATH"].split(os.pathsep) if name != f"{state}/home/.local/bin"]
    programs = toolchains({**env, "PATH": os.pathsep.join(found)}, root)
    shown = {*SYSTEM, *programs, Path("/etc/resolv.conf").resolve()}
    private = {
        Path.home(),
        *(Path.home() / name for name in _USER_LOGINS),
        *private_keys(root),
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
    """Yield the files that only some may read, such as /etc/shadow, to hide them from root."""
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


@dataclass(frozen=True)
class Origin:
    """The folder `checkout`, whose copy is the folder `copy` in a run's `state`."""

    checkout: Path
    copy: Path
    state: Path

    def in_checkout(self, path: Path) -> Path:
        """Return the original of a path in the copy. Any other path stays as it is."""
        inside = path.is_relative_to(self.copy)
        return self.checkout / path.relative_to(self.copy) if inside else path

    def in_copy(self, path: Path) -> Path:
        """Return the copy of a path in the checkout. Any other path stays as it is."""
        inside = path.is_relative_to(self.checkout) and not path.is_relative_to(self.state)
        return self.copy / path.relative_to(self.checkout) if inside else path

    def repointed(self, text: bytes) -> bytes:
        """Replace the checkout's path in a text with the copy's."""
        old, state = re.escape(bytes(self.checkout)), re.escape(bytes(self.state))
        return re.sub(rb"(?<![\w.-])(?!%b)%b(?![\w.-])" % (state, old), self._new, text)

    def redirected(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Point the variables at the copy, for a command that has no sandbox.

        They also redirect a Python environment that lies outside the checkout and points into it.
        """
        (folder := self.state / "python").mkdir(exist_ok=True)
        paths = {"old": str(self.checkout), "new": str(self.copy), "state": str(self.state)}
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(**paths), "utf-8")
        moved = {n: os.fsdecode(self.repointed(os.fsencode(v))) for n, v in variables.items()}
        search = filter(None, (str(folder), moved.get("PYTHONPATH")))
        return moved | {"PYTHONPATH": os.pathsep.join(search)}

    def _new(self, _: re.Match[bytes]) -> bytes:
        return bytes(self.copy)
