"""A campaign on the Prefect server: its ledger, its runs and its table."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from uuid import UUID

from prefect import get_client
from prefect.exceptions import ObjectNotFound

from prefect_gitea.agent.services import Services
from prefect_gitea.campaigns.coordinator import Coordinator
from prefect_gitea.campaigns.dashboard import Dashboard, page, repo_results
from prefect_gitea.campaigns.ledger import Ledger
from prefect_gitea.campaigns.part import Outcome
from prefect_gitea.campaigns.request import Campaign
from prefect_gitea.campaigns.scheduler import Order
from prefect_gitea.campaigns.selection import Repository
from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, GiteaError
from prefect_gitea.events import ReposChanged
from prefect_gitea.tasks.artifacts import put_artifact
from prefect_gitea.tasks.liveness import record_death
from prefect_gitea.tasks.parts import end_of, in_threads, last_outcome, own_ledger

PUBLISH_SECONDS = 10
"""Gitea keeps each edit of an issue, so changes are gathered."""


@contextmanager
def open_coordinator(services: Services, campaign: Campaign, order: Order) -> Iterator[Coordinator]:
    """Open the campaign's ledger as its only writer. A dry run has a ledger of its own."""
    name = None if campaign.dry_run else f"campaign-{digest(services.gitea.url, campaign.key)}"
    anew = services.settings.fresh or campaign.recurring
    with own_ledger(services, name, f"campaign: {campaign.title}", anew) as storage:
        ledger = Ledger(storage.entries(), storage.write, storage.id)
        began = storage.kept.client.read_flow_run(UUID(storage.id)).start_time
        assert began
        try:
            yield Coordinator(services, campaign, order, ledger, began, storage.returning)
        finally:
            if services.flow_run_id in ledger.starts:
                storage.join()


def _outcome(coordinator: Coordinator, repository: Repository) -> Outcome | None:
    ledger = coordinator.ledger
    return last_outcome(Outcome, ledger.id, ledger.row(repository.id).ticket)


def recover_lost(coordinator: Coordinator) -> None:
    """Take back the repositories whose runs died with an earlier process of the campaign."""
    for each in coordinator.with_status("running"):
        if not coordinator.ledger.row(each.id).flow_run:
            if outcome := _outcome(coordinator, each):
                with get_client(sync_client=True) as client, suppress(ObjectNotFound):
                    record_death(client, UUID(outcome.flow_run))
            coordinator.interrupted(each, outcome)


def collect_subflow(
    coordinator: Coordinator, repository: Repository, error: AgentError | None
) -> None:
    """Record the end of a run in this process. One that did not start may get another turn."""
    outcome = _outcome(coordinator, repository)
    if outcome or not (error and error.passing and coordinator.try_again(repository)):
        coordinator.ended(repository, outcome, str(error or "The run was interrupted."))


def collect_queued(coordinator: Coordinator) -> None:
    """Record the runs on the work pool that have ended."""
    for each in coordinator.with_status("running"):
        if (queued := coordinator.ledger.row(each.id).flow_run) and (why := end_of(queued)):
            coordinator.ended(each, _outcome(coordinator, each), why)


def apply_condition(coordinator: Coordinator) -> None:
    """Run `--only-if` in each repository that it has yet to judge, a few at once."""
    untested, services = coordinator.untested(), coordinator.services
    at_once = coordinator.campaign.at_once
    with closing(in_threads(services, coordinator.test_condition, untested, at_once)) as changes:
        for number, each in enumerate(untested, 1):
            services.step(f"Running --only-if in {each.name} ({number} of {len(untested)})")
            coordinator.ledger.update(each.id, **next(changes))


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
