"""Every operation of Gitea's API as an `Action`. `prefect_gitea.gitea.derive` makes the data."""

import difflib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

from prefect_gitea.errors import ArgumentError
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

    @property
    def lists(self) -> bool:
        return self.method == "GET" and (self.reply == "list" or self.items is not None)

    @property
    def reads(self) -> bool:
        return self.method == "GET" or self.tier is Tier.SAFE


@cache
def catalogue() -> Mapping[str, Action]:
    entries = json.loads(Path(__file__).with_suffix(".json").read_bytes())["actions"]
    actions = (Action(**entry | {"tier": Tier(entry["tier"])}) for entry in entries)
    return MappingProxyType({action.name: action for action in actions})


def find(name: str) -> Action:
    """The action of this name or operation id."""
    actions = catalogue()
    if found := actions.get(name) or next(
        (action for action in actions.values() if action.operation_id == name), None
    ):
        return found
    near = difflib.get_close_matches(name[:100].lower(), actions, cutoff=0.5)
    hint = f"Did you mean {', '.join(near)}?" if near else "`gitea-agent actions` lists them."
    raise ArgumentError(f"There is no Gitea action {name[:100]!r}. {hint}")


@lru_cache(maxsize=1024)
def in_group(group: str) -> tuple[Action, ...]:
    """The actions of a group and of the groups below it. Every action is below ""."""
    prefix = f"{group}." if group else ""
    return tuple(each for each in catalogue().values() if f"{each.group}.".startswith(prefix))
