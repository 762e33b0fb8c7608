"""One folder's manifests, and what detection makes of them."""

import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import yaml
from wcmatch import glob

from prefect_gitea.workspace.recipe import CheckSpec
from prefect_gitea.workspace.tree import Tree

DEEPEST = 3
"""How far down a project is looked for. A workspace's members may be deeper."""
FOREIGN = re.compile(
    r"""(?:^|/)(?: \.[^/]+ | [^/]*\{\{[^/]* | (?:example|sample|demo|template|doc|vendor)s?
    | _*fixtures?_* | test_?data | third[-_]?party | node_modules | site-packages )/""",
    re.VERBOSE | re.IGNORECASE,
)
"""A path in a folder whose code is not the repository's own product."""
_FOR_TESTS = re.compile(r"(?:^|/)_*(?:tests?|testing|specs?|e2e|benchmarks?)_*/", re.IGNORECASE)


@dataclass(frozen=True)
class Folder:
    """A file that cannot be parsed is reported with its line, and then counts as empty."""

    tree: Tree
    path: str
    """From the root, which is `.`."""
    report: Callable[[str], None]

    @cached_property
    def prefix(self) -> str:
        return "" if self.path == "." else f"{self.path}/"

    @cached_property
    def paths(self) -> frozenset[str]:
        """All files below it, relative to it."""
        below = (path for path in self.tree.paths if path.startswith(self.prefix))
        return frozenset(path.removeprefix(self.prefix) for path in below)

    def has(self, *names: str) -> bool:
        return any(self.prefix + name in self.tree.paths for name in names)

    def read(self, *names: str) -> str:
        return "\n".join(filter(None, (self.tree.read(self.prefix + name) for name in names)))

    def below(self, path: str) -> "Folder":
        return Folder(self.tree, posixpath.normpath(self.prefix + path), self.report)

    def holds(self, other: "Folder") -> bool:
        return other.path != self.path and other.path.startswith(self.prefix)

    def projects(self, *manifests: str) -> list["Folder"]:
        """List the folders at or below this one that have such a manifest, outermost first."""
        return [
            folder
            for folder in self._with(manifests)
            if folder.prefix.count("/") <= DEEPEST
            and not (FOREIGN.search(folder.prefix) or _FOR_TESTS.search(folder.prefix))
        ]

    def members(self, manifest: str, globs: Iterable[str]) -> list["Folder"]:
        """List a workspace's folders, which `globs` name and a `!glob` takes out."""
        tidy = [re.sub(r"^(!?)\./", r"\1", each.strip()).rstrip("/") for each in globs]
        flags = glob.GLOBSTAR | glob.NEGATE
        return [
            folder
            for folder in self._with([manifest])
            if self.holds(folder) and "/node_modules/" not in f"/{folder.prefix}"
            if glob.globmatch(folder.path.removeprefix(self.prefix), tidy, flags=flags, limit=0)
        ]

    def _with(self, manifests: Sequence[str]) -> list["Folder"]:
        found = {p.rpartition("/")[0] for p in self.paths if p.rpartition("/")[2] in manifests}
        ordered = sorted(found, key=lambda path: (bool(path), path.count("/"), path))
        return [self.below(path or ".") for path in ordered]

    def toml(self, name: str) -> dict[str, Any]:
        return self._parsed(name, tomllib.loads)

    def json(self, name: str) -> dict[str, Any]:
        return self._parsed(name, json.loads)

    def yaml(self, name: str) -> dict[str, Any]:
        return self._parsed(name, yaml.safe_load)

    def ini(self, name: str) -> dict[str, Any]:
        return self._parsed(name, _ini)

    def _parsed(self, name: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        if not (text := self.read(name)).strip():
            return {}
        try:
            return table(parse(text))
        except (ValueError, RecursionError, yaml.YAMLError, configparser.Error) as error:
            line, cause = _fault(error, text)
            self.report(f"{self.prefix}{name}:{line}: {cause}. The file cannot be read.")
            return {}

    def check(self, name: str, command: str, **more: Any) -> CheckSpec:
        name = name if self.path == "." else f"{self.path}: {name}"
        return CheckSpec(name=name, command=command, folder=self.path, **more)


@dataclass(frozen=True)
class Part:
    """A project in one language, or a member of a workspace."""

    folder: Folder
    language: str
    setup: Sequence[str] = ()
    """The commands that install it, in its folder."""
    tests: Sequence[CheckSpec] = ()
    linters: Sequence[CheckSpec] = ()
    env: dict[str, str] = field(default_factory=dict)
    workspace: str | None = None
    """The folder of the workspace that it is a member of."""
    name: str = ""
    needs: frozenset[str] = frozenset()
    """The names of the packages that it depends on."""


def with_members(
    folders: Iterable[Folder], members_of: Callable[[Folder], list[Folder]]
) -> Iterator[tuple[Folder, list[Folder]]]:
    """Yield each folder that is in no workspace above it, with the members of its own."""
    taken: set[str] = set()
    for folder in folders:
        if folder.path not in taken:
            members = members_of(folder)
            taken.update(member.path for member in members)
            yield folder, members


def table(value: Any, *keys: str) -> dict[str, Any]:
    """Return the table under these keys. It is empty if something else is there."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def texts(value: Any) -> list[str]:
    """Return the strings of a list, or the one string."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str)]


def _ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=False)
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections()}


def _fault(error: Exception, text: str) -> tuple[int, str]:
    """Return a parser's error as its line and its cause."""
    match error:
        case json.JSONDecodeError():
            return error.lineno, error.msg
        case yaml.MarkedYAMLError(problem_mark=mark) if mark:
            return mark.line + 1, str(error.problem)
        case configparser.MissingSectionHeaderError():
            return error.lineno, "Expected a [section]"
        case configparser.ParsingError():
            return error.errors[0][0], "Expected NAME = VALUE"
        case tomllib.TOMLDecodeError():
            cause, _, place = str(error).rpartition(" (at ")
            line = re.match(r"line (\d+)", place)
            return int(line[1]) if line else text.rstrip().count("\n") + 1, cause
    return 1, str(error).partition("\n")[0]
