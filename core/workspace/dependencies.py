"""A project's manifests, and the set-up that they call for.

Each command can run again over its own result, and then follows a change to a manifest. That is
why none insists on a frozen lock file: the model has no network with which to update one.
"""

import re
import shlex
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect_gitea.workspace.store import remove
from prefect_gitea.workspace.tree import Tree

_MANIFEST = re.compile(
    r"""(?:^|/)(?: pyproject\.toml | setup\.(?:py|cfg) | [^/]*requirements[^/]*\.txt
    | requirements/[^/]*\.txt | package\.json | pnpm-workspace\.yaml | go\.(?:mod|work)
    | Cargo\.toml | pom\.xml | build\.gradle[^/]* | Gemfile | composer\.json )$""",
    re.VERBOSE,
)
_LOCK_FILE = re.compile(
    r"""(?:^|/)(?: [^/]*\.lockb? | package-lock\.json | npm-shrinkwrap\.json | pnpm-lock\.yaml
    | go\.sum | constraints[^/]*\.txt | \.(?:python|node)-version | \.tool-versions
    | \.npmrc | \.yarnrc\.yml | uv\.toml | rust-toolchain(?:\.toml)? )$""",
    re.VERBOSE,
)

_NAMED = re.compile(r'"packageManager"\s*:\s*"(npm|pnpm|yarn|bun)@(\d+(?:\.\d+)*(?:-[\w.]+)?)')
_PNPM_FOR_LOCK_FORMAT = {"5": "7", "6": "8"}
_YARN_FOR_LOCK_FORMAT = {"4": "2", "5": "3", "6": "3"}

PYTEST_FILE = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test)\.py$")
_FOR_TESTS = ("test", "tests", "testing")
_FOR_DEVELOPERS = ("dev", "develop", "development")
_REQUIREMENTS = re.compile(
    r"requirements(?:[-_./](\w+))?\.txt|(\w+)[-_/]requirements\.txt", re.IGNORECASE
)
_FOR_RUNNING = ("", "base")
_VENV = "python3 -m venv .venv"
_PIP = ".venv/bin/python -m pip install -q"
_UV_PIP = "uv pip install -q --python .venv"

_FETCHES = {"go.mod": "go mod download", "Cargo.toml": "cargo fetch"}


def is_manifest(path: str) -> bool:
    return bool(_MANIFEST.search(path))


def names_dependencies(path: str) -> bool:
    return is_manifest(path) or is_lock_file(path)


def is_lock_file(path: str) -> bool:
    """Tell whether the file pins dependencies or a toolchain, or says where they are."""
    return bool(_LOCK_FILE.search(path))


def package_manager(paths: Collection[str], read: Callable[[str], str]) -> tuple[str, str]:
    """Return its name and version: those in `package.json`, or else the lock file's."""
    if named := _NAMED.search(read("package.json")):
        return named[1], named[2]
    if "pnpm-lock.yaml" in paths or "pnpm-workspace.yaml" in paths:
        form = re.search(r"lockfileVersion: *['\"]?(\d+)", read("pnpm-lock.yaml"))
        return "pnpm", _PNPM_FOR_LOCK_FORMAT.get(form[1] if form else "", "10")
    if "yarn.lock" in paths:
        form = re.search(r"^__metadata:\s+version: (\d+)", read("yarn.lock"), re.MULTILINE)
        return "yarn", _YARN_FOR_LOCK_FORMAT.get(form[1], "4") if form else "1"
    return ("bun", "1") if "bun.lock" in paths or "bun.lockb" in paths else ("npm", "")


def node_setup(paths: Collection[str], read: Callable[[str], str]) -> list[str]:
    """List the install commands. Any manager but npm is first put into the run's HOME."""
    if "package.json" not in paths:
        return []
    package, version = package_manager(paths, read)
    match package:
        case "npm":
            locked = "package-lock.json" in paths or "npm-shrinkwrap.json" in paths
            unlocked = "" if locked else " --no-package-lock"
            return [f"npm install --include=dev --no-audit --no-fund{unlocked}"]
        case "pnpm":
            install = "pnpm install --no-frozen-lockfile --config.confirmModulesPurge=false"
        case "yarn" if version.split(".")[0] != "1":
            package, install = "@yarnpkg/cli-dist", "yarn install --no-immutable"
        case _:
            install = f"{package} install"
    return [f"npm install --global --prefix ~/.local {package}@{version}", install]


@dataclass(frozen=True)
class _Needs:
    """Where a project lists what its tests need."""

    extras: list[str]
    groups: list[str]
    files: list[str]

    @property
    def flags(self) -> str:
        """As uv takes them."""
        named = (("extra", self.extras), ("group", self.groups))
        return "".join(f" --{flag} {name}" for flag, names in named for name in names)


def python_setup(paths: Collection[str], read: Callable[[str], str]) -> list[str]:
    project = _toml(read("pyproject.toml"))
    needs = _needs(paths, read, project)
    pytest = any(map(PYTEST_FILE.search, paths))
    poetry = "poetry" in _table(project, "tool")
    described = "project" in project
    builds = "setup.py" in paths or (described and "build-system" in project)
    builds |= described and any(path.startswith("src/") for path in paths)
    files = [f"-r {shlex.quote(file)}" for file in needs.files]
    if project and "uv.lock" in paths:
        commands, pip = [_tool("uv"), f"uv sync -q{needs.flags}"], _UV_PIP
        files = [] if needs.flags else files
    elif poetry:
        root = "" if "build-system" in project else " --no-root"
        extras = "".join(f" --extras {name}" for name in needs.extras)
        install = f"POETRY_VIRTUALENVS_IN_PROJECT=true poetry install{root}{extras}"
        commands, pip, files = [_tool("poetry"), _VENV, install], _PIP, []
    elif builds:
        commands, pip = [_VENV], _PIP
        if needs.groups:
            commands.append(f"{_PIP} 'pip>=25.1'")  # the first that reads dependency groups
        target = shlex.quote(f".[{','.join(needs.extras)}]" if needs.extras else ".")
        files.append(f"-e {target}{''.join(f' --group {name}' for name in needs.groups)}")
    elif described or needs.groups:
        # An application that is no package. pip cannot install its dependencies alone.
        commands, pip = [_tool("uv"), "uv venv -q --allow-existing"], _UV_PIP
        files.append(f"-r pyproject.toml{needs.flags}")
    elif files or (pytest and {"pyproject.toml", "setup.cfg"} & set(paths)):
        commands, pip = [_VENV], _PIP
    else:
        return []
    # One call each, because pip takes a file with hashes only alone.
    return [*commands, *(f"{pip} {each}" for each in (*files, *["pytest"] * pytest))]


def remove_unfinished_venv(root: Path) -> None:
    """Remove a virtual environment whose set-up failed.

    Without pytest, which is installed last, it would only hide the machine's own Python.
    """
    if not (root / ".venv/bin/pytest").exists():
        remove(root / ".venv")


def _needs(paths: Collection[str], read: Callable[[str], str], project: dict[str, Any]) -> _Needs:
    """Find the lists that are named for tests, or without any, those for developers."""
    extras = {*_table(project, "project", "optional-dependencies")}
    extras.update(_table(project, "tool", "poetry", "extras"))
    for text in (read("setup.py"), read("setup.cfg")):
        after = text.lower().partition("extras")[2]
        extras.update(re.findall(r"(\w+)['\"]?\]? *[:=]", after))
    groups = _table(project, "dependency-groups")
    found = filter(None, map(_REQUIREMENTS.fullmatch, sorted(paths)))
    files = {match[0]: (match[1] or match[2] or "").lower() for match in found}
    named = {*extras, *groups, *files.values()}
    wanted = _FOR_TESTS if named.intersection(_FOR_TESTS) else _FOR_DEVELOPERS
    return _Needs(
        extras=[name for name in wanted if name in extras],
        groups=[name for name in wanted if name in groups],
        files=[file for name in (*_FOR_RUNNING, *wanted) for file in files if files[file] == name],
    )


def _tool(name: str) -> str:
    """Build the command that puts a tool from PyPI into the run's HOME, if it is missing."""
    return (
        f"(command -v {name} >/dev/null || (python3 -m venv ~/.{name}"
        f" && ~/.{name}/bin/pip install -q {name} && mkdir -p ~/.local/bin"
        f" && ln -s ~/.{name}/bin/{name} ~/.local/bin))"
    )


def _toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        return {"project": {}, "build-system": {}}  # pip says better what is wrong with it


def _table(table: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def detect_setup(tree: Tree) -> str | None:
    """Build the command that installs what the tree needs. None without a manifest."""
    paths, read = tree.paths, tree.read
    commands = [*python_setup(paths, read), *node_setup(paths, read)]
    commands += [command for manifest, command in _FETCHES.items() if manifest in paths]
    return " && ".join(commands) or None
