"""Flows whose final state says what came of them: the pull request, or why there is none."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, cast

from prefect import Flow, State
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings
from prefect.states import Completed, Failed

from prefect_gitea.errors import StoppedError
from prefect_gitea.markdown import line
from prefect_gitea.result import Result, RunError
from prefect_gitea.tasks.temporary_server import temporary_server

P = ParamSpec("P")
MESSAGE_CHARACTERS = 1000
TOO_LATE = "The run was stopped after it had done its work."


class _AgentFlow(Flow[..., Any]):
    """Called where there is no server, it starts one with a password. Prefect's own has none."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if get_current_settings().api.url or FlowRunContext.get():
            return super().__call__(*args, **kwargs)
        with temporary_server():
            return super().__call__(*args, **kwargs)

    def with_options(self, **options: Any) -> Flow[..., Any]:
        copy = super().with_options(**options)
        copy.__class__ = type(self)  # Prefect makes a plain flow.
        return copy


def agent_flow(name: str) -> Callable[[Callable[P, Result]], Flow[P, Result]]:
    """Declare a flow, as `prefect.flow` does. The caller gets the result or the `RunError`."""

    def decorate(body: Callable[P, Result]) -> Flow[P, Result]:
        @wraps(body)
        def concluded(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
            try:
                result = body(*args, **kwargs)
            except RunError as error:
                if _has_ended() or error.exit_status == StoppedError.exit_status:
                    raise  # The flow run has its state already.
                return Failed(message=reason(error.result), data=error)
            if _has_ended():  # A cancel came too late to stop the work, and is final all the same.
                late = result.model_copy(update={"errors": [TOO_LATE]})
                raise RunError(late, StoppedError.exit_status)
            said = line(result.text, 200)
            return Completed(message=f"{result.pull_request_url or ''} {said}".strip(), data=result)

        return cast("Flow[P, Result]", _AgentFlow(concluded, name=name, persist_result=False))

    return decorate


def _has_ended() -> bool:
    run = (context := FlowRunContext.get()) and context.flow_run
    return bool(run and run.state and run.state.is_final())


def reason(result: Result) -> str:
    """Say why a run failed, on one line and without the output of commands."""
    firsts = (error.strip().partition("\n")[0].removesuffix(":") for error in result.errors)
    return line("; ".join(firsts), MESSAGE_CHARACTERS)
