"""What a command inherits: its variables, its HOME, and the toolchains on its PATH.

They come from an allow-list, because no rule can tell every secret by its name. Within the listed
families, a name that suggests a secret is still left out.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from prefect_gitea.safety.screen import SECRET_NAME, credentials
from prefect_gitea.settings import Settings

_ALLOWED = re.compile(
    r"""PATH | USER | LOGNAME | SHELL | TZ | LANG | LANGUAGE | LC_\w+ | SOURCE_DATE_EPOCH
    | (HTTPS?|ALL|NO)_PROXY | \w*SSL_CERT_(FILE|DIR) | \w+_CA_(BUNDLE|CERTS) | GIT_SSL_CAINFO
    | CC | CXX | (C|CPP|CXX|LD|MAKE)FLAGS | CPATH | (LD_|DYLD_)?LIBRARY_PATH | PKG_CONFIG_PATH
    | CMAKE_\w+ | SDKROOT | DEVELOPER_DIR
    | VIRTUAL_ENV | PYTHON(PATH|UTF8|UNBUFFERED) | (PIP|UV|PYENV|CONDA)_\w+
    | NODE_(ENV|PATH|OPTIONS) | (NPM_CONFIG|YARN|COREPACK|NVM)_\w+ | VOLTA_HOME
    | GO(ROOT|PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|INSECURE|FLAGS|TOOLCHAIN|OS|ARCH) | CGO_\w+
    | (RUST|RUSTUP|CARGO)_\w+ | RUSTFLAGS | JAVA_HOME | (MAVEN|GRADLE)_(HOME|OPTS) | ANDROID_HOME
    | DOTNET_\w+ | RBENV_\w+ | GEM_PATH | ASDF_\w+ | MISE_DATA_DIR""",
    re.VERBOSE | re.IGNORECASE,
)
# These name a folder that the tool writes to. Unset, it uses one in the run's HOME.
_WRITTEN = re.compile(r"\w+_CACHE(_DIR|_FOLDER)?|CARGO_(HOME|TARGET_DIR)", re.IGNORECASE)
# These would send a clone's installs into the environment that the agent itself runs in.
_ACTIVE_ENVIRONMENT = ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT", "UV_SYSTEM_PYTHON")
LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]*@")
# A project's tests may read any variable, so none is set that a missing terminal makes needless.
_UNATTENDED = {
    "CI": "true",
    "GIT_OPTIONAL_LOCKS": "0",
    # Bytecode is stale after an edit of the same size within one second, and it is litter.
    "PYTHONDONTWRITEBYTECODE": "1",
}
TOOLCHAIN_HOMES = {
    "RUSTUP_HOME": ".rustup",
    "PYENV_ROOT": ".pyenv",
    "RBENV_ROOT": ".rbenv",
    "ASDF_DATA_DIR": ".asdf",
    "VOLTA_HOME": ".volta",
    "MISE_DATA_DIR": ".local/share/mise",
}
"""Version managers look for these under HOME, which is no longer the user's."""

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


def environment(
    root: Path, home: Path, settings: Settings, *, setup: bool, installed: bool = False
) -> dict[str, str]:
    """Build the variables of a command in `root`. A clone lies beside its run's HOME.

    In a clone, or with dependencies that are `installed`, the project's own programs come first.
    """
    ours = credentials(settings)
    inherited = {
        name: LOGIN_IN_URL.sub("", value)
        for name, value in os.environ.items()
        if _ALLOWED.fullmatch(name) and not (SECRET_NAME.search(name) or _WRITTEN.fullmatch(name))
    }
    inherited = {n: v for n, v in inherited.items() if not any(secret in v for secret in ours)}
    managers = {
        name: str(Path.home() / folder)
        for name, folder in TOOLCHAIN_HOMES.items()
        if (Path.home() / folder).is_dir()
    }
    folders = [os.getenv("PATH", os.defpath), home / ".local/bin"]
    if installed or root.parent == home.parent:
        folders = [root / ".venv/bin", root / "node_modules/.bin", *reversed(folders)]
    if root.parent == home.parent:
        inherited = {n: v for n, v in inherited.items() if n not in _ACTIVE_ENVIRONMENT}
    path = os.pathsep.join(map(str, folders))
    names = (*settings.pass_env, *(settings.setup_env if setup else ()))
    passed = {name: os.environ[name] for name in names if name in os.environ}
    # Go's module cache is otherwise read-only, and the run's HOME could not be removed.
    inherited["GOFLAGS"] = f"-modcacherw {inherited.get('GOFLAGS', '')}".strip()
    return managers | inherited | _UNATTENDED | {"HOME": str(home), "PATH": path} | passed


def prepare_home(home: Path, settings: Settings) -> None:
    """Make the run's HOME. One that exists is left alone: commands may have put links in it."""
    if home.exists():
        return
    home.mkdir(mode=0o700, parents=True)
    user = Path.home()
    for packages in user.glob(".local/lib/python*/site-packages"):
        (own := home / packages.relative_to(user)).mkdir(parents=True)
        (own / "user.pth").write_text(f"import site; site.addsitedir({str(packages)!r})\n")
    shared = [Path(name).expanduser() for name in (*settings.mounts, *settings.setup_mounts)]
    for path in sorted({*shared, user / ".tool-versions"}):
        if user in path.parents and path.exists() and not set(shared) & set(path.parents):
            link = home / path.relative_to(user)
            if not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)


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
    """Return the agent's PATH, without folders in which a command may have put a program."""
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
    """Yield the path, and each one that it leads to."""
    for _ in range(_MAX_LINKS):
        yield path
        try:
            path = Path(os.path.normpath(path.parent / path.readlink()))
        except OSError:
            return
