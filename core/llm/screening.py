"""Showing a model placeholders for private data, and its replies to the content guard."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from prefect_gitea.llm.messages import Message, Reply, Request, ToolCall
from prefect_gitea.safety.redaction import LONGEST, MARK
from prefect_gitea.safety.screen import Screen, map_texts

_UNFINISHED = re.compile(rf"{MARK[0]}\w*\Z")


def screened(screen: Screen, request: Request, ask: Callable[[Request], Reply]) -> Reply:
    """The reply to the redacted request, with its placeholders restored."""
    on_text, on_call = request.on_text, request.on_call
    redacted = replace(request, messages=[_redacted(screen, m) for m in request.messages])
    if screen.guarded:  # The guard sees all of a reply before any is shown or run.
        reply = _restored(screen, ask(replace(redacted, on_text=None, on_call=None)))
        arguments = [text for call in reply.tool_calls for text in _strings(call.arguments)]
        screen.check("\n".join([reply.text, *arguments]), "the model's reply")
        return request.announce(reply)
    stream = _RestoredStream(on_text, screen) if on_text else None

    def pass_call(call: ToolCall) -> None:
        if stream:
            stream.flush()
        if on_call:
            on_call(restored_call(screen, call))

    write = stream.write if stream else None
    reply = ask(replace(redacted, on_text=write, on_call=pass_call if on_call else None))
    if stream:
        stream.flush()
    return _restored(screen, reply)


def _redacted(screen: Screen, message: Message) -> Message:
    """The message as the model may see it. Its reasoning and echoes are the model's own."""

    def redact(text: str) -> str:
        screen.placeholders.notice(text, from_model=message.role == "assistant")
        return screen.redact(text)

    calls = tuple(
        call.model_copy(update={"arguments": map_texts(call.arguments, redact)})
        for call in message.tool_calls
    )
    return message.model_copy(update={"content": redact(message.content), "tool_calls": calls})


def _restored(screen: Screen, reply: Reply) -> Reply:
    calls = tuple(restored_call(screen, call) for call in reply.tool_calls)
    return reply.model_copy(update={"text": _restore(screen, reply.text), "tool_calls": calls})


def restored_call(screen: Screen, call: ToolCall) -> ToolCall:
    """The call with its placeholders' values, or with a fault if one of them has none."""
    arguments, fault = map_texts(call.arguments, partial(_restore, screen)), call.fault
    if not fault and (leftover := screen.leftover("\n".join(_strings(arguments)))):
        fault = (
            f"{leftover} is a placeholder that cannot be restored. Copy a placeholder exactly, "
            "and leave alone any line that holds a CREDENTIAL placeholder."
        )
    return call.model_copy(update={"arguments": arguments, "fault": fault})


def _restore(screen: Screen, text: str) -> str:
    text = screen.placeholders.restore(text)
    screen.placeholders.notice(text, from_model=True)
    return text


class _RestoredStream:
    """Holds back the end of a chunk while it may be the start of a placeholder."""

    def __init__(self, on_text: Callable[[str], None], screen: Screen) -> None:
        self._on_text = on_text
        self._restore = screen.placeholders.restore
        self._held = ""

    def write(self, chunk: str) -> None:
        text = self._restore(self._held + chunk)
        unfinished = _UNFINISHED.search(text, max(0, len(text) - LONGEST))
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        if cut:
            self._on_text(text[:cut])

    def flush(self) -> None:
        if self._held:
            self._on_text(self._held)
            self._held = ""


def _strings(value: Any) -> list[str]:
    found: list[str] = []

    def collect(text: str) -> str:
        found.append(text)
        return text

    map_texts(value, collect)
    return found
