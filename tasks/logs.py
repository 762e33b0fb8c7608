"""A run's events, as entries in the log of each task on the Prefect server."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from prefect import get_run_logger
from prefect.exceptions import MissingContextError
from prefect.runtime import flow_run

from prefect_gitea.agent.calls import as_json
from prefect_gitea.errors import StoppedError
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

WriteLog = Callable[[int, str], None]
"""Gets an entry's level, as in `logging`, and its text."""


class RunLog:
    """Renders events as entries of Prefect's log, each in the task run that emits it."""

    def __init__(
        self, write: WriteLog, mask: Callable[[str], str], keep_prompt: Callable[[str], None]
    ) -> None:
        self._keep_prompt = keep_prompt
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
                self._keep_prompt(text)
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
def prefect_log(quiet: bool) -> Iterator[WriteLog]:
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


def _is_for_console(record: logging.LogRecord) -> bool:
    return not getattr(record, "server_only", False)


def _is_no_failure_of_ours(record: logging.LogRecord) -> bool:
    """False for Prefect's traceback of a flow run that was stopped, or has said why it failed."""
    if not isinstance(error := record.exc_info and record.exc_info[1], RunError):
        return True
    stopped = error.exit_status == StoppedError.exit_status
    return not (stopped or str(record.msg).startswith("Engine execution exited"))
