"""Tell whether an edit broke a file's syntax. In doubt it did not: the tests will tell."""

import ast
import json
import re
import tomllib
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from prefect_gitea.codemap.languages import PYTHON, Language, language_of, suffix_of

if TYPE_CHECKING:
    from tree_sitter import Node

_NEWER_PYTHON = re.compile(
    r"^\s*(?:type \w+|(?:async )?def \w+\[|class \w+\[|except\b.*,|lazy )"
    r"""|\b[rR]?[fFtT][rR]?["']"""
)
_JSON_WITH_COMMENTS = re.compile(r"[tj]sconfig|\.vscode/|devcontainer|rc\.json$|deno\.json")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "${": "}"}


class _Fault(NamedTuple):
    line: int
    reason: str


def syntax_error(path: str, before: str | None, after: str) -> str | None:
    """What is wrong and where, if the file is new or parsed `before`, and does not `after`."""
    fault = _fault(path, after)
    if not fault or (before is not None and _fault(path, before)):
        return None
    lines = after.rstrip().split("\n")
    number = max(1, min(fault.line, len(lines)))
    return f"{path}, line {number}: {fault.reason}\n{lines[number - 1].rstrip()[:200]}"


def _fault(path: str, text: str) -> _Fault | None:
    text = text.removeprefix("\ufeff")
    try:
        match suffix_of(path):
            case "py" | "pyi":
                return _python(text)
            case "json" if text.strip() and not _JSON_WITH_COMMENTS.search(path):
                json.loads(text, parse_int=str)
            case "toml":
                tomllib.loads(text)
            case "yaml" | "yml":
                return _yaml(text)
            case _ if language := language_of(path):
                return _by_grammar(language, text)
    except json.JSONDecodeError as error:
        return _Fault(error.lineno, error.msg)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        return _Fault(int(line[1]) if line else len(text), str(error).partition(" (at ")[0])
    except (RecursionError, MemoryError, UnicodeError):
        return None
    return None


def _python(text: str) -> _Fault | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except SyntaxError as error:
        # The project may be written for a later Python than the one that runs the agent.
        newer = "f-string" in error.msg or _NEWER_PYTHON.search(error.text or "")
        doubtful = newer and not isinstance(error, IndentationError)
        if not doubtful or PYTHON.parse(text.encode()).has_error:
            return _Fault(error.lineno or 1, error.msg)
    except ValueError as error:
        return _Fault(1, str(error))
    return None


def _yaml(text: str) -> _Fault | None:
    import yaml

    if re.search(r"(?<!\$)\{[{%]", text):  # a template, as in a Helm chart
        return None
    try:
        list(yaml.parse(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        return _Fault(error.problem_mark.line + 1 if error.problem_mark else 1, str(error.problem))
    except yaml.YAMLError as error:
        return _Fault(1, str(error).partition("\n")[0])
    return None


def _by_grammar(language: Language, text: str) -> _Fault | None:
    tree = language.parse(text.encode())
    return _unbalanced(tree) if tree.has_error else None


def _unbalanced(tree: "Node") -> _Fault | None:
    opened: list[Node] = []
    for token in _tokens(tree):
        if token.type in _CLOSERS:
            opened.append(token)
        elif token.type in (")", "]", "}") and (
            not opened or _CLOSERS[opened.pop().type] != token.type
        ):
            return _Fault(token.start_point.row + 1, f"unmatched '{token.type}'")
    if opened:
        return _Fault(opened[-1].start_point.row + 1, f"'{opened[-1].type}' was never closed")
    return None


def _tokens(tree: "Node") -> Iterator["Node"]:
    pending = [tree]
    while pending:
        node = pending.pop()
        pending += reversed(node.children)
        if not node.child_count and not node.is_missing:
            yield node
