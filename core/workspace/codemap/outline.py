"""The outline of a repository that a small model is shown: its best files, and what they define."""

from collections.abc import Sequence
from pathlib import Path

from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.workspace.codemap.languages import Sources, language_of
from prefect_gitea.workspace.codemap.mentions import terms
from prefect_gitea.workspace.codemap.symbols import Symbol, symbols

_MOST_PARSED = 40
_MOST_PARSED_BYTES = 1_000_000


def outline(root: Path, ranked: Sequence[str], tokens: int, about: str = "") -> str:
    """Each path on a line with its signatures below it, best first, within `tokens`.

    Paths get up to a third of the budget before any symbol does. Where a file's symbols do not
    all fit, those that share words with `about` are kept first.
    """
    sources, wanted = Sources(root), set(terms(about))
    left = tokens - estimate_tokens(_more(len(ranked)))
    listed = _fitting(ranked, left // 3) or _fitting(ranked[:1], left)
    left -= sum(map(_cost, listed))
    parsed = [path for path in listed if language_of(path)][:_MOST_PARSED]
    details: dict[str, list[str]] = {}
    unread = _MOST_PARSED_BYTES
    for place, path in enumerate(parsed):
        if left < 10 or unread < 0:
            break
        source = sources.read(path)
        unread -= len(source)
        share = max(left // min(3, len(parsed) - place), min(left, 60))
        details[path] = _signatures(symbols(path, source), wanted, share)
        left -= sum(map(_cost, details[path]))
    listed += _fitting(ranked[len(listed) :], left)
    lines = [line for path in listed for line in [path, *details.get(path, [])]]
    if lines and len(listed) < len(ranked):
        lines.append(_more(len(ranked) - len(listed)))
    return "\n".join(lines)


def _signatures(found: list[Symbol], wanted: set[str], tokens: int) -> list[str]:
    lines = ["  " * (symbol.depth + 1) + symbol.signature for symbol in found]
    if sum(map(_cost, lines)) <= tokens:
        return lines
    lineage: list[list[int]] = []
    for index, symbol in enumerate(found):
        lineage.append([*(lineage[-1][: symbol.depth] if lineage else []), index])

    def importance(index: int) -> tuple[int, bool, int]:
        symbol = found[index]
        return -len(wanted & terms(symbol.signature).keys()), symbol.is_private, symbol.depth

    kept: set[int] = set()
    tokens -= _cost("  …")
    for index in sorted(range(len(found)), key=importance):
        new = set(lineage[index]) - kept
        if (cost := sum(_cost(lines[each]) for each in new)) <= tokens:
            kept |= new
            tokens -= cost
    return [*(lines[index] for index in sorted(kept)), "  …"]


def _fitting(paths: Sequence[str], tokens: int) -> list[str]:
    for count, path in enumerate(paths):
        if (tokens := tokens - _cost(path)) < 0:
            return list(paths[:count])
    return list(paths)


def _cost(line: str) -> int:
    return estimate_tokens(f"{line}\n")


def _more(count: int) -> str:
    return f"… and {count} more files"
