"""What surrounds every served flow: the operator's settings, the status comment and the turn."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import takewhile
from typing import Any

from prefect import State, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound, Pause
from prefect.runtime import flow_run
from prefect.states import Scheduled

from prefect_gitea.agent.services import USUAL, Services, Terms
from prefect_gitea.errors import (
    AgentError,
    GiteaError,
    PrefectAwayError,
    StoppedError,
    UsageError,
    WaitError,
)
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.retry import RetryPolicy
from prefect_gitea.runs.job import Job
from prefect_gitea.settings import Options, Route, Settings, routed
from prefect_gitea.tasks.lease import Lease, can_reschedule, is_paused_by_hand
from prefect_gitea.tasks.outage import explained, retry_prefect
from prefect_gitea.tasks.progress import REQUEST, Progress
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.wording import ServedWording
from prefect_gitea.workspace.clone import describe_repository

WAITING = "Waiting"
"""The state of a run that waits for a known time."""
AWAITING_RECOVERY = "AwaitingRecovery"
"""The state of a run that waits for a fault to pass."""
SHORTEST_PAUSE = timedelta(seconds=5)
LONGEST_PAUSE = timedelta(minutes=15)

HANDED = "GITEA_AGENT_SERVED_SETTINGS"
"""A variable that brings the options of `serve` or `deploy` to a run's process, as JSON."""

_UNNAMED = ("CronSchedule", "IntervalSchedule", "RRuleSchedule")
"""What Prefect calls a schedule that has no slug. Its goal then names its branch."""


@contextmanager
def rescheduling(run: FlowRun, services: Services, progress: Progress) -> Iterator[None]:
    """Turn a passing failure into a wait that needs no process or slot.

    A run that a person has paused leaves in the same way, and one that is deleted says so.
    """
    try:
        yield
    except (Exception, Pause) as raised:
        error = explained(raised) if isinstance(raised, Exception) else None
        can_leave = can_reschedule(run)
        try:
            hours = services.settings.outage_hours if can_leave else 0
            state = _state_of(run, hours, services, progress)
        except ObjectNotFound:
            progress.deleted()
            raise StoppedError("The flow run was deleted.") from None
        if not can_leave or state.is_cancelling() or state.is_final():
            raise
        if Lease.current().was_paused or is_paused_by_hand(state):
            if state.is_paused():  # It may have been resumed already.
                progress.paused()
            raise Pause(state=state) from None
        if not (error and (waiting := waiting_state(run, error, services.settings))):
            raise
        Lease.current().fence()
        waiting.message = services.worded(str(error))
        with RetryPolicy.current().brief().active():  # It may be Gitea that is away.
            progress.awaiting_comeback(waiting.message, waiting.state_details.scheduled_time)
        with get_client(sync_client=True) as client:
            # Not forced, so that a run which is being cancelled stays so.
            raise Pause(state=client.set_flow_run_state(run.id, waiting).state) from None


def _state_of(run: FlowRun, hours: float, services: Services, progress: Progress) -> State[Any]:
    """Return the flow run's state.

    While Prefect is away no slot can be given up, so the process waits.
    """
    with get_client(sync_client=True) as client:
        read = partial(client.read_flow_run, run.id)
        try:
            now = retry_prefect(read, RetryPolicy())
        except PrefectAwayError as away:
            if not hours:
                raise
            with RetryPolicy.current().brief().active():
                progress.awaiting_comeback(str(away), None)
            now = retry_prefect(read, RetryPolicy(hours * 3600, services.stop))
    assert now.state
    return now.state


def waiting_state(run: FlowRun, error: AgentError, settings: Settings) -> State[None] | None:
    """Return the state in which the run waits for this error to pass. None if it is to fail."""
    if isinstance(error, WaitError):
        return Scheduled(name=WAITING, scheduled_time=error.until)
    if not error.passing:
        return None
    now = datetime.now(UTC)
    since = _troubled_since(run) or now
    # A pause as long as all those before it doubles the time between tries.
    shortest = max(timedelta(seconds=settings.patience / 2), SHORTEST_PAUSE)
    until = max(now + min(max(now - since, shortest), LONGEST_PAUSE), error.until or now)
    if until - since > timedelta(hours=settings.outage_hours):
        return None
    return Scheduled(name=AWAITING_RECOVERY, scheduled_time=until)


def _troubled_since(run: FlowRun) -> datetime | None:
    """Find when it first waited for a fault, since it last ended or waited otherwise."""
    with get_client(sync_client=True) as client:
        states = sorted(client.read_flow_run_states(run.id), key=lambda state: state.timestamp)

    def is_unbroken(state: State[None]) -> bool:
        ended = state.is_final() and state.name != "Crashed"
        return not (ended or state.is_paused() or state.name == WAITING)

    latest = takewhile(is_unbroken, reversed(states))
    return min((each.timestamp for each in latest if each.name == AWAITING_RECOVERY), default=None)


@dataclass(frozen=True)
class Served:
    services: Services
    repo: Gitea
    name: str
    default_branch: str
    request: str | None
    """The key of the request on Gitea that it answers. A new one starts from the latest base."""

    def pull_request(self, number: int) -> dict[str, Any]:
        with _explaining_404(f"{self.name} has no pull request #{number}."):
            return dict(self.repo.call("repo_get_pull_request", index=number))


@contextmanager
def open_served(
    repo: str,
    number: int | None,
    options: Options | None,
    credentials: str,
    llm: str,
    terms: Terms = USUAL,
) -> Iterator[Served]:
    """Open a served flow. `number` is the issue or pull request on which it reports."""
    with open_unattended(options, credentials, llm, terms) as services:
        context, progress = FlowRunContext.get(), services.frontend
        assert context and context.flow_run and isinstance(progress, Progress)
        found = describe_repository(services.gitea, repo)
        confined = services.gitea.confined_to(found["full_name"])
        if number:
            with _explaining_404(f"{repo} has no issue or pull request #{number}."):
                confined.call("issue_get_issue", index=number)  # The timeline answers 500.
            progress.show_on(services, confined, number)
        request = str(context.flow_run.labels.get(REQUEST, "")) or None
        yield Served(services, confined, found["full_name"], found["default_branch"], request)


@contextmanager
def open_unattended(
    options: Options | None, credentials: str, llm: str, terms: Terms = USUAL
) -> Iterator[Services]:
    """Open the services of a served flow, before it is tied to a repository."""
    context, settings = FlowRunContext.get(), served_settings()
    assert context and context.flow_run
    progress = Progress(context.flow_run, ServedWording(settings, credentials, llm))
    with (
        settings.active(),
        progress.active(),
        progress.editing(),
        open_services(options, credentials, llm, terms) as services,
        rescheduling(context.flow_run, services, progress),
    ):
        yield services


def served_settings() -> Settings:
    """Return the settings of a served run.

    Whoever can write an issue steers a served run, so what is unsaid takes the safe value.
    """
    handed = os.getenv(HANDED)
    settings = Settings.load(json.loads(handed)) if handed else Settings.current()
    safe = {"sandbox": settings.sandbox or "required"}
    offline = {"network": False} if settings.network is None and settings.sandbox != "off" else {}
    # These name one piece of work, and would make every request the same one.
    single = routed(Route.NONE, Route.PARAMETER)
    own = {name: field.default for name, field in Options.model_fields.items() if name in single}
    return settings.model_copy(update=safe | offline | own).giving_way(routed(Route.BLOCK))


@contextmanager
def _explaining_404(message: str) -> Iterator[None]:
    try:
        yield
    except GiteaError as error:
        if error.status == 404:
            raise UsageError(message) from None
        raise


def starting_schedule() -> str | None:
    """Return Prefect's name for the schedule that started this flow run, if one did."""
    context = FlowRunContext.get()
    starter = context.flow_run.created_by if context and context.flow_run else None
    return starter.display_value if starter and starter.type == "SCHEDULE" else None


def on_schedule(job: Job) -> Job:
    """Make the job one tick of its schedule, if any: a new run, with the base merged in."""
    if name := starting_schedule():
        job = replace(job, schedule=job.schedule or (None if name in _UNNAMED else name))
    elif not job.schedule:
        return job
    return replace(job, merge_base=True, occasion=str(flow_run.scheduled_start_time))
