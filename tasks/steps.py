"""Running core's functions as Prefect tasks, and what a flow run shows of its work.

No task is cached by Prefect. The journal does that, since it has to be written before the
workspace accepts a patch.
"""

import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from prefect import State, Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import StateDetails
from prefect.states import Completed, Failed

from prefect_gitea.agent.calls import CallRecord
from prefect_gitea.agent.services import Services
from prefect_gitea.errors import AgentError
from prefect_gitea.events import ErrorRaised
from prefect_gitea.llm.budget import clip_bytes
from prefect_gitea.llm.messages import ToolCall
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import PlanMade
from prefect_gitea.runs.pages import cost_page, diff_page, plan_page
from prefect_gitea.tasks.artifacts import publish
from prefect_gitea.tasks.events import emit_here
from prefect_gitea.tasks.outage import explained
from prefect_gitea.verify.failure import AttemptError

P = ParamSpec("P")
R = TypeVar("R")
MESSAGE_BYTES = 500


class Steps:
    """The tasks of one flow run, each drawn in the UI after those that ended before it."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.last: list[UUID | None] = []
        self._run: Run | None = None
        self._shown: dict[str, object] = {}
        """For each artifact, what it was last made from."""

    def run(self, name: str, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Call `function` as the task `name`, unless the run is cancelled or another's by now."""
        self.services.fence()
        results: list[R] = []
        state = task_named(name)(
            self.services,
            lambda: results.append(function(*args, **kwargs)),
            wait_for=edges(self.last),
            return_state=True,
        )
        self.last = [state.state_details.task_run_id]
        state.result()
        self._show()
        return results[0]

    @contextmanager
    def showing(self, run: Run) -> Iterator[None]:
        """Keep the run's artifacts up to date after each step, and however it ends."""
        self._run = run
        try:
            yield
        finally:
            self._show()
            opened, url = run.opened, self.services.draft.pull_request_url
            if url and not run.job.pull_request and opened.commit == opened.base_commit:
                title = run.journal.planned.plan.title or opened.title
                emit_here(self.services, "pull-request.opened", title, url, once=url)

    def publish(self, page: str) -> None:
        """Show the finished change in place of the diff so far."""
        assert self._run
        self._shown["diff"] = len(self._run.journal.patches())
        publish(self.services, "diff", page)

    def _show(self) -> None:
        if not (run := self._run):
            return
        planned = run.journal.last(PlanMade)
        pages: dict[str, tuple[object, Callable[[], str]]] = {
            "plan": (planned, lambda: plan_page(planned.plan if planned else None)),
            "diff": (len(run.journal.patches()), lambda: diff_page(run)),
        }
        for key, (version, page) in pages.items():
            if key not in self._shown or self._shown[key] != version:
                self._shown[key] = version
                with suppress(AgentError, OSError):  # A page must not hide why the run ends.
                    publish(self.services, key, page())
        if self._shown.get("cost") != (usage := self.services.meter.total):
            self._shown["cost"] = usage
            publish(self.services, "cost", cost_page(self.services.result()))

    def tool_call(self, call: ToolCall, act: Callable[[], CallRecord]) -> CallRecord:
        """Make a call as a task. One that fails leaves a Failed task run, and the loop goes on."""
        records = []

        def outcome() -> State[None] | None:
            records.append(record := act())
            message = clip_bytes(self.services.screen.scrub(record.content), MESSAGE_BYTES)
            return Failed(message=message) if record.is_error else None

        state = task_named("tool-call", call.name)(self.services, outcome, return_state=True)
        if not records:
            state.result()
        return records[0]


def task_named(name: str, run_name: str | None = None, **options: Any) -> Task[..., Any]:
    """Return the task that calls a function. Prefect reads a run's name as a template."""
    escaped = (run_name or name).replace("{", "{{").replace("}", "}}")
    return _task(name).with_options(task_run_name=escaped, **options)


def edges(ended: Iterable[UUID | None]) -> list[State[bool]]:
    """Return a `wait_for` that only draws edges in the UI.

    `allow_failure` refuses a skipped task.
    """
    return [Completed(data=True, state_details=StateDetails(task_run_id=each)) for each in ended]


@cache
def _task(name: str) -> Task[..., Any]:
    return Task(_call, name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)


def _call(services: Services, function: Callable[[], R]) -> R:
    """Run a task's function. Prefect would store an exception with its credentials."""
    try:
        with services.cache.on_trial():
            return function()
    except AgentError as error:
        error.args = (services.worded(str(error)),)
        # The output of an attempt's command has been told already.
        why = services.worded(error.failure.what) if isinstance(error, AttemptError) else str(error)
        services.emit(ErrorRaised(why))
        raise error from None
    except Exception as error:
        failure = explained(error)
        services.emit(ErrorRaised(str(failure) if failure.passing else traceback.format_exc()))
        failure.args = (services.worded(str(failure)),)
        raise failure.with_traceback(error.__traceback__) from None
