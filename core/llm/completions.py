"""Chat completions, in all the dialects of the servers that offer it.

This reads the events itself. pydantic-ai 2.84's chat model fails our tests of Gemini's calls and
signatures, OpenRouter's reasoning, calls that are streamed in turns, and the token counts of Gemini
and DeepSeek.
"""

import json
from collections.abc import AsyncIterator, Set
from functools import cached_property
from typing import Any

import openai

from prefect_gitea.llm.api import Quirk, Tuning, content_of, useful_schema
from prefect_gitea.llm.assembly import Chunk, Ending, json_or_none
from prefect_gitea.llm.chunks import Decoder
from prefect_gitea.llm.endpoint import Endpoint
from prefect_gitea.llm.messages import Message, Request
from prefect_gitea.llm.presets import OPENROUTER

_OTHER_LIMIT = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


class Completions:
    def __init__(self, endpoint: Endpoint, tuning: Tuning) -> None:
        self._endpoint = endpoint
        self._tuning = tuning
        self._source = f"chat {tuning.name}"
        routed = tuning.preset is OPENROUTER and tuning.name.startswith(("openrouter/", "@"))
        self._may_be_claude = routed or _is_claude(tuning.name)

    @cached_property
    def _client(self) -> openai.AsyncOpenAI:
        endpoint = self._endpoint
        return openai.AsyncOpenAI(
            base_url=endpoint.url,
            api_key=endpoint.key or "none",
            max_retries=0,
            http_client=endpoint.http,
        )

    async def exchange(self, request: Request, quirks: Set[Quirk]) -> AsyncIterator[Chunk]:
        client, decoder = self._client, Decoder(self._source)
        yield ""
        # The typed `chat.completions` takes long to import and drops what endpoints add.
        async with await client.post(
            "/chat/completions",
            body=self._body(request, quirks),
            cast_to=object,
            stream=True,
            stream_cls=openai.AsyncStream[object],
        ) as stream:
            if "text/event-stream" in stream.response.headers.get("content-type", ""):
                async for event in stream:
                    for piece in decoder.add(event):
                        yield piece
            else:
                await stream.response.aread()
                for piece in decoder.add(json_or_none(stream.response.text)):
                    yield piece
        for piece in decoder.end():
            self._may_be_claude |= isinstance(piece, Ending) and _is_claude(piece.model or "")
            yield piece

    def _body(self, request: Request, quirks: Set[Quirk]) -> dict[str, Any]:
        tuning, limit = self._tuning, self._tuning.preset.limit_field
        body = {
            "model": tuning.name,
            "messages": [self._encode(message, quirks) for message in request.messages],
            "tools": _without_type_lists(list(request.tools)) or None,
            "temperature": tuning.temperature,
            "reasoning_effort": tuning.reasoning_effort,
            _OTHER_LIMIT[limit] if "other limit field" in quirks else limit: tuning.reply_tokens,
        }
        if schema := useful_schema(request, tuning.preset, quirks):
            wanted = {"name": "reply", "schema": _without_type_lists(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": wanted}
        if "no stream" not in quirks:
            body["stream"] = True
            if "no stream_options" not in quirks:
                body["stream_options"] = {"include_usage": True}
        # Other vendors cache a prompt unasked.
        if self._may_be_claude and request.tools and "no cache_control" not in quirks:
            body["cache_control"] = {"type": "ephemeral"}
        return {name: value for name, value in body.items() if value is not None}

    def _encode(self, message: Message, quirks: Set[Quirk]) -> dict[str, Any]:
        encoded: dict[str, Any] = {"role": message.role, "content": content_of(message) or None}
        if message.images:
            urls = (f"data:{image.media_type};base64,{image.data}" for image in message.images)
            encoded["content"] = [
                {"type": "text", "text": content_of(message)},
                *({"type": "image_url", "image_url": {"url": url}} for url in urls),
            ]
        if message.tool_call_id:
            encoded["tool_call_id"] = message.tool_call_id
        if message.tool_calls:
            encoded["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
                    **call.extra,
                }
                for call in message.tool_calls
            ]
        if message.role == "assistant" and "no reasoning" not in quirks:
            if "wants reasoning_content" in quirks:
                encoded["reasoning_content"] = ""
            if message.reasoning and message.reasoning.source == self._source:
                encoded |= message.reasoning.data
        return encoded


def _is_claude(name: str) -> bool:
    return "claude" in name.lower() or "anthropic/" in name.lower()


def _without_type_lists(schema: Any) -> Any:
    """The same schema with `anyOf` for each list of types, which Gemini refuses."""
    match schema:
        case list():
            return [_without_type_lists(item) for item in schema]
        case {"type": list(types), **rest}:
            return {"anyOf": [_without_type_lists(rest) | {"type": each} for each in types]}
        case dict():
            return {name: _without_type_lists(value) for name, value in schema.items()}
    return schema
