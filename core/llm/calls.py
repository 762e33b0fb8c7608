"""Tool calls, out of the forms in which models write them. Broken JSON is never repaired."""

import json
import re
import secrets
from collections.abc import Collection
from typing import Any

from prefect_gitea.llm.messages import ToolCall

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
CUT_OFF = "The arguments are cut off or are not a JSON object. Nothing ran; send the call again."
_OPENING = re.compile(r'\[?\s*\{\s*"name"\s*:\s*"([^"]+)"\s*,\s*"(?:arguments|parameters)"')


def new_id() -> str:
    return f"call_{secrets.token_hex(6)}"


def json_or_none(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def tool_call(id: str, name: str, arguments: Any, extra: dict[str, Any] | None = None) -> ToolCall:
    if isinstance(arguments, str):
        arguments = json_or_none(arguments)
    whole = isinstance(arguments, dict)
    return ToolCall(
        id=id,
        # Endpoints refuse a conversation whose earlier calls have invalid names.
        name=re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed",
        arguments=arguments if whole else {},
        fault=None if whole else CUT_OFF,
        extra=extra or {},
    )


def calls_in_text(text: str, offered: Collection[str]) -> list[ToolCall]:
    """The calls of a reply that is nothing but calls: bare, fenced or in <tool_call> tags."""
    text = text.strip()
    if text.startswith("<tool_call>"):
        parts = [part.strip().removesuffix("</tool_call>") for part in text.split("<tool_call>")]
    else:
        parts = [text.removeprefix("```json").strip("`")]
    return [call for part in parts for call in _calls_in(part.strip(), offered)]


def _calls_in(text: str, offered: Collection[str]) -> list[ToolCall]:
    value = json_or_none(text)
    if value is None:
        opening = _OPENING.match(text)
        return [tool_call(new_id(), opening[1], None)] if opening and opening[1] in offered else []
    calls = []
    for item in value if isinstance(value, list) else [value]:
        match item.get("function", item) if isinstance(item, dict) else None:
            case {"name": str(name), "arguments": arguments}:
                calls.append(tool_call(new_id(), name, arguments))
            case {"name": str(name), "parameters": arguments} if name in offered:
                calls.append(tool_call(new_id(), name, arguments))
            case _:
                return []
    return calls
