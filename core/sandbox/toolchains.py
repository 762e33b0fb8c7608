"""Which files outside the system folders the programs on PATH need in order to run."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from prefect_gitea.sandbox.environment import TOOLCHAIN_HOMES

SYSTEM = tuple(
    Path("/", name)
    for name in "usr bin sbin lib lib32 lib64 etc opt sys nix gnu snap var/lib/dpkg".split()  # noqa: SIM905
)
# A folder with one of these is one program's installation. Any other folder above a `bin`, such
# as ~/.cargo or ~/.local, may keep a login beside it, so only its _PARTS are shown.
_SIGNS = (
    "pyvenv.cfg",
    "conda-meta",
    "lib/python3*/os.py",
    "include/node",
    "pkg/tool",
    "lib/jvm.cfg",
    "boot/plexus-classworlds*",
    "Cellar",
)
_PARTS = ("bin", "lib", "lib64", "libexec", "include")
LOGINS = ("pip.conf", ".condarc", "condarc", "etc/npmrc", "conf/settings.xml")
"""Where an installation may keep the login of a registry."""
_NAMING_PATHS = (
    *TOOLCHAIN_HOMES,
    "JAVA_HOME",
    "GOROOT",
    "ANDROID_HOME",
    "DOTNET_ROOT",
    "GEM_PATH",
    "PYTHONPATH",
    "NODE_PATH",
    "LD_LIBRARY_PATH",
    "PIP_FIND_LINKS",
    "PIP_CONSTRAINT",
    "PIP_CERT",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
)
_MAX_LINKS = 8
PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
"""The agent's interpreter, outside any virtual environment. Every sandbox shows it."""


def path_outside(workspace: Path | None) -> str:
    """The agent's PATH, without the folders in which a command may have put a program."""
    folders = _paths(os.pathsep.join(os.get_exec_path()))
    trusted = (f for f in folders if not (workspace and f.resolve().is_relative_to(workspace)))
    return os.pathsep.join(map(str, trusted))


def toolchains(env: Mapping[str, str], root: Path) -> set[Path]:
    """Paths to show read-only. None is in the workspace `root`, and none holds it or the home."""
    on_path = _paths(env["PATH"])
    found = {path for name in _NAMING_PATHS for path in _paths(env.get(name, ""))}
    found.add(Path.home() / ".tool-versions")
    programs = [Path(sys.executable), PYTHON]
    folders = {folder for folder in on_path if not folder.is_relative_to(root)}
    for folder in folders:
        with suppress(OSError):
            programs += [] if _in_system(folder) else filter(Path.is_symlink, folder.iterdir())
    for program in filter(_runs, programs):
        for step in takewhile(lambda step: not step.is_relative_to(root), _links(program)):
            if step.parent.name == "bin":
                folders.add(step.parent)
            else:
                found.add(step)
    found.update(path for folder in folders for path in _around(folder))
    # A command can point these links anywhere, so they open nothing but an installation.
    for folder in {root / ".venv/bin", root / "venv/bin", *on_path}:
        for step in _links(folder / "python") if folder.is_relative_to(root) else ():
            if not step.is_relative_to(root) and _is_installation(step.parent.parent):
                found.add(step.parent.parent)
    found = {path for path in found if os.path.exists(path) and not path.is_relative_to(root)}  # noqa: PTH110
    found |= {path.resolve() for path in found}
    private = (root, Path.home().resolve())
    return {
        path
        for path in found
        if not _in_system(path) and not any(p.is_relative_to(path.resolve()) for p in private)
    }


def _paths(value: str) -> list[Path]:
    return [Path(os.path.normpath(part)) for part in value.split(os.pathsep) if part[:1] == "/"]


def _in_system(path: Path) -> bool:
    return any(map(path.is_relative_to, SYSTEM)) and not path.is_relative_to(Path.home())


def _runs(program: Path) -> bool:
    return os.access(program, os.X_OK) and program.is_file()


def _around(folder: Path) -> list[Path]:
    if folder.name not in ("bin", "condabin"):
        return [folder]
    prefix = folder.parent
    return [folder, prefix] if _is_installation(prefix) else [prefix / part for part in _PARTS]


def _is_installation(prefix: Path) -> bool:
    shared = prefix in (Path.home(), Path.home() / ".local")
    with suppress(OSError):
        return not shared and any(any(prefix.glob(sign)) for sign in _SIGNS)
    return False


def _links(path: Path) -> Iterator[Path]:
    """The path, and each one that it leads to."""
    for _ in range(_MAX_LINKS):
        yield path
        try:
            path = Path(os.path.normpath(path.parent / path.readlink()))
        except OSError:
            return
