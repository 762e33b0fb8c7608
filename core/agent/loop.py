"""The agent loop: ask the model, run the tools that it calls, and repeat until it answers.

It serves the investigation, `agent` nodes, reviews and `prompt`. `chat.py` resumes one from a
journal, and `calls.py` runs the calls of one turn.
"""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from prefect_gitea.agent.calls import CallRecord, CallRunner, RunCall, Turn
from prefect_gitea.agent.journal import ReplyJournal
from prefect_gitea.agent.tools.toolbox import Tool, Toolbox
from prefect_gitea.agent.trimming import fitted, tokens_in
from prefect_gitea.digest import digest
from prefect_gitea.errors import ContextError
from prefect_gitea.events import Emit, discard
from prefect_gitea.frontend import wording
from prefect_gitea.llm.messages import (
    Message,
    Model,
    Reply,
    Request,
    ToolCall,
    Usage,
    estimate_tokens,
)
from prefect_gitea.llm.meter import StuckError
from prefect_gitea.safety.policy import Policy

LONGEST_CYCLE = 4
"""In steps. What a model read longer ago may have been blanked, and is rightly read again."""
WARN_AFTER = 2
STOP_AFTER = 8
NOTICE = (
    "\n\n[You have made this call before, with the same result. Do something else, or give your "
    "final reply. If you go on repeating, the run is stopped.]"
)
_VARYING = re.compile(r"\b\d+(\.\d+)? ?m?s\b|duration_ms:? [\d.]+|output-[\da-f]+\.txt")
"""How long a command took, and where its whole output is kept."""

Step = frozenset[str]
"""A digest of each call of one turn, with its result."""

LONGEST_RESULT = 32_000
"""In bytes. With a small context, a result may fill a third of it."""
REPLY_TOKENS = 8_000


def run_loop(
    model: Model,
    start: Sequence[Message] | Transcript,
    toolbox: Toolbox,
    policy: Policy,
    *,
    max_steps: int,
    journal: ReplyJournal | None = None,
    name: str = "",
    schema: dict[str, object] | None = None,
    emit: Emit = discard,
    offered: Callable[[], Iterable[Tool]] | None = None,
    on_text: Callable[[str], None] | None = None,
    before_turn: Callable[[int], Transcript] | None = None,
    on_turn: Callable[[Transcript], None] | None = None,
    on_admitted: Callable[[Tool], None] = lambda _: None,
    run_call: RunCall | None = None,
    stop: threading.Event | None = None,
) -> Transcript:
    """Let the model call tools until it answers. A call that fails is a result like any other.

    It returns unfinished after `max_steps`, and raises if the model only repeats itself.
    The `journal` records each reply under `name` and its turn, and replays those that it has.
    `offered` picks the definitions to send, by default all; any tool can be called by name.
    `before_turn` is told how many steps are left, and gives the transcript with what it has added.
    With `on_text`, which gets the text as it comes, a call starts as soon as it is complete.
    """
    longest = min(LONGEST_RESULT, model.context_tokens)
    runner = CallRunner(
        toolbox, policy, emit, run_call, stop or threading.Event(), longest, on_admitted
    )
    room = model.context_tokens - min(REPLY_TOKENS, model.context_tokens // 5)
    transcript = start if isinstance(start, Transcript) else Transcript(tuple(start))
    for steps_left in range(max_steps - len(transcript.steps), 0, -1):
        if transcript.finished:
            break
        runner.raise_if_stopped()
        transcript = before_turn(steps_left) if before_turn else transcript
        tools = offered() if offered else toolbox
        permitted = Toolbox("", *(t for t in tools if policy.permission(t.name, t.tier) != "no"))
        turn = Turn(runner, len(transcript.replies) + 1)
        on_call = turn.start if on_text else None
        request = Request(transcript.messages, permitted.tools, schema, on_text, on_call)
        label = f"{name}/{len(transcript.replies)}"
        complete = partial(journal.complete, model, label=label) if journal else model.complete
        reply, room = _ask(complete, request, room)
        transcript = transcript.after(reply, turn.finish(reply.tool_calls))
        if on_turn:
            on_turn(transcript)
        if repeats(transcript.steps) >= STOP_AFTER:
            raise StuckError(
                f"The model keeps calling {reply.tool_calls[0].name} with the same result, though "
                f"it was told so. Its work is kept, and {wording().retry} goes on. To get further, "
                f"change {wording().setting('model')}.",
                "repeated itself",
            )
    return transcript


def _ask(complete: Callable[[Request], Reply], request: Request, room: int) -> tuple[Reply, int]:
    """Return the reply, and the room for later requests: less, if the context proved smaller."""
    definitions = estimate_tokens(json.dumps(list(request.tools)))
    messages = fitted(request.messages, room - definitions)
    while True:
        try:
            return complete(replace(request, messages=messages)), room
        except ContextError:
            room = definitions + sum(map(tokens_in, messages)) // 2
            refused, messages = messages, fitted(request.messages, room - definitions)
            if messages == refused:
                raise


@dataclass(frozen=True)
class Transcript:
    messages: tuple[Message, ...] = ()
    """All of them, untrimmed. Add a user's message to continue the conversation."""
    replies: tuple[Reply, ...] = ()
    calls: tuple[CallRecord, ...] = ()
    steps: tuple[Step, ...] = ()
    """The turns since the model last answered, in whichever process they were taken."""

    @property
    def finished(self) -> bool:
        """Whether the model has had the last word."""
        return bool(self.replies) and self.messages[-1].role == "assistant"

    @property
    def text(self) -> str:
        return self.replies[-1].text if self.replies else ""

    @property
    def truncated(self) -> bool:
        return bool(self.replies) and self.replies[-1].truncated

    @property
    def usage(self) -> Usage:
        return sum((reply.usage for reply in self.replies), Usage())

    def with_messages(self, messages: Sequence[Message]) -> Transcript:
        return replace(self, messages=(*self.messages, *messages))

    def after(self, reply: Reply, records: Sequence[CallRecord]) -> Transcript:
        steps = (*self.steps, step_of(reply.tool_calls, records)) if records else ()
        notice = NOTICE if repeats(steps) >= WARN_AFTER else ""
        results = (_result_message(record, notice) for record in records)
        messages = (*self.messages, reply.message, *results)
        return Transcript(messages, (*self.replies, reply), (*self.calls, *records), steps)


def step_of(calls: Sequence[ToolCall], records: Sequence[CallRecord]) -> Step:
    return frozenset(
        digest(call.name, sorted(call.arguments.items()), _VARYING.sub("", record.content))
        for call, record in zip(calls, records, strict=False)
    )


def repeats(steps: Sequence[Step]) -> int:
    """Count the last steps in a row that brought nothing new."""
    for count, at in enumerate(reversed(range(len(steps)))):
        if steps[at].difference(*steps[max(at - LONGEST_CYCLE, 0) : at]):
            return count
    return len(steps)


def _result_message(record: CallRecord, notice: str) -> Message:
    content = f"Error: {record.content}" if record.is_error else record.content
    content += notice + record.rules
    return Message(role="tool", content=content, tool_call_id=record.id, lasting=len(record.rules))
