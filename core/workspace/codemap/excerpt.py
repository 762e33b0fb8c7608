"""Show a file that is too large in the parts that matter, word for word."""

import math
import posixpath
import re
from collections import Counter
from itertools import groupby

from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.workspace.codemap.mentions import terms
from prefect_gitea.workspace.codemap.symbols import Symbol, symbols

GAP = re.compile(r"\[… lines \d+-\d+ not shown …\]")
_WINDOW = 12


def excerpt(path: str, text: str, about: str, tokens: int) -> str:
    """`text` if it fits in `tokens`. If not, whole lines of it, with a mark for each gap."""
    if estimate_tokens(text) <= tokens:
        return text
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    found = symbols(path, text.encode(errors="replace"))
    passages = _passages(lines, found, tokens // 2)
    scores = _scores(path, lines, passages, about)
    best = sorted(passages, key=lambda passage: -scores[passage])
    matching = [passage for passage in best if scores[passage] > scores[best[0]] / 4]
    page = _Page(lines, tokens)
    for place, passage in enumerate(matching):
        around = [symbol.first for symbol in found if symbol.first < passage.start <= symbol.last]
        page.add([*around, *passage])
        if place == 0:  # the imports, which a change often has to add to
            page.add(list(passages[0]))
    for passage in matching:
        if len(passage) == _WINDOW:  # a window may have been cut in the middle of what matters
            page.add(list(range(len(lines))[max(0, passage.start - 6) : passage.stop + 6]))
    if not matching:
        page.add(list(passages[0]))
        page.add(list(passages[-1]))
    for symbol in sorted(found, key=lambda symbol: symbol.depth):
        page.add([symbol.first], reserve=0 if not matching else tokens // 2)
    if not matching or not page.shown:
        for number in range(len(lines)):
            page.add([number])
    return page.render()


class _Page:
    """The lines chosen so far, and the tokens left after them and their marks."""

    def __init__(self, lines: list[str], tokens: int) -> None:
        self.shown: set[int] = set()
        self._lines = lines
        self._mark = estimate_tokens(_gap(len(lines), len(lines)))
        self._left = tokens - self._mark

    def add(self, numbers: list[int], reserve: int = 0) -> None:
        """All of them or none."""
        new = set(numbers) - self.shown
        cost = estimate_tokens("".join(self._lines[number] for number in new))
        for number in new:
            splits = number > 0 and number - 1 not in new and number - 1 not in self.shown
            cost += self._mark * splits
        if new and cost <= self._left - reserve:
            self.shown |= new
            self._left -= cost

    def render(self) -> str:
        parts = []
        for shown, group in groupby(range(len(self._lines)), self.shown.__contains__):
            numbers = list(group)
            text = "".join(self._lines[number] for number in numbers)
            gap = _gap(numbers[0] + 1, numbers[-1] + 1)
            parts.append(text if shown or len(text) <= len(gap) else gap)
        return "".join(parts)


def _gap(first: int, last: int) -> str:
    return f"[… lines {first}-{last} not shown …]\n"


def _passages(lines: list[str], found: list[Symbol], tokens: int) -> list[range]:
    """The file cut at its definitions. What is larger than `tokens` is cut into windows."""
    cuts = {0, len(lines), *(min(symbol.last + 1, len(lines)) for symbol in found)}
    for symbol in found:
        first = symbol.first
        while first and first not in cuts and re.match(r"\s*[@#/*]", lines[first - 1]):
            first -= 1  # its decorators and comment
        cuts.add(first)
    edges = sorted(cuts)
    passages = []
    for passage in map(range, edges, edges[1:]):
        if estimate_tokens("".join(lines[passage.start : passage.stop])) <= tokens and found:
            passages.append(passage)
        else:
            passages += [passage[at : at + _WINDOW] for at in range(0, len(passage), _WINDOW)]
    return passages


def _scores(path: str, lines: list[str], passages: list[range], about: str) -> dict[range, float]:
    wanted = terms(about).keys()
    held = {each: wanted & terms("".join(lines[each.start : each.stop])) for each in passages}
    spread = Counter(term for shared in held.values() for term in shared)
    place = (
        rf"""(?<![\w.-]){re.escape(posixpath.basename(path))}(?:", line |[:(]| line )(\d{{1,9}})"""
    )
    named = {int(number) - 1 for number in re.findall(place, about)}
    scores = {}
    for passage, shared in held.items():
        heading = next((lines[n] for n in passage if not re.match(r"\s*[@#/*]", lines[n])), "")
        defined = terms(heading)
        scores[passage] = math.fsum(
            math.log(len(passages) / spread[term]) * (3 if term in defined else 1)
            for term in shared
        )
    # A line that a traceback names comes first, yet must not make all else look irrelevant.
    top = max(scores.values()) + 1
    return {
        passage: score + top * (not named.isdisjoint(passage)) for passage, score in scores.items()
    }
