"""Whether a schedule started the flow run. One from the UI sets no parameter for it."""

from dataclasses import replace

from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from prefect_gitea.run.job import Job

_UNNAMED = ("CronSchedule", "IntervalSchedule", "RRuleSchedule")
"""What Prefect calls a schedule that has no slug. Its goal then names its branch."""


def starting_schedule() -> str | None:
    """What Prefect calls the schedule that started this flow run, if one did."""
    context = FlowRunContext.get()
    starter = context.flow_run.created_by if context and context.flow_run else None
    return starter.display_value if starter and starter.type == "SCHEDULE" else None


def on_schedule(job: Job) -> Job:
    """The job as one tick of its schedule, if it has one: a new run, with the base merged in."""
    if name := starting_schedule():
        job = replace(job, schedule=job.schedule or (None if name in _UNNAMED else name))
    elif not job.schedule:
        return job
    return replace(job, merge_base=True, occasion=str(flow_run.scheduled_start_time))
