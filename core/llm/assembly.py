"""A reply, put together from the pieces that any of the APIs gives."""

import json
from dataclasses import dataclass

from prefect_gitea.llm.calls import calls_in_text
from prefect_gitea.llm.messages import Reasoning, Reply, Request, ToolCall, Usage, estimate_tokens
from prefect_gitea.llm.thinking import CLOSE, OPEN, split_thinking, without_thinking


@dataclass(frozen=True)
class Ending:
    """The last piece of a complete reply. `usage` is None if the endpoint counts nothing."""

    truncated: bool
    usage: Usage | None
    model: str | None = None
    """The one that answered, which behind a router or an alias is not the one that was asked."""
    cost: float | None = None
    """What the endpoint says that it charged, in US dollars."""


Piece = str | ToolCall | Reasoning | Ending
"""Text, a complete call, all the reasoning so far, or the end. Empty text is a sign of life."""


class Assembly:
    """Collects the pieces, and tells the request's listeners."""

    def __init__(self, request: Request) -> None:
        self.ending: Ending | None = None
        self.calls: list[ToolCall] = []
        self._request = request
        self._text: list[str] = []
        self._reasoning: Reasoning | None = None
        self._held: str | None = ""
        """The beginning of the text, for as long as it may be a thought."""

    def add(self, piece: Piece) -> None:
        match piece:
            case str():
                self._text.append(piece)
                self._show(piece)
            case ToolCall():
                self.calls.append(piece)
                if self._request.on_call:
                    self._request.on_call(piece)
            case Reasoning():
                self._reasoning = piece
            case Ending():
                self.ending = piece

    def reply(self) -> Reply:
        ending = self.ending or Ending(truncated=True, usage=None)
        reply = without_thinking(
            Reply(
                text="".join(self._text),
                truncated=ending.truncated,
                usage=ending.usage or self._estimate(),
                reasoning=self._reasoning,
            )
        )
        text = reply.text
        if self._held and text and self._request.on_text:
            self._request.on_text(text)
        offered = {tool["function"]["name"] for tool in self._request.tools}
        if offered and not self.calls:
            text, calls = calls_in_text(text, offered)
            for call in calls:
                self.add(call)
        return reply.model_copy(update={"text": text, "tool_calls": tuple(self.calls)})

    def _show(self, text: str) -> None:
        if not self._request.on_text:
            return
        if self._held is not None:
            self._held += text
            if OPEN.startswith(self._held[:100].lstrip()[: len(OPEN)]):
                ended = CLOSE in self._held[-len(text) - 100 :]
                text = split_thinking(self._held)[1] if ended else ""
            else:
                text = self._held
            if text:
                self._held = None
        if text:
            self._request.on_text(text)

    def _estimate(self) -> Usage:
        """A count for an endpoint that gives none, which must not escape the run's token limit."""
        request = self._request
        read = [message.model_dump(exclude_defaults=True) for message in request.messages]
        thought = self._reasoning.data if self._reasoning else ""
        wrote = ["".join(self._text), thought, *(call.arguments for call in self.calls)]
        return Usage(
            input_tokens=estimate_tokens(json.dumps([*read, *request.tools], ensure_ascii=False)),
            output_tokens=estimate_tokens(json.dumps(wrote, ensure_ascii=False)),
            calls=1,
        )
