"""Work that is split into flow runs of their own, as campaigns and trials are.

Its ledger stays with the flow run that began it, and a variable points to that, as for a journal.
Each part leaves its outcome beside the ledger, under its ticket.
"""

import contextvars
import queue
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, Self, TypeVar
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import VariableUpdate
from prefect.exceptions import ExternalSignal, ObjectNotFound
from prefect.runtime import deployment, flow_run
from prefect.states import Pending

from prefect_gitea.agent.services import Services
from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, StoppedError, UsageError
from prefect_gitea.frontend import Frontend
from prefect_gitea.journal import Entry
from prefect_gitea.tasks.journal import TAG, register
from prefect_gitea.tasks.lease import Lease
from prefect_gitea.tasks.outage import explained
from prefect_gitea.tasks.steps import task_named
from prefect_gitea.tasks.storage import RunStorage

BUSY_SECONDS = 15
"""The longest time between two looks at the parts that are on a work pool."""
RESUMED_WITHIN = timedelta(minutes=1)
"""How long `serve` gets to resume a crashed run, before that counts as failed."""

K = TypeVar("K")
R = TypeVar("R")
E = TypeVar("E", bound=Entry)


@dataclass(frozen=True)
class LedgerStorage:
    """Where a ledger is kept. This process is its only writer."""

    services: Services
    kept: RunStorage
    own: RunStorage
    lease: Lease
    returning: bool
    """This flow run has had the ledger before."""

    @property
    def id(self) -> str:
        return str(self.kept.flow_run_id)

    def entries(self) -> list[str]:
        return _entries(self.kept)

    def write(self, number: int, entry: str) -> None:
        self.lease.require_owner()
        if not self.kept.put(f"ledger-{number:07}", self.services.screen.scrub(entry)):
            raise StoppedError("Another process has taken this work over.")

    def join(self) -> None:
        """Record that this flow run has taken the work up, so that it never starts anew."""
        self.own.put("joined", f'"{self.id}"')


@contextmanager
def own_ledger(
    services: Services, name: str | None, title: str, anew: bool
) -> Iterator[LedgerStorage]:
    """Open the ledger `name`, or with None one of its own, and give the flow run its `title`."""
    lease, variable = Lease.current(), f"{TAG}-{name}"
    with get_client(sync_client=True) as client:
        own = RunStorage(client, UUID(services.flow_run_id))
        tags = {*flow_run.tags, TAG}
        client.update_flow_run(own.flow_run_id, name=services.screen.scrub(title), tags=tags)
        storage = RunStorage(client, register(own, variable)) if name else own
        returning = bool(own.starting("joined"))
        if storage != own and not returning and anew:
            lease.acquire(storage)
            client.update_variable(VariableUpdate(name=variable, value=services.flow_run_id))
            storage = own
        lease.acquire(storage)
        yield LedgerStorage(services, storage, own, lease, returning)


def read_ledger(ledger: str) -> list[str]:
    """Return a ledger's entries, for a reader that holds no lease."""
    with get_client(sync_client=True) as client:
        return _entries(RunStorage(client, UUID(ledger)))


def _entries(storage: RunStorage) -> list[str]:
    return list(storage.starting("ledger-").values())


def post_outcome(services: Services, ledger: str, ticket: str, outcome: Entry) -> None:
    """Leave word with the ledger. It is there even if the ledger's process has died."""
    with get_client(sync_client=True) as client:
        storage, prefix = RunStorage(client, UUID(ledger)), f"outcome-{ticket}-"
        text = services.screen.scrub(outcome.model_dump_json())
        storage.put(f"{prefix}{len(storage.starting(prefix)):04}", text)


def last_outcome(kind: type[E], ledger: str, ticket: str) -> E | None:
    with get_client(sync_client=True) as client:
        told = RunStorage(client, UUID(ledger)).starting(f"outcome-{ticket}-")
    return kind.model_validate_json(told[max(told)]) if told else None


def in_threads(
    services: Services, function: Callable[[K], R], items: Sequence[K], at_once: int
) -> Generator[R, None, None]:
    """Yield the function's result for each item, in order, with a few at work at once."""
    pool = ThreadPoolExecutor(min(at_once, services.settings.concurrency))
    try:
        futures = [pool.submit(contextvars.copy_context().run, function, each) for each in items]
        yield from (future.result() for future in futures)
    except (KeyboardInterrupt, ExternalSignal):  # Inside a flow, SIGTERM raises the second.
        services.stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


class SubflowPool(Generic[K]):
    """Runs each part as a subflow in this process. Leaving stops those that are still running."""

    def __init__(
        self, services: Services, size: int, on_end: Callable[[K, AgentError | None], None]
    ) -> None:
        """`on_end` is called by `collect`, with the error that the part's flow raised, if any."""
        self._services = services
        self._on_end = on_end
        self._pool = ThreadPoolExecutor(size, "part")
        self._running: dict[K, Frontend] = {}
        self._ended: queue.SimpleQueue[tuple[K, Future[object]]] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for frontend in self._running.values():
            frontend.stop.set()
        self._pool.shutdown(cancel_futures=True)

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def start(self, key: K, flow: Callable[[], object]) -> None:
        self._running[key] = nobody = Frontend(self._services.frontend.wording)
        with nobody.active():
            future = self._pool.submit(contextvars.copy_context().run, flow)
        future.add_done_callback(lambda done: self._ended.put((key, done)))

    def collect(self, seconds: float) -> bool:
        """Wait for a run to end, and record that. Returns False if none did in time."""
        self._services.raise_if_stopped()
        try:
            key, done = self._ended.get(timeout=seconds)
        except queue.Empty:
            return False
        del self._running[key]
        raised = done.exception()
        self._on_end(key, explained(raised) if isinstance(raised, Exception) else None)
        return True


def solve_deployment(flow: str) -> UUID:
    """Return the `solve` that stands on the same pool as this run of `flow`."""
    if not deployment.name:
        raise UsageError(f"This flow runs only as a deployment. Call `prefect_gitea.{flow}`.")
    with get_client(sync_client=True) as client:
        return client.read_deployment_by_name(f"solve/{deployment.name}").id


def queue_run(
    services: Services, solve: UUID, ticket: str, name: str, parameters: Mapping[str, Any]
) -> str:
    """Put a part on the work pool, once, and return its flow run.

    Prefect shows it under the task run that stands for it.
    """
    parent = UUID(services.flow_run_id)
    key = digest(parent, ticket)
    with get_client(sync_client=True) as client:
        stand_in = client.create_task_run(
            task_named("solve"), parent, key, name=name, state=Pending()
        )
        run = client.create_flow_run_from_deployment(
            solve,
            name=f"{name}: solve",
            parameters=dict(parameters),
            idempotency_key=key,
            parent_task_run_id=stand_in.id,
            tags=[TAG],
        )
    return str(run.id)


def end_of(queued: str) -> str | None:
    """Say how a flow run on the work pool has ended. None while it has not."""
    try:
        with get_client(sync_client=True) as client:
            state = client.read_flow_run(UUID(queued)).state
    except ObjectNotFound:
        return "Its flow run was deleted."
    if not state or not state.is_final():
        return None
    if state.name == "Crashed" and datetime.now(UTC) - state.timestamp < RESUMED_WITHIN:
        return None
    return state.message or f"Its flow run ended as {state.name}."


def next_look(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=max(seconds, 1))
