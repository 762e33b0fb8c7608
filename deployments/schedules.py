"""The schedules of a deployment: those of the config file, beside those that were added by hand."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.variables import Variable
from pydantic import ValidationError

from prefect_gitea.campaigning.request import Campaign
from prefect_gitea.errors import UsageError, explain
from prefect_gitea.option_types import Recurring
from prefect_gitea.tasks.journal import TAG


def configured(jobs: Sequence[Recurring]) -> dict[str, list[DeploymentScheduleCreate]]:
    """The config file's schedules in Prefect's form, by the names of their flows."""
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


def apply(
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
