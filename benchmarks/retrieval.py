"""How often does a commit's message lead to a source file that the commit changed?

    python -m benchmarks.retrieval REPOSITORY... [--commits 100] [--skip 0]

Each message is the goal on the parent commit. The repositories are only read.
"""

import argparse
import math
import re
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from git import Git, Repo

from prefect_gitea.workspace.codemap.languages import Sources, language_of
from prefect_gitea.workspace.codemap.mentions import is_test
from prefect_gitea.workspace.codemap.ranking import rank_files

Ranker = Callable[[Path, Sequence[str], str], list[str]]
TRAILER = re.compile(r"^[\w-]+-by:.*", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Case:
    parent: str
    goal: str
    changed: frozenset[str]


def is_source(path: str) -> bool:
    return language_of(path) is not None and not is_test(path)


def cases(clone: Repo) -> Iterator[Case]:
    """Newest first: commits with one parent and three words that modify 1 to 5 source files."""
    for commit in clone.iter_commits("origin/HEAD", min_parents=1, max_parents=1):
        parent, goal = commit.parents[0].hexsha, TRAILER.sub("", str(commit.message)).strip()
        modified = clone.git.diff("-z", "--name-only", "--diff-filter=M", parent, commit)
        changed = frozenset(filter(is_source, modified.split("\0")))
        if 1 <= len(changed) <= 5 and len(goal.split()) >= 3:
            yield Case(parent, goal, changed)


def bm25(root: Path, paths: Sequence[str], goal: str) -> list[str]:
    """Okapi BM25 (k1 1.2, b 0.75) on each file's path and text, with identifiers split."""

    def words(text: str) -> Counter[str]:
        return Counter(map(str.lower, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", text)))

    sources = Sources(root)
    counts = {path: words(f"{path} {sources.text(path)}") for path in paths}
    mean = sum(count.total() for count in counts.values()) / len(paths)
    damping = {path: 1.2 * (0.25 + 0.75 * count.total() / mean) for path, count in counts.items()}
    scores = dict.fromkeys(paths, 0.0)
    for word in words(goal):
        holders = {path: count[word] for path, count in counts.items() if word in count}
        rarity = math.log(1 + (len(paths) - len(holders) + 0.5) / (len(holders) + 0.5))
        for path, times in holders.items():
            scores[path] += rarity * times * 2.2 / (times + damping[path])
    return sorted(paths, key=lambda path: -scores[path])


def bm25_on_sources(root: Path, paths: Sequence[str], goal: str) -> list[str]:
    return bm25(root, [path for path in paths if is_source(path)], goal)


def measure(repository: Path, skip: int, count: int) -> dict[str, list[int]]:
    """For each method and commit, the place of the first changed file, counted from 1."""
    places = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "clone")
        Git().clone("--shared", "--no-checkout", "--", repository.resolve(), root)
        rankers: dict[str, Ranker] = {
            "ours": partial(rank_files, evidence=""),
            "BM25": bm25,
            "BM25, source only": bm25_on_sources,
        }
        with Repo(root) as clone:
            # No method reads an archive, and a partial clone may lack a large one.
            clone.git.sparse_checkout("set", "--no-cone", "/*", "!*.gz", "!*.jar", "!*.zip")
            for case in islice(cases(clone), skip, skip + count):
                clone.git.checkout("--force", "--detach", case.parent)
                paths = clone.git.ls_files("-z").strip("\0").split("\0")
                for name, rank in rankers.items():
                    ranked = rank(root, paths, case.goal)
                    places[name].append(1 + min(map(ranked.index, case.changed)))
    return places


def row(title: str, places: dict[str, list[int]]) -> str:
    cells = [
        f"{name}: {sum(place <= 5 for place in each)} ({each.count(1)})"
        for name, each in places.items()
    ]
    return " | ".join([f"{title}, {len(places['ours'])} commits", *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", nargs="+", type=Path)
    parser.add_argument("--commits", type=int, default=100, help="shared among the repositories")
    parser.add_argument("--skip", type=int, default=0, help="pass over each one's newest commits")
    arguments = parser.parse_args()
    share, extra = divmod(arguments.commits, len(arguments.repositories))
    started = time.perf_counter()
    total: dict[str, list[int]] = defaultdict(list)
    print("Commits with a changed source file among the first five (and in first place)")
    for number, repository in enumerate(arguments.repositories):
        places = measure(repository, arguments.skip, share + (number < extra))
        print(row(str(repository), places), flush=True)
        for name, each in places.items():
            total[name] += each
    print(row("all", total))
    print(f"{time.perf_counter() - started:.0f} s wall, {time.process_time():.0f} s CPU")


if __name__ == "__main__":
    main()
