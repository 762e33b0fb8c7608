"""YAML as workflows mean it, with the line that each value came from.

`on` and `no` are words, and `3.10` keeps its zero.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import yaml

from prefect_gitea.errors import UsageError

MAX_CHARACTERS = 500_000
MAX_VALUES = 50_000
MAX_DEPTH = 40
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


class WorkflowError(UsageError):
    def __init__(self, place: object, cause: str) -> None:
        """`place` is a value that was loaded, or `FILE:LINE`."""
        super().__init__(f"{getattr(place, 'where', place)}: {cause}")


class Text(str):
    where = ""


class Table(dict[str, Any]):
    """A mapping whose readers refuse a value of the wrong shape. A missing value is empty."""

    where = ""

    def table(self, key: str) -> "Table":
        return self._shaped(key, Table, "a mapping") or Table()

    def text(self, key: str) -> str:
        if isinstance(value := self.get(key), bool):
            return str(value).lower()
        return self._shaped(key, str, "text") or ""

    def texts(self, key: str) -> list[str]:
        """Read a list, for which one value may stand."""
        found = self._shaped(key, (list, str), "a list") or []
        return self._each(key, [found] if isinstance(found, str) else found, str, "text")

    def tables(self, key: str) -> list["Table"]:
        return self._each(key, self._shaped(key, list, "a list") or [], Table, "a mapping")

    def _shaped(self, key: str, shape: type | tuple[type, ...], name: str) -> Any:
        if (value := self.get(key)) is not None and not isinstance(value, shape):
            raise WorkflowError(self._place(key), f"`{key}` must be {name}")
        return value

    def _each(self, key: str, values: list[Any], shape: type, name: str) -> list[Any]:
        for value in values:
            if not isinstance(value, shape):
                place = value if hasattr(value, "where") else self._place(key)
                raise WorkflowError(place, f"each entry of `{key}` must be {name}")
        return values

    def _place(self, key: str) -> str:
        return next(name for name in self if name == key)


def load(text: str, path: str) -> Table:
    if len(text) > MAX_CHARACTERS:
        raise WorkflowError(f"{path}:1", f"it has over {MAX_CHARACTERS:,} characters")
    try:
        node = next(yaml.compose_all(text, yaml.BaseLoader), None)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise WorkflowError(f"{path}:{line}", str(error.problem)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise WorkflowError(f"{path}:{line}", "it is not UTF-8 text") from None
    except RecursionError:
        raise WorkflowError(f"{path}:1", "it is nested too deeply") from None
    value = _value(node, path, count(), 0) if node else None
    if not isinstance(value, Table | None):
        raise WorkflowError(f"{path}:1", "it must be a mapping")
    return value or Table()


def _value(node: yaml.Node, path: str, counter: Iterator[int], depth: int) -> Any:
    where = f"{path}:{node.start_mark.line + 1}"
    if next(counter) > MAX_VALUES or depth > MAX_DEPTH:
        raise WorkflowError(where, "it is too large or too deeply nested, with its aliases")
    if isinstance(node, yaml.ScalarNode):
        if not node.style and node.value.lower() in _WORDS:
            return _WORDS[node.value.lower()]
        return _text(node.value, where)
    if isinstance(node, yaml.SequenceNode):
        return [_value(each, path, counter, depth + 1) for each in node.value]
    table = Table()
    table.where = where
    for key, child in node.value:
        name = _text(str(key.value), f"{path}:{key.start_mark.line + 1}")
        if not isinstance(key, yaml.ScalarNode):
            raise WorkflowError(name, "a key must be text")
        if name in table:
            raise WorkflowError(name, f"`{name}` is given twice")
        table[name] = _value(child, path, counter, depth + 1)
    merged = table.tables("<<") if isinstance(table.get("<<"), list) else [table.table("<<")]
    table.pop("<<", None)
    for other in merged:
        table.update({name: value for name, value in other.items() if name not in table})
    return table


def _text(value: str, where: str) -> Text:
    text = Text(value)
    text.where = where
    if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value):
        raise WorkflowError(where, "an escape here is no character that a command can hold")
    return text
