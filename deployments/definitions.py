"""The deployments. They stand on a work pool and take its name, as in `solve/POOL`."""

import json
from collections.abc import Sequence
from typing import Any, cast
from uuid import UUID

import httpx
from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import (
    DeploymentScheduleCreate,
    DeploymentUpdate,
    WorkPoolCreate,
    WorkPoolUpdate,
)
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType
from prefect.variables import Variable
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from prefect_gitea.campaigns.request import Campaign
from prefect_gitea.errors import UsageError, explain
from prefect_gitea.flows.served.campaign import campaign
from prefect_gitea.flows.served.fix_build import fix_build
from prefect_gitea.flows.served.follow_up import follow_up
from prefect_gitea.flows.served.review import review
from prefect_gitea.flows.served.solve import solve
from prefect_gitea.flows.served.triage import triage
from prefect_gitea.flows.served.trial import trial
from prefect_gitea.option_types import Recurring
from prefect_gitea.settings import Route, Settings, routed
from prefect_gitea.tasks.journal import TAG
from prefect_gitea.tasks.served import HANDED

FLOWS: tuple[Flow[..., Any], ...] = (solve, review, follow_up, fix_build, campaign, trial, triage)
OWN_POOL = "gitea-agent"
"""The pool of `serve` without `--pool`."""


def configured_schedules(jobs: Sequence[Recurring]) -> dict[str, list[DeploymentScheduleCreate]]:
    """Return the config file's schedules in Prefect's form, by the names of their flows."""
    if len({job.name for job in jobs}) < len(jobs):
        raise UsageError("Two schedules have the same name.")
    schedules: dict[str, list[DeploymentScheduleCreate]] = {"solve": [], "campaign": []}
    for job in jobs:
        asked = job.model_dump(
            mode="json", exclude={"name", "cron", "timezone"}, exclude_defaults=True
        )
        try:
            cron = CronSchedule(cron=job.cron, timezone=job.timezone)
            if not job.repo:
                Campaign(**asked)
        except ValidationError as error:
            raise UsageError(f"The schedule {job.name} is wrong: {explain(error)}") from None
        except UsageError as error:
            raise UsageError(f"The schedule {job.name} is wrong: {error}") from None
        parameters = {"base": None, "verify": None, **asked, "schedule": job.name}
        schedules["solve" if job.repo else "campaign"].append(
            DeploymentScheduleCreate(schedule=cron, parameters=parameters, slug=job.name)
        )
    return schedules


def apply_schedules(
    client: SyncPrefectClient, deployment: UUID, wanted: Sequence[DeploymentScheduleCreate]
) -> None:
    """Add, update and delete the config file's schedules. One that was switched off stays off.

    A variable lists those that the file had, since all others are the user's.
    """
    variable, names = f"{TAG}-schedules-{deployment}", [each.slug for each in wanted]
    stored: Any = Variable.get(variable, default={"names": []}, _sync=True)  # type: ignore[call-overload]
    existing = {each.slug: each.id for each in client.read_deployment_schedules(deployment)}
    for name in existing.keys() & set(stored["names"]) - set(names):
        client.delete_deployment_schedule(deployment, existing[name])
    if stored["names"] != names:
        Variable.set(variable, {"version": 1, "names": names}, overwrite=True, _sync=True)  # type: ignore[call-arg]
    for each in wanted:
        if found := existing.get(each.slug):
            client.update_deployment_schedule(
                deployment, found, schedule=each.schedule, parameters=each.parameters
            )
        else:
            client.create_deployment_schedules(deployment, [each])


def deploy(settings: Settings, pool: str, command: str | None = None) -> dict[str, UUID]:
    """Create or update the pool and its deployments. Returns their ids, by the flows' names.

    An update touches only what follows from the code and the options. All else is the user's.
    """
    wanted = configured_schedules(settings.schedule)
    given = settings.model_dump(mode="json", include=routed(Route.DEPLOYMENT), exclude_unset=True)
    variables = {"command": command} if command else {"env": {HANDED: json.dumps(given)}}
    with get_client(sync_client=True) as client:
        _make_pool(client, pool, settings)
        for flow in FLOWS:
            deployment = _put(client, flow, pool, variables)
            apply_schedules(client, deployment, wanted.get(flow.name, []))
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


def deployed(client: SyncPrefectClient, pool: str, triages: bool = False) -> dict[str, UUID]:
    found = {f.name: each.id for f in FLOWS if (each := _existing(client, f"{f.name}/{pool}"))}
    # A pool that an earlier release deployed lacks these, and serves as it did.
    optional = (campaign, trial) if triages else (campaign, trial, triage)
    if missing := [flow.name for flow in FLOWS if flow.name not in found and flow not in optional]:
        lacks = f"deployment {missing[0]}" if found else "deployments"
        raise UsageError(
            f"The pool {pool} has no {lacks}. Run `gitea-agent deploy --pool {pool}` first."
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
