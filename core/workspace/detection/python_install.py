"""The commands that install a Python project into its `.venv`, with its own package manager.

Each can run again over its own result, and then follows a change to a manifest. That is why none
insists on a frozen lock file: the model has no network with which to update one.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from prefect_gitea.workspace.dependencies import python_tool
from prefect_gitea.workspace.detection.folder import Folder, table, texts

PROJECT = "pyproject.toml"
_FOR_RUNNING = ("", "base")
_FOR_TESTS = ("test", "tests", "testing")
_FOR_DEVELOPERS = ("dev", "develop", "development")
_FOR_CHECKS = (*_FOR_TESTS, *_FOR_DEVELOPERS)
_REQUIREMENTS = re.compile(
    r"requirements(?:[-_./](\w+))?\.txt|(\w+)[-_/]requirements\.txt", re.IGNORECASE
)
_VENV = "python3 -m venv .venv"
_PIP = ".venv/bin/python -m pip install -q"
_UV_PIP = "uv pip install -q --python .venv"
_LAST_POETRY_1 = "1.8.5"


@dataclass(frozen=True)
class _List:
    """A named list of dependencies."""

    kind: str
    """`extra`, `group`, `poetry` for a group of Poetry's, `file`, or `hatch`."""
    name: str
    entries: tuple[str, ...] = ()
    file: str = ""


def package_names(requirements: Iterable[str]) -> frozenset[str]:
    """Return the names that these requirements start with, as PyPI compares them."""
    found = filter(None, (re.match(r"\s*(\w[\w.-]*)", each) for each in requirements))
    return frozenset(re.sub(r"[-_.]+", "-", name[1]).lower() for name in found)


def declared(folder: Folder) -> frozenset[str]:
    """List every package that the folder's manifests name."""
    project = folder.toml(PROJECT)
    return package_names(
        [
            *texts(table(project, "project").get("dependencies")),
            *table(project, "tool", "poetry", "dependencies"),
            *table(project, "tool", "poetry", "dev-dependencies"),
            *texts(table(project, "tool", "uv").get("dev-dependencies")),
            *table(folder.toml("Pipfile"), "dev-packages"),
            *(entry for each in _lists(folder) for entry in each.entries),
        ]
    )


def has_manifest(folder: Folder) -> bool:
    return folder.has(PROJECT, "setup.py", "Pipfile") or any(
        each.kind == "file" for each in _lists(folder)
    )


def uses_uv(folder: Folder) -> bool:
    project = folder.toml(PROJECT)
    own = table(project, "tool", "uv").keys() & {"workspace", "sources", "dev-dependencies"}
    return bool(own or (folder.has(PROJECT) and folder.has("uv.lock")))


def python_setup(
    folder: Folder, members: Sequence[Folder], programs: Collection[str], more: Sequence[str]
) -> list[str]:
    """List the install commands.

    `programs` are what the checks run. The project's own list of each is installed, so that it has
    the project's version. `more` are further arguments for pip, one call each.
    """
    project, own = folder.toml(PROJECT), _wanted(folder, programs)
    wanted = [*own, *(each for member in members for each in _wanted(member, programs))]
    extras, groups, with_groups = (_names(wanted, kind) for kind in ("extra", "group", "poetry"))
    flags = _flags("--extra", extras) + _flags("--group", groups)
    files = [f"-r {shlex.quote(each.file)}" for each in own if each.kind == "file"]
    described, broken = "project" in project, bool(folder.read(PROJECT).strip()) and not project
    builds = folder.has("setup.py") or broken or (described and "build-system" in project)
    builds |= described and any(path.startswith("src/") for path in folder.paths)
    commands, pip = [_VENV], _PIP
    if uses_uv(folder):
        everyone = " --all-packages" if members else ""
        commands, pip = [python_tool("uv"), f"uv sync -q{everyone}{flags}"], _UV_PIP
        files = [] if flags else files
    elif "poetry" in table(project, "tool") or (described and folder.has("poetry.lock")):
        options = "" if "build-system" in project else " --no-root"
        options += _flags("--extras", extras) + _flags("--with", with_groups)
        commands, files = _poetry(folder, options), []
    elif described and folder.has("pdm.lock"):
        # The extra pins PDM's own dependencies, whose new releases have broken it.
        pdm = python_tool("pdm", extra="locked")
        commands, files = [pdm, _VENV, f"pdm install{_flags('-G', extras)}"], []
    elif folder.has("Pipfile"):
        commands, files = [python_tool("pipenv"), _VENV, "pipenv install --dev"], []
    elif builds:
        if groups:
            commands.append(f"{_PIP} 'pip>=25.1'")  # the first that reads dependency groups
        target = shlex.quote(f".[{','.join(extras)}]" if extras else ".")
        files.append(f"-e {target}{_flags('--group', groups)}")
    elif described or groups:
        # An application that is no package. pip cannot install its dependencies alone.
        commands, pip = [python_tool("uv"), "uv venv -q --allow-existing"], _UV_PIP
        files.append(f"-r {PROJECT}{flags}")
    elif not (files or (programs and folder.has(PROJECT, "setup.cfg", "tox.ini")) or more):
        return []
    hatch = [entry for each in own if each.kind == "hatch" for entry in each.entries]
    hatch = [entry for entry in hatch if re.match(r"\w[^{]*$", entry)]
    # One call each, because pip takes a file with hashes only alone.
    calls = (*files, shlex.join(hatch), *more, shlex.join(sorted(programs)))
    return [*commands, *(f"{pip} {each}" for each in calls if each)]


def _poetry(folder: Folder, options: str) -> list[str]:
    """Use the Poetry that wrote the lock file, as another would rewrite all of it."""
    lock = folder.read("poetry.lock")
    wrote = re.search(r"generated by Poetry (\d+\.\d+\.\d+)", lock[:200])
    is_old = bool(lock) and (wrote[1].startswith("1.") if wrote else "@generated" not in lock[:200])
    version = _LAST_POETRY_1 if is_old else wrote[1] if wrote else None
    follow = f"(poetry check -q --lock || poetry lock{' --no-update' * is_old})"
    install = f"POETRY_VIRTUALENVS_IN_PROJECT=true poetry install{options}"
    return [python_tool("poetry", version), _VENV, *[follow] * bool(lock), install]


def _wanted(folder: Folder, programs: Collection[str]) -> list[_List]:
    """Choose the lists named for tests, or else for developers, and one for each other program."""
    lists = _lists(folder)
    names = _FOR_TESTS if any(each.name in _FOR_TESTS for each in lists) else _FOR_DEVELOPERS
    running = [each for each in lists if each.kind == "file" and each.name in _FOR_RUNNING]
    chosen = [*running, *(each for each in lists if each.name in names)]
    for program in sorted(programs):
        having = [each for each in lists if program in package_names(each.entries)]
        if having and not set(having) & set(chosen):
            chosen.append(min(having, key=lambda each: len(each.entries)))
    return chosen


def _lists(folder: Folder) -> list[_List]:
    project = folder.toml(PROJECT)
    tables = (
        ("extra", table(project, "project", "optional-dependencies")),
        ("extra", table(project, "tool", "poetry", "extras")),
        ("group", table(project, "dependency-groups")),
    )
    lists = [
        _List(kind, name, tuple(texts(entries)))
        for kind, named in tables
        for name, entries in named.items()
    ]
    for name, group in table(project, "tool", "poetry", "group").items():
        lists.append(_List("poetry", name, tuple(table(group, "dependencies"))))
    for name, env in table(project, "tool", "hatch", "envs").items():
        entries = tuple(texts(table(env).get("dependencies")))
        lists.append(_List("hatch", "dev" if name == "default" else name, entries))
    for file in ("setup.py", "setup.cfg"):
        after = folder.read(file).lower().partition("extras")[2]
        lists += [_List("extra", name) for name in re.findall(r"\b(\w+)['\"]?\]? *[:=]", after)]
    for found in filter(None, map(_REQUIREMENTS.fullmatch, sorted(folder.paths))):
        name = (found[1] or found[2] or "").lower()
        name = "dev" if name == "local" else name
        is_another_project = "/" in found[0] and found[2] and name not in _FOR_CHECKS
        if not is_another_project:
            lists.append(_List("file", name, tuple(folder.read(found[0]).split("\n")), found[0]))
    return lists


def _names(lists: Iterable[_List], kind: str) -> list[str]:
    return list(dict.fromkeys(each.name for each in lists if each.kind == kind))


def _flags(flag: str, names: Iterable[str]) -> str:
    return "".join(f" {flag} {shlex.quote(name)}" for name in names)
