"""Where the functions and classes that a goal or a traceback names are defined."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from prefect_gitea.workspace.codemap.languages import Sources, defined_names, language_of
from prefect_gitea.workspace.codemap.mentions import is_test, named_files
from prefect_gitea.workspace.codemap.symbols import symbols

_MOST_SEARCHED = 4000
_MOST_SEARCHED_BYTES = 40_000_000
_MOST_PARSED = 20
_FILE_BYTES = 1_000_000
_BEST_FILES = 3
_MOST_NAMESAKES = 2
_FAINTEST = 0.1
"""A definition with less than this share of the best score is left out."""
_NAME = re.compile(r"\b[^\W\d]\w{2,}")
_SPELT_AS_CODE = re.compile(r"_|[a-z\d][A-Z]|[A-Z]{2}[a-z]")
_BEFORE_CODE = re.compile(r"(?:[`@]|[\w)]\.|::|\d[,:] in )\Z")
_AFTER_CODE = re.compile(r"[`(]|\.[^\W\d]|::")


@dataclass(frozen=True)
class Definition:
    path: str
    names: tuple[str, ...]
    """Its own name, after those of the classes around it."""
    first: int
    """Lines count from 1, and `last` is included."""
    last: int


def named_definitions(root: Path, ranked: Sequence[str], text: str) -> list[Definition]:
    """The definitions that `text` names, the likeliest first. `ranked` is all files, best first.

    A name that many files define counts only where its class or its file is named too, or in one
    of the best files. A test counts only if its file is named.
    """
    weights, named = _weights(text), set(named_files(text, ranked))
    files = [path for path in ranked if language_of(path) and (path in named or not is_test(path))]
    places = {path: place for place, path in enumerate(files)}
    sources, words = Sources(root), set(_NAME.findall(text))
    defining = _defining(sources, files, {name.encode() for name in weights})
    spread = Counter(name for names in defining.values() for name in names)

    def promise(path: str) -> float:
        return sum(weights[name] / spread[name] for name in defining[path]) * _nearness(
            places[path]
        )

    parsed = [*files[:_BEST_FILES], *sorted(defining, key=promise, reverse=True)[:_MOST_PARSED]]
    found = [
        definition
        for path in (dict.fromkeys(parsed) if weights else ())
        for definition in _definitions(path, sources.read(path, _FILE_BYTES))
        if definition.names[-1] in weights
    ]
    # Of overloads, the last has the body.
    distinct = {(each.path, each.names): each for each in found}.values()
    in_file = Counter((each.path, each.names[-1]) for each in distinct)
    owned = {each for each in distinct if words.intersection(each.names[-2:-1])}
    claimed = {each.names[-1] for each in owned}

    def certainty(each: Definition) -> float:
        name = each.names[-1]
        if name in claimed:
            return each in owned
        if each.path in named or places[each.path] < _BEST_FILES:
            return (in_file[each.path, name] <= _MOST_NAMESAKES) / max(spread[name], 1)
        is_distinctive = len(each.names) == 1 or _is_code(name)
        return (is_distinctive and spread[name] <= _MOST_NAMESAKES) / max(spread[name], 1)

    scores = {e: weights[e.names[-1]] * certainty(e) * _nearness(places[e.path]) for e in distinct}
    least = _FAINTEST * max(scores.values(), default=0)
    return sorted((each for each in scores if scores[each] > least), key=lambda e: -scores[e])


def _weights(text: str) -> dict[str, float]:
    """The words that are written as code or as a proper name. Those of the title count double."""
    weights: dict[str, float] = {}
    title_end = len(text.partition("\n")[0])
    for found in _NAME.finditer(text):
        name, before = found[0], text[max(0, found.start() - 8) : found.start()]
        if _is_code(name) or _BEFORE_CODE.search(before) or _AFTER_CODE.match(text, found.end()):
            weight, forms = 1.0, {name}
        elif name.istitle() and (found.start() < title_end or re.search(r"[\w,] \Z", before)):
            weight, forms = 0.5, {name, name.removesuffix("s")}
        else:
            continue
        for form in forms:
            weights[form] = max(weights.get(form, 0), weight * (1 + (found.start() < title_end)))
    return weights


def _is_code(name: str) -> bool:
    return bool(_SPELT_AS_CODE.search(name))


def _nearness(place: int) -> float:
    return float((1 + place) ** -0.5)


def _defining(sources: Sources, files: Sequence[str], wanted: set[bytes]) -> dict[str, list[str]]:
    """The wanted names that each file seems to define, found without parsing."""
    defining, unread = {}, _MOST_SEARCHED_BYTES
    for path in files[:_MOST_SEARCHED] if wanted else ():
        source = sources.read(path, _FILE_BYTES)
        if names := wanted.intersection(defined_names(path, b"\n" + source).split()):
            defining[path] = sorted(name.decode() for name in names)
        if (unread := unread - len(source)) < 0:
            break
    return defining


def _definitions(path: str, source: bytes) -> Iterator[Definition]:
    names: tuple[str, ...] = ()
    for symbol in symbols(path, source):
        names = (*names[: symbol.depth], symbol.name)
        yield Definition(path, names, symbol.first + 1, symbol.last + 1)
