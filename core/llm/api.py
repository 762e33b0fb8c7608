"""What the three APIs have in common: their settings, and what an endpoint may refuse."""

import json
from collections.abc import AsyncIterator, Set
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from prefect_gitea.llm.assembly import Chunk
from prefect_gitea.llm.messages import Message, Request
from prefect_gitea.llm.presets import Preset
from prefect_gitea.settings import ReasoningEffort

LARGEST_SCHEMA = 50_000

Quirk = Literal[
    "wants responses",
    "wants reasoning_content",
    "other limit field",
    "no stream_options",
    "no stream",
    "no reasoning",
    "no cache_control",
    "no tools",
    "no schema",
    "no images",
]
"""What an endpoint has shown of itself by refusing a request."""


@dataclass(frozen=True)
class Tuning:
    """A model, and how it is asked. What is None is not sent."""

    name: str
    preset: Preset
    reply_tokens: int | None
    temperature: float | None
    reasoning_effort: ReasoningEffort | None


class Speaker(Protocol):
    """Speaks one API."""

    def exchange(self, request: Request, quirks: Set[Quirk]) -> AsyncIterator[Chunk]: ...


def useful_schema(request: Request, preset: Preset, quirks: Set[Quirk]) -> dict[str, Any] | None:
    """The request's schema, where it helps.

    Local servers turn a schema into a grammar, under which no tool can be called.
    """
    small = len(json.dumps(request.schema)) <= LARGEST_SCHEMA
    taken = preset.takes_schema and "no schema" not in quirks
    return request.schema if small and taken and not request.tools else None


def content_of(message: Message) -> str:
    """A message's text as endpoints take it: in UTF-8, and empty only beside a call."""
    # Undecodable file names and output reach here as lone surrogates.
    content = message.content.encode(errors="replace").decode()
    return content if content.strip() or message.tool_calls else "(empty)"
