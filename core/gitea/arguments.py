"""Checks an action's flat arguments, and fills in those that were left out."""

import re
from collections.abc import Collection, Mapping
from datetime import date, datetime
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from prefect_gitea.errors import ArgumentError
from prefect_gitea.gitea.catalogue import Action

Arguments = dict[str, Any]
_FULL_NAME = re.compile(r"[\w.-]+/[\w.-]+", re.ASCII)
_BINARY = ("content", "attachment")


def split_repository(full_name: str) -> tuple[str, str]:
    owner, _, name = full_name.partition("/")
    if not _FULL_NAME.fullmatch(full_name) or {owner, name} & {".", ".."}:
        raise ArgumentError("A repository is named as OWNER/NAME, such as acme/api.")
    return owner, name


def fillable(action: Action, active: Mapping[str, Any]) -> Arguments:
    """Return what the active repository and issue supply to this action."""
    if "{owner}/{repo}" not in action.path:
        return {}
    return {name: value for name, value in active.items() if f"{{{name}}}" in action.path}


def checked(
    action: Action,
    given: Mapping[str, Any],
    active: Mapping[str, Any],
    unresolved: Collection[str] = (),
) -> Arguments:
    """Return the complete arguments under Gitea's names. Those in `unresolved` count as given."""
    properties = action.parameters["properties"]
    names = _spellings(action, [*given, *unresolved])
    arguments = {
        names[key]: _coerced(value, properties[names[key]])
        for key, value in given.items()
        if value is not None
    }
    if "{owner}/{repo}" in action.path and "/" in str(arguments.get("repo", "")):
        owner, arguments["repo"] = split_repository(str(arguments["repo"]))
        if arguments.setdefault("owner", owner) != owner:
            raise ArgumentError(f"{action.name}: owner and repo name different owners.")
    filled = fillable(action, active)
    if any(str(arguments.get(k, v)).lower() != v.lower() for k, v in _repository(filled).items()):
        filled.pop("index", None)  # The active issue is no issue of another repository.
    defaults = {name: kind["default"] for name, kind in properties.items() if "default" in kind}
    arguments = defaults | filled | arguments
    present = {*arguments, *(names[key] for key in unresolved)}
    faults = [
        f"{name} is missing; it takes {takes(properties[name])}"
        for name in action.parameters["required"]
        if name not in present
    ]
    validator = Draft202012Validator(action.parameters | {"required": []})
    faults += [_fault(error) for error in validator.iter_errors(arguments) if not _binary(error)]
    if faults:
        raise ArgumentError(f"{action.name}: {'. '.join(faults[:4])}.")
    return arguments


def _repository(arguments: Arguments) -> Arguments:
    return {name: arguments[name] for name in ("owner", "repo") if name in arguments}


def plain(name: str) -> str:
    return re.sub("[-_]", "", str(name)).lower()


def _spellings(action: Action, keys: list[str]) -> dict[str, str]:
    """Match the given names to Gitea's: `page_name` is as good as `pageName`, `do` as `Do`."""
    known = {plain(name): name for name in action.parameters["properties"]}
    for key in keys:
        if plain(key) not in known:
            listed = ", ".join(known.values()) or "no arguments"
            raise ArgumentError(f"{action.name} has no argument {key!r:.60}. It takes {listed}.")
    names = {key: known[plain(key)] for key in keys}
    if len(set(names.values())) < len(names):
        raise ArgumentError(f"{action.name} got one argument twice, in different spellings.")
    return names


def _coerced(value: Any, kind: Arguments) -> Any:
    """Return the value in the wanted type.

    Models quote numbers, and Python has dates and tuples.
    """
    match kind.get("type"), value:
        case "integer", str() if re.fullmatch(r"[0-9]{1,18}", value):
            return int(value)
        case "integer", float() if value.is_integer():
            return int(value)
        case "boolean", "true" | "false":
            return value == "true"
        case "string", str() if "enum" in kind:
            return next((each for each in kind["enum"] if each.lower() == value.lower()), value)
        case "string", datetime():
            return (value if value.tzinfo else value.astimezone()).isoformat()
        case "string", date() | str() if kind.get("format") == "date-time":
            return re.sub(r"^\d{4}-\d\d-\d\d$", r"\g<0>T00:00:00Z", str(value))
        case "string", date():
            return value.isoformat()
        case "array", tuple():
            return list(value)
    return value


def _binary(error: ValidationError) -> bool:
    return type(error.instance) is bytes and error.path[-1] in _BINARY


def _fault(error: ValidationError) -> str:
    """Return a schema violation in words. It never repeats a value, which may be a secret."""
    field = error.json_path.removeprefix("$.")
    assert isinstance(error.schema, dict)
    if error.validator in ("required", "additionalProperties"):
        return f"{field}: {error.message[:200]}; it takes {takes(error.schema)}"
    return f"{field} takes {takes(error.schema)}"


def takes(kind: Arguments) -> str:
    if "enum" in kind:
        return f"one of {', '.join(map(str, kind['enum']))}"
    if "properties" in kind:
        return f"an object with {', '.join(kind['properties'])}"
    if "items" in kind:
        return f"an array, each item {takes(kind['items'])}"
    types = kind.get("type", "value")
    what = " or ".join(types) if isinstance(types, list) else types
    least = f" of at least {kind['minimum']}" if "minimum" in kind else ""
    about = f" ({kind['description'][:100]})" if "description" in kind else ""
    return f"{'an' if what[0] in 'aeiou' else 'a'} {what}{least}{about}"
