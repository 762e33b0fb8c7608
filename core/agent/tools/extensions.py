"""A user's own tools, observers and model, for every flow."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from importlib import metadata

from prefect_gitea.agent.tools.toolbox import Handler
from prefect_gitea.errors import UsageError
from prefect_gitea.events import Observer
from prefect_gitea.llm.messages import Model
from prefect_gitea.scope import scoped

ENTRY_POINTS = "prefect_gitea.extensions"


@dataclass(frozen=True)
class Extensions:
    """A user's own tools, observers and model.

    These are not flow parameters: Prefect would store their attributes, keys too.
    """

    tools: Sequence[Handler] = ()
    """One that has the name of a built-in tool or an action takes its place."""
    observers: Sequence[Observer] = ()
    model: Model | None = None

    def active(self) -> AbstractContextManager[None]:
        return scoped(_active, self)

    @staticmethod
    def current() -> "Extensions":
        """The active ones, and after them those of installed packages, by their entry points."""
        points = sorted(metadata.entry_points(group=ENTRY_POINTS), key=lambda point: point.name)
        return reduce(_joined, map(_loaded, points), _active.get(Extensions()))


_active: ContextVar[Extensions] = ContextVar("extensions")


def _loaded(point: metadata.EntryPoint) -> Extensions:
    """One that is broken stops the flow, which would otherwise run without its audit or model."""
    named = f"The extension {point.name} ({point.value})"
    try:
        found = point.load()
        found = found() if callable(found) else found
    except Exception as error:
        raise UsageError(f"{named} cannot be loaded: {error!r}") from None
    if not isinstance(found, Extensions):
        raise UsageError(f"{named} must be an Extensions, or a function that returns one.")
    return found


def _joined(first: Extensions, second: Extensions) -> Extensions:
    return Extensions(
        (*first.tools, *second.tools),
        (*first.observers, *second.observers),
        first.model or second.model,
    )
