"""Which files name a project's dependencies, and how its package manager is installed."""

import re
import shlex
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.store import remove

_MANIFEST = re.compile(
    r"""(?:^|/)(?: pyproject\.toml | setup\.(?:py|cfg) | [^/]*requirements[^/]*\.txt
    | requirements/[^/]*\.txt | package\.json | pnpm-workspace\.yaml | go\.(?:mod|work)
    | Cargo\.toml | pom\.xml | build\.gradle[^/]* | Gemfile | Pipfile | composer\.json )$""",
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
    # A manager's install script puts its program in place, and npm 12 runs none unasked.
    fetch = f"npm install --global --prefix ~/.local --allow-scripts={package} {package}@{version}"
    return [fetch, install]


def python_tool(name: str, version: str | None = None, extra: str = "") -> str:
    """Build the command that puts a tool from PyPI into the run's HOME, unless one works."""
    found = f"test -e ~/.local/bin/{name}" if version else f"{name} --version >/dev/null 2>&1"
    wanted = shlex.quote(name + f"[{extra}]" * bool(extra) + f"=={version}" * bool(version))
    return (
        f"({found} || (python3 -m venv ~/.{name}"
        f" && ~/.{name}/bin/pip install -q {wanted} && mkdir -p ~/.local/bin"
        f" && ln -s ~/.{name}/bin/{name}* ~/.local/bin))"
    )


def python_asked_for(output: str) -> str | None:
    """Return the oldest Python that would do, if pip or uv failed for want of a newer one."""
    asked = re.findall(r"(?:a different Python: \S+ not in '|depends on Python)(\S+)", output)
    if missing := re.search(r"No matching distribution found for [\w.\[\],-]+(\S*)", output):
        with suppress(InvalidSpecifier):
            wanted = SpecifierSet(missing[1])
            ignored = re.findall(r" (\d+(?:\.\d+)*) Requires-Python ([^;\n]+)", output)
            asked += [python for release, python in ignored if release in wanted]
    minors = [int(minor) for each in asked for minor in re.findall(r"[>~=]= ?3\.(\d\d?)\b", each)]
    return f"3.{min(minors)}" if minors else None


def remove_venvs(root: Path) -> None:
    """Remove the virtual environments that a set-up made. Each keeps to its first Python."""
    for path in Git(root).paths("ls-files", "--others", "--directory"):
        if f"/{path}".endswith("/.venv/"):
            remove(root / path)


def remove_unfinished_venv(root: Path) -> None:
    """Remove a virtual environment that a failed set-up left empty.

    It would only hide the machine's own Python.
    """
    found = (root / ".venv").glob("lib/python*/site-packages/*.dist-info")
    if all(path.name.startswith(("pip-", "setuptools-")) for path in found):
        remove(root / ".venv")
