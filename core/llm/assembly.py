"""Assembling a reply from a stream: its text, its thinking and its tool calls."""

import json
import re
import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from prefect_gitea.llm.messages import Reasoning, Reply, Request, ToolCall, Usage, estimate_usage

OPEN, CLOSE = "<think>", "</think>"
_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)")
_HUNK = re.compile(r"@@ .*@@")
_SENTENCE_GOES_ON = re.compile(r" +[a-z]+[,.;:]?(\s|$)|[,.;:)](\s|$)|['\"]")
_LONGEST_LINE = 2000

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
CUT_OFF = "The arguments are cut off or are not a JSON object. Nothing ran; send the call again."
MOST_STARTS = 20
_TAG = "<tool_call>"
_START = re.compile(
    rf'{_TAG}|(```(json)?\s*)?(\[\s*)?\{{\s*"(name|arguments|function|type|id)"\s*:'
)
_FILLER = re.compile(r"(\s|```(json)?)+")
_OPENING = re.compile(r'\[?\s*\{\s*"name"\s*:\s*"([^"]+)"\s*,\s*"(?:arguments|parameters)"')


def without_thinking(reply: Reply) -> Reply:
    """The reply with only its final text. One whose reasoning came apart is already so."""
    if reply.reasoning and not reply.text.lstrip().startswith(OPEN):
        return reply
    thought, text = split_thinking(reply.text)
    if not thought:
        return reply
    reasoning = reply.reasoning or Reasoning(source="text", data={"text": thought})
    return reply.model_copy(update={"text": text, "reasoning": reasoning})


def split_thinking(text: str) -> tuple[str, str]:
    """The thought that a text begins with, and the rest.

    Some chat templates write the opening tag themselves, so a closing tag alone also ends a
    thought. A tag in code, in quotes or in the middle of a sentence is only mentioned.
    """
    opened = text.lstrip().startswith(OPEN)
    end = next(_closing_tags(text, opened), -1) if CLOSE in text else -1
    if opened and end < 0:
        end = text.find(CLOSE)  # The thought left a fence open, or was cut off.
        if end < 0:
            return text, ""
    if end < 0 or (not opened and re.search(f"^ *{OPEN}", text[:end], re.MULTILINE)):
        return "", text
    rest = text[end + len(CLOSE) :].lstrip()
    if rest.startswith(OPEN):
        rest = rest.partition(CLOSE)[2].lstrip()
    return text[: len(text) - len(rest)], rest


def _closing_tags(text: str, opened: bool) -> Iterator[int]:
    for start, line in _prose_lines(text):
        for tag in re.finditer(CLOSE, line):
            before = line[max(0, tag.start() - _LONGEST_LINE) : tag.start()]
            after = line[tag.end() : tag.end() + _LONGEST_LINE]
            quoted = any(_is_odd(mark, before) and _is_odd(mark, after) for mark in '"`')
            paired = OPEN in before and not opened
            if not (quoted or paired or _SENTENCE_GOES_ON.match(after)):
                yield start + tag.start()


def _is_odd(mark: str, text: str) -> bool:
    return text.replace("```", "").replace(f"\\{mark}", "").count(mark) % 2 == 1


def _prose_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line outside fences, SEARCH/REPLACE blocks and hunks, with its position."""
    fences: list[str] = []
    in_block = in_hunk = False
    start = 0
    for line in text.splitlines(keepends=True):
        if fence := _FENCE.fullmatch(line.removeprefix(OPEN).partition(CLOSE)[0]):
            marks, language = fence[1], fence[2].strip()
            if not fences or (language and marks == fences[-1]):
                fences.append(marks)
            elif not language and marks.startswith(fences[-1]):
                fences.pop()
        in_block = line.startswith("<<<<<<<") or (in_block and not line.startswith(">>>>>>>"))
        in_hunk = bool(_HUNK.match(line)) or (in_hunk and line[0] in " +-")
        if not (fences or in_block or in_hunk):
            yield start, line
        start += len(line)


def new_id() -> str:
    return f"call_{secrets.token_hex(6)}"


def json_or_none(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def tool_call(id: str, name: str, arguments: Any, extra: dict[str, Any] | None = None) -> ToolCall:
    if isinstance(arguments, str):
        arguments = json_or_none(arguments)
    whole = isinstance(arguments, dict)
    return ToolCall(
        id=id,
        # Endpoints refuse a conversation whose earlier calls have invalid names.
        name=re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed",
        arguments=arguments if whole else {},
        fault=None if whole else CUT_OFF,
        extra=extra or {},
    )


def calls_in_text(text: str, offered: Collection[str]) -> tuple[str, list[ToolCall]]:
    """What a reply says, and the calls that it ends with: bare, fenced or in <tool_call> tags.

    After other text, untagged JSON is a call only if it names an offered tool.
    """
    for start in islice(_START.finditer(text), MOST_STARTS):
        said, rest = text[: start.start()].rstrip(), text[start.start() :]
        if said.count("{") > said.count("}") or said.count("```") % 2:
            continue  # It is part of a plan, or of quoted code.
        if rest.startswith(_TAG):
            parts = [part.partition("</tool_call>")[0] for part in rest.split(_TAG)]
            calls = [call for part in parts for call in _calls_in(part, offered)]
        else:
            calls = _calls_in(rest, offered)
            if said and not all(call.name in offered for call in calls):
                continue
        if calls:
            return said, calls
    return text, []


def _calls_in(text: str, offered: Collection[str]) -> list[ToolCall]:
    """The calls of a text that is nothing else."""
    calls: list[ToolCall] = []
    position = 0
    while (position := _skip_filler(text, position)) < len(text):
        try:
            value, position = json.JSONDecoder(strict=False).raw_decode(text, position)
        except (ValueError, RecursionError):
            opening = _OPENING.match(text, position)
            broken = opening and opening[1] in offered
            return [*calls, tool_call(new_id(), opening[1], None)] if opening and broken else []
        for item in value if isinstance(value, list) else [value]:
            match item.get("function", item) if isinstance(item, dict) else None:
                case {"name": str(name), "arguments": arguments}:
                    calls.append(tool_call(new_id(), name, arguments))
                case {"name": str(name), "parameters": arguments} if name in offered:
                    calls.append(tool_call(new_id(), name, arguments))
                case _:
                    return []
    return calls


def _skip_filler(text: str, position: int) -> int:
    filler = _FILLER.match(text, position)
    return filler.end() if filler else position


@dataclass(frozen=True)
class Ending:
    """The last piece of a complete reply. `usage` is None if the endpoint counts nothing."""

    truncated: bool
    usage: Usage | None
    model: str | None = None
    """The one that answered, which behind a router or an alias is not the one that was asked."""
    cost: float | None = None
    """What the endpoint says that it charged, in US dollars."""


Chunk = str | ToolCall | Reasoning | Ending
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

    def add(self, piece: Chunk) -> None:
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
