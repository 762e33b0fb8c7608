"""The test runners that the agent knows, as rows of the table `RUNNERS`.

To add one, add its row here, and in `output.py` a function that reads its tests from its output.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from prefect_gitea.verify import output
from prefect_gitea.verify.results import Case, Results, numbered, outer_name, without_case
from prefect_gitea.workspace.codemap.languages import Sources

LONGEST_LINE = 2000
MOST_TARGETS = 300
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True, kw_only=True)
class Runner:
    """A test runner. Every pattern is a regular expression."""

    name: str

    # Reading its results. The command may be `make test`, so the output must say whose it is.
    marker: str
    """A line that only this runner prints."""
    read: Callable[[str], Iterable[Case]]
    passes: str | Callable[[str], int] | None = None
    """The line whose one group is the number of passing tests, or a function that counts them."""
    none_passed: str | None = None
    """The line that it prints instead when it found no test, or skipped all."""
    unique_names: bool = False
    """No two tests share a name, so a name that is printed twice is one test."""

    # Calling it.
    program: str
    """The start of a command that calls it."""
    keep_going: tuple[str, ...] = ()
    """The options with which it goes on after a failure."""
    report: Callable[["Invocation", str], str] | None = None
    """Builds the command that also writes JUnit XML, or Go's events, to a file."""

    # Running a part.
    files: str
    """The paths of the test files that it can run."""
    file_targets: Callable[[Sequence[str]], Sequence[str]] = list
    """Gives the arguments that select these test files."""
    test_target: Callable[[str], str] = outer_name
    """Gives the argument that selects a failing test. By default, its whole file runs."""
    packages: bool = False
    """A test's name starts with its package, and not with its file."""
    takes_targets: Callable[["Invocation"], bool] = lambda _: True
    options_first: bool = False


def _pytest_report(call: "Invocation", file: str) -> str:
    if any("junit" in word for word in call.options):
        return call.command
    return f"{call.command} {shlex.quote(f'--junitxml={file}')}"


def _go_report(call: "Invocation", file: str) -> str:
    return f"{call.program} -json{call.command.removeprefix(call.program)} > {shlex.quote(file)}"


def _cargo_targets(paths: Sequence[str]) -> list[str]:
    tests = [f"--test={Path(path).stem}" for path in paths if path.startswith("tests/")]
    return [*tests, "--lib"] if len(tests) < len(paths) else tests


_PYTHON = r"python[\d.]* (?:-\S+ )*-m "
_NPX = r"(?:npx |yarn |pnpm (?:exec )?)?"
_SCRIPTS = r".*\.[mc]?[jt]sx?"

RUNNERS = (
    Runner(
        name="pytest",
        marker=r"^=+ (?:short test summary info|test session starts) =+$",
        read=output.pytest_cases,
        passes=r"^(?:=+ )?(?:\d+ \w+, )*(\d+) passed\b.* in [\d.]+ ?s",
        none_passed=r"^(?:=+ )?(?:\d+ skipped|no tests ran) in [\d.]+ ?s",
        unique_names=True,
        program=rf"(?:{_PYTHON})?py\.?test",
        keep_going=("--continue-on-collection-errors", "--maxfail=0"),
        report=_pytest_report,
        files=r".*\.py",
        test_target=without_case,
    ),
    Runner(
        name="unittest",
        marker=r"^Ran \d+ tests? in ",
        read=output.unittest_cases,
        passes=output.unittest_passes,
        none_passed=r"^Ran 0 tests in",
        unique_names=True,
        program=rf"{_PYTHON}unittest(?: discover)?",
        files=r".*\.py",
        takes_targets=lambda call: not ("discover" in call.program or call.options[1:]),
    ),
    Runner(
        name="jest",
        marker=r"^Test Suites: ",
        read=output.jest_cases,
        passes=r"^ *Tests: .*?\b(\d+) passed",
        none_passed=r"^No tests found|^ *Tests: +\d+ skipped\b",
        program=rf"{_NPX}jest",
        files=_SCRIPTS,
        options_first=True,
    ),
    Runner(
        name="vitest",
        marker=r"^ Test Files  ",
        read=output.vitest_cases,
        passes=r"^ *Tests .*?\b(\d+) passed",
        none_passed=r"^No test files found|^ *Tests +\d+ skipped\b",
        program=rf"{_NPX}vitest(?: run)?",
        files=_SCRIPTS,
        options_first=True,
    ),
    Runner(
        name="mocha",
        marker=r"^  \d+ passing\b",
        read=output.mocha_cases,
        passes=r"^  (\d+) passing\b",
        program=rf"{_NPX}mocha",
        files=_SCRIPTS,
        options_first=True,
    ),
    Runner(
        name="node --test, and any other that prints TAP",
        marker=r"^TAP version ",
        read=output.tap_cases,
        passes=r"^# pass (\d+)$",
        program="node --test",
        files=_SCRIPTS,
        options_first=True,
    ),
    Runner(
        name="node --test, with the spec reporter",
        marker=r"^\u2139 tests \d",
        read=output.node_spec_cases,
        passes=r"^\u2139 pass (\d+)$",
        program="node --test",
        files=_SCRIPTS,
        options_first=True,
    ),
    Runner(
        name="go test",
        marker=r"^(?:ok|FAIL) *\t",
        read=output.go_cases,
        unique_names=True,
        program="go test",
        report=_go_report,
        files=r".*_test\.go",
        file_targets=lambda paths: [f"./{posixpath.dirname(path)}" for path in paths],
        packages=True,
    ),
    Runner(
        name="cargo test",
        marker=r"^running \d+ tests?$",
        read=output.cargo_cases,
        passes=r"^test result: \w+\. (\d+) passed",
        program="cargo test",
        keep_going=("--no-fail-fast",),
        files=r"(?:tests/[^/]+|src/.*)\.rs",
        file_targets=_cargo_targets,
    ),
)

_PREFIX = r"(?:\w+=\S* )*(?:(?:uv|poetry|pdm|pipenv|hatch) run (?:--\S+ )*)?(?:\S*/)?"
_PACKAGE_SCRIPT = re.compile(r"(npm|pnpm|yarn) (?:run )?test")
_WORD = re.compile(r"""(?:[^\s'"\\;&|<>()`$#]|'[^']*'|"[^"\\`$]*")+""")
_SWITCH = re.compile(r"-[qvxsl]+|-r\w+|-\w?\d+|-.*=.*|-race|-short|--(?:quiet|verbose|exitfirst)")


def read_output(printed: str) -> Results:
    """Read the results of every runner that the output shows. They are empty if it shows none."""
    lines = _COLOUR.sub("", printed).split("\n")
    text = "\n".join(line[:LONGEST_LINE].rstrip() for line in lines)
    cases, passes, counted = list[Case](), 0, False
    for runner in RUNNERS:
        if re.search(runner.marker, text, re.MULTILINE):
            cases += runner.read(text) if runner.unique_names else numbered(runner.read(text))
        if callable(runner.passes):
            passes += runner.passes(text)
        elif runner.passes and (counts := re.findall(runner.passes, text, re.MULTILINE)):
            passes, counted = passes + sum(int(count[:9]) for count in counts), True
        counted |= bool(runner.none_passed and re.search(runner.none_passed, text, re.MULTILINE))
    return Results.of(cases, passes, counted)


def _test_script(root: Path) -> str:
    """Read the `test` script of package.json. It is empty if there is none."""
    try:
        script = json.loads(Sources(root).text("package.json"))["scripts"]["test"]
    except (ValueError, LookupError, TypeError):
        return ""
    return script.strip() if isinstance(script, str) else ""


@dataclass(frozen=True)
class Invocation:
    """A command that is one call of a known runner. Its words keep their quotes."""

    runner: Runner
    command: str
    program: str
    options: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    """The files and folders that the command is confined to."""

    def reporting(self, file: str, thorough: bool) -> str:
        """Build the command that writes a report. `thorough` makes it go on after a failure."""
        command = self.runner.report(self, file) if self.runner.report else self.command
        return " ".join([command, *(self.runner.keep_going if thorough else ())])

    def runs(self, path: str) -> bool:
        """Tell whether the whole command would run this test file."""
        folders = [posixpath.normpath(_path_of(target)) for target in self.targets]
        inside = not folders or any(f == "." or f"{path}/".startswith(f"{f}/") for f in folders)
        return inside and bool(re.fullmatch(self.runner.files, path))

    def for_files(self, paths: Sequence[str]) -> str | None:
        """Build the command for these test files alone, if there is one."""
        if any("::" in target for target in self.targets):
            return None
        safe = [f"./{path}" if path.startswith("-") else path for path in paths]
        return self._for(self.runner.file_targets(safe))

    def for_tests(self, names: Collection[str], files: Collection[str]) -> str | None:
        """Build a command that runs these tests and few others, if their names tell their place."""
        if not (self.runner.packages or all(outer_name(name) in files for name in names)):
            return None
        return self._for(list(map(self.runner.test_target, names)))

    def _for(self, targets: Sequence[str]) -> str | None:
        targets = list(dict.fromkeys(targets))
        if not (0 < len(targets) <= MOST_TARGETS and self.runner.takes_targets(self)):
            return None
        if self.runner.options_first:
            return " ".join([self.program, *self.options, shlex.join(targets)])
        return " ".join([self.program, shlex.join(targets), *self.options])


def recognise(command: str, root: Path) -> Invocation | None:
    """Parse a command that calls a known runner. None if it does more, as with a pipe or `&&`."""
    command = command.strip()
    if manager := _PACKAGE_SCRIPT.fullmatch(command):
        return _through_package_script(command, manager[1], root)
    if _WORD.sub("", command).strip(" \t"):
        return None
    for runner in RUNNERS:
        if program := re.match(rf"{_PREFIX}(?:{runner.program})(?= |$)", command):
            words = _WORD.findall(command[program.end() :])
            return None if "--" in words else _parse(runner, program[0], words, root)
    return None


def _parse(runner: Runner, program: str, words: list[str], root: Path) -> Invocation:
    """Split options from targets. In doubt a word is an option, so that a part runs too much."""
    options, targets = list[str](), list[str]()
    for before, word in zip(["", *words], words, strict=False):
        is_value = before.startswith("-") and not _SWITCH.fullmatch(before)
        is_path = not word.startswith("-") and _exists(root / _path_of(word))
        (targets if is_path and not is_value else options).append(word)
    return Invocation(runner, " ".join([program, *words]), program, tuple(options), tuple(targets))


def _through_package_script(command: str, manager: str, root: Path) -> Invocation | None:
    """Parse `npm test`. It hands arguments on to its script, which helps if that names no file."""
    script = _test_script(root)
    plain = "*" not in script and not _PACKAGE_SCRIPT.fullmatch(script)
    inner = recognise(script, root) if plain else None
    if not inner or inner.runner.files != _SCRIPTS or inner.targets:
        return None
    return Invocation(inner.runner, command, f"{command} --" if manager == "npm" else command)


def _path_of(word: str) -> str:
    return shlex.split(word)[0].partition("::")[0].removesuffix("...")


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except (OSError, ValueError):
        return False
