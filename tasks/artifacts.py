"""A flow run's artifacts. It has one of each, which is brought up to date as the run goes on."""

import logging
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import AgentError
from prefect_gitea.tasks.outage import retry_prefect

DESCRIPTIONS = {
    "plan": "The plan",
    "diff": "The diff so far",
    "cost": "Tokens and cost",
    "pull-request": "The pull request",
    "trial": "The trial's report",
}


def publish(services: Services, key: str, page: str) -> None:
    """Make `page` the flow run's artifact `key`. The work goes on if the server refuses it."""
    run, page = UUID(services.flow_run_id), services.screen.scrub(page).replace("\0", "")
    page = page.encode(errors="replace").decode()
    try:
        put_artifact(run, key, DESCRIPTIONS[key], page)
    except (httpx.HTTPError, RuntimeError, AgentError) as error:
        logging.getLogger(__name__).warning("No artifact %s: %s", key, type(error).__name__)


def put_artifact(run: UUID, key: str, description: str, page: str) -> None:
    """Keep one artifact of this key for the flow run, however often it is started."""
    with get_client(sync_client=True) as client:
        retry_prefect(lambda: _put(client, run, key, description, page))


def _put(client: SyncPrefectClient, run: UUID, key: str, description: str, page: str) -> None:
    own = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run]}, "key": {"any_": [key]}})
    if not (found := client.read_artifacts(artifact_filter=own)):
        # A link artifact is one of Markdown too, as `create_link_artifact` makes it.
        client.create_artifact(
            ArtifactCreate(
                key=key, type="markdown", description=description, data=page, flow_run_id=run
            )
        )
    elif found[0].data != page:
        client.update_artifact(found[0].id, ArtifactUpdate(data=page))
