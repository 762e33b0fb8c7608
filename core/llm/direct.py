"""OpenAI's Responses and Anthropic's Messages, spoken through `pydantic_ai.direct`."""

import base64
import hashlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence, Set
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal, cast

import httpx2
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from prefect_gitea.llm.api import Quirk, Tuning, content_of, useful_schema
from prefect_gitea.llm.assembly import Chunk, Ending, json_or_none, tool_call
from prefect_gitea.llm.endpoint import Endpoint, causes
from prefect_gitea.llm.failures import checked, is_cut_off
from prefect_gitea.llm.messages import Message, Reasoning, Request, ToolCall, Usage

PARAGRAPH = "\n\n"
"""Stands between the text parts of one response."""


def history(messages: Sequence[Message], source: str | None) -> list[ai.ModelMessage]:
    """The conversation, with the reasoning that came from `source`."""
    system = PARAGRAPH.join(content_of(m) for m in messages if m.role == "system") or None
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    converted: list[ai.ModelMessage] = []
    for message in messages:
        part: ai.ModelRequestPart = _prompt(message)
        if id := message.tool_call_id:
            part = ai.ToolReturnPart(names.get(id, "unnamed"), content_of(message), id)
        if message.role == "assistant":
            converted.append(_response(message, source))
        elif converted and isinstance(last := converted[-1], ai.ModelRequest):
            last.parts = [*last.parts, part] if message.role != "system" else last.parts
        elif message.role != "system":
            converted.append(ai.ModelRequest([part], instructions=system))
    return converted


def reasoning_of(response: ai.ModelResponse, source: str) -> Reasoning:
    """The response without its text and arguments, which the message holds and redaction sees.

    What is left is the thinking, and the order and ids of the parts that it must go back with.
    """
    parts = [_emptied(part) for part in response.parts]
    lengths = [len(part.content) for part in response.parts if isinstance(part, ai.TextPart)]
    adapter = ai.ModelMessagesTypeAdapter
    [frame] = adapter.dump_python([replace(response, parts=parts)], mode="json", exclude_none=True)
    for varying in ("usage", "timestamp"):
        frame.pop(varying, None)
    return Reasoning(source=source, data={"response": frame, "lengths": lengths})


def calls_of(response: ai.ModelResponse, cut: bool) -> list[ToolCall]:
    """The response's calls. If it was `cut`, a last call without arguments may lack them."""
    return [
        tool_call(
            part.tool_call_id,
            part.tool_name,
            part.args or ("" if cut and part is response.parts[-1] else {}),
        )
        for part in response.parts
        if isinstance(part, ai.ToolCallPart)
    ]


def usage_of(response: ai.ModelResponse) -> Usage | None:
    counts = response.usage
    usage = Usage(
        input_tokens=counts.input_tokens,
        output_tokens=counts.output_tokens,
        cache_read_tokens=counts.cache_read_tokens,
        cache_write_tokens=counts.cache_write_tokens,
        reasoning_tokens=counts.output_reasoning_tokens,
        calls=1,
    )
    return usage if usage.input_tokens else None


def _prompt(message: Message) -> ai.UserPromptPart:
    images = [
        ai.BinaryContent(base64.b64decode(image.data), media_type=image.media_type)
        for image in message.images
    ]
    return ai.UserPromptPart([content_of(message), *images] if images else content_of(message))


def _emptied(part: ai.ModelResponsePart) -> ai.ModelResponsePart:
    match part:
        case ai.TextPart():
            return replace(part, content="")
        case ai.ToolCallPart():
            return replace(part, args=None)
    return part


def _response(message: Message, source: str | None) -> ai.ModelResponse:
    frame, lengths = ai.ModelResponse([]), []
    if message.reasoning and message.reasoning.source == source:
        data = message.reasoning.data
        [stored] = ai.ModelMessagesTypeAdapter.validate_python([data["response"]])
        assert isinstance(stored, ai.ModelResponse)
        frame, lengths = stored, data["lengths"]
    texts = _paragraphs(content_of(message), lengths)
    calls = {call.id: call for call in message.tool_calls}
    parts: list[ai.ModelResponsePart] = []
    for part in frame.parts:
        if isinstance(part, ai.TextPart):
            parts += [replace(part, content=text)] if (text := next(texts, "")) else []
        elif not isinstance(part, ai.ToolCallPart):
            parts.append(part)
        elif call := calls.pop(part.tool_call_id, None):
            parts.append(replace(cast(Any, part), tool_name=call.name, args=call.arguments))
    parts += [ai.TextPart(text) for text in texts if text]
    parts += [ai.ToolCallPart(call.name, call.arguments, call.id) for call in calls.values()]
    return replace(frame, parts=parts, state="complete")


def _paragraphs(text: str, lengths: list[int]) -> Iterator[str]:
    """The text in the parts that it came in, or as one if it has changed since."""
    if sum(lengths) + len(PARAGRAPH) * (len(lengths) - 1) != len(text):
        lengths = [len(text)]
    for length in lengths:
        yield text[:length]
        text = text[length + len(PARAGRAPH) :]


class _NotAStream(Exception):
    """The endpoint answered in one piece, whatever it was asked."""

    def __init__(self, body: Any) -> None:
        self.body = body


class Direct:
    def __init__(
        self, endpoint: Endpoint, tuning: Tuning, api: Literal["responses", "messages"]
    ) -> None:
        self._endpoint = endpoint
        self._tuning = tuning
        self._api = api
        self._source = f"{api} {tuning.name}"

    @cached_property
    def _http(self) -> httpx2.AsyncClient:
        return self._endpoint.client(event_hooks={"response": [_require_stream]})

    async def exchange(self, request: Request, quirks: Set[Quirk]) -> AsyncIterator[Chunk]:
        messages = history(request.messages, None if "no reasoning" in quirks else self._source)
        options: dict[str, Any] = {
            "model_settings": self._settings(request),
            "model_request_parameters": self._parameters(request, quirks),
            "instrument": False,
        }
        model, reader = self._model(self._http, quirks), _Reader(self._source)
        yield ""
        try:
            if "no stream" in quirks:
                response = await model_request(model, messages, **options)
            else:
                async with model_request_stream(model, messages, **options) as stream:
                    async for event in stream:
                        for piece in reader.add(event, stream.get):
                            yield piece
                    response = stream.get()
        except Exception as error:
            whole = next((c for c in causes(error) if isinstance(c, _NotAStream)), None)
            if not whole:
                raise
            # The reply is paid for, so the library reads it from memory and does not ask again.
            replay = httpx2.MockTransport(lambda _: httpx2.Response(200, json=whole.body))
            model = self._model(self._endpoint.client(transport=replay), quirks)
            response = await model_request(model, messages, **options)
            if "finish_reason" not in (response.provider_details or {}):
                response.finish_reason = response.finish_reason or "stop"
        for piece in reader.end(response):
            yield piece

    def _model(self, http: httpx2.AsyncClient, quirks: Set[Quirk]) -> Model:
        """The library's model. Each SDK takes a second to import, so only one is."""
        url, name = self._endpoint.url, self._tuning.name
        client: dict[str, Any] = {"api_key": self._endpoint.key or "none", "http_client": http}
        if self._api == "messages":
            from anthropic import AsyncAnthropic
            from pydantic_ai.models.anthropic import AnthropicModel
            from pydantic_ai.profiles.anthropic import AnthropicModelProfile
            from pydantic_ai.providers.anthropic import AnthropicProvider

            anthropic = AsyncAnthropic(base_url=url.removesuffix("/v1"), max_retries=0, **client)
            return AnthropicModel(
                name,
                provider=AnthropicProvider(anthropic_client=anthropic),
                # The adapter drops stale thinking, under any name and API, and with no warning.
                profile=AnthropicModelProfile(anthropic_binds_thinking_blocks=False),
            )

        from openai import AsyncOpenAI
        from pydantic_ai.models.openai import OpenAIResponsesModel
        from pydantic_ai.profiles.openai import OpenAIModelProfile
        from pydantic_ai.providers.openai import OpenAIProvider

        provider = OpenAIProvider(openai_client=AsyncOpenAI(base_url=url, max_retries=0, **client))
        # The library goes by a model's name, which at Azure or behind a gateway can be anything.
        reasons = "no reasoning" not in quirks
        profile = OpenAIModelProfile(openai_supports_encrypted_reasoning_content=reasons)
        return OpenAIResponsesModel(name, provider=provider, profile=profile)

    def _settings(self, request: Request) -> ModelSettings:
        tuning, effort = self._tuning, self._tuning.reasoning_effort
        settings: dict[str, Any] = {
            "max_tokens": tuning.reply_tokens,
            "temperature": tuning.temperature,
        }
        if self._api == "messages":
            settings |= {
                "thinking": False if effort == "none" else effort,
                "anthropic_cache_instructions": True,
                "anthropic_cache_tool_definitions": True,
                # A write costs extra, and only a conversation with tools is likely to go on.
                "anthropic_cache_messages": bool(request.tools),
            }
        else:
            opening = request.messages[0].content.encode(errors="replace")
            settings |= {
                "openai_reasoning_effort": effort,
                "openai_store": False,
                "openai_prompt_cache_key": hashlib.sha256(opening).hexdigest()[:32],
            }
        return cast(ModelSettings, {k: v for k, v in settings.items() if v is not None})

    def _parameters(self, request: Request, quirks: Set[Quirk]) -> ModelRequestParameters:
        schema = useful_schema(request, self._tuning.preset, quirks)
        if schema and self._api == "responses":
            wanted = OutputObjectDefinition(schema, name="reply", strict=False)
            return ModelRequestParameters(output_mode="native", output_object=wanted)
        tools = [
            ToolDefinition(
                name=function["name"],
                description=function.get("description"),
                parameters_json_schema=function.get("parameters") or {"type": "object"},
                strict=False,
            )
            for function in (tool["function"] for tool in request.tools)
        ]
        return ModelRequestParameters(function_tools=tools)


async def _require_stream(response: httpx2.Response) -> None:
    if response.is_success and "text/event-stream" not in response.headers.get("content-type", ""):
        await response.aread()
        raise _NotAStream(checked(json_or_none(response.text), "a model's reply"))


class _Reader:
    """Turns the library's events into the pieces of a reply."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._has_text = False
        self._given = 0

    def add(self, event: Any, so_far: Callable[[], ai.ModelResponse]) -> Iterator[Chunk]:
        match event:
            case ai.PartStartEvent(part=ai.TextPart(content=text)):
                yield self._paragraph(text)
            case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                yield text
            case ai.PartEndEvent(part=ai.ToolCallPart()):
                response = so_far()
                yield reasoning_of(response, self._source)
                calls = calls_of(response, cut=True)[self._given :]
                for call in takewhile(lambda call: not call.fault, calls):
                    self._given += 1
                    yield call
            case _:
                yield ""

    def end(self, response: ai.ModelResponse) -> Iterator[Chunk]:
        """The last pieces. A stream that closed without a finish reason has none."""
        details, usage = response.provider_details or {}, usage_of(response)
        known = response.finish_reason in ("stop", "tool_call", "length")
        reason = response.finish_reason if known else details.get("finish_reason")
        if not (reason := reason or response.finish_reason):
            return
        cut = is_cut_off(reason, details.get("refusal", ""), usage)
        if not self._has_text:
            texts = (part.content for part in response.parts if isinstance(part, ai.TextPart))
            yield from map(self._paragraph, texts)
        yield reasoning_of(response, self._source)
        yield from calls_of(response, cut)[self._given :]
        yield Ending(cut, usage, response.model_name)

    def _paragraph(self, text: str) -> str:
        separator, self._has_text = PARAGRAPH if self._has_text else "", True
        return separator + text
