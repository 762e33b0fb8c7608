"""What goes to a model and what comes back, whichever model it is."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field

from prefect_gitea.digest import digest
from prefect_gitea.result import ModelUsage


class Usage(BaseModel):
    """Tokens paid for, and tokens that the reply cache saved."""

    model_config = ConfigDict(frozen=True)

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    calls: int = 0
    cache_read_tokens: int = 0
    """The part of the input that the provider's prompt cache had."""
    cache_write_tokens: int = 0
    """The part of the input that the provider's prompt cache took in."""
    reasoning_tokens: int = 0
    """The part of the output that was thinking."""
    models: tuple[ModelUsage, ...] = ()

    def __add__(self, other: "Usage") -> "Usage":
        models = {each.model: each for each in self.models}
        for each in other.models:
            models[each.model] = models[each.model] + each if each.model in models else each
        counts = {name: count + getattr(other, name) for name, count in self if name != "models"}
        return Usage(**counts, models=tuple(models.values()))

    def of_model(self, model: str, cost: float | None = None) -> "Usage":
        """The same usage, as all that of one model."""
        counts = self.model_dump(include={"calls", "input_tokens", "output_tokens"})
        return self.model_copy(update={"models": (ModelUsage(model=model, cost=cost, **counts),)})

    def saved(self) -> "Usage":
        """The usage of getting the same reply from the cache."""
        free = (ModelUsage(model=each.model, cost=each.cost and 0.0) for each in self.models)
        return Usage(cached_tokens=self.spent, models=tuple(free))

    @property
    def cost(self) -> float | None:
        """US dollars, if the price of every token is known."""
        priced = [each for each in self.models if each.cost is not None]
        tokens = sum(each.input_tokens + each.output_tokens for each in priced)
        return sum(each.cost or 0 for each in priced) if priced and tokens == self.spent else None

    @property
    def spent(self) -> int:
        return self.input_tokens + self.output_tokens


class ToolCall(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    arguments: dict[str, Any] = {}
    fault: str | None = None
    """Why the call must not run, such as arguments that were cut off."""
    extra: dict[str, Any] = {}
    """What the endpoint wants echoed back."""


class Reasoning(BaseModel):
    """A model's thinking, as its endpoint wants it back. It may be signed, so nothing alters it.

    It keeps the placeholders that the model saw, and never holds what they stand for.
    """

    model_config = ConfigDict(frozen=True)

    source: str
    """The API and the model that it came from. No other is sent it."""
    data: dict[str, Any]


class Image(BaseModel):
    """A picture for the model. Redaction cannot read it."""

    model_config = ConfigDict(frozen=True)

    media_type: str
    data: str
    """In base64."""


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    # Left out when absent, since the reply cache's keys are made from this form.
    reasoning: Reasoning | None = Field(default=None, exclude_if=lambda value: value is None)
    images: tuple[Image, ...] = Field(default=(), exclude_if=lambda value: not value)
    lasting: int = Field(default=0, exclude_if=lambda value: not value)
    """How many characters at the end of a tool's result stay when the rest is blanked."""


class Reply(BaseModel):
    model_config = ConfigDict(frozen=True)

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    truncated: bool = False
    """The reply ended at the token limit."""
    usage: Usage = Usage()
    cache_key: str | None = None
    """Where the reply cache keeps it."""
    reasoning: Reasoning | None = None

    @property
    def message(self) -> Message:
        """The reply as the conversation's next message, ready to be sent back."""
        return Message(
            role="assistant",
            content=self.text,
            tool_calls=self.tool_calls,
            reasoning=self.reasoning,
        )


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]] = ()
    """Definitions in OpenAI's `tools` format."""
    schema: dict[str, Any] | None = None
    """The JSON schema of the wanted reply: a hint for endpoints that take one."""
    on_text: Callable[[str], None] | None = field(default=None, compare=False)
    """Gets the reply's text as it comes."""
    on_call: Callable[[ToolCall], None] | None = field(default=None, compare=False)
    """Gets each call of the reply as soon as it is complete."""

    def announce(self, reply: Reply) -> Reply:
        """Tell the listeners of a reply that came in one piece."""
        if self.on_text and reply.text:
            self.on_text(reply.text)
        if self.on_call:
            for call in reply.tool_calls:
                self.on_call(call)
        return reply


class Model(Protocol):
    """An adapter for one model. It may also declare `profile = "small"`."""

    @property
    def name(self) -> str: ...

    @property
    def context_tokens(self) -> int: ...

    def complete(self, request: Request) -> Reply: ...


def fingerprint(model: Model) -> str:
    """Tell one model from another, also where two endpoints use the same name."""
    return digest(getattr(model, "identity", None) or model.name)[:16]


def estimate_usage(request: Request, reply: Reply) -> Usage:
    """A count for a model that gives none, which must not escape the run's token limit."""
    read = [m.model_dump(exclude_defaults=True, exclude={"images"}) for m in request.messages]
    wrote = reply.message.model_dump(exclude_defaults=True)
    return Usage(
        input_tokens=estimate_tokens(json.dumps([*read, *request.tools], ensure_ascii=False)),
        output_tokens=estimate_tokens(json.dumps(wrote, ensure_ascii=False)),
        calls=1,
    )


def estimate_tokens(text: str) -> int:
    """About how many tokens a text has.

    Errs high for prose; source code has about three bytes a token in most vocabularies.
    """
    return len(text.encode(errors="replace")) // 3 + 1
