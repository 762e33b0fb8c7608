"""What a flow run's models were sent. It is kept among its inputs, being too long for its log."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Literal
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.runtime import task_run
from pydantic import BaseModel, TypeAdapter

from prefect_gitea.agent.entries import ToolCalled
from prefect_gitea.errors import AgentError
from prefect_gitea.journal import Entry, Log
from prefect_gitea.runs.journal import Journal
from prefect_gitea.tasks.journal import read_journal
from prefect_gitea.tasks.storage import RunStorage

PREFIX = "prompt-"
RECENT_CALLS = 100
SHORT = 100
GONE = "[a tool's output, whose journal was deleted]"


class Output(BaseModel):
    """Stands for a tool's output, which the journal holds."""

    call: str


class Prompt(Entry):
    version: Literal[1, 2] = 2  # type: ignore[assignment]
    task: str | None = None
    text: str = ""
    """All of it, in version 1."""
    journal: str | None = None
    parts: tuple[str | Output, ...] = ()


class PromptLog(Log):
    """Its keys are times and not numbers, so a retried flow run need not read it to go on."""

    format = TypeAdapter(Prompt)
    title = "A prompt of this run"


def prompt_keeper(run: str, journal: Callable[[], Journal | None]) -> Callable[[str], None]:
    """Return a function that stores a prompt. It is as the model saw it, with no credential."""

    def write(_: int, entry: str) -> None:
        key = f"{PREFIX}{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        with suppress(AgentError), get_client(sync_client=True) as client:
            RunStorage(client, UUID(run)).put(key, entry)

    def keep(text: str) -> None:
        text, own = text.encode(errors="replace").decode(), journal()
        parts = tuple(_without_outputs(text, own)) if own else (text,)
        prompt = Prompt(task=task_run.name, journal=own.id if own else None, parts=parts)
        PromptLog((), write).append(prompt)

    return keep


def read_prompts(client: SyncPrefectClient, run: UUID) -> Iterator[tuple[datetime, str, str]]:
    """Yield each prompt of the flow run, after its time and the name of its task."""

    @cache
    def outputs(journal: str) -> dict[str, str]:
        return _outputs(read_journal(RunStorage(client, UUID(journal))))

    stored = RunStorage(client, run).starting(PREFIX)
    prompts = PromptLog(stored.values(), lambda *_: None).all(Prompt)
    for key, prompt in zip(stored, prompts, strict=True):
        text = prompt.text + "".join(
            part if isinstance(part, str) else outputs(prompt.journal).get(part.call, GONE)
            for part in prompt.parts
        )
        yield datetime.fromtimestamp(int(key.split("-")[1]) / 1e9, UTC), prompt.task or "", text


def _without_outputs(text: str, journal: Journal) -> Iterator[str | Output]:
    """Yield the text in parts, where a tool's output that the journal holds is only named."""
    recent = list(_outputs(journal).items())[-RECENT_CALLS:]
    found = [(text.find(output), call, output) for call, output in recent if len(output) > SHORT]
    done = 0
    for start, call, output in sorted(found):
        if start >= done:
            yield from (text[done:start], Output(call=call))
            done = start + len(output)
    yield text[done:]


def _outputs(journal: Journal) -> dict[str, str]:
    return {f"{c.chat}/{c.key}": c.record.content for c in journal.all(ToolCalled) if c.record}
