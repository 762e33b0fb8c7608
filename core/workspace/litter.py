"""Telling what commands leave lying about from the work itself."""

from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from prefect_gitea.workspace.paths import folders_of

MANY = 100
"""More new files than this in one folder go into a change only on purpose."""
FOLDERS = (
    *("build", "dist", "target", "_build", "htmlcov", "coverage", "*.egg-info", ".eggs", "venv"),
    *(".tox", ".nox", ".hypothesis", ".cache", ".gradle", ".next", ".nyc_output", ".benchmarks"),
)
FILES = (
    *("*.py[co]", "*.o", "*.so", "*.class", "*.tsbuildinfo", "a.out", "*.orig", "*.rej", "*.bak"),
    *(".coverage", ".coverage.*", "coverage.xml", "coverage.out", "nohup.out", ".eslintcache"),
)


def litter_among(new: Iterable[str], known: Collection[str]) -> set[str]:
    """The new files that are build products or caches, unless the project keeps such things.

    It does if one of its `known` files is in the same folder, or stands beside it and is its like.
    """
    suspects = {path: reasons for path in new if (reasons := _reasons(path))}
    kept = {reason for path in known for reason in _reasons(path)} if suspects else set()
    return {path for path, reasons in suspects.items() if reasons - kept}


def heaps_among(new: Iterable[str], known: Iterable[str]) -> dict[str, set[str]]:
    """The folders that have gained `MANY` files, each with those files.

    A file counts for the highest folder above it that holds no `known` file, or else for its own.
    """
    old, places = folders_of(known), dict[str, str]()
    for path in new:
        above = sorted(folders_of([path]), key=len) or ["./"]
        places[path] = next((folder for folder in above if folder not in old), above[-1])
    heaps = {place: set[str]() for place, n in Counter(places.values()).items() if n > MANY}
    for path, place in places.items():
        heaps.get(place, set()).add(path)
    return heaps


def _reasons(path: str) -> set[str]:
    file = PurePosixPath(path)
    folders = {str(f) for f in file.parents if any(fnmatchcase(f.name, glob) for glob in FOLDERS)}
    return folders | {f"{file.parent}/{glob}" for glob in FILES if fnmatchcase(file.name, glob)}
