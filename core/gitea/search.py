"""Finds the tools that fit a plainly worded request."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from prefect_gitea.tools.handlers import Tool


def search(query: str, tools: Iterable[Tool], limit: int = 5) -> list[Tool]:
    documents = [(t, set(_words(f"{t.name} {t.description} {t.group}"))) for t in tools]
    counts = Counter(word for _, words in documents for word in words)
    asked = set(_words(query))
    scored = [
        (
            sum(math.log(1 + len(documents) / counts[w]) for w in asked & words)
            / len(words) ** 0.25,
            t,
        )
        for t, words in documents
    ]
    return [t for score, t in sorted(scored, key=lambda pair: -pair[0])[:limit] if score]


def _words(text: str) -> list[str]:
    return [re.sub(r"(ing|ed|es|s|e)$", "", word) for word in re.findall("[a-z]+", text.lower())]
