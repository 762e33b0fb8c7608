"""Fitting a conversation into a model's context."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from prefect_gitea.llm.budget import clip_bytes
from prefect_gitea.llm.messages import Message, estimate_tokens

REMOVED = "[Output removed to save room. Call the tool again if you need it.]"
_FRAME_TOKENS = 8
_IMAGE_TOKENS = 1600
_SHORTEST = 200
MOST_OUTPUT = 60_000
KEPT_OUTPUT = 20_000
"""Past `MOST_OUTPUT` tokens of results, all but this much is blanked, however large the context.

What is kept is billed anew, at ten times the cached price, and a few steps earn that back.
"""


def tokens_in(message: Message) -> int:
    calls = [json.dumps([call.id, call.name, call.arguments]) for call in message.tool_calls]
    thought = json.dumps(message.reasoning.data) if message.reasoning else ""
    text = "".join([message.content, thought, *calls])
    pictures = _IMAGE_TOKENS * len(message.images)
    return estimate_tokens(text) + _FRAME_TOKENS * (1 + len(calls)) + pictures


def fitted(messages: Sequence[Message], tokens: int) -> list[Message]:
    """Fit the conversation into `tokens`, keeping as long a prefix as possible unchanged.

    Room is made as it was for each earlier request, and then only if more is needed. The system
    prompt, the first and the last request, and the newest turn always stay.
    """
    turns: list[_Turn] = []
    for message in messages:
        if message.role == "assistant":
            _make_room(turns, tokens)
        if message.role != "tool" or not turns:
            turns.append(_Turn(message, tokens_in(message)))
        else:
            turns[-1].results.append(message)
            turns[-1].output += tokens_in(message)
    _make_room(turns, tokens)
    return [message for turn in turns for message in (turn.message, *turn.results)]


@dataclass(eq=False)
class _Turn:
    """A message with the results of its calls, which are kept or dropped together."""

    message: Message
    spoken: int
    """The message's tokens."""
    results: list[Message] = field(default_factory=list)
    output: int = 0
    """The results' tokens."""
    is_blank: bool = False

    def rewrite(self, change: Callable[[Message], str]) -> None:
        self.results = [m.model_copy(update={"content": change(m)}) for m in self.results]
        self.output = sum(map(tokens_in, self.results))


def _make_room(turns: list[_Turn], tokens: int) -> None:
    """Gives up much at once or nothing, since each change costs a provider's cached prefix."""
    is_full = _size(turns) > tokens
    if not is_full and sum(turn.output for turn in turns if not turn.is_blank) <= MOST_OUTPUT:
        return
    newest = turns[-1]
    requests = [turn for turn in turns if turn.message.role == "user"]
    pinned = {*requests[:1], *requests[-1:], *(t for t in turns if t.message.role == "system")}
    work = [turn for turn in turns[:-1] if turn.results]
    talk = [turn for turn in turns[:-1] if not turn.results and turn not in pinned]
    room = tokens - _size(pinned - {newest}) - newest.spoken
    recent = min(KEPT_OUTPUT, room // 4) - newest.output
    old = list(work)
    while old and (recent := recent - _size(old[-1:])) >= 0:
        old.pop()
    _blank(old)
    if not is_full:
        return

    _clip(newest, max(room - _size(talk), room // 2))
    room -= newest.output

    def is_over(share: float) -> bool:
        return _size(turns) > tokens - room * (1 - share)

    def drop(unwanted: list[_Turn], down_to: float) -> None:
        while unwanted and is_over(down_to):
            turns.remove(unwanted.pop(0))

    recent_work = work[len(old) :]
    if is_over(1 / 2):
        drop(old, down_to=1 / 3)
    if is_over(3 / 4):
        _blank(recent_work)
        drop(recent_work, down_to=1 / 2)
    if is_over(1) or _size(talk) > tokens // 2:
        drop(talk, down_to=1 / 3)


def _size(turns: Iterable[_Turn]) -> int:
    return sum(turn.spoken + turn.output for turn in turns)


def _blank(turns: Iterable[_Turn]) -> None:
    """Blank a result, but keep a folder's rules, which are shown only once."""

    def blanked(result: Message) -> str:
        rules = result.content[-result.lasting :] if result.lasting else ""
        return min(result.content, REMOVED + rules, key=len)

    for turn in turns:
        if not turn.is_blank:
            turn.rewrite(blanked)
            turn.is_blank = True


def _clip(turn: _Turn, tokens: int) -> None:
    if turn.results and turn.output > tokens:
        share = tokens // len(turn.results) - 4 * _FRAME_TOKENS
        turn.rewrite(lambda result: clip_bytes(result.content, max(3 * share, _SHORTEST)))
