"""The registries that the operator's package managers are configured with.

Nothing here reads the workspace or a run's HOME, since commands write those.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock

from prefect_gitea.errors import ArgumentError
from prefect_gitea.safety.network import Host
from prefect_gitea.workspace.sandbox.environment import path_outside

_VARIABLE = re.compile(r"(PIP|UV|POETRY|P?NPM|YARN|BUN|COREPACK|CARGO)_.*|GOPROXY", re.IGNORECASE)
_FILES = (
    *("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.config/pip/pip.conf", "~/.pip/pip.conf"),
    *("/etc/uv/uv.toml", "~/.config/uv/uv.toml"),
    *("/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", "~/.npmrc", "~/.config/pnpm/rc"),
    *("~/.yarnrc", "~/.yarnrc.yml", "~/.bunfig.toml"),
    *("~/.cargo/config.toml", "~/.config/go/env"),
)
_NAMING_FILES = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG")
_REGISTRY_KEY = re.compile(r"index|registry|find.links|goproxy|^url$", re.IGNORECASE)
_KEY = re.compile(r"""\s*["']?([^\s="']+?)["']?(?:\s*=|:\s|\s+["'])""")
_URL = re.compile(r"""https?://[^\s,|"'\]]*(?:\][:/][^\s,|"'\]]*)?""")
# A virtual environment gets its pip from one of these wheels, even if its Python has none.
_ASK_PIP = """
import glob, sys, sysconfig
sys.path += glob.glob(sysconfig.get_path("stdlib") + "/ensurepip/_bundled/pip-*.whl")
sys.path += glob.glob(str(sysconfig.get_config_var("WHEEL_PKG_DIR")) + "/pip-*.whl")
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
index = create_command("download").parse_args([])[0].index_url
print(index, "https://" + PyPI.file_storage_domain if index == PyPI.simple_url else "")
"""
_QUESTIONS = (
    ("python3", "-I", "-c", _ASK_PIP),
    ("npm", "config", "get", "registry"),
    ("go", "env", "GOPROXY"),
)
_SECONDS = 30
_asking = Lock()


def configured_registries(root: Path) -> set[Host]:
    """List the registries in the agent's variables, and in the machine's and user's configs."""
    settings = [(name, value) for name, value in os.environ.items() if _VARIABLE.fullmatch(name)]
    named = (value for name, value in settings if name.upper() in _NAMING_FILES)
    for file in [Path(name).expanduser() for name in (*_FILES, *named)]:
        with suppress(OSError):
            if not file.resolve().is_relative_to(root):
                settings += _settings(file.read_text("utf-8-sig", errors="replace"))
    return {host for key, value in settings if _REGISTRY_KEY.search(key) for host in _hosts(value)}


def default_registries(root: Path) -> frozenset[Host]:
    """Ask pip, npm and Go for their registries, which covers the built-in ones."""
    with _asking:
        return _answers(path_outside(root))


@cache
def _answers(path: str) -> frozenset[Host]:
    def ask(question: tuple[str, ...]) -> str:
        with suppress(OSError, subprocess.TimeoutExpired):
            if program := shutil.which(question[0], path=path):
                return subprocess.run(
                    [program, *question[1:]],
                    cwd="/",
                    env=os.environ | {"PATH": path, "NODE_OPTIONS": ""},
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    errors="replace",
                    timeout=_SECONDS,
                    check=False,
                ).stdout
        return ""

    with ThreadPoolExecutor() as pool:
        return frozenset(_hosts(" ".join(pool.map(ask, _QUESTIONS))))


def _settings(text: str) -> Iterator[tuple[str, str]]:
    """Yield each line of an INI, TOML or YAML file, with the key that it belongs to."""
    key = ""
    for line in text.splitlines():
        line = re.sub(r"(^|\s)[#;].*", "", line)
        if (found := _KEY.match(line)) and "://" not in found[1]:
            key = found[1]
        yield key, line


def _hosts(text: str) -> Iterator[Host]:
    for url in _URL.findall(text):
        with suppress(ArgumentError):
            yield Host.parse(url)
