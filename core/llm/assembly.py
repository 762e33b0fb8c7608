"""A reply, put together from the pieces that any of the APIs gives."""

from dataclasses import dataclass

from prefect_gitea.llm.calls import calls_in_text
from prefect_gitea.llm.messages import Reasoning, Reply, Request, ToolCall, Usage, estimate_usage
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
        reply = reply.model_copy(update={"text": text, "tool_calls": tuple(self.calls)})
        return reply.model_copy(
            update={"usage": ending.usage or estimate_usage(self._request, reply)}
        )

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
