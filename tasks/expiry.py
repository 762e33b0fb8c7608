"""Removing the runs that ended long ago from the Prefect server."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import PrefectAwayError
from prefect_gitea.runs.expiry import expire_files
from prefect_gitea.tasks.journal import TAG
from prefect_gitea.tasks.lease import claims_on
from prefect_gitea.tasks.liveness import LockFiles
from prefect_gitea.tasks.storage import RunStorage

PAGE = 200
"""The most flow runs that one start removes, so that a backlog holds up none for long."""


def expire(services: Services) -> None:
    """Remove old runs, at the start of each flow. A failure stops no run."""
    expire_files(services.settings)
    LockFiles(services.settings.home).prune()
    if days := services.settings.keep_days:
        with get_client(sync_client=True) as client:
            try:
                expire_runs(client, datetime.now(UTC) - timedelta(days=days))
            except (httpx.HTTPError, PrefectAwayError) as error:
                services.say(f"Old runs are left for the next run to remove: {error}")


def expire_runs(client: SyncPrefectClient, before: datetime, tag: str = TAG) -> None:
    """Delete our flow runs that ended `before`, which is Prefect's one way to delete a log.

    One stays while a later flow run needs the journal or the ledger that it keeps.
    """
    ended = {"type": {"any_": ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]}}
    old = {"tags": {"all_": [tag]}, "state": ended, "end_time": {"before_": before}}
    for run in client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(old),
        sort=FlowRunSort.END_TIME_DESC,
        limit=PAGE,
    ):
        if not _is_needed(client, run.id, before):
            with suppress(ObjectNotFound):  # Another run may be at it too.
                own = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run.id]}})
                for artifact in client.read_artifacts(artifact_filter=own):
                    client.delete_artifact(artifact.id)
                client.delete_flow_run(run.id)


def _is_needed(client: SyncPrefectClient, keeper: UUID, before: datetime) -> bool:
    if claims := claims_on(RunStorage(client, keeper)):
        with suppress(ObjectNotFound):
            last = client.read_flow_run(claims[-1].flow_run)
            is_over = last.state and last.state.is_final()
            return not (is_over and last.end_time and last.end_time <= before)
    return False
