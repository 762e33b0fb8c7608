"""Handlers: a `Tool` is a leaf, and a `Toolbox` holds tools and other toolboxes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from prefect_gitea.safety.policy import Tier


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON schema of the flat arguments."""
    tier: Tier
    run: Callable[[dict[str, Any]], Any]
    """Validates the arguments and acts. Raises an `AgentError` on failure."""
    group: str = ""


class Toolbox:
    def __init__(self, name: str = "", *handlers: "Tool | Toolbox") -> None:
        self.name = name
        self._handlers = list(handlers)

    def __iter__(self) -> Iterator[Tool]:
        for handler in self._handlers:
            yield from handler if isinstance(handler, Toolbox) else [handler]
