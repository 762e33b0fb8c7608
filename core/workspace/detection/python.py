"""Python projects and uv's workspaces: their own test command, and their configured linters."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from prefect_gitea.workspace.detection import make
from prefect_gitea.workspace.detection.folder import (
    FOREIGN,
    Folder,
    Part,
    table,
    texts,
    with_members,
)
from prefect_gitea.workspace.detection.python_install import (
    PROJECT,
    declared,
    has_manifest,
    package_names,
    python_setup,
    uses_uv,
)
from prefect_gitea.workspace.recipe import CheckSpec

_SIGNS = (PROJECT, "setup.py", "requirements.txt", "Pipfile", "manage.py")
_PYTEST_FILE = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test)\.py$")
_UNITTEST_FILE = re.compile(r"(?:^|/)test[^/]*\.py$")
_RUNS_PYTHON = re.compile(r"\b(?:py\.?test|python[\d.]*|manage\.py|coverage)\b")
_LINTERS = {
    # The program: its arguments, and its own config files.
    "ruff": ("check .", ("ruff.toml", ".ruff.toml")),
    "flake8": ("--extend-exclude=.venv", (".flake8",)),
    "black": ("--check .", ()),
    "isort": ("--check .", (".isort.cfg",)),
    "mypy": ("", ("mypy.ini", ".mypy.ini")),
}
_PROGRAMS = re.compile(rf"(?<![\w.-])(pytest|coverage|{'|'.join(_LINTERS)})(?![\w.-])")
_HOOKS = ".pre-commit-config.yaml"


@dataclass(frozen=True)
class _Command:
    name: str
    line: str
    """As it is typed with the virtual environment active."""
    text: str = ""
    """What it runs in turn."""
    folder: str = "."
    env: dict[str, str] = field(default_factory=dict)
    installs: tuple[str, ...] = ()
    """Arguments for pip."""


def python_parts(root: Folder, has_venv: Callable[[Folder], bool]) -> Iterator[Part]:
    """`has_venv` tells whether a project's folder will have a `.venv`."""
    folders = [each for each in root.projects(*_SIGNS) if root.holds(each) and has_manifest(each)]
    folders = [each for each in folders if _is_project(each, alone=not has_manifest(root))]
    found = list(with_members([root, *folders], _members))
    everyone = [each for folder, members in found for each in (folder, *members)]
    for folder, members in found:
        commands = {each.path: _commands(each, everyone) for each in (folder, *members)}
        used = [each for tests, linters in commands.values() for each in (*tests, *linters)]
        if not (used or has_manifest(folder)):
            continue
        programs = {name for each in used for name in _PROGRAMS.findall(f"{each.line} {each.text}")}
        known = frozenset().union(*map(declared, (folder, *members)))
        pins = [pin for name in sorted(programs - known) if (pin := _pinned_by_hook(root, name))]
        more = [*(each for command in used for each in command.installs), *pins]
        setup = python_setup(folder, members, programs, more)
        venv = folder if folder.path != "." and setup and has_venv(folder) else None
        for each in (folder, *members):
            tests, linters = ([_check(each, c, venv) for c in kind] for kind in commands[each.path])
            part = Part(each, "python", tests=tests, linters=linters, needs=declared(each))
            if each is folder:
                # `uv run` would install before it runs, and a check has no network.
                yield replace(part, setup=setup, env={"UV_NO_SYNC": "1"} if uses_uv(each) else {})
            else:
                name = package_names(texts(table(each.toml(PROJECT), "project").get("name")))
                yield replace(part, workspace=folder.path, name="".join(name))


def _is_project(folder: Folder, alone: bool) -> bool:
    """Unless it is `alone`, a mere list of requirements needs tests or `manage.py` beside it."""
    project = folder.toml(PROJECT)
    if "project" in project or table(project, "tool").keys() & {"poetry", "uv"}:
        return True
    if folder.has("__init__.py"):
        return False
    if alone:
        return any(path.endswith(".py") for path in folder.paths)
    return folder.has("manage.py") or any(map(_PYTEST_FILE.search, folder.paths))


def _members(folder: Folder) -> list[Folder]:
    workspace = table(folder.toml(PROJECT), "tool", "uv", "workspace")
    left_out = [f"!{glob}" for glob in texts(workspace.get("exclude"))]
    return folder.members(PROJECT, [*texts(workspace.get("members")), *left_out])


def _commands(folder: Folder, everyone: Sequence[Folder]) -> tuple[list[_Command], list[_Command]]:
    """Return the tests and the linters of a project, without the projects inside it."""
    inner = tuple(
        each.prefix.removeprefix(folder.prefix) for each in everyone if folder.holds(each)
    )
    own = [path for path in folder.paths if path.endswith(".py") and not path.startswith(inner)]
    own = sorted(path for path in own if not FOREIGN.search(path))
    is_project = has_manifest(folder) or folder.has("setup.cfg")
    tests = _tests(folder, own, inner)
    if not (is_project and (own or inner)):
        return tests, []
    targets = filter(None, (make.find_target(folder, names) for names in make.LINTERS if own))
    linters = [_Command(each.command, each.command, each.text) for each in targets]
    ran = set(_PROGRAMS.findall(" ".join(each.text for each in (*tests, *linters))))
    linters += [each for each in _linters(folder, own) if each.line.split()[0] not in ran]
    return tests, [*linters, *_migrations(folder, own)]


def _tests(folder: Folder, own: Sequence[str], inner: Sequence[str]) -> list[_Command]:
    if not any(_UNITTEST_FILE.search(path) or _PYTEST_FILE.search(path) for path in own):
        return []
    target = make.find_target(folder, make.TESTS)
    if target and _RUNS_PYTHON.search(target.text):
        return [_Command(target.command, target.command, target.text)]
    if tox := _tox(folder):
        return [tox]
    if folder.has("runtests.py"):
        return [_Command("runtests.py", "python3 runtests.py")]
    settings = folder.read("pytest.ini", PROJECT, "setup.cfg", "tox.ini")
    for_pytest = "DJANGO_SETTINGS_MODULE" in settings or (
        "pytest-django" in declared(folder) and folder.has("conftest.py", "tests/conftest.py")
    )
    if (django := _django(folder, own)) and not for_pytest:
        return [_Command("manage.py test", "python3 manage.py test", folder=django)]
    if not (for_pytest or any(map(_PYTEST_FILE.search, own))):
        return []
    ignored = [f"--ignore={path.rstrip('/')}" for path in inner]
    # Unlike `pytest`, `python -m pytest` lets tests in a folder import the modules at the root.
    return [_Command("pytest", shlex.join(["python3", "-m", "pytest", "-q", *ignored]))]


def _django(folder: Folder, own: Sequence[str]) -> str | None:
    """Return the folder of Django's `manage.py`, if it is this one or directly in it."""
    found = sorted((p for p in own if re.fullmatch(r"([^/]+/)?manage\.py", p)), key=len)
    found = [path for path in found if "django" in folder.read(path).lower()]
    return (posixpath.dirname(found[0]) or ".") if found else None


def _migrations(folder: Folder, own: Sequence[str]) -> list[_Command]:
    if not ((django := _django(folder, own)) and any("/migrations/0" in path for path in own)):
        return []
    line = "python3 manage.py makemigrations --check --dry-run"
    return [_Command("makemigrations", line, folder=django)]


def _tox(folder: Folder) -> _Command | None:
    """Read what tox would run by default. tox itself would install anew, which needs a network."""
    section = table(folder.ini("tox.ini"), "testenv")

    def lines(key: str) -> list[str]:
        text = re.sub(r"\{posargs(?::([^{}]*))?\}|\[\]", lambda m: m[1] or "", section.get(key, ""))
        text = re.sub(r"\{env_?python\}", "python3", re.sub(r"\{tox(?:inidir|_root)\}", ".", text))
        listed = (
            re.sub(r" #.*", "", line).strip() for line in text.replace("\\\n", "").split("\n")
        )
        # A line such as `py39: mock` is for some environments only.
        return [line for line in listed if line and not re.match(r"[\w!{},.-]+: ", line)]

    commands = lines("commands")
    if not commands or {"changedir", "change_dir"} & section.keys():
        return None
    if any(re.search(r"[{}<>|;&$*]|^[-!]|\bpip\b", line) for line in commands):
        return None
    pairs = (line.partition("=") for line in (*lines("setenv"), *lines("set_env")))
    env = {n.strip(): v.strip() for n, _, v in pairs if n.strip().isidentifier() and "{" not in v}
    needs = [line for line in lines("deps") if "{" not in line]
    files = [f"-r {shlex.quote(line[2:].strip())}" for line in needs if line.startswith("-r")]
    packages = shlex.join(line for line in needs if line[0].isalnum())
    return _Command("tox", " && ".join(commands), env=env, installs=(*files, packages))


def _linters(folder: Folder, own: Sequence[str]) -> Iterator[_Command]:
    tools = table(folder.toml(PROJECT), "tool")
    sections = {*tools, *folder.ini("setup.cfg"), *(folder.ini("tox.ini").keys() & {"flake8"})}
    for program, (arguments, files) in _LINTERS.items():
        if not (program in sections or folder.has(*files)):
            continue
        if program == "flake8" and program in tools and not folder.has(*files):
            continue  # It does not read pyproject.toml.
        if program == "mypy":
            if not own:
                continue
            ini = (table(folder.ini(name), "mypy") for name in (*files, "setup.cfg"))
            named = {"files", "packages", "modules"} & set(table(tools, "mypy")).union(*ini)
            arguments = "" if named else "src" if any(p.startswith("src/") for p in own) else "."
        yield _Command(program, f"{program} {arguments}".strip())
        if program == "ruff" and _formats_with_ruff(folder):
            yield _Command("ruff format", "ruff format --check .")


def _formats_with_ruff(folder: Folder) -> bool:
    said = folder.read(PROJECT, "ruff.toml", ".ruff.toml", "Makefile") + folder.tree.read(_HOOKS)
    return bool(re.search(r"ruff[ .-]format|^\[format\]", said, re.MULTILINE))


def _pinned_by_hook(root: Folder, program: str) -> str | None:
    """Return the requirement for the version of a linter that pre-commit runs."""
    repositories = root.yaml(_HOOKS).get("repos")
    for hook in map(table, repositories if isinstance(repositories, list) else ()):
        address, revision = ("".join(texts(hook.get(key))) for key in ("repo", "rev"))
        is_own = re.search(rf"/(?:mirrors-)?{program}(?:-pre-commit(?:-mirror)?|\.git)?$", address)
        if is_own and (version := re.fullmatch(r"v?(\d+(?:\.\d+)+)", revision)):
            return f"{program}=={version[1]}"
    return None


def _check(folder: Folder, command: _Command, venv: Folder | None) -> CheckSpec:
    """`venv` is the folder with the project's `.venv`, unless that is on every command's PATH."""
    place, line = folder.below(command.folder), command.line
    if venv:
        programs = posixpath.relpath(f"{venv.prefix}.venv/bin", place.path)
        is_plain = "&&" not in line and (line.startswith("python3 ") or _PROGRAMS.match(line))
        line = f"{programs}/{line}" if is_plain else f". {programs}/activate && {line}"
    return place.check(command.name, line, env=command.env)
