"""One owner at a time for a journal, and how a dead one is told from a live one."""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

import httpx
from filelock import FileLock, Timeout
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from prefect_gitea.errors import AgentError, StoppedError, UsageError
from prefect_gitea.tasks.services import Services
from prefect_gitea.tasks.storage import RunStorage

BEAT_SECONDS = 2
DEAD_SECONDS = 10
BEAT = "gitea-agent/beat"
"""A label of the owner's flow run: the time of its last sign of life."""
TOKENS = "gitea-agent/tokens"


class AlreadyRunningError(UsageError):
    pass


@contextmanager
def claim(storage: RunStorage, services: Services) -> Iterator[None]:
    """A claim is a write-once key with the next number, so only one of two rivals gets it."""
    owners = services.settings.home / "owners"
    owners.mkdir(parents=True, exist_ok=True)
    held = storage.starting("claim-")
    claims = [json.loads(value) for key, value in held.items() if not key.endswith("-released")]
    if claims and f"claim-{len(claims) - 1:05}-released" not in held:
        _outlast(storage.client, claims[-1], owners, services)
    key, token = f"claim-{len(claims):05}", uuid.uuid4().hex
    with FileLock(owners / token):
        (owners / f"{token}.here").touch()
        try:
            if not storage.put(key, json.dumps({"flow_run": services.flow_run_id, "token": token})):
                raise AlreadyRunningError("This run has just been started by another process.")
            try:
                with _beating(storage, f"claim-{len(claims) + 1:05}", services):
                    yield
            finally:
                with suppress(AgentError):
                    storage.put(f"{key}-released", "{}")
        finally:
            _tidy(owners, token)


def is_alive(client: SyncPrefectClient, flow_run_id: UUID, wait: Callable[[float], object]) -> bool:
    """Watches for a beat. It compares no clocks, since those of two machines may differ."""
    with suppress(ObjectNotFound):
        first = client.read_flow_run(flow_run_id).labels.get(BEAT)
        deadline = time.monotonic() + DEAD_SECONDS
        while time.monotonic() < deadline:
            if wait(0.5):
                raise StoppedError("The run was stopped.")
            if client.read_flow_run(flow_run_id).labels.get(BEAT) != first:
                return True
    return False


def _outlast(
    client: SyncPrefectClient, owner: dict[str, str], owners: Path, services: Services
) -> None:
    """Return only if the owner is dead. On its own machine, its lock says so at once."""
    flow_run_id, token = UUID(owner["flow_run"]), UUID(owner["token"]).hex
    if (owners / f"{token}.here").exists():
        alive = True
        with suppress(Timeout), FileLock(owners / token, timeout=0):
            alive = False
    else:
        services.frontend.step("Waiting to see whether the unfinished run is alive")
        alive = is_alive(client, flow_run_id, services.stop.wait)
    if alive:
        raise AlreadyRunningError(
            f"This run is already running, as flow run {flow_run_id}. Wait for it, or cancel it."
        )
    _tidy(owners, token)
    if owner["flow_run"] != services.flow_run_id:
        with suppress(ObjectNotFound):
            mark_crashed(client, flow_run_id)


def mark_crashed(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    """A killed process leaves its flow run and its task runs Running."""
    state = client.read_flow_run(flow_run_id).state
    if state and not state.is_final():
        client.set_flow_run_state(flow_run_id, Crashed(message="Its process died."), force=True)
    for task_run in client.read_task_runs(
        flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [flow_run_id]}}),
        task_run_filter=TaskRunFilter.model_validate(
            {"state": {"type": {"any_": ["RUNNING", "PENDING"]}}}
        ),
    ):
        client.set_task_run_state(task_run.id, Crashed(message="Its process died."), force=True)


@contextmanager
def _beating(storage: RunStorage, next_claim: str, services: Services) -> Iterator[None]:
    ended, own = threading.Event(), RunStorage(storage.client, UUID(services.flow_run_id))

    def beat() -> None:
        last = time.time()
        while not ended.wait(BEAT_SECONDS):
            with suppress(httpx.HTTPError, RuntimeError, ObjectNotFound):
                # After a long silence, such as a laptop's sleep, another may have taken over.
                if time.time() - last > DEAD_SECONDS / 2 and storage.starting(next_claim):
                    services.stop.set()
                own.label({BEAT: time.time(), TOKENS: services.meter.total.spent})
                last = time.time()

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(timeout=1)


def _tidy(owners: Path, token: str) -> None:
    for name in (f"{token}.here", token):
        (owners / name).unlink(missing_ok=True)
