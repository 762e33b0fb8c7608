"""Running the calls of one turn: reads side by side, everything else alone and in order."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import to_json

from prefect_gitea.agent.tools.toolbox import Tool, Toolbox, ToolResult
from prefect_gitea.errors import AgentError, ArgumentError, BudgetError, StoppedError, WaitError
from prefect_gitea.events import Emit, ToolFinished
from prefect_gitea.llm.budget import LARGEST_CONVENTIONS, clip_bytes
from prefect_gitea.llm.messages import ToolCall
from prefect_gitea.safety.policy import Policy, Tier

PARALLEL_READS = 8


@dataclass(frozen=True)
class CallRecord:
    id: str
    tool_name: str
    content: str
    is_error: bool
    turn: int
    rules: str = ""
    from_outside: bool = False
    """These two are those of `ToolResult`."""


RunCall = Callable[[ToolCall, Callable[[], CallRecord]], CallRecord]
"""Wraps each call, for example in a Prefect task. It must call its second argument once."""


@dataclass(frozen=True)
class CallRunner:
    toolbox: Toolbox
    policy: Policy
    emit: Emit
    run_call: RunCall | None
    stop: threading.Event
    longest_result: int
    on_admitted: Callable[[Tool], None]

    def run(self, call: ToolCall, turn: int) -> CallRecord:
        self.raise_if_stopped()
        act = partial(self._record, call, turn)
        return self.run_call(call, act) if self.run_call else act()

    def only_reads(self, call: ToolCall) -> bool:
        tool = next((tool for tool in self.toolbox if tool.name == call.name), None)
        return bool(tool and tool.tier is Tier.SAFE and not tool.alone)

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise StoppedError("The run was stopped.")

    def _record(self, call: ToolCall, turn: int) -> CallRecord:
        facts = ToolResult("")
        try:
            tool = self._admitted(call)
            self.on_admitted(tool)
            result = tool.run(dict(call.arguments))
            if isinstance(result, ToolResult):
                facts, result = result, result.text
            shown = tool.shown(result) if tool.shown else result
            text, failed = shown if isinstance(shown, str) else as_json(shown), False
        except (StoppedError, BudgetError, WaitError):
            raise
        except Exception as error:
            if isinstance(error, AgentError) and error.passing and self.only_reads(call):
                raise  # The model could only go on without the answer. A resumed run gets it.
            expected = isinstance(error, AgentError)
            text, failed = str(error) if expected else f"{type(error).__name__}: {error}", True
            self.emit(ToolFinished(call.name, call.arguments, text, error=error))
        else:
            self.emit(ToolFinished(call.name, call.arguments, text, result))
        text = clip_bytes(text, self.longest_result)
        rules = clip_bytes(facts.rules, 4 * LARGEST_CONVENTIONS)
        return CallRecord(call.id, call.name, text, failed, turn, rules, facts.from_outside)

    def _admitted(self, call: ToolCall) -> Tool:
        if call.fault:
            raise ArgumentError(call.fault)
        tool = self.toolbox[call.name]
        self.policy.require(tool.name, tool.tier, as_json(call.arguments))
        return tool


class Turn:
    """Takes calls as they arrive. One that is not a read runs in the caller's thread."""

    def __init__(self, runner: CallRunner, number: int) -> None:
        self._runner = runner
        self._number = number
        self._started: list[Future[CallRecord]] = []
        self._slots = threading.Semaphore(PARALLEL_READS)

    def start(self, call: ToolCall) -> None:
        future: Future[CallRecord] = Future()
        if self._runner.only_reads(call):
            while not self._slots.acquire(timeout=0.1):
                self._runner.raise_if_stopped()
            # A daemon, unlike a pool's thread, cannot keep a stopped process waiting for a read.
            context = contextvars.copy_context()
            threading.Thread(
                target=context.run, args=(self._read, call, future), daemon=True
            ).start()
        else:
            self._records()
            future.set_result(self._runner.run(call, self._number))
        self._started.append(future)

    def finish(self, calls: Sequence[ToolCall]) -> list[CallRecord]:
        """Run those of the reply's calls that streaming has not started, and wait for all."""
        for call in calls[len(self._started) :]:
            self.start(call)
        return self._records()

    def _read(self, call: ToolCall, future: Future[CallRecord]) -> None:
        try:
            future.set_result(self._runner.run(call, self._number))
        except BaseException as error:
            future.set_exception(error)
        finally:
            self._slots.release()

    def _records(self) -> list[CallRecord]:
        for future in self._started:
            while not future.done():
                self._runner.raise_if_stopped()
                with suppress(TimeoutError):
                    future.exception(timeout=0.1)
        return [future.result() for future in self._started]


def as_json(value: Any) -> str:
    return to_json(value, fallback=str, bytes_mode="base64").decode()
