"""Parsing source code: the symbols that it defines, and its syntax errors."""

import ast
import json
import re
import tomllib
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from prefect_gitea.workspace.codemap.languages import (
    PYTHON,
    RUST,
    C,
    Language,
    language_of,
    suffix_of,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_LONGEST_SIGNATURE = 120
_VARIABLES = {"assignment", "assignment_expression", "lexical_declaration", "variable_declaration"}
_FUNCTION_VALUE = re.compile(rb"[^=]*=\s*(?:async\s*)?(?:function|class|(?:\([^=]*|\w+\s*)=>)")
_NAME = re.compile(r"(\w+)(?:[(\[<:]| ?=|$| (?:extends|implements|struct|interface)\b)")
_CONSTANT = re.compile(rb"(?:(?:const|let|var) )?[A-Z][A-Z\d_]+\b")


@dataclass(frozen=True)
class Symbol:
    signature: str
    first: int
    """Lines count from 0, and `last` is included."""
    last: int
    depth: int

    @property
    def name(self) -> str:
        found = _NAME.search(self.signature)
        return found[1] if found else self.signature

    @property
    def is_private(self) -> bool:
        return bool(re.match(r"(?:\w+ )*(?:_(?!_init__)|#(?!define)|private )", self.signature))


def symbols(path: str, source: bytes) -> list[Symbol]:
    """A file's definitions, in their order. A language with no grammar here has none."""
    if not (language := language_of(path)):
        return []
    definitions, containers = set(language.definitions.split()), set(language.containers.split())
    found = []
    pending = [(node, 0) for node in reversed(language.parse(source).named_children)]
    while pending:
        node, depth = pending.pop()
        if node.type in definitions and _is_worth_naming(node, source):
            last = node.end_point.row - (node.end_point.column == 0)
            found.append(Symbol(_signature(node, source), node.start_point.row, last, depth))
            depth += 1
        if node.type in containers or node.is_error:
            pending += [(child, depth) for child in reversed(node.named_children)]
    return found


def dropped(path: str, before: str, after: str) -> list[Symbol]:
    """The definitions whose names `after` no longer defines."""
    old, new = (symbols(path, text.encode(errors="replace")) for text in (before, after))
    kept = {symbol.name for symbol in new}
    return [symbol for symbol in old if symbol.name not in kept]


def inlined(path: str, before: str, after: str) -> set[str]:
    """The dropped names that a definition which stays was using, and that nothing uses now."""
    lost, lines = dropped(path, before, after), before.split("\n")
    names = {symbol.name for symbol in lost}
    staying = [s for s in symbols(path, before.encode(errors="replace")) if s.name not in names]
    kept, gone = ({n for s in each for n in range(s.first, s.last + 1)} for each in (staying, lost))
    used = {word for number in kept - gone for word in re.findall(r"\w+", lines[number])}
    return (names & used) - set(re.findall(r"\w+", after))


def _is_worth_naming(node: "Node", source: bytes) -> bool:
    if node.type not in _VARIABLES:
        return True
    start = source[node.start_byte : min(node.end_byte, node.start_byte + 300)]
    exported = node.parent is not None and node.parent.type == "export_statement"
    return exported or bool(_FUNCTION_VALUE.match(start) or _CONSTANT.match(start))


def _signature(node: "Node", source: bytes) -> str:
    if body := node.child_by_field_name("body"):
        comments = [child for child in node.children if child.type == "comment"]
        head = source[node.start_byte : min(part.start_byte for part in [body, *comments])]
    else:
        head = source[node.start_byte : node.end_byte].partition(b"\n")[0]
    text = " ".join(head[:1000].decode(errors="replace").split())
    text = re.sub(r"^(?:@[\w.]+(?:\([^)]*\))? )+|(?<=\() |,? (?=\))|[ :;{=(\[]+$", "", text)
    return text if len(text) <= _LONGEST_SIGNATURE else f"{text[:_LONGEST_SIGNATURE]}…"


if TYPE_CHECKING:
    from tree_sitter import Node

_NEWER_PYTHON = re.compile(
    r"^\s*(?:type \w+|(?:async )?def \w+\[|class \w+\[|except\b.*,|lazy )"
    r"""|\b[rR]?[fFtT][rR]?["']"""
)
_TYPE_PARAMETERS = re.compile(r"\b((?:def|class|type) \w+)\[.*?\](?=[(:]| =)")
_JSON_WITH_COMMENTS = re.compile(r"[tj]sconfig|\.vscode/|devcontainer|rc\.json$|deno\.json")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "${": "}"}
_NEED_OPERAND = {"=", ":=", "+", "-", "/", "%", "+=", "-=", "==", "===", "!=", "!==", "&&", "||"}
_STRAY_LINE = re.compile(r"^(?:<{7} |={7}\r?$|>{7} |\[… lines )", re.MULTILINE)
_C_NOT_CODE = re.compile(
    r"""/\*.*?(?:\*/|\Z)|//[^\n]*|^[ \t]*#(?:/\*.*?\*/|\\\r?\n|[^\n])*"""
    r"""|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n]){1,4}'""",
    re.DOTALL | re.MULTILINE,
)
_Token = tuple[int, str]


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
            case "ipynb":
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
        if not doubtful or PYTHON.parse(_TYPE_PARAMETERS.sub(r"\1", text).encode()).has_error:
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
    """Each grammar lags behind its language, so only what no version allows counts as a fault."""
    tree = language.parse(text.encode())
    if not tree.has_error or "@flow" in text[:2000]:
        return None
    if stray := _STRAY_LINE.search(text):
        return _Fault(text.count("\n", 0, stray.start()) + 1, "this line is not code")
    if language is C:
        # Macros defeat the grammar, and the branches of an #if may each open the same bracket.
        return None if re.search(r"#\s*(?:el|if 0)", text) else _unbalanced(_c_brackets(text))
    tokens = list(_tokens(tree))
    for (line, token), (_, following) in pairwise(tokens):
        if token in _NEED_OPERAND and following in (";", ")", "]", "}") and language is not RUST:
            return _Fault(line, f"an expression must follow '{token}'")
    return _unbalanced(tokens)


def _unbalanced(tokens: Iterable[_Token]) -> _Fault | None:
    opened: list[_Token] = []
    for line, token in tokens:
        if token in _CLOSERS:
            opened.append((line, token))
        elif token in (")", "]", "}"):
            if not opened:
                return _Fault(line, f"unmatched '{token}'")
            if _CLOSERS[opened[-1][1]] != token:
                return _Fault(opened[-1][0], f"'{opened[-1][1]}' meets '{token}' on line {line}")
            opened.pop()
    return _Fault(opened[-1][0], f"'{opened[-1][1]}' was never closed") if opened else None


def _c_brackets(text: str) -> Iterator[_Token]:
    code = _C_NOT_CODE.sub(lambda found: "\n" * found[0].count("\n"), text)
    for number, line in enumerate(code.split("\n"), 1):
        yield from ((number, bracket) for bracket in re.findall(r"[][(){}]", line))


def _tokens(tree: "Node") -> Iterator[_Token]:
    pending = [tree]
    while pending:
        node = pending.pop()
        pending += reversed(node.children)
        if not node.child_count and not node.is_missing:
            yield node.start_point.row + 1, node.type
