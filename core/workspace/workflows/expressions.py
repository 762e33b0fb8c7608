"""The `${{ }}` language of workflows.

What only the real run knows is `Unknown`, and so is whatever is computed from it. A secret, a pull
request's title and all else that people type are of that kind, so they never reach a command.
"""

import json
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from prefect_gitea.workspace.workflows.document import WorkflowError

MAX_TOKENS = 400
MAX_RESULT = 100_000
_TOKEN = re.compile(
    r"""\s*( '(?:[^']|'')*' | -?(?:0x[\da-f]+ | \d+(?:\.\d+)?(?:e[-+]?\d+)?)(?![\w-])
    | \w[\w-]* | [=!<>]= | && | \|\| | [!<>()\[\].,*] )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_EMBEDDED = re.compile(r"\$\{\{((?:'[^']*+'|[^'}]|\}(?!\}))*+)(\}\})?")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_NAME = re.compile(r"\w[\w-]*")
_LITERALS = {"true": True, "false": False, "null": None}
_BINDING = {"||": 1, "&&": 2, "==": 3, "!=": 3, "<": 4, "<=": 4, ">": 4, ">=": 4}
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

Node = tuple[Any, ...]
"""An operator and its operands."""


@dataclass(frozen=True)
class Unknown:
    what: str
    """As a workflow names it, such as `secrets.TOKEN`."""

    @property
    def secret(self) -> bool:
        return self.what.lower().startswith("secrets")


class Partial(dict[str, Any]):
    """An object that has more properties than are known here."""

    def __init__(self, name: str, known: Mapping[str, Any]) -> None:
        super().__init__(known)
        self.name = name


class Changed(str):
    """The output of a path filter, which is "true" if one of `paths` has changed."""

    paths: tuple[str, ...] = ()


class _Filtered(list[Any]):
    """The result of `.*`, whose properties are those of its members."""


@dataclass(frozen=True)
class Scope:
    contexts: Mapping[str, Any]
    changed: bool = True
    """What path filters answer."""
    filters: list[Changed] = field(default_factory=list)
    """Those that were asked."""

    def having(self, **contexts: Any) -> "Scope":
        return Scope({**self.contexts, **contexts})

    def value(self, written: Any) -> Any:
        """Evaluate all expressions in a loaded value. One that stands alone keeps its type."""
        if isinstance(written, dict):
            return {key: self.value(each) for key, each in written.items()}
        if isinstance(written, list):
            return [self.value(each) for each in written]
        if not isinstance(written, str):
            return written
        pieces = [p if isinstance(p, str) else self._evaluate(p) for p in _pieces(written)]
        if len(pieces) == 1:
            return pieces[0]
        return unknown_in(pieces) or _bounded("".join(map(as_text, pieces)))

    def text(self, written: Any) -> str | Unknown:
        value = self.value(written)
        return unknown_in(value) or as_text(value)

    def holds(self, condition: str) -> bool | Unknown:
        """Evaluate an `if`, in a run where nothing has failed."""
        if not condition.strip():
            return True
        pieces = list(_pieces(condition)) if "${{" in condition else [_parse(condition, condition)]
        match [piece for piece in pieces if not isinstance(piece, str) or piece.strip()]:
            case [tuple() as node]:
                return self._truth(node)
        return unknown_in(self.value(condition)) or True

    def paths(self, condition: str) -> tuple[str, ...]:
        """List the globs of which one must change for a condition to hold. Empty if none must."""
        unchanged = replace(self, changed=False, filters=[])
        if unchanged.holds(condition) is not False:
            return ()
        if not all(each.paths for each in unchanged.filters):
            return ()
        return tuple(dict.fromkeys(glob for each in unchanged.filters for glob in each.paths))

    def _truth(self, node: Node) -> bool | Unknown:
        match node:
            case ("&&" | "||" as sign, left, right):
                sides, decisive = (self._truth(left), self._truth(right)), sign == "||"
                return decisive if decisive in sides else unknown_in(list(sides)) or not decisive
            case ("!", operand):
                inner = self._truth(operand)
                return inner if isinstance(inner, Unknown) else not inner
        value = self._evaluate(node)
        return value if isinstance(value, Unknown) else _truthy(value)

    def _evaluate(self, node: Node) -> Any:
        match node:
            case ("literal", value):
                return value
            case ("context", name):
                return self.contexts.get(name.lower(), Unknown(name))
            case ("!", _):
                return self._truth(node)
            case ("&&" | "||" as sign, left, right):
                first = self._evaluate(left)
                decided = isinstance(first, Unknown) or _truthy(first) == (sign == "||")
                return first if decided else self._evaluate(right)
            case ("*", owner):
                return _members(self._evaluate(owner))
            case (".", owner, key):
                found = _property(self._evaluate(owner), self._evaluate(key))
                if isinstance(found, Changed):
                    self.filters.append(found)
                    return found if self.changed else "false"
                return found
            case ("call", name, *operands):
                return _call(name, [self._evaluate(each) for each in operands])
        sign, left, right = node
        a, b = self._evaluate(left), self._evaluate(right)
        return next((x for x in (a, b) if isinstance(x, Unknown)), None) or _compare(sign, a, b)


def unknown_in(value: Any) -> Unknown | None:
    """Find what is not known of a value: a secret, if there is one."""
    if isinstance(value, Partial):
        return Unknown(value.name)
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        found = [each for each in map(unknown_in, members) if each]
        return max(found, key=lambda each: each.secret, default=None)
    return value if isinstance(value, Unknown) else None


def as_text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if value.is_integer():
            return str(int(value))
        case dict() | list():
            return "Object" if isinstance(value, dict) else "Array"
    return str(value)


def _pieces(written: str) -> Iterator[str | Node]:
    end = 0
    for found in _EMBEDDED.finditer(written):
        if not found[2]:
            raise WorkflowError(written, "`${{` is not closed")
        yield from filter(None, [written[end : found.start()]])
        yield _parse(found[1], written)
        end = found.end()
    yield from filter(None, [written[end:]])


def _parse(source: str, place: str) -> Node:
    def refuse(cause: str) -> WorkflowError:
        return WorkflowError(place, f"the expression `{' '.join(source.split())[:80]}` {cause}")

    tokens: list[str] = []
    at, end = 0, len(source.rstrip())
    while at < end:
        if not (found := _TOKEN.match(source, at)):
            raise refuse(f"cannot have `{source[at:].lstrip()[0]}`")
        if len(tokens) == MAX_TOKENS:
            raise refuse("is too long")
        tokens.append(found[1])
        at = found.end()
    tokens = ["", *reversed(tokens)]

    def take(*wanted: str) -> bool:
        return tokens[-1] in wanted and bool(tokens.pop())

    def unexpected() -> WorkflowError:
        return refuse(f"has an unexpected `{tokens[-1]}`" if tokens[-1] else "ends too early")

    def closed(node: Node, bracket: str) -> Node:
        if not take(bracket):
            raise unexpected()
        return node

    def binary(least: int = 1) -> Node:
        node = operand()
        while (binding := _BINDING.get(tokens[-1], 0)) >= least:
            node = (tokens.pop(), node, binary(binding + 1))
        return node

    def operand() -> Node:
        if take("!"):
            return ("!", operand())
        node = closed(binary(), ")") if take("(") else atom()
        while tokens[-1] in (".", "["):
            if tokens.pop() == "[":
                node = closed(("*", node) if take("*") else (".", node, binary()), "]")
            elif take("*"):
                node = ("*", node)
            elif _NAME.fullmatch(tokens[-1]):
                node = (".", node, ("literal", tokens.pop()))
            else:
                raise unexpected()
        return node

    def atom() -> Node:
        if tokens[-1].startswith("'"):
            return ("literal", tokens.pop()[1:-1].replace("''", "'"))
        if tokens[-1] and not math.isnan(_number(tokens[-1])):
            return ("literal", _number(tokens.pop()))
        if not _NAME.fullmatch(tokens[-1]):
            raise unexpected()
        if (name := tokens.pop()).lower() in _LITERALS:
            return ("literal", _LITERALS[name.lower()])
        if not take("("):
            return ("context", name)
        operands = [] if tokens[-1] == ")" else [binary()]
        while take(","):
            operands.append(binary())
        return closed(("call", name, *operands), ")")

    try:
        tree = binary()
    except RecursionError:
        raise refuse("is nested too deeply") from None
    if tokens[-1]:
        raise unexpected()
    return tree


def _truthy(value: Any) -> bool:
    return isinstance(value, dict | list) or (bool(value) and value == value)


def _number(value: Any) -> float:
    if isinstance(value, str):
        text = value.strip().lower() or "0"
        if re.fullmatch(r"-?0x[\da-f]{1,16}", text):
            return float(int(text, 16))
        return float(text) if _NUMBER.fullmatch(text) else math.nan
    return math.nan if isinstance(value, dict | list) else float(value or 0)


def _compare(sign: str, a: Any, b: Any) -> bool:
    """Compare texts without regard to case, and values of different types as numbers."""
    if isinstance(a, str) and isinstance(b, str):
        a, b = a.lower(), b.lower()
    elif isinstance(a, dict | list) and isinstance(b, dict | list):
        return sign not in _ORDER and (a is b) == (sign == "==")
    else:
        a, b = _number(a), _number(b)
    return bool(_ORDER[sign](a, b) if sign in _ORDER else (a == b) == (sign == "=="))


def _members(owner: Any) -> Any:
    if isinstance(owner, Unknown | Partial):
        return unknown_in(owner)
    if isinstance(owner, _Filtered):
        return unknown_in(owner) or _Filtered(each for one in owner for each in _members(one))
    if isinstance(owner, dict):
        return _Filtered(owner.values())
    return _Filtered(owner if isinstance(owner, list) else ())


def _property(owner: Any, key: Any) -> Any:
    if isinstance(owner, Unknown) or isinstance(key, Unknown):
        return unknown_in([owner, key])
    if isinstance(owner, _Filtered):
        return _Filtered(found for each in owner if (found := _property(each, key)) is not None)
    if isinstance(owner, list):
        index = _number(key)
        return owner[int(index)] if 0 <= index < len(owner) else None
    if not isinstance(owner, dict):
        return None
    name = as_text(key)
    missing = Unknown(f"{owner.name}.{name}") if isinstance(owner, Partial) else None
    return next((value for k, value in owner.items() if k.lower() == name.lower()), missing)


def _call(name: str, operands: list[Any]) -> Any:
    if unknown := unknown_in(operands):
        return unknown
    try:
        return _bounded(_FUNCTIONS[name.lower()](*operands))
    except (LookupError, TypeError, ValueError, RecursionError):
        return Unknown(f"{name}()")


def _bounded(value: Any) -> Any:
    too_long = isinstance(value, str) and len(value) > MAX_RESULT
    return Unknown(f"a text of over {MAX_RESULT:,} characters") if too_long else value


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, list):
        return any(_compare("==", each, part) for each in whole)
    return as_text(part).lower() in as_text(whole).lower()


def _format(template: Any, *values: Any) -> str:
    def filled(found: re.Match[str]) -> str:
        return as_text(values[int(found[1])]) if found[1] else found[0][0]

    return re.sub(r"\{\{|\}\}|\{(\d+)\}", filled, as_text(template))


def _join(values: Any, separator: Any = ",") -> str:
    return as_text(separator).join(map(as_text, values if isinstance(values, list) else [values]))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "contains": _contains,
    "startswith": lambda whole, part: as_text(whole).lower().startswith(as_text(part).lower()),
    "endswith": lambda whole, part: as_text(whole).lower().endswith(as_text(part).lower()),
    "format": _format,
    "join": _join,
    "tojson": lambda value: json.dumps(value, indent=2),
    "fromjson": lambda text: json.loads(as_text(text), parse_int=float),
    "success": lambda: True,
    "always": lambda: True,
    "failure": lambda: False,
    "cancelled": lambda: False,
}
