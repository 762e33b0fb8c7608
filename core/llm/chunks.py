"""Reading a chat completion, whole or as the chunks of a stream."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from prefect_gitea.errors import explain
from prefect_gitea.llm.assembly import Chunk, Ending, json_or_none, new_id, tool_call
from prefect_gitea.llm.failures import IN_A_REPLY, ExchangeError, checked, is_cut_off
from prefect_gitea.llm.messages import Reasoning, ToolCall, Usage

Count = Annotated[int, BeforeValidator(lambda count: count or 0), Field(ge=0)]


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
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[_CallPart] | None = None


class _Choice(BaseModel):
    message: _Said | None = None
    delta: _Said | None = None
    finish_reason: str | None = None


class _Details(BaseModel):
    cached_tokens: Count = 0
    cache_write_tokens: Count = 0
    reasoning_tokens: Count = 0


class _Counts(BaseModel):
    prompt_tokens: Count = 0
    completion_tokens: Count = 0
    total_tokens: Count = 0
    prompt_cache_hit_tokens: Count = 0
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    cost: Any = None

    def usage(self) -> Usage | None:
        read = self.prompt_tokens_details or _Details()
        wrote = self.completion_tokens_details or _Details()
        # Gemini counts its thinking in the total alone.
        unlisted = max(0, self.total_tokens - self.prompt_tokens - self.completion_tokens)
        usage = Usage(
            input_tokens=self.prompt_tokens,
            output_tokens=self.completion_tokens + unlisted,
            cache_read_tokens=read.cached_tokens or self.prompt_cache_hit_tokens,
            cache_write_tokens=read.cache_write_tokens,
            reasoning_tokens=wrote.reasoning_tokens or unlisted,
            calls=1,
        )
        return usage if self.prompt_tokens else None


class _Event(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Counts | None = None
    model: str | None = None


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


class Decoder:
    """Turns events into the pieces of a reply. `source` labels its reasoning."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._finish: str | None = None
        self._refusal = ""
        self._model: str | None = None
        self._counts = _Counts()
        self._drafts: list[_Draft] = []
        self._given = 0
        self._thoughts: dict[str, list[str]] = defaultdict(list)
        self._details: list[dict[str, Any]] = []

    def add(self, data: Any) -> Iterator[Chunk]:
        """The pieces of one event. An event that only keeps the connection alive has none."""
        try:
            event = _Event.model_validate(checked(data, "a chat completion"))
        except ValidationError as error:
            detail = f"this is not a chat completion ({explain(error)})"
            raise ExchangeError(detail, IN_A_REPLY) from None
        self._model = event.model or self._model
        self._counts = event.usage or self._counts
        for choice in (event.choices or [])[:1]:
            self._finish = choice.finish_reason or self._finish
            if choice.message and not choice.delta:
                self._finish = self._finish or "stop"
            said = choice.delta or choice.message or _Said()
            self._refusal += said.refusal or ""
            self._add_reasoning(said)
            for part in said.tool_calls or []:
                self._add_call(part, streamed=choice.delta is not None)
            if any(value for _, value in said):
                yield said.content
        while self._given < len(self._drafts) and self._drafts[self._given].whole:
            yield from self._reasoning()
            yield self._drafts[self._given].call()
            self._given += 1

    def end(self) -> Iterator[Chunk]:
        """The last pieces. A stream that closed without a finish reason has none."""
        if self._finish:
            usage, cost = self._counts.usage(), self._counts.cost
            cut = is_cut_off(self._finish, self._refusal, usage)
            yield from self._reasoning()
            for draft in self._drafts[self._given :]:
                yield draft.call(cut and draft is self._drafts[-1])
            yield Ending(cut, usage, self._model, cost if type(cost) in (int, float) else None)

    def _add_reasoning(self, said: _Said) -> None:
        for name in ("reasoning_content", "reasoning"):
            if isinstance(text := getattr(said, name), str):
                self._thoughts[name].append(text)
        for detail in said.reasoning_details or []:
            if self._details and _continues(self._details[-1], detail):
                last = self._details[-1]
                for name, value in detail.items():
                    if name in ("text", "summary"):
                        last[name] = (last.get(name) or "") + (value or "")
                    elif value:
                        last[name] = value
            else:
                self._details.append(detail)

    def _reasoning(self) -> Iterator[Reasoning]:
        """The reasoning so far, under the names by which it came and must go back."""
        data: dict[str, Any] = {name: "".join(texts) for name, texts in self._thoughts.items()}
        if self._details:
            data = {"reasoning_details": [dict(detail) for detail in self._details]}
        if any(data.values()):
            yield Reasoning(source=self._source, data=data)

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
        """The call that a streamed part belongs to.

        Gemini gives no index, or the same one to all, so a name may also open a new call.
        """
        last = next((d for d in reversed(self._drafts) if part.index in (None, d.index)), None)
        if last and last.name and part.function.name:
            repeats = part.function.name == last.name and (part.id or last.id) == last.id
            return last if repeats and not (last.whole and part.function.arguments) else None
        return last


def _continues(last: dict[str, Any], detail: dict[str, Any]) -> bool:
    """Whether a fragment goes on with the block before it.

    OpenRouter streams a block of reasoning in fragments, of which the last is signed.
    """
    same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
    return same and not last.get("signature") and "data" not in detail
