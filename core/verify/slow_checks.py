"""Picking the tests that reach a change, to run in place of a check that is too slow."""

import posixpath
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from prefect_gitea import markdown
from prefect_gitea.verify.check import Check
from prefect_gitea.verify.definitions import defined_tests, holds_tests
from prefect_gitea.workspace.codemap.languages import Sources
from prefect_gitea.workspace.codemap.mentions import imported_by
from prefect_gitea.workspace.patch import Patch

MOST_FILES = 12
MOST_IMPORTERS = 40
_AFFIX = re.compile(r"^tests?[_-]|[._-](?:tests?|spec)$|^_+")
_NAMED_BY_FOLDER = ("__init__", "index", "mod", "lib", "conftest")

FILES_AT_ONCE = 4


def tests_reaching(
    root: Path, changed: Collection[str], tests: Sequence[str], paths: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Pick two groups of `tests`: the changed ones with the changed files' own, then others.

    The others import a changed file, directly or through one more, or lie in its package.
    """
    sources = Sources(root)
    code = [path for path in changed if not holds_tests(path) or "conftest" in path]

    def nearest(found: Collection[str]) -> list[str]:
        ranked = sorted(found, key=lambda test: (-_closeness(test, code), test))
        return [
            test for test in ranked[: 10 * MOST_FILES] if defined_tests(test, sources.text(test))
        ]

    edited = [test for test in tests if test in changed and defined_tests(test, sources.text(test))]
    own = [
        test
        for path in code
        for test in _closest(path, [t for t in tests if _is_named_after(t, path)])
    ]
    first = list(dict.fromkeys([*edited, *nearest(own)[:MOST_FILES]]))
    direct = _importers(root, code, paths)
    between = sorted(direct - set(tests), key=lambda path: (-_closeness(path, code), path))
    indirect = _importers(root, between[:MOST_IMPORTERS], paths)
    packages = {posixpath.dirname(path) for path in code if "/" in path or path.endswith(".go")}
    beside = {test for test in tests if _home(test) in packages}
    rest = set(tests) - set(first)
    others = [test for found in (direct, indirect, beside) for test in nearest(found & rest)]
    return first, list(dict.fromkeys(others))[:MOST_FILES]


def _importers(root: Path, targets: Sequence[str], paths: Sequence[str]) -> set[str]:
    if not targets:
        return set()
    sources, suffixes = Sources(root), {_family(path) for path in targets}
    names = {_stem(p) for p in targets} | {_folder(p) for p in targets if p.endswith(".go")}
    # Reading a file's imports is slow, and looking for a word in it is not.
    words = "|".join(re.escape(name) for name in names)
    mention = re.compile(rf"""(?m)^\s*(?:from|import|use|mod)\b.*(?:{words})|/(?:{words})["'./]""")
    return {
        path
        for path in paths
        if _family(path) in suffixes
        and mention.search(sources.text(path))
        and imported_by(root, path, targets)
    }


def _is_named_after(test: str, path: str) -> bool:
    """Match names such as `test_tax.py`, `test_billing_tax.py` and `tax.test.js` to `tax.*`."""
    subject, stem = _AFFIX.sub("", _stem(test)), _AFFIX.sub("", _stem(path))
    return bool(stem) and f"_{stem}_" in f"_{subject}_".replace("-", "_").replace(".", "_")


def _closest(path: str, tests: list[str]) -> list[str]:
    """Pick, among tests of one name, those that share the most folders with `path`."""
    best = max((_closeness(test, [path]) for test in tests), default=0)
    return [test for test in tests if _closeness(test, [path]) == best]


def _closeness(test: str, code: Sequence[str]) -> int:
    """Count the most folder names of a changed file that the test's path repeats."""
    words = set(re.split(r"[/._-]", test)) | set(test.split("/"))
    return max((len(words.intersection(path.split("/")[:-1])) for path in code), default=0)


def _home(test: str) -> str:
    """Return the folder whose code a test lies beside."""
    return re.sub(r"(?:^|/)(?:tests?|__tests__|spec)$", "", posixpath.dirname(test))


def _stem(path: str) -> str:
    stem = Path(path).stem
    return _folder(path) or stem if stem in _NAMED_BY_FOLDER else stem


def _folder(path: str) -> str:
    return Path(path).parent.name


def _family(path: str) -> str:
    return re.sub(r"^[mc]?[jt]sx?$", "js", path.rpartition(".")[2])


def timeout_notice(name: str, limit: float) -> str:
    return f"The check {markdown.code(name)} outlasts the time limit of {limit:g} s (`--timeout`)"


def batches(check: Check, change: Patch) -> list[list[str]]:
    """Group the check's test files that reach the change, the nearest first."""
    paths, changed = check.workspace.snapshot.files(), {each.path for each in change}
    if not (tests := [path for path in paths if holds_tests(path) and check.runs(path)]):
        return []
    nearest, others = tests_reaching(check.workspace.root, changed, tests, paths)
    later = [others[n : n + FILES_AT_ONCE] for n in range(0, len(others), FILES_AT_ONCE)]
    return [nearest, *later] if nearest else later
