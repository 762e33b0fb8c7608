"""The test runners that a plain command can name: how to get a report, and how to run a part."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from prefect_gitea.verify.results import without_case
from prefect_gitea.workspace.codemap.languages import Sources

Kind = Literal["pytest", "unittest", "go", "cargo", "script"]
MOST_TARGETS = 300
_PREFIX = r"(?:\w+=\S* )*(?:(?:uv|poetry|pdm|pipenv|hatch) run (?:--\S+ )*)?(?:\S*/)?"
_PYTHON = r"python[\d.]* (?:-\S+ )*-m "
_PROGRAMS: dict[Kind, str] = {
    "pytest": rf"(?:{_PYTHON})?py\.?test",
    "unittest": rf"{_PYTHON}unittest(?: discover)?",
    "go": "go test",
    "cargo": "cargo test",
    "script": r"(?:npx |yarn |pnpm (?:exec )?)?(?:jest|vitest(?: run)?|mocha)|node --test",
}
_PACKAGE_SCRIPT = re.compile(r"(npm|pnpm|yarn) (?:run )?test")
_WORD = re.compile(r"""(?:[^\s'"\\;&|<>()`$#]|'[^']*'|"[^"\\`$]*")+""")
_SWITCH = re.compile(r"-[qvxsl]+|-r\w+|-\w?\d+|-.*=.*|-race|-short|--(?:quiet|verbose|exitfirst)")
_SUFFIXES: dict[Kind, str] = {
    "pytest": r"\.py",
    "unittest": r"\.py",
    "go": r"_test\.go",
    "cargo": r"\.rs",
    "script": r"\.[mc]?[jt]sx?",
}
_PAST_FAILURES: dict[Kind, tuple[str, ...]] = {
    "pytest": ("--continue-on-collection-errors", "--maxfail=0"),
    "cargo": ("--no-fail-fast",),
}


@dataclass(frozen=True)
class Runner:
    """A command that is one call of a known runner. Its words keep their quotes."""

    kind: Kind
    command: str
    program: str
    options: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    """The files and folders that the command is confined to."""

    def reporting(self, report: str, thorough: bool) -> str:
        """The command with a structured report. `thorough` makes it go on after a failure."""
        added = list(_PAST_FAILURES.get(self.kind, ()) if thorough else ())
        if self.kind == "go":
            rest = self.command.removeprefix(self.program)
            return f"{self.program} -json{rest} > {shlex.quote(report)}"
        if self.kind == "pytest" and not any("junit" in word for word in self.options):
            added.append(shlex.quote(f"--junitxml={report}"))
        return " ".join([self.command, *added])

    def runs(self, path: str) -> bool:
        """Whether the whole command would run this test file."""
        folders = [posixpath.normpath(_path_of(target)) for target in self.targets]
        inside = not folders or any(f == "." or f"{path}/".startswith(f"{f}/") for f in folders)
        if self.kind == "cargo" and not re.fullmatch(r"tests/[^/]+|src/.*", path):
            return False
        return inside and bool(re.search(f"{_SUFFIXES[self.kind]}$", path))

    def for_files(self, paths: Sequence[str]) -> str | None:
        """The command for these test files alone."""
        if any("::" in target for target in self.targets):
            return None
        if self.kind == "go":
            return self._for([f"./{posixpath.dirname(path)}" for path in paths])
        if self.kind == "cargo":
            tests = [f"--test={Path(p).stem}" for p in paths if p.startswith("tests/")]
            return self._for([*tests, *(["--lib"] if len(tests) < len(paths) else [])])
        return self._for([f"./{path}" if path.startswith("-") else path for path in paths])

    def for_tests(self, names: Collection[str], files: Collection[str]) -> str | None:
        """A command that runs these tests and few others, if their names say where they are."""
        outer = [name.partition("::")[0] for name in names]
        if self.kind == "go":
            return self._for(outer)
        if not all(path in files for path in outer):
            return None
        return self._for(list(map(without_case, names)) if self.kind == "pytest" else outer)

    def _for(self, targets: Sequence[str]) -> str | None:
        if not 0 < len(targets := list(dict.fromkeys(targets))) <= MOST_TARGETS:
            return None
        if self.kind == "unittest" and ("discover" in self.program or self.options[1:]):
            return None
        if self.kind == "script":
            return " ".join([self.program, *self.options, shlex.join(targets)])
        return " ".join([self.program, shlex.join(targets), *self.options])


def recognise(command: str, root: Path) -> Runner | None:
    """The runner that `command` calls. None if it does more, as with a pipe or `&&`."""
    command = command.strip()
    if manager := _PACKAGE_SCRIPT.fullmatch(command):
        return _package_script(command, manager[1], root)
    if _WORD.sub("", command).strip(" \t"):
        return None
    for kind, pattern in _PROGRAMS.items():
        if program := re.match(rf"{_PREFIX}(?:{pattern})(?= |$)", command):
            words = _WORD.findall(command[program.end() :])
            return None if "--" in words else _with_words(kind, program[0], words, root)
    return None


def _with_words(kind: Kind, program: str, words: list[str], root: Path) -> Runner:
    """A word that may be an option's value stays an option, so a part runs too much at worst."""
    options, targets = list[str](), list[str]()
    for before, word in zip(["", *words], words, strict=False):
        is_value = before.startswith("-") and not _SWITCH.fullmatch(before)
        is_path = not word.startswith("-") and _exists(root / _path_of(word))
        (targets if is_path and not is_value else options).append(word)
    return Runner(kind, " ".join([program, *words]), program, tuple(options), tuple(targets))


def _package_script(command: str, manager: str, root: Path) -> Runner | None:
    """`npm test` hands further arguments to its script, which helps if that names no file."""
    try:
        script = json.loads(Sources(root).text("package.json"))["scripts"]["test"]
    except (ValueError, LookupError, TypeError):
        return None
    plain = isinstance(script, str) and not _PACKAGE_SCRIPT.fullmatch(script.strip())
    inner = recognise(script, root) if plain and "*" not in script else None
    if not inner or inner.kind != "script" or inner.targets:
        return None
    return Runner("script", command, f"{command} --" if manager == "npm" else command)


def _path_of(word: str) -> str:
    return shlex.split(word)[0].partition("::")[0].removesuffix("...")


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except (OSError, ValueError):
        return False
