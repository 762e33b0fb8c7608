"""Every operation of Gitea's API as an `Action`. `prefect_gitea.gitea.derive` makes the data."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

from prefect_gitea.errors import ArgumentError, GiteaError
from prefect_gitea.safety.policy import Tier

FORMAT = 1
REPOSITORY = "/repos/{owner}/{repo}"
PLACEHOLDER = re.compile(r"\{(.+?)\}")


@dataclass(frozen=True)
class Action:
    name: str
    operation_id: str
    description: str
    group: str
    verb: str
    """What the action is called within its group."""
    tier: Tier
    parameters: dict[str, Any]
    """A JSON schema of the flat arguments."""
    method: str
    path: str
    query: list[str]
    body: dict[str, str] | None
    """For each argument that travels in the JSON body, its name there."""
    reply: Literal["json", "list", "text", "boolean"]
    items: str | None = None
    """The field that holds the list, in a reply that wraps one."""
    renamed: dict[str, str] = field(default_factory=dict)
    """This server's names for query arguments, where they are not the shipped ones."""
    added: tuple[str, ...] = ()
    """The arguments that only this server has."""
    new: bool = False
    """Its route is not in the shipped catalogue."""

    @property
    def lists(self) -> bool:
        return self.method == "GET" and (self.reply == "list" or self.items is not None)

    @property
    def reads(self) -> bool:
        return self.method == "GET" or self.tier is Tier.SAFE


class Catalogue(Mapping[str, Action]):
    """A server's actions by name."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, actions: Iterable[Action], server: str = "") -> None:
        self._actions = {action.name: action for action in actions}
        self._server = server

    def __getitem__(self, name: str) -> Action:
        return self._actions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._actions)

    def __len__(self) -> int:
        return len(self._actions)

    def find(self, name: str) -> Action:
        """Return the action of this name or operation id.

        A shipped one that is lacking is a 404.
        """
        if found := self._named(name):
            return found
        if lacking := catalogue()._named(name):
            raise GiteaError(f"{self._server} has no action {lacking.name}.", 404)
        near = difflib.get_close_matches(name[:100].lower(), self, cutoff=0.5)
        hint = f"Did you mean {', '.join(near)}?" if near else "`gitea-agent actions` lists them."
        raise ArgumentError(f"There is no Gitea action {name[:100]!r}. {hint}")

    def in_group(self, group: str) -> tuple[Action, ...]:
        """Return the actions of a group and of the groups below it. Every action is below ""."""
        return _in_group(self, group)

    def _named(self, name: str) -> Action | None:
        by_id = (action for action in self.values() if action.operation_id == name)
        return self.get(name) or next(by_id, None)


@cache
def _shipped() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_suffix(".json").read_bytes()))


@cache
def catalogue() -> Catalogue:
    """Return the shipped catalogue."""
    entries = _shipped()["actions"]
    return Catalogue(Action(**entry | {"tier": Tier(entry["tier"])}) for entry in entries)


def shipped_version() -> str:
    return str(_shipped()["gitea"])


@lru_cache(maxsize=1024)
def _in_group(actions: Catalogue, group: str) -> tuple[Action, ...]:
    prefix = f"{group}." if group else ""
    return tuple(each for each in actions.values() if f"{each.group}.".startswith(prefix))
