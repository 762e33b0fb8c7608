"""The targets of a Makefile that can serve as checks."""

import re
from dataclasses import dataclass

from prefect_gitea.workspace.detection.folder import Folder

TESTS = ("test", "tests", "check")
LINTERS = (("lint",), ("typecheck", "type-check", "mypy"))

_RULE = re.compile(r"^([\w.%/ -]+)::?(?![:=])(.*)\n((?:(?:\t.*|#.*|)\n)*)", re.MULTILINE)
_VARIABLE = re.compile(r"^(?:export +)?(\w+) *[:?+]*= *(.*)", re.MULTILINE)
_UNFIT = re.compile(
    r"""\b(?: docker | podman | sudo | tox | nox | pre-commit | uvx | pipx | deploy | publish
    | (?:pip3?|poetry|pdm|pipenv|p?npm|yarn|bun|go|cargo) \s+ (?:install|ci) | uv \s+ sync )\b
    | --fix\b | --write\b | --watch
    | ^\t[@-]?(?:\S+\ run\ |\S*/)?(?:black|isort|ruff\ format)\b(?!.*--(?:check|diff))""",
    re.VERBOSE | re.MULTILINE,
)
"""It needs a container or the network, does not end, or mends what it should report."""


@dataclass(frozen=True)
class Target:
    command: str
    text: str
    """Its lines, with those of the targets and the variables that it uses."""


def find_target(folder: Folder, names: tuple[str, ...]) -> Target | None:
    """Return the first of these targets that can run in the sandbox."""
    file = next(filter(folder.has, ("GNUmakefile", "makefile", "Makefile")), "")
    source = folder.read(file).replace("\\\n", " ") + "\n"
    rules: dict[str, list[tuple[str, str]]] = {}
    for targets, needs, lines in _RULE.findall(source):
        for target in targets.split():
            rules.setdefault(target, []).append((needs.partition("#")[0], lines))
    variables = dict(_VARIABLE.findall(source))
    for name in filter(rules.__contains__, names):
        if not _UNFIT.search(text := _text(name, rules, variables)):
            return Target(f"make {name}", text)
    return None


def _text(name: str, rules: dict[str, list[tuple[str, str]]], variables: dict[str, str]) -> str:
    found, seen, waiting = list[str](), set[str](), [name]
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        for needs, lines in rules.get(name, ()):
            found.append(re.sub(r"(?m)^\t?#.*", "", f"\t{needs.partition(';')[2]}\n{lines}"))
            called = re.findall(r"(?:\bmake|\bMAKE[)}]) +(.*)", lines)
            waiting += " ".join([needs, *called]).split()
    return re.sub(r"\$[({](\w+)[)}]", lambda use: variables.get(use[1], ""), "\n".join(found))
