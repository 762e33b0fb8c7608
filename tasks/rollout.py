"""A campaign's ledger on the Prefect server, and what its runs report there.

The ledger stays with the flow run that began it, and a variable points to that, as for a journal.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import VariableUpdate
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run

from prefect_gitea.campaigning.ledger import Ledger
from prefect_gitea.campaigning.order import Order
from prefect_gitea.campaigning.part import Outcome, Part
from prefect_gitea.campaigning.request import Campaign
from prefect_gitea.campaigning.rollout import Rollout
from prefect_gitea.digest import digest
from prefect_gitea.errors import StoppedError
from prefect_gitea.services import Services
from prefect_gitea.tasks.journal import TAG, register
from prefect_gitea.tasks.lease import Lease
from prefect_gitea.tasks.liveness import record_death
from prefect_gitea.tasks.storage import RunStorage


@contextmanager
def own_rollout(services: Services, campaign: Campaign, order: Order) -> Iterator[Rollout]:
    """The campaign with its ledger, which nobody else writes meanwhile. A dry run has its own."""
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
            yield Rollout(services, campaign, order, ledger, began, returning)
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


def recover_lost(rollout: Rollout) -> None:
    """Take back the repositories whose runs died with an earlier process of the campaign."""
    with get_client(sync_client=True) as client:
        for each in rollout.having("running"):
            if not rollout.ledger.row(each.id).flow_run:
                if outcome := last_outcome(client, rollout.ledger, each.id):
                    with suppress(ObjectNotFound):
                        record_death(client, UUID(outcome.flow_run))
                rollout.interrupted(each, outcome)
