"""Asking a model for a JSON object, and finding it in the reply."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import json_repair

LONGEST_READ = 5_000_000
LONGEST_REPAIRED = 50_000
MOST_OBJECTS = 100
_START = re.compile(r"""\{\s*["']?[\w$@][\w ./-]{0,100}["']?\s*:""")
_BRACE_OR_STRING = re.compile(r'[{}]|"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NEW_BLOCK = re.compile(r"\n```|\n\s*\n\{|\Z")


def object_schema(**fields: Any) -> dict[str, Any]:
    """Make the schema of an object that has exactly these fields."""
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


def json_object(text: str, *keys: str) -> dict[str, Any] | None:
    """The last JSON object in `text` that has one of these keys.

    A model quotes and drafts before it answers, so an earlier object never stands in for the last,
    even if that cannot be read.
    """
    named = re.compile(rf"""[{{,]\s*["']?({"|".join(map(re.escape, keys))})["']?\s*:""")
    objects = list(islice(_objects(text), MOST_OBJECTS + 1)) if len(text) <= LONGEST_READ else []
    last = next(filter(named.search, reversed(objects)), None)
    if not last or len(objects) > MOST_OBJECTS:
        return None
    found = _parsed(last)
    # A model may wrap its answer, as in {"plan": {…}}.
    inner = found.values() if isinstance(found, dict) else ()
    wanted = (each for each in (found, *inner) if isinstance(each, dict) and each.keys() & keys)
    return next(wanted, None)


def _objects(text: str) -> Iterator[str]:
    """The outermost objects. One that is never closed reaches as far as its block."""
    end = 0
    while start := _START.search(text, end):
        depth = 0
        for token in _BRACE_OR_STRING.finditer(text, start.start()):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if not depth:
                end = token.end()
                break
        else:
            end = next(_NEW_BLOCK.finditer(text, start.end())).start()
        yield text[start.start() : end]


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    with suppress(ValueError, RecursionError):
        if len(text) <= LONGEST_REPAIRED:
            return json_repair.loads(text[: text.rfind("}") + 1])
    return None
