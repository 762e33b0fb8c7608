"""Reading a plan from JSON or YAML, within limits of size and nesting."""

import json
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from prefect_gitea.errors import PlanError, explain
from prefect_gitea.runs.plan.graph import Plan

MAX_BYTES = 5_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 32


def read_plan(path: Path) -> Plan:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES // 10**6} MB")
        text = data.decode("utf-8-sig")
        return plan_from(_load(text, is_json=path.suffix.lower() == ".json"))
    except OSError as error:
        raise PlanError(f"Cannot read the plan {path}: {error.strerror}.") from None
    except RecursionError:
        raise PlanError(f"Cannot read the plan {path}: it is nested too deeply.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise PlanError(f"Cannot read the plan {path}: {' '.join(str(error).split())}") from None


def plan_from(data: Any) -> Plan:
    """Make a plan from parsed data. Field names and kinds are taken in any letter case."""
    if not isinstance(data, dict):
        raise PlanError("Invalid plan: it must be an object with a list of `nodes`.")
    data = _lowered(data)
    if isinstance(data.get("nodes"), list):
        data["nodes"] = [_lowered(n) if isinstance(n, dict) else n for n in data["nodes"]]
    try:
        return Plan.model_validate(data)
    except ValidationError as error:
        place = error.errors()[0]["loc"]
        node = data["nodes"][place[1]] if place[1:] and place[0] == "nodes" else None
        where = f" in node {node['id']!r}" if isinstance(node, dict) and "id" in node else ""
        raise PlanError(f"Invalid plan{where}: {explain(error)}") from None


def _lowered(fields: dict[Any, Any]) -> dict[str, Any]:
    lowered = _unique([(str(key).lower(), value) for key, value in fields.items()])
    if isinstance(lowered.get("kind"), str):
        lowered["kind"] = lowered["kind"].strip().lower()
    return lowered


def _unique(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise PlanError(f"Invalid plan: the field {key!r} is given twice in one place.")
        fields[key] = value
    return fields


def _load(text: str, is_json: bool) -> Any:
    if is_json:
        data = json.loads(text, object_pairs_hook=_unique)
        _check_depth(data, MAX_DEPTH)
        return data
    _check_expansion(text)
    return yaml.load(text, _Loader)


def _check_depth(value: Any, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, room - 1)


def _check_expansion(text: str) -> None:
    """Measure the document with its aliases written out, before anything is built from it."""
    size = values = 0
    anchors: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(text, _Loader):
        match event:
            case yaml.ScalarEvent():
                anchors[event.anchor] = (len(event.value), 1)
            case yaml.CollectionStartEvent():
                opened.append((event.anchor, size, values))
                values += 1
            case yaml.CollectionEndEvent():
                anchor, size_before, values_before = opened.pop()
                anchors[anchor] = (size - size_before, values - values_before)
        if isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
            more_size, more_values = anchors.get(event.anchor, (MAX_BYTES + 1, 0))
            size, values = size + more_size, values + more_values
        if len(opened) > MAX_DEPTH:
            raise RecursionError
        if size > MAX_BYTES or values > MAX_VALUES:
            raise ValueError("it is too large, or an alias has no finished anchor")


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique([(str(key.value), None) for key, _ in node.value])
        return super().construct_mapping(node, deep)


# A date in an action's arguments is text to Gitea.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
