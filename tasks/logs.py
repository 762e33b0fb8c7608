"""A run's events on the Prefect server: entries in the log of each task, and prompts beside it."""

import json
import logging
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import MissingContextError
from prefect.runtime import flow_run, task_run

from prefect_gitea.agent.calls import as_json
from prefect_gitea.agent.entries import ToolCalled
from prefect_gitea.errors import AgentError, StoppedError
from prefect_gitea.events import (
    ActionDone,
    AttemptMade,
    CommandFinished,
    Delivered,
    ErrorRaised,
    Event,
    ModelReplied,
    NodeBlocked,
    NodeChanged,
    Notice,
    PromptSent,
    ToolFinished,
    WorkStarted,
)
from prefect_gitea.llm.budget import clip_bytes
from prefect_gitea.result import RunError
from prefect_gitea.runs.journal import Journal
from prefect_gitea.tasks.journal import read_journal
from prefect_gitea.tasks.lease import Lease
from prefect_gitea.tasks.storage import RunStorage

ENTRY_BYTES = 6_000
LOG_BYTES = 2_000_000
"""Once a process has written this much, each further entry is only its first line."""
HEADLINE_BYTES = 200
ARGUMENTS_BYTES = 2_000
RESULT_BYTES = 300
"""Of a tool's result. The journal has all of it."""
_MASKED_BYTES = 10 * ENTRY_BYTES
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TASK_ENDED = ("Finished in state", "Task run failed with")

PROMPT = "prompt-"
"""Starts the key of each kept prompt, among the flow run's inputs."""
RECENT_CALLS = 100
SHORT = 100
GONE = "[a tool's output, whose journal was deleted]"


class RunLog:
    """Renders events as entries of Prefect's log, each in the task run that emits it."""

    def __init__(self, write: Callable[[int, str], None], mask: Callable[[str], str]) -> None:
        """`write` gets an entry's level, as in `logging`, and its text."""
        self._write = write
        self._mask = mask
        self._written = 0
        self._lock = threading.Lock()

    def __call__(self, event: Event) -> None:
        match event:
            case Notice(text):
                self._add(text)
            case WorkStarted(place, commit, goal):
                self._add(
                    f"Working on {place}{f' at {commit[:10]}' if commit else ''}. The goal:", goal
                )
            case PromptSent(text):
                _keep_prompt(text)
            case ModelReplied(text, tools, input_tokens, output_tokens, cached):
                does = f"calls {', '.join(tools)}" if tools else "says"
                paid = f"{input_tokens:,} tokens in, {output_tokens:,} out"
                self._add(f"The model {does} ({'from the reply cache' if cached else paid})", text)
            case ToolFinished(name, arguments, text, error=error):
                call = f"{name} {clip_bytes(as_json(arguments), ARGUMENTS_BYTES)}"
                if error is None:
                    self._add(call, clip_bytes(text, RESULT_BYTES))
                else:
                    self._add(f"{call} failed", clip_bytes(text, RESULT_BYTES), logging.WARNING)
            case CommandFinished(command, exit_code, seconds, output):
                self._add(f"$ {command}  (exit status {exit_code}, {seconds:.1f} s)", output)
            case NodeChanged(state="cached"):
                self._add("It was finished before, and does not run again.")
            case NodeBlocked(parent):
                self._add(f"Skipped, because {parent} did not complete.")
            case AttemptMade(number, diff):
                self._add(f"Attempt {number} makes this change:", diff)
            case ActionDone(action, output):
                self._add(f"{action} is done.", output)
            case Delivered(note, diff_stat):
                self._add(note, diff_stat)
            case ErrorRaised(text):
                self._add(text, level=logging.ERROR)

    def _add(self, headline: str, body: str = "", level: int = logging.INFO) -> None:
        """Write an entry, masked and within the limits."""
        text = "\n".join([headline, body.lstrip("\n")]).strip()
        # The last cut comes after masking, because no rule knows half a secret.
        text = self._mask(_CONTROLS.sub("", clip_bytes(text, _MASKED_BYTES)))
        text = clip_bytes(text, ENTRY_BYTES)
        with self._lock:
            self._written += len(text.encode())
            if self._written > LOG_BYTES and level < logging.ERROR:
                text = clip_bytes(text.partition("\n")[0], HEADLINE_BYTES) + " [the log is full]"
        self._write(level, text)


@contextmanager
def prefect_log(quiet: bool) -> Iterator[Callable[[int, str], None]]:
    """Yield a function that writes to the log of the current task run, or else of this flow run.

    With `quiet`, only errors also reach the console: a worker's is a file that nobody empties.
    """
    flow_log, run_id = get_run_logger(), flow_run.id

    def write(level: int, text: str) -> None:
        log = flow_log
        with suppress(MissingContextError):
            log = get_run_logger()
        log.log(level, "%s", text, extra={"server_only": quiet and level < logging.ERROR})

    def is_news(record: logging.LogRecord) -> bool:
        """Drop Prefect's lines on how our task ended, which has said so with no traceback."""
        ours = getattr(record, "flow_run_id", None) == run_id
        return not (ours and str(record.msg).startswith(_TASK_ENDED))

    for handler in logging.getLogger().handlers:
        handler.addFilter(_is_for_console)
    logging.getLogger("prefect.flow_runs").addFilter(_is_no_failure_of_ours)
    logging.getLogger("prefect.task_runs").addFilter(is_news)
    try:
        yield write
    finally:
        logging.getLogger("prefect.task_runs").removeFilter(is_news)


def _keep_prompt(text: str) -> None:
    """Store a prompt among the flow run's inputs, since it is too long for the log."""
    key = f"{PROMPT}{time.time_ns()}-{uuid.uuid4().hex[:8]}"
    text = text.encode(errors="replace").decode()
    journal = Lease.current().journal
    parts = _without_outputs(text, journal) if journal else [text]
    kept = {"task": task_run.name, "journal": journal and journal.id, "parts": parts}
    value = json.dumps({"version": 2} | kept)
    # It is sent as the model saw it, and so holds no credential.
    with suppress(AgentError), get_client(sync_client=True) as client:
        RunStorage(client, UUID(flow_run.id)).put(key, value)


def read_prompts(client: SyncPrefectClient, run: UUID) -> Iterator[tuple[datetime, str, str]]:
    """Each prompt of the flow run, after its time and the name of its task."""

    @cache
    def outputs(journal: str) -> dict[str, str]:
        return _outputs(read_journal(RunStorage(client, UUID(journal))))

    for key, value in RunStorage(client, run).starting(PROMPT).items():
        kept, nanoseconds = json.loads(value), int(key.split("-")[1])
        text = "".join(
            part if isinstance(part, str) else outputs(kept["journal"]).get(part["call"], GONE)
            for part in kept.get("parts") or [kept["text"]]
        )
        yield datetime.fromtimestamp(nanoseconds / 1e9, UTC), kept["task"] or "", text


def _without_outputs(text: str, journal: Journal) -> list[str | dict[str, str]]:
    """The text in parts, where a tool's output that the journal holds is only named."""
    parts: list[str | dict[str, str]] = []
    recent = list(_outputs(journal).items())[-RECENT_CALLS:]
    found = [(text.find(output), call, output) for call, output in recent if len(output) > SHORT]
    done = 0
    for start, call, output in sorted(found):
        if start >= done:
            parts += [text[done:start], {"call": call}]
            done = start + len(output)
    return [*parts, text[done:]]


def _outputs(journal: Journal) -> dict[str, str]:
    return {f"{c.chat}/{c.key}": c.record.content for c in journal.all(ToolCalled) if c.record}


def _is_for_console(record: logging.LogRecord) -> bool:
    return not getattr(record, "server_only", False)


def _is_no_failure_of_ours(record: logging.LogRecord) -> bool:
    """False for Prefect's traceback of a flow run that was stopped, or has said why it failed."""
    if not isinstance(error := record.exc_info and record.exc_info[1], RunError):
        return True
    stopped = error.exit_status == StoppedError.exit_status
    return not (stopped or str(record.msg).startswith("Engine execution exited"))
