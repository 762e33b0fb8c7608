"""From an action and its checked arguments to a request. No argument can move the endpoint."""

import base64
import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote, urlencode

from prefect_gitea.errors import ArgumentError
from prefect_gitea.gitea.arguments import Arguments
from prefect_gitea.gitea.catalogue import PLACEHOLDER, Action, Catalogue, catalogue

LONGEST_TARGET = 16_000
_MAY_HOLD_SLASHES = re.compile(
    r"\{(filepath|branch|ref|sha|tag|archive|base|head|basehead|pageName|token)\}"
    r"|(branch_protections|\{type\})/\{name\}"
)
_UNPRINTABLE = re.compile(r"[\0-\x1f\ud800-\udfff]")
_BASE64 = re.compile(r"repo_(create_file|update_file|change_files|(create|edit)_wiki_page)")


@dataclass(frozen=True)
class ApiRequest:
    method: str
    target: str
    """The path below /api/v1, and the query."""
    payload: dict[str, Any] = field(default_factory=dict)
    """The body, as keyword arguments of httpx."""


def build(action: Action, arguments: Arguments, among: Catalogue | None = None) -> ApiRequest:
    try:
        query = [
            (action.renamed.get(name, name), str(item).lower() if isinstance(item, bool) else item)
            for name, value in arguments.items()
            if name in action.query
            for item in (value if isinstance(value, list) else [value])
        ]
        target = path(action, arguments, among) + (f"?{urlencode(query)}" if query else "")
        if len(target) > LONGEST_TARGET:
            raise ArgumentError(f"{action.name}: the arguments are too long for a URL.")
        return ApiRequest(action.method, target, _payload(action, arguments))
    except (TypeError, ValueError) as error:
        reason = error.reason if isinstance(error, UnicodeEncodeError) else error
        raise ArgumentError(f"{action.name}: the arguments are not plain JSON: {reason}.") from None


def path(action: Action, arguments: Arguments, among: Catalogue | None = None) -> str:
    """Return the action's path, filled in.

    A placeholder whose argument is absent stays as it is.
    """
    built = PLACEHOLDER.sub(
        lambda found: _segment(action, found[1], arguments.get(found[1], found[0])), action.path
    )
    for name, route in _rivals(action.name, among or catalogue()):
        if route.fullmatch(built):
            raise ArgumentError(f"{action.name}: Gitea would take these arguments for {name}.")
    return built


def _segment(action: Action, name: str, value: Any) -> str:
    # A wiki page's sub_url is already quoted, and Gitea tells %2B from +.
    quoted = name == "pageName"
    text = unquote(value) if quoted else str(value)
    if "/" in text and not any(
        found[0].endswith(f"{{{name}}}") for found in _MAY_HOLD_SLASHES.finditer(action.path)
    ):
        raise ArgumentError(f"{action.name}: {name} takes one name, without a slash.")
    # A dot segment collapses the URL: deleting the branch ".." would delete the repository.
    if {part.strip() for part in text.split("/")} & {"", ".", ".."} or _UNPRINTABLE.search(text):
        raise ArgumentError(
            f"{action.name}: {name} must not be empty, start or end with a slash, "
            "or hold '.' or '..' as a part, or a control character."
        )
    return quote(str(value), safe="%+" if quoted else "")


@lru_cache(maxsize=2048)
def _rivals(name: str, among: Catalogue) -> list[tuple[str, re.Pattern[str]]]:
    """List the routes that Gitea tries first: /users/search precedes /users/{username}."""

    def fixedness(action: Action) -> list[int]:
        return [2 if "{" not in part else "}." in part for part in action.path.split("/")]

    def pattern(route: str) -> re.Pattern[str]:
        route = route.replace(".", r"\.").replace("{diffType}", "(diff|patch)")
        return re.compile(PLACEHOLDER.sub("[^/]+", route))

    ours = among[name]
    return [
        (other.name, pattern(other.path))
        for other in among.values()
        if other.method == ours.method
        and other.path.count("/") == ours.path.count("/")
        and all(
            a == b or "{" in a + b
            for a, b in zip(other.path.split("/"), ours.path.split("/"), strict=True)
        )
        and fixedness(other) > fixedness(ours)
    ]


def _payload(action: Action, arguments: Arguments) -> dict[str, Any]:
    if "attachment" in arguments:
        return {"files": {"attachment": (arguments["name"], _bytes(arguments["attachment"]))}}
    if action.name == "render_markdown_raw":
        return {"content": _bytes(arguments["body"]), "headers": {"Content-Type": "text/plain"}}
    if action.body is None:
        return {}
    if _BASE64.fullmatch(action.name):
        arguments = _encoded(arguments)
    body = {key: arguments[name] for name, key in action.body.items() if name in arguments}
    return {
        "content": json.dumps(body, ensure_ascii=False, allow_nan=False).encode(),
        "headers": {"Content-Type": "application/json"},
    }


def _encoded(fields: Arguments) -> Arguments:
    if "files" in fields:
        return fields | {"files": [_encoded(file) for file in fields["files"]]}
    if "content" in fields:
        return fields | {"content": base64.b64encode(_bytes(fields["content"])).decode()}
    return fields


def _bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content
