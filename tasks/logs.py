"""A run's story on the Prefect server: entries in the log of each task, and prompts beside it."""

import json
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import MissingContextError
from prefect.runtime import task_run

from prefect_gitea.agent.entries import ToolCalled
from prefect_gitea.agent.services import Services
from prefect_gitea.errors import AgentError, StoppedError
from prefect_gitea.result import RunError
from prefect_gitea.runs.journal import Journal
from prefect_gitea.story import Story
from prefect_gitea.tasks.journal import read_journal
from prefect_gitea.tasks.lease import Lease
from prefect_gitea.tasks.storage import RunStorage

PROMPT = "prompt-"
"""Starts the key of each kept prompt, among the flow run's inputs."""
RECENT_CALLS = 100
SHORT = 100
GONE = "[a tool's output, whose journal was deleted]"


def story_of(services: Services) -> Story:
    """The story of the current flow run. An entry goes to the task run that tells it."""
    flow_log = get_run_logger()

    def write(level: int, text: str) -> None:
        log, text = flow_log, services.advice.without_paths(text) if services.advice else text
        with suppress(MissingContextError):
            log = get_run_logger()
        # A worker's console is a file that nobody empties.
        quiet = services.served and level < logging.ERROR and not services.settings.verbose
        log.log(level, "%s", text, extra={"server_only": quiet})

    def keep_prompt(text: str) -> None:
        key = f"{PROMPT}{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        text = text.encode(errors="replace").decode()
        journal = Lease.current().journal
        parts = _without_outputs(text, journal) if journal else [text]
        kept = {"task": task_run.name, "journal": journal and journal.id, "parts": parts}
        value = json.dumps({"version": 2} | kept)
        # It is sent as the model saw it, and so holds no credential.
        with suppress(AgentError), get_client(sync_client=True) as client:
            RunStorage(client, UUID(services.flow_run_id)).put(key, value)

    for handler in logging.getLogger().handlers:
        handler.addFilter(_is_for_console)
    logging.getLogger("prefect.task_runs").addFilter(_adds_to_story)
    logging.getLogger("prefect.flow_runs").addFilter(_is_no_failure_of_ours)
    return Story(write, services.screen.mask, keep_prompt)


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


def _adds_to_story(record: logging.LogRecord) -> bool:
    """False for Prefect's lines on how our task ended, which has said so with no traceback."""
    ends = ("Finished in state", "Task run failed with")
    return not (Story.current() and str(record.msg).startswith(ends))


def _is_no_failure_of_ours(record: logging.LogRecord) -> bool:
    """False for Prefect's traceback of a flow run that was stopped, or has said why it failed."""
    if not isinstance(error := record.exc_info and record.exc_info[1], RunError):
        return True
    stopped = error.exit_status == StoppedError.exit_status
    return not (stopped or str(record.msg).startswith("Engine execution exited"))
