"""How each step of a run is declared as a Prefect task."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE

from prefect_gitea.errors import AgentError
from prefect_gitea.tasks.run import Run

P = ParamSpec("P")
R = TypeVar("R")


def step(name: str) -> Callable[[Callable[Concatenate[Run, P], R]], Task[Concatenate[Run, P], R]]:
    """Prefect stores a task's exception as it is, so our credentials are taken out of it here.

    The journal is the cache, since it has to be written before the workspace accepts a patch.
    """

    def declare(function: Callable[Concatenate[Run, P], R]) -> Task[Concatenate[Run, P], R]:
        @wraps(function)
        def scrubbing(run: Run, *args: P.args, **kwargs: P.kwargs) -> R:
            try:
                return function(run, *args, **kwargs)
            except AgentError as error:
                error.args = (run.services.screen.scrub(str(error)),)
                raise error from None
            except Exception as error:
                failure = AgentError(run.services.screen.scrub(f"Unexpected: {error!r}"))
                raise failure.with_traceback(error.__traceback__) from None

        return Task(
            scrubbing,
            name=name,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=0,
        )

    return declare
