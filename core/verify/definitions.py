"""The tests that a file defines, and which of them a change adds, changes, skips or removes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from prefect_gitea.workspace.codemap.mentions import is_test
from prefect_gitea.workspace.detection.folder import FOREIGN

_MARK = re.compile(r"\s*(?:@|#\[)")
_START = re.compile(
    r"""\s*(?:
      (?:async\ )?def\ (test\w*)
    | func\ (?:\([^)]*\)\ )?((?:Test|Example|Fuzz)\w*)\(
    | (?:await\ )?(?:t\.)?x?(?:it|test|specify)(?:\.\w+)*\(\s*(?:"([^"]*)"|'([^']*)'|`([^`]*)`)
    )""",
    re.VERBOSE,
)
_FUNCTION = re.compile(r"\s*(?:\w+ )*?(?:fn|void|fun) (\w+)")
_TEST_MARK = re.compile(r"#\[(?:\w+::)?(?:rs)?test\b|@\w*Test\b")
_CLASS = re.compile(r"class (\w+)")
_SKIP = re.compile(
    r"(?i:\b(?:skip(?:if|unless|test|f|now)?|xfail|importorskip|expectedFailure)\b(?! *=))"
    r"|\bx(?:it|test|describe)\(|\.(?:todo|only)\(|#\[ignore|@(?:Disabled|Ignore)\b|collect_ignore"
)
_STRING = re.compile(r""""[^"]*"|'[^']*'""")


@dataclass
class SuiteChange:
    """What a change does to the tests. Each is `file::test`, or a file for what lies between."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)


def holds_tests(path: str) -> bool:
    """Tell whether a file is a test, or is there only for tests."""
    return is_test(path) or path.startswith("testing/")


def own_tests(paths: Iterable[str]) -> list[str]:
    """Pick a repository's test files, without those of its examples and of vendored code."""
    return sorted(path for path in paths if holds_tests(path) and not FOREIGN.search(path))


def defined_tests(path: str, text: str) -> dict[str, list[str]]:
    """Return the lines of each test in a file, by its name."""
    return _split(path, text)[0]


def suite_change(files: Iterable[tuple[str, str | None, str | None]]) -> SuiteChange:
    """Sort out what happens to tests, from each file's path, old text and new text."""
    change = SuiteChange()
    for path, old, new in files:
        (before, around), (after, now_around) = _split(path, old or ""), _split(path, new or "")
        change.added += [name for name in after if name not in before]
        change.removed += [name for name in before if name not in after]
        for name in (name for name in before if after.get(name, before[name]) != before[name]):
            skips = _skips(after[name]) > _skips(before[name])
            (change.skipped if skips else change.changed).append(name)
        if not holds_tests(path):
            continue
        if old is None:
            change.added += [] if after else [path]
        elif new is None:
            change.removed += [] if before else [path]
        elif _skips(now_around) > _skips(around):
            change.skipped.append(path)
        elif _alters(around, now_around) if before else old != new:
            change.changed.append(path)
    return change


def _split(path: str, text: str) -> tuple[dict[str, list[str]], list[str]]:
    """Split a file into its tests and the lines around them, without blank lines."""
    lines = [line.rstrip() for line in text.removeprefix("\ufeff").split("\n") if line.strip()]
    tests: dict[str, list[str]] = {}
    around: list[str] = []
    seen, done = Counter[str](), 0
    for name, start, stop in _spans(lines, marked_only=not holds_tests(path)):
        seen[name] += 1
        tests[f"{path}::{name}" + (f"[{seen[name]}]" if seen[name] > 1 else "")] = lines[start:stop]
        around += lines[done:start]
        done = stop
    return tests, around + lines[done:]


def _spans(lines: list[str], marked_only: bool) -> Iterator[tuple[str, int, int]]:
    """Yield each test with its decorators. It ends where the indentation comes back."""
    number, marks, owner = 0, None, ""
    while number < len(lines):
        line, stop = lines[number], number + 1
        if not _indent(line) and line[0] not in ")#":
            owner = f"{found[1]}::" if (found := _CLASS.match(line)) else ""
        start = number if marks is None else marks
        named = None if marked_only else _START.match(line)
        if not named and _TEST_MARK.search("".join(lines[start:number][-20:])):
            named = _FUNCTION.match(line)
        if named or _MARK.match(line):
            stop = _end(lines, number)
        if named:
            yield owner + "".join(filter(None, named.groups())), start, stop
        marks = start if not named and _MARK.match(line) else None
        number = stop


def _end(lines: list[str], start: int) -> int:
    depth, quoted = _indent(lines[start]), False
    for number in range(start + 1, len(lines)):
        quoted ^= (lines[number - 1].count('"""') + lines[number - 1].count("'''")) % 2 == 1
        indent = _indent(lines[number])
        closes = indent == depth and lines[number][indent] in ")]}"
        if indent <= depth and not closes and not quoted:
            return number
    return len(lines)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _skips(lines: list[str]) -> int:
    return sum(bool(_SKIP.search(_STRING.sub("", line))) for line in lines)


def _alters(old: list[str], new: list[str]) -> bool:
    """Tell whether the code around tests does more than grow by imports and whole definitions."""
    old, new = ([line for line in lines if not _is_import(line)] for lines in (old, new))
    return any(
        tag in ("replace", "delete") or (tag == "insert" and _indent(new[start]) > 0)
        for tag, _, _, start, _ in SequenceMatcher(None, old, new).get_opcodes()
        if tag != "insert" or not re.match(r"\s*(?:describe|context|def |#|//|[})])", new[start])
    )


def _is_import(line: str) -> bool:
    return bool(re.match(r"""\s*(?:import|from|use)\b|.*\brequire\(|\s+[\w"./]+,?$""", line))
