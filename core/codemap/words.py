"""Turn prose and code into the same search terms: `parseHeaders` meets "parsing a header"."""

import re
from collections import Counter
from functools import lru_cache

_SPACED = bytes(b if chr(b).isalnum() or b == ord("_") or b > 127 else 32 for b in range(256))
_PART = re.compile(r"[A-Z]{2,}(?![a-z])\d*|[^\W\d_][^\WA-Z_]*|\d{3,}")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ied|ing|ions?|ers?|ed|es|(?<!s)s|e|y)$")
_FILLER = frozenset(
    """a about add added adds after all also an and any are as at be because been before bug but by
    can could do does doesn don for from fix fixed fixes has have how i if in instead into is it its
    make more no not now of on one only or our please should so some than that the their them then
    there these they this to use used uses using was we were what when where which while will with
    would you""".split()  # noqa: SIM905
)


def names(text: bytes) -> list[bytes]:
    """Every word and identifier, in order."""
    return text.translate(_SPACED).split()


@lru_cache(maxsize=1 << 17)
def terms_of(name: bytes) -> tuple[str, ...]:
    """The stems of an identifier's parts and, if it has several, the whole of it."""
    parts = [part.lower() for part in _PART.findall(name[:80].decode(errors="ignore"))]
    stems = [_stem(part) for part in parts if len(part) > 1 and part not in _FILLER]
    return (*stems, _stem("".join(parts))) if len(parts) > 1 else tuple(stems)


def terms(text: str | bytes) -> Counter[str]:
    counts: Counter[str] = Counter()
    data = text.encode(errors="replace") if isinstance(text, str) else text
    for name, count in Counter(names(data)).items():
        for term in terms_of(name):
            counts[term] += count
    return counts


def _stem(word: str) -> str:
    stem = _ENDING.sub("", word)
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem
