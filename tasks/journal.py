"""Finding the journal that a flow run continues, or starting one.

A journal stays with the flow run that began it. While it is unfinished, a Prefect variable named
after the run's identity points to it; a variable's name is unique, so two starts cannot both win.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import VariableCreate, VariableUpdate
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.runtime import flow_run

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import AgentError, StoppedError
from prefect_gitea.markdown import line
from prefect_gitea.runs.entries import RunFinished, RunOpened
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.journal import Journal
from prefect_gitea.tasks.lease import Lease
from prefect_gitea.tasks.outage import retry_prefect
from prefect_gitea.tasks.storage import RunStorage

TAG = "gitea-agent"


@contextmanager
def own_journal(services: Services, identity: str) -> Iterator[Journal]:
    """Open the journal of the run that has this identity, as its only writer."""
    name, lease = f"{TAG}-{identity}", Lease.current()
    with get_client(sync_client=True) as client:
        own = RunStorage(client, UUID(services.flow_run_id))
        retried = own.starting("continues").get("continues")
        storage = RunStorage(client, UUID(retried.strip('"')) if retried else register(own, name))
        lease.acquire(storage)
        if not retried and storage != own and not _worth_continuing(storage, services):
            client.update_variable(VariableUpdate(name=name, value=services.flow_run_id))
            lease.acquire(storage := own)
        own.put("continues", f'"{storage.flow_run_id}"')
        journal = lease.journal = _load(storage, services)
        try:
            yield journal
        finally:
            if journal.last(RunFinished) or not journal.last(RunOpened):
                with suppress(httpx.HTTPError, ObjectNotFound, AgentError):
                    if _registered(client, name) == storage.flow_run_id:
                        retry_prefect(lambda: client.delete_variable_by_name(name))


def name_flow_run(services: Services, job: Job, opened: RunOpened) -> None:
    """Give the flow run a name for people, and the tag by which `runs` finds it."""
    number = opened.issue or job.pull_request
    where = f"{opened.repo or Path(opened.folder or '').name}{f'#{number}' if number else ''}"
    name, services.repo = f"{where}: {line(opened.title, 60)}", opened.repo
    if (context := FlowRunContext.get()) and context.flow_run:
        context.flow_run.name = name
    with get_client(sync_client=True) as client:
        client.update_flow_run(UUID(services.flow_run_id), name=name, tags={*flow_run.tags, TAG})


def register(own: RunStorage, name: str) -> UUID:
    """Return the flow run that keeps this name's unfinished journal, which may be this one."""
    client, variable = own.client, VariableCreate(name=name, value=str(own.flow_run_id), tags=[TAG])
    while not (keeper := _registered(client, name)):
        try:
            client.create_variable(variable)
            return own.flow_run_id
        except ObjectAlreadyExists:
            continue
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 409:
                raise
    try:
        return client.read_flow_run(keeper).id
    except ObjectNotFound:  # deleted, and its journal with it
        client.update_variable(VariableUpdate(name=name, value=variable.value))
        return own.flow_run_id


def _registered(client: SyncPrefectClient, name: str) -> UUID | None:
    variable = retry_prefect(lambda: client.read_variable_by_name(name))
    return UUID(str(variable.value)) if variable else None


def _worth_continuing(storage: RunStorage, services: Services) -> bool:
    if services.settings.fresh:
        return False
    journal, frontend = _load(storage, services), services.frontend
    if journal.last(RunFinished) or not (opened := journal.last(RunOpened)):
        return False
    return not frontend.interactive or frontend.confirm(f'Resume the unfinished "{opened.title}"?')


def _load(storage: RunStorage, services: Services) -> Journal:
    screen, lease = services.screen, Lease.current()

    def write(number: int, entry: str) -> None:
        lease.require_owner()
        # A model may read the entry later, and must not take a mask for a file's real text.
        if not storage.put(f"entry-{number:07}", screen.scrub(screen.conceal(entry))):
            raise StoppedError("Another process has taken this run over.")

    return Journal(_entries(storage), write, str(storage.flow_run_id))


def read_journal(storage: RunStorage) -> Journal:
    """Return the journal, for a reader that holds no lease."""

    def refuse(number: int, entry: str) -> None:
        raise AgentError("This journal was opened for reading.")

    return Journal(_entries(storage), refuse, str(storage.flow_run_id))


def _entries(storage: RunStorage) -> Iterator[str]:
    """Yield the stored entries, ten at a time, since each may be a megabyte of a file."""
    for ten in count():
        yield from (found := storage.starting(f"entry-{ten:06}")).values()
        if len(found) < 10:
            return
