"""Order a repository's files by how likely a goal is to need them.

Files that the goal or a failure names come first, with the code that their tests import. The rest
are scored by BM25 on their text, with more for a term in a file's name, folder or definitions.
The weights were tuned with benchmarks/retrieval.py.
"""

import heapq
import math
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from prefect_gitea.workspace.codemap.failure import summarize_failure
from prefect_gitea.workspace.codemap.languages import Sources, defined_names, language_of, suffix_of
from prefect_gitea.workspace.codemap.mentions import (
    identifiers,
    imported_by,
    is_test,
    named_files,
    terms,
)

_SCHEMA = """CREATE VIRTUAL TABLE terms USING fts5(
    words, content='', columnsize=0, detail=none, tokenize=ascii
)"""
_HUMP = re.compile(rb"[A-Z][a-z]+")
_READ_BYTES = 100_000
_ALL_WORDS_UP_TO = 40_000_000
"""Of a repository with more bytes than this, only paths and defined names are indexed."""
_SKIMMED_BYTES = 16_000

_READ_ALL_UP_TO = 200
_SHORTLIST = 60
_SCORED_BYTES = 100_000
_MOST_TERMS = 100
_MOST_NAMED_BY_FAILURE = 6
_NAMED_AFTER_FOLDER = {"__init__", "index", "lib", "main", "mod"}
_OTHER_CODE = "cc cpp cs cxx dart ex hpp kt lua php rb scala sh sql svelte swift vue zig"
_NOT_OURS = re.compile(
    r"(?:^|/)(?:vendor|third_party|node_modules|dist)/|\.(?:min\.js|pb\.go|lock|map|svg)$|-lock\."
)


def _holders(
    sources: Sources, paths: Sequence[str], wanted: Collection[str]
) -> dict[str, list[str]]:
    """Find the files that hold each term. A term is a stem, so it matches the start of a word."""
    skim = sum(min(sources.size(path), _READ_BYTES) for path in paths) > _ALL_WORDS_UP_TO
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(_SCHEMA)
        for row, path in enumerate(paths):
            text = sources.read(path, _SKIMMED_BYTES if skim else _READ_BYTES)
            name = path.encode(errors="surrogateescape")
            words = name + b" " + (defined_names(path, text) if skim else text)
            words = b" ".join([words, *_HUMP.findall(words)])
            database.execute("INSERT INTO terms(rowid, words) VALUES (?, ?)", (row, words))

        def match(term: str) -> list[str]:
            query = f'"{term}"' + "*" * (len(term) > 2)
            rows = database.execute("SELECT rowid FROM terms WHERE terms MATCH ?", (query,))
            return [paths[row] for (row,) in rows]

        return {term: match(term) for term in wanted}


@dataclass(frozen=True)
class _File:
    """Where in one file the wanted terms stand."""

    length: int
    text: dict[str, int]
    defined: set[str]
    name: set[str]
    folder: set[str]


def rank_files(root: Path, paths: Sequence[str], goal: str, evidence: str) -> list[str]:
    """All of `paths`, best first. `evidence` is the output of a failing check, or empty."""
    sources, evidence = Sources(root), summarize_failure(evidence, 2000)
    asked = named_files(goal, paths)
    failing = named_files(evidence, paths)[:_MOST_NAMED_BY_FAILURE]
    tests = [path for path in asked + failing if is_test(path)][:_MOST_NAMED_BY_FAILURE]
    tested = [other for path in tests for other in imported_by(root, path, paths)]
    weights = _weights(goal, evidence)

    candidates, spread = list(paths), None
    if len(paths) > _READ_ALL_UP_TO:
        held = _holders(sources, paths, weights)
        candidates = [*tested[:_SHORTLIST], *_shortlist(held, weights, len(paths))]
        spread = {term: len(files) for term, files in held.items()}
    files = {path: _read(sources, path, weights) for path in candidates}
    scores = _scores(files, weights, spread, len(paths))

    def best(among: Sequence[str]) -> list[str]:
        return sorted(among, key=lambda path: -scores.get(path, 0))

    suspects = [path for path in failing + best(tested)[:3] if not is_test(path)]
    paired = filter(None, chain(*zip_longest(suspects, tests)))
    matching = best([path for path in scores if scores[path]])
    return list(dict.fromkeys([*asked, *paired, *matching, *tested, *_by_depth(paths)]))


def _weights(goal: str, evidence: str) -> dict[str, float]:
    title, whole = terms(goal.strip().partition("\n")[0]), identifiers(f"{goal}\n{evidence}")
    weights: dict[str, float] = dict.fromkeys(terms(evidence), 0.5)
    for term, count in terms(goal).items():
        weights[term] = (1 + math.log(count)) * (2 if term in title else 1)
    for term in whole:
        weights[term] *= 2
    return dict(heapq.nlargest(_MOST_TERMS, weights.items(), key=lambda item: item[1]))


def _shortlist(held: dict[str, list[str]], weights: dict[str, float], total: int) -> list[str]:
    """The files with the most and the rarest terms. Rare terms are counted first."""
    scores: defaultdict[str, float] = defaultdict(float)
    work = 300_000
    for term in sorted(held, key=lambda term: len(held[term])):
        gain = weights[term] * _rarity(len(held[term]), total)
        for path in held[term]:
            scores[path] += gain
        if (work := work - len(held[term])) < 0:
            break

    def promise(path: str) -> float:
        name = path.rpartition("/")[2].lower()
        in_name = sum(weight for term, weight in weights.items() if term in name)
        return (scores[path] + 2 * in_name) * _prior(path)

    likely = heapq.nlargest(25 * _SHORTLIST, scores, key=scores.__getitem__)
    return heapq.nlargest(_SHORTLIST, likely, key=promise)


def _read(sources: Sources, path: str, weights: dict[str, float]) -> _File:
    source = b"" if _NOT_OURS.search(path) else sources.read(path, _SCORED_BYTES)
    folder, _, name = path.rpartition("/")
    if (name := name.rpartition(".")[0] or name) in _NAMED_AFTER_FOLDER:
        name += " " + folder.rpartition("/")[2]
    counts, wanted = terms(source), weights.keys()
    return _File(
        length=counts.total(),
        text={term: counts[term] for term in wanted & counts},
        defined=wanted & terms(defined_names(path, source)),
        name=wanted & terms(name),
        folder=wanted & terms(folder),
    )


def _scores(
    files: dict[str, _File],
    weights: dict[str, float],
    spread: Mapping[str, int] | None,
    total: int,
) -> dict[str, float]:
    """Each file's score.

    `spread` says how many of the `total` files hold each term, if `files` are not all.
    """
    in_text = Counter(term for file in files.values() for term in file.text)
    in_names = Counter(term for file in files.values() for term in file.defined)
    in_paths = Counter(term for file in files.values() for term in file.name | file.folder)
    mean = 1 + sum(file.length for file in files.values()) / max(1, len(files))

    def worth(term: str, counts: Counter[str]) -> float:
        return weights[term] * _rarity(counts[term], total)

    in_text |= Counter(spread)
    scores = {}
    for path, file in files.items():
        damping = 2 * (0.25 + 0.75 * file.length / mean)
        gains = [
            *(worth(term, in_text) * n / (n + damping) for term, n in file.text.items()),
            *(0.1 * worth(term, in_names) for term in file.defined),
            *(0.5 * worth(term, in_paths) for term in file.name),
            *(0.2 * worth(term, in_paths) for term in file.folder),
        ]
        scores[path] = math.fsum(gains) * (file.length + 20) ** 0.05 * _prior(path)
    return scores


def _rarity(count: int, total: int) -> float:
    return math.log(1 + (total - count + 0.5) / (count + 0.5))


def _prior(path: str) -> float:
    """A file's weight by its kind.

    Tests and prose repeat a goal's words, but most goals are met in the code itself.
    """
    if _NOT_OURS.search(path):
        return 0.1
    is_code = language_of(path) or suffix_of(path) in _OTHER_CODE.split()
    return 1 if is_code and not is_test(path) else 0.4


def _by_depth(paths: Sequence[str]) -> list[str]:
    """The paths, shallowest first.

    With nothing to go by, the top of a tree says the most about it, and dotfiles the least.
    """
    return sorted(paths, key=lambda path: path.count("/") + 9 * (path[0] == "."))
