"""The deployments. They stand on a work pool and take its name, as in `solve/POOL`."""

import json
from typing import Any, cast
from uuid import UUID

import httpx
from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate, WorkPoolUpdate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from prefect_gitea.deployments import schedules
from prefect_gitea.errors import UsageError
from prefect_gitea.flows.served.campaign import campaign
from prefect_gitea.flows.served.fix_build import fix_build
from prefect_gitea.flows.served.follow_up import follow_up
from prefect_gitea.flows.served.review import review
from prefect_gitea.flows.served.solve import solve
from prefect_gitea.settings import Route, Settings, routed
from prefect_gitea.tasks.served import HANDED

FLOWS: tuple[Flow[..., Any], ...] = (solve, review, follow_up, fix_build, campaign)
OWN_POOL = "gitea-agent"
"""The pool of `serve` without `--pool`."""


def deploy(settings: Settings, pool: str, command: str | None = None) -> dict[str, UUID]:
    """Create or update the pool and its deployments. Returns their ids, by the flows' names.

    An update touches only what follows from the code and the options. All else is the user's.
    """
    wanted = schedules.configured(settings.schedule)
    given = settings.model_dump(mode="json", include=routed(Route.DEPLOYMENT), exclude_unset=True)
    variables = {"command": command} if command else {"env": {HANDED: json.dumps(given)}}
    with get_client(sync_client=True) as client:
        _make_pool(client, pool, settings)
        for flow in FLOWS:
            deployment = _put(client, flow, pool, variables)
            schedules.apply(client, deployment, wanted.get(flow.name, []))
        return deployed(client, pool)


def _put(
    client: SyncPrefectClient, flow: Flow[..., Any], pool: str, variables: dict[str, Any]
) -> UUID:
    new: Any = flow.to_deployment(
        pool,
        work_pool_name=pool,
        job_variables=variables,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    if not (before := _existing(client, f"{flow.name}/{pool}")):
        return cast(UUID, new.apply())
    own = dict(before.job_variables)
    env = {name: value for name, value in (own.pop("env", None) or {}).items() if name != HANDED}
    if pool == OWN_POOL:  # An earlier `serve` named its own Python there.
        own.pop("command", None)
    env |= variables.get("env", {})
    update = DeploymentUpdate(
        version=new.version,
        entrypoint=new.entrypoint,
        parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
        job_variables=own | variables | ({"env": env} if env else {}),
    )
    if before.work_pool_name != pool:  # The pool was deleted, and has been made again.
        update.work_pool_name = pool
    client.update_deployment(before.id, update)
    return before.id


def deployed(client: SyncPrefectClient, pool: str) -> dict[str, UUID]:
    found = {f.name: each.id for f in FLOWS if (each := _existing(client, f"{f.name}/{pool}"))}
    # A pool that an earlier release deployed has no campaign, and serves as it did.
    if any(flow.name not in found for flow in FLOWS if flow is not campaign):
        raise UsageError(
            f"The pool {pool} has no deployments. Run `gitea-agent deploy --pool {pool}` first."
        )
    return found


def _existing(client: SyncPrefectClient, name: str) -> DeploymentResponse | None:
    try:
        return client.read_deployment_by_name(name)
    except ObjectNotFound:
        return None


def _make_pool(client: SyncPrefectClient, pool: str, settings: Settings) -> None:
    """Create the pool, whose concurrency limit is the global one. One set in the UI stays."""
    try:
        client.read_work_pool(pool)
    except ObjectNotFound:
        template = ProcessWorker.get_default_base_job_template()
        new = WorkPoolCreate(
            name=pool,
            type="process",
            base_job_template=template,
            concurrency_limit=settings.max_runs,
        )
        try:
            client.create_work_pool(new)
        except httpx.HTTPStatusError as error:
            raise UsageError(f"Prefect refuses the pool {pool}: {error.response.text}") from None
    if "max_runs" in settings.model_fields_set:
        client.update_work_pool(pool, WorkPoolUpdate(concurrency_limit=settings.max_runs))
