"""What goes to a model and what comes back, whichever model it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict


class Usage(BaseModel):
    """Tokens paid for, and tokens that the reply cache saved."""

    model_config = ConfigDict(frozen=True)

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    calls: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in self})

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


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None


class Reply(BaseModel):
    model_config = ConfigDict(frozen=True)

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    truncated: bool = False
    """The reply ended at the token limit."""
    usage: Usage = Usage()
    cache_key: str | None = None
    """Where the reply cache keeps it."""


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]] = ()
    """Definitions in OpenAI's `tools` format."""
    schema: dict[str, Any] | None = None
    """The JSON schema of the wanted reply: a hint for endpoints that take one."""
    on_text: Callable[[str], None] | None = field(default=None, compare=False)
    """Asks for a streamed reply, and gets its text as it comes."""
    on_call: Callable[[ToolCall], None] | None = field(default=None, compare=False)
    """Gets each call of a streamed reply as soon as it is complete."""

    def announce(self, reply: Reply) -> Reply:
        """Tell the listeners of a reply that came in one piece."""
        if self.on_text and reply.text:
            self.on_text(reply.text)
        if self.on_call:
            for call in reply.tool_calls:
                self.on_call(call)
        return reply


class Model(Protocol):
    """An adapter for one model. A user's own takes the place of OpenAI's."""

    name: str
    context_tokens: int

    def complete(self, request: Request) -> Reply: ...


def estimate_tokens(text: str) -> int:
    """Errs high for prose; source code has about three bytes a token in most vocabularies."""
    return len(text.encode(errors="replace")) // 3 + 1
