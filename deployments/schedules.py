"""The schedules of a deployment: those of the config file, beside those that were added by hand."""

from collections.abc import Sequence
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, VariableCreate, VariableUpdate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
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


def merged(
    wanted: Sequence[DeploymentScheduleCreate], deployment: DeploymentResponse | None
) -> list[DeploymentScheduleCreate]:
    """The wanted schedules, and the deployment's others. One that was switched off stays off."""
    existing = deployment.schedules if deployment else []
    names, off = {each.slug for each in wanted}, {e.slug for e in existing if not e.active}
    return [each.model_copy(update={"active": each.slug not in off}) for each in wanted] + [
        DeploymentScheduleCreate(
            schedule=each.schedule, active=each.active, parameters=each.parameters, slug=each.slug
        )
        for each in existing
        if each.slug not in names
    ]


def drop_unconfigured(
    client: SyncPrefectClient, deployment: UUID, wanted: Sequence[DeploymentScheduleCreate]
) -> None:
    """Delete the schedules that have left the config file. A variable lists those it had."""
    name, names = f"{TAG}-schedules-{deployment}", [each.slug for each in wanted]
    stored = client.read_variable_by_name(name)
    earlier = stored.value["names"] if stored and isinstance(stored.value, dict) else []
    if earlier == names:
        return
    for schedule in client.read_deployment_schedules(deployment):
        if schedule.slug in earlier and schedule.slug not in names:
            client.delete_deployment_schedule(deployment, schedule.id)
    value = {"version": 1, "names": names}
    if stored:
        client.update_variable(VariableUpdate(name=name, value=value))
    else:
        client.create_variable(VariableCreate(name=name, value=value))
