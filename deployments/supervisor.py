"""Resume or report the served runs whose process died, or never started."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.states import Failed, Scheduled

from prefect_gitea.deployments.dispatch import Dispatcher, queued_name
from prefect_gitea.errors import ArgumentError, GiteaError
from prefect_gitea.gitea.status import Status
from prefect_gitea.lifecycle import Event, Phase
from prefect_gitea.tasks.events import emit
from prefect_gitea.tasks.journal import TAG
from prefect_gitea.tasks.liveness import (
    AWAITING_RESUME,
    GAVE_UP,
    Liveness,
    end_task_runs,
    propose,
    settle,
)
from prefect_gitea.tasks.storage import RunStorage
from prefect_gitea.triggers.events import ThreadRef
from prefect_gitea.triggers.status import failed, find_status, stopped

REPORTED = "gitea-agent/reported"
LATEST = 30


class Supervisor:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._client = dispatcher.client
        self._liveness = Liveness(self._client, dispatcher.settings.home)

    def run(self) -> None:
        active = self._runs({"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}})
        self._liveness.keep_only(active)
        for run in active:
            with suppress(ObjectNotFound):
                self._liveness.look(run)
        for run in self._runs({"name": {"any_": ["Crashed"]}}):
            with suppress(ObjectNotFound):
                self._recover(run)
        for ends in (["Failed", "Cancelled", GAVE_UP], ["Completed"], ["Suspended"]):
            for run in self._runs({"name": {"any_": ends}}, LATEST):
                if "repo" in run.parameters and run.labels.get(REPORTED) != str(run.state_id):
                    self._report(run)
        for run in self._runs({"type": {"any_": ["SCHEDULED"]}}, tags={"is_null_": True}):
            self._name(run)

    def _name(self, run: FlowRun) -> None:
        """Name and tag a run that a form or a schedule has queued, so that `runs` lists it."""
        given, name = run.parameters, run.name
        if given.get("repo"):
            title = str(given.get("goal") or self._client.read_flow(run.flow_id).name)
            name = queued_name(given, self._dispatcher.scrub(title))
        with suppress(httpx.HTTPStatusError):  # It was deleted meanwhile.
            self._client.update_flow_run(run.id, name=name, tags=[TAG])

    def _recover(self, run: FlowRun) -> None:
        """Queue a crashed run again, or give it up. A cancel that crosses either still holds."""
        client = self._client
        if not (status := settle(client, run.id)).owner:
            end_task_runs(client, run.id)
        match status.recovery(self._dispatcher.settings.resumes):
            case Event.REQUEUE:
                when = datetime.now(UTC) + timedelta(seconds=2**status.failed_starts - 1)
                propose(client, run.id, Scheduled(name=AWAITING_RESUME, scheduled_time=when))
                if settle(client, run.id).phase is not Phase.CANCELLED:
                    self._dispatcher.say(f"{run.name} crashed, and is queued again.")
            case Event.GIVE_UP:
                why = (
                    f"The run's process died {status.crashes} time(s), so it is not resumed again."
                )
                if status.failed_starts:
                    why = self._dispatcher.scrub(f"The run cannot start. {status.cause.message}")
                propose(client, run.id, Failed(name=GAVE_UP, message=why))
                if settle(client, run.id).phase is Phase.FAILED:
                    emit("run.failed", run.id, run.name, run.parameters.get("repo"), why)

    def _report(self, run: FlowRun) -> None:
        """Close an ended run's status comment, and see to what was said too late for the run."""
        dispatcher = self._dispatcher
        number = run.parameters.get("issue") or run.parameters.get("pr")
        assert run.state
        why = dispatcher.scrub(run.state.message or "The flow run failed.")
        status = failed(dispatcher.bot, why)
        if run.state.is_completed():
            status = Status("Done", ended=True)
        elif run.state.is_cancelled():
            status = stopped(dispatcher.bot)
        try:
            repo = dispatcher.gitea.repo(run.parameters["repo"].strip())
            comment = number and find_status(repo, number, dispatcher.bot, run.id)
            if number and comment and not comment.ended and run.state.is_final():
                comment.show(repo, number, status, dispatcher.link(run.id))
            if comment:
                dispatcher.dispatch(ThreadRef(run.parameters["repo"].strip(), number))
        except ArgumentError:  # The run failed because its parameters are wrong.
            pass
        except GiteaError as error:
            if error.status is None or error.status >= 500:
                raise
        RunStorage(self._client, run.id).label({REPORTED: str(run.state_id)})

    def _runs(self, state: dict[str, Any], limit: int | None = None, **more: Any) -> list[FlowRun]:
        ours = {"any_": list(self._dispatcher.deployments.values())}
        return self._client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(
                {"state": state, "deployment_id": ours, **more}
            ),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
            limit=limit,
        )
