"""The chat completions format: messages out, and a reply put together from what comes back."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from prefect_gitea.llm.calls import calls_in_text, json_or_none, new_id, tool_call
from prefect_gitea.llm.messages import Message, Reply, Request, ToolCall, Usage, estimate_tokens


def encode(message: Message) -> dict[str, Any]:
    # Undecodable file names and output reach here as lone surrogates, which UTF-8 cannot carry.
    content = message.content.encode(errors="replace").decode()
    encoded: dict[str, Any] = {"role": message.role, "content": content or "(empty)"}
    if message.tool_call_id:
        encoded["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        encoded["content"] = content or None
        encoded["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
                **call.extra,
            }
            for call in message.tool_calls
        ]
    return encoded


def prompt_tokens(request: Request) -> int:
    parts = [*map(encode, request.messages), *request.tools]
    return estimate_tokens(json.dumps(parts, ensure_ascii=False))


def _joined(content: Any) -> Any:
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return content or ""


class _Function(BaseModel):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPart(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _Function = _Function()
    extra_content: Any = None


class _Said(BaseModel):
    content: Annotated[str, BeforeValidator(_joined)] = ""
    refusal: str | None = None
    tool_calls: list[_CallPart] | None = None


class _Choice(BaseModel):
    message: _Said | None = None
    delta: _Said | None = None
    finish_reason: str | None = None


class _Counts(BaseModel):
    prompt_tokens: int | None = Field(None, ge=0)
    completion_tokens: int | None = Field(None, ge=0)


class _Event(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Counts | None = None


@dataclass
class _Draft:
    id: str
    index: int | None
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def whole(self) -> bool:
        closed = self.pieces and self.pieces[-1].rstrip().endswith("}")
        return bool(self.name and closed and json_or_none("".join(self.pieces)) is not None)

    def call(self, cut: bool = False) -> ToolCall:
        arguments = "".join(self.pieces).strip() or ("" if cut else "{}")
        return tool_call(self.id, self.name, arguments, self.extra)


class Assembly:
    """Takes a whole reply or the events of a stream, and tells the request's listeners."""

    def __init__(self, request: Request) -> None:
        self.finish: str | None = None
        self.announced = 0
        self._request = request
        self._text: list[str] = []
        self._drafts: list[_Draft] = []
        self._counts = _Counts()

    def add(self, data: Any) -> None:
        event = _Event.model_validate(data)
        self._counts = event.usage or self._counts
        for choice in (event.choices or [])[:1]:
            self.finish = choice.finish_reason or self.finish
            if choice.message and not choice.delta:
                self.finish = self.finish or "stop"
            said = choice.delta or choice.message or _Said()
            if text := said.content or said.refusal:
                self._text.append(text)
                if self._request.on_text:
                    self._request.on_text(text)
            for part in said.tool_calls or []:
                self._add_call(part, streamed=choice.delta is not None)
        while self.announced < len(self._drafts) and self._drafts[self.announced].whole:
            self._announce(self._drafts[self.announced].call())

    def _add_call(self, part: _CallPart, streamed: bool) -> None:
        draft = self._continued_by(part) if streamed else None
        if not draft:
            taken = any(part.id == earlier.id for earlier in self._drafts)
            draft = _Draft(part.id if part.id and not taken else new_id(), part.index)
            self._drafts.append(draft)
        draft.name = draft.name or part.function.name or ""
        if (arguments := part.function.arguments) not in (None, ""):
            draft.pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        if part.extra_content is not None:
            draft.extra["extra_content"] = part.extra_content

    def _continued_by(self, part: _CallPart) -> _Draft | None:
        """Gemini gives no index, or the same one to all, so a name may also open a new call."""
        last = next((d for d in reversed(self._drafts) if part.index in (None, d.index)), None)
        if last and last.name and part.function.name:
            repeats = part.function.name == last.name and (part.id or last.id) == last.id
            return last if repeats and not (last.whole and part.function.arguments) else None
        return last

    def _announce(self, call: ToolCall) -> None:
        self.announced += 1
        if self._request.on_call:
            self._request.on_call(call)

    def reply(self) -> Reply:
        text = "".join(self._text)
        cut = self.finish in (None, "length", "content_filter")
        calls = [draft.call(cut and draft is self._drafts[-1]) for draft in self._drafts]
        written = text + "".join(piece for draft in self._drafts for piece in draft.pieces)
        offered = {tool["function"]["name"] for tool in self._request.tools}
        if offered and not calls and (calls := calls_in_text(text, offered)):
            text = ""
        for call in calls[self.announced :]:
            self._announce(call)
        # An endpoint that counts nothing must not escape the run's token limit.
        read, wrote = self._counts.prompt_tokens, self._counts.completion_tokens
        usage = Usage(
            input_tokens=prompt_tokens(self._request) if read is None else read,
            output_tokens=estimate_tokens(written) if wrote is None else wrote,
            calls=1,
        )
        return Reply(text=text, tool_calls=tuple(calls), truncated=cut, usage=usage)
