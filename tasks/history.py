"""Past, running and queued flow runs, as the Prefect server knows them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Self
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort

from prefect_gitea.tasks.journal import TAG
from prefect_gitea.tasks.lease import COST, JOURNAL, PULL_REQUEST, REPO, TOKENS
from prefect_gitea.tasks.paging import every
from prefect_gitea.tasks.prompts import read_prompts

_AWAITED = {"plan": "Its plan waits for approval.", "question": "Its question waits for an answer."}
"""By the start of a pause's key. Prefect gives a pause no message."""


@dataclass(frozen=True)
class Listed:
    """One flow run."""

    id: str
    run: str
    """The same for the flow runs that resumed one another."""
    flow: str
    time: datetime
    """When it started, or is to start."""
    state: str
    name: str
    repo: str | None
    tokens: int
    cost: float | None
    reason: str | None
    """Why it failed, or what it waits for."""
    pull_request_url: str | None
    issue: int | None = None
    pull_request: int | None = None

    @property
    def goal(self) -> tuple[str, int | str]:
        """The same for all attempts at one issue, or at one goal in words."""
        return (self.repo or "").lower(), self.issue or self.name

    @property
    def pull(self) -> tuple[str, int | None]:
        return (self.repo or "").lower(), self.pull_request

    @classmethod
    def of(cls, run: FlowRun, flow: str) -> Self:
        labels = run.labels
        repo = labels.get(REPO) or run.parameters.get("repo")
        url = str(labels.get(PULL_REQUEST, ""))
        return cls(
            id=str(run.id),
            run=str(labels.get(JOURNAL) or run.id),
            flow=flow,
            time=run.start_time or run.expected_start_time or datetime.now(UTC),
            state=run.state_name or "",
            name=run.name,
            repo=str(repo).strip() if repo else None,
            tokens=int(labels.get(TOKENS, 0)),
            cost=float(labels[COST]) if COST in labels else None,
            reason=_reason(run),
            pull_request_url=url or None,
            issue=_number(run.parameters.get("issue")),
            pull_request=_number(run.parameters.get("pr") or url.rpartition("/")[2]),
        )


@dataclass(frozen=True, order=True)
class Line:
    """An entry of a run's story."""

    time: datetime
    task: str
    text: str


def listed(client: SyncPrefectClient) -> Iterator[Listed]:
    """Yield our flow runs, the latest first. A schedule's ticks that are not due are left out."""
    ours = FlowRunFilter.model_validate({"tags": {"all_": [TAG]}})
    order = FlowRunSort.EXPECTED_START_TIME_DESC
    flows = {flow.id: flow.name for flow in every(partial(client.read_flows, flow_run_filter=ours))}
    for run in every(partial(client.read_flow_runs, flow_run_filter=ours, sort=order)):
        row = Listed.of(run, flows.get(run.flow_id, ""))
        if not (run.auto_scheduled and row.time > datetime.now(UTC)):
            yield row


def linked(rows: Sequence[Listed]) -> list[Listed]:
    """Fill in each row's issue and pull request from the others.

    A follow-up or a review has the issue of its pull request. An attempt that opened no pull
    request has the next one that was opened for its goal.
    """
    opening = sorted((row for row in rows if opened_pull(row)), key=lambda row: row.time)
    issues = {row.pull: row.issue for row in opening if row.issue}
    later: dict[object, list[Listed]] = defaultdict(list)
    for row in opening:
        later[row.goal].append(row)
        later[row.run].append(row)

    def filled(row: Listed) -> Listed:
        following = (each for each in later[row.run] + later[row.goal] if each.time >= row.time)
        if not row.pull_request and (found := next(following, None)):
            row = replace(row, pull_request=found.pull_request)
        return replace(row, issue=row.issue or issues.get(row.pull))

    return list(map(filled, rows))


def opened_pull(row: Listed) -> bool:
    """Tell whether a run made a pull request for a goal. Other flows also work on people's."""
    return bool(row.pull_request_url) and row.flow == "solve"


def read_story(client: SyncPrefectClient, run: UUID, prompts: bool = False) -> list[Line]:
    """Return the flow run's log in order, and with `prompts` all that its models were sent."""
    own = LogFilter.model_validate({"flow_run_id": {"any_": [run]}})
    only = FlowRunFilter.model_validate({"id": {"any_": [run]}})
    task_runs = every(partial(client.read_task_runs, flow_run_filter=only))
    tasks: dict[UUID | None, str] = {task.id: task.name for task in task_runs}
    logs = every(partial(client.read_logs, own))
    lines = [Line(log.timestamp, tasks.get(log.task_run_id, ""), log.message) for log in logs]
    if prompts:
        kept = read_prompts(client, run)
        lines += [Line(time, task, f"The model is sent:\n{text}") for time, task, text in kept]
    return sorted(lines)


def _number(given: object) -> int | None:
    """A flow run keeps its parameters as they were given, also those that it then refused."""
    return int(str(given)) if str(given).isdecimal() else None


def _reason(run: FlowRun) -> str | None:
    if not (state := run.state) or state.is_completed() or state.is_running():
        return None
    awaited = (state.state_details.pause_key or "").partition("-")[0] if state.is_paused() else ""
    return _AWAITED.get(awaited) or state.message or None
