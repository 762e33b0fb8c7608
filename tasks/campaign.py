"""A campaign on the Prefect server: its ledger, its runs and its table.

The ledger stays with the flow run that began it, and a variable points to that, as for a journal.
"""

import contextvars
import queue
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Self
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import VariableUpdate
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Pending

from prefect_gitea.agent.services import Services
from prefect_gitea.campaigns.coordinator import Coordinator
from prefect_gitea.campaigns.dashboard import Dashboard, page, repo_results
from prefect_gitea.campaigns.ledger import Ledger
from prefect_gitea.campaigns.part import Outcome, Part
from prefect_gitea.campaigns.request import Campaign
from prefect_gitea.campaigns.scheduler import Order
from prefect_gitea.campaigns.selection import Repository
from prefect_gitea.digest import digest
from prefect_gitea.errors import GiteaError, StoppedError
from prefect_gitea.events import ReposChanged
from prefect_gitea.frontend import Frontend
from prefect_gitea.tasks.artifacts import put_artifact
from prefect_gitea.tasks.journal import TAG, register
from prefect_gitea.tasks.lease import Lease
from prefect_gitea.tasks.liveness import record_death
from prefect_gitea.tasks.outage import explained
from prefect_gitea.tasks.steps import task_named
from prefect_gitea.tasks.storage import RunStorage

PUBLISH_SECONDS = 10
"""Gitea keeps each edit of an issue, so changes are gathered."""

RESUMED_WITHIN = timedelta(minutes=1)
"""How long `serve` gets to resume a crashed run, before that counts as failed."""


@contextmanager
def open_coordinator(services: Services, campaign: Campaign, order: Order) -> Iterator[Coordinator]:
    """Open the campaign's ledger as its only writer. A dry run has a ledger of its own."""
    name = f"{TAG}-campaign-{digest(services.gitea.url, campaign.key)}"
    lease = Lease.current()
    with get_client(sync_client=True) as client:
        own = RunStorage(client, UUID(services.flow_run_id))
        tags = {*flow_run.tags, TAG}
        title = services.screen.scrub(f"campaign: {campaign.title}")
        client.update_flow_run(own.flow_run_id, name=title, tags=tags)
        storage = own if campaign.dry_run else RunStorage(client, register(own, name))
        returning = bool(own.starting("joined"))
        if storage != own and not returning and (services.settings.fresh or campaign.recurring):
            lease.acquire(storage)
            client.update_variable(VariableUpdate(name=name, value=services.flow_run_id))
            storage = own

        def write(number: int, entry: str) -> None:
            lease.require_owner()
            if not storage.put(f"ledger-{number:07}", services.screen.scrub(entry)):
                raise StoppedError("Another process has taken this campaign over.")

        lease.acquire(storage)
        ledger = Ledger(storage.starting("ledger-").values(), write, str(storage.flow_run_id))
        began = client.read_flow_run(storage.flow_run_id).start_time
        assert began
        try:
            yield Coordinator(services, campaign, order, ledger, began, returning)
        finally:
            if services.flow_run_id in ledger.starts:
                own.put("joined", f'"{ledger.id}"')


def post_outcome(services: Services, part: Part, outcome: Outcome) -> None:
    """Leave word with the ledger. It is there even if the campaign's process has died."""
    with get_client(sync_client=True) as client:
        storage, prefix = RunStorage(client, UUID(part.ledger)), f"outcome-{part.ticket}-"
        text = services.screen.scrub(outcome.model_dump_json())
        storage.put(f"{prefix}{len(storage.starting(prefix)):04}", text)


def last_outcome(client: SyncPrefectClient, ledger: Ledger, repo: int) -> Outcome | None:
    told = RunStorage(client, UUID(ledger.id)).starting(f"outcome-{ledger.row(repo).ticket}-")
    return Outcome.model_validate_json(told[max(told)]) if told else None


def recover_lost(coordinator: Coordinator) -> None:
    """Take back the repositories whose runs died with an earlier process of the campaign."""
    with get_client(sync_client=True) as client:
        for each in coordinator.with_status("running"):
            if not coordinator.ledger.row(each.id).flow_run:
                if outcome := last_outcome(client, coordinator.ledger, each.id):
                    with suppress(ObjectNotFound):
                        record_death(client, UUID(outcome.flow_run))
                coordinator.interrupted(each, outcome)


class Publisher:
    def __init__(self, coordinator: Coordinator, dashboard: Dashboard | None) -> None:
        self._coordinator = coordinator
        self._dashboard = dashboard
        self._published = float("-inf")
        self._is_stale = True
        self._url: str | None = None

    def changed(self) -> None:
        """Show the table to whoever watches, and publish it if that is due."""
        services = self._coordinator.services
        services.draft.repos = repo_results(self._coordinator)
        services.emit(ReposChanged(services.draft.repos))
        self._is_stale = True
        self.publish()

    def publish(self, now: bool = False) -> None:
        if not self._is_stale or not (now or time.monotonic() - self._published > PUBLISH_SECONDS):
            return
        self._is_stale, self._published = False, time.monotonic()
        coordinator, services, dashboard = (
            self._coordinator,
            self._coordinator.services,
            self._dashboard,
        )
        whole = services.screen.scrub(page(coordinator.campaign.text, services.draft.repos))
        key = f"campaign-{coordinator.campaign.key}"
        put_artifact(UUID(services.flow_run_id), key, "The campaign's repositories", whole)
        if not dashboard:
            return
        try:
            shown = page(coordinator.campaign.text, repo_results(coordinator, dashboard.may_name))
            dashboard.show(shown, followed=services.served)
        except GiteaError as error:
            self._is_stale = True
            services.say(f"The dashboard is not up to date: {error}")
        if dashboard.url and not self._url:
            self._url = dashboard.url
            services.say(f"Dashboard: {self._url}")


class SubflowPool:
    """Runs each part as a subflow in this process. Leaving stops those that are still running."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._pool = ThreadPoolExecutor(coordinator.campaign.at_once, "campaign")
        self._running: dict[Repository, Frontend] = {}
        self._ended: queue.SimpleQueue[tuple[Repository, Future[object]]]
        self._ended = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for frontend in self._running.values():
            frontend.stop.set()
        self._pool.shutdown(cancel_futures=True)

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def start(self, repository: Repository, flow: Callable[[], object]) -> None:
        self._running[repository] = nobody = Frontend(self._coordinator.services.frontend.wording)
        with nobody.active():
            future = self._pool.submit(contextvars.copy_context().run, flow)
        future.add_done_callback(lambda done: self._ended.put((repository, done)))

    def collect(self, seconds: float) -> bool:
        """Wait for a run to end, and record that. Returns False if none did in time."""
        coordinator = self._coordinator
        coordinator.services.raise_if_stopped()
        try:
            repository, done = self._ended.get(timeout=seconds)
        except queue.Empty:
            return False
        del self._running[repository]
        with get_client(sync_client=True) as client:
            outcome = last_outcome(client, coordinator.ledger, repository.id)
        error = explained(raised) if isinstance(raised := done.exception(), Exception) else None
        if outcome or not (error and error.passing and coordinator.try_again(repository)):
            coordinator.ended(repository, outcome, str(error or "The run was interrupted."))
        return True


def apply_condition(coordinator: Coordinator) -> None:
    """Run `--only-if` in each repository that it has yet to judge, a few at once."""
    untested, services = coordinator.untested(), coordinator.services
    pool = ThreadPoolExecutor(min(coordinator.campaign.at_once, services.settings.concurrency))
    try:
        futures = [
            pool.submit(contextvars.copy_context().run, coordinator.test_condition, e)
            for e in untested
        ]
        for done, (each, future) in enumerate(zip(untested, futures, strict=True)):
            services.step(f"Running --only-if in {each.name} ({done + 1} of {len(futures)})")
            coordinator.ledger.update(each.id, **future.result())
    except KeyboardInterrupt:
        services.stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def queue_run(
    coordinator: Coordinator,
    deployment: UUID,
    repository: Repository,
    part: Part,
    parameters: Mapping[str, Any],
) -> None:
    """Put a part on the work pool, once. Prefect shows it under the task run that stands for it."""
    parent = UUID(coordinator.services.flow_run_id)
    key = digest(parent, part.ticket)
    with get_client(sync_client=True) as client:
        stand_in = client.create_task_run(
            task_named("solve"), parent, key, name=repository.name, state=Pending()
        )
        run = client.create_flow_run_from_deployment(
            deployment,
            name=f"{repository.name}: solve",
            parameters={
                **parameters,
                "repo": repository.name,
                "part": part.model_dump(mode="json"),
            },
            idempotency_key=key,
            parent_task_run_id=stand_in.id,
            tags=[TAG],
        )
    coordinator.ledger.update(repository.id, flow_run=str(run.id))


def collect_queued(coordinator: Coordinator) -> None:
    """Record the runs on the work pool that have ended."""
    with get_client(sync_client=True) as client:
        for each in coordinator.with_status("running"):
            if not (flow_run_id := coordinator.ledger.row(each.id).flow_run):
                continue
            why: str | None = "Its flow run was deleted."
            with suppress(ObjectNotFound):
                why = _end_of(client.read_flow_run(UUID(flow_run_id)))
            if why:
                coordinator.ended(each, last_outcome(client, coordinator.ledger, each.id), why)


def _end_of(run: FlowRun) -> str | None:
    if not (state := run.state) or not state.is_final():
        return None
    if state.name == "Crashed" and datetime.now(UTC) - state.timestamp < RESUMED_WITHIN:
        return None
    return state.message or f"Its flow run ended as {state.name}."
