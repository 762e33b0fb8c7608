"""The commands, the action and the deployments as one-line facts. An addition only adds lines."""

import json
import re

import yaml

import prefect_gitea
from tests.release.scene import ROOT, agent

REQUIRES = " requires "


def broken(released, current):
    """The facts that are gone, and the arguments that a released callable has come to require."""
    required = {fact for fact in released if REQUIRES in fact}
    known = {fact.split()[0] for fact in released if fact.endswith(" can be called")}
    newly = {f for f in current - required if REQUIRES in f and f.split()[0] in known}
    return sorted((released - required - current) | newly)


def command_line():
    for command in re.findall(r"^    ([a-z]+)  ", agent("--help").stdout, re.MULTILINE):
        yield f"{command} is a command"
        for row in re.findall(r"^  (-\S.*?)(?:  |$)", agent(command, "-h").stdout, re.MULTILINE):
            flags = re.findall(r"(?:^|, )(-[\w-]+)", row)
            yield from (f"{command} shows {flag}" for flag in flags)
            yield from (f"{a} goes with {b}" for a in flags for b in flags if a < b)
            for choices in re.findall(r"[\w-]+(?:\|[\w-]+)+", row):
                yield from (f"{f} takes {choice}" for f in flags for choice in choices.split("|"))
    for action in json.loads(agent("actions", "--json").stdout):
        yield f"{action['name']} is an action"
        yield from (f"an action has {key}" for key in action)


def ci_action():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    yield "action.yml can be called"
    yield from (f"action.yml gives {name}" for name in action["outputs"])
    for name, spec in action["inputs"].items():
        yield f"action.yml takes {name}"
        if spec.get("required"):
            yield f"action.yml{REQUIRES}{name}"


def deployment(record):
    """A deployment, as Prefect's API shows it."""
    name = record["flow"]
    yield f"{name} starts at {record['entrypoint']}"
    yield from _schema(name, record["parameter_openapi_schema"])


def _schema(name, schema):
    definitions = schema.get("$defs", {}) | schema.get("definitions", {})

    def facts(path, part):
        if reference := part.get("$ref"):
            part = definitions[reference.split("/")[-1]]
        if "kind" in part.get("properties", {}):
            path += f"<{part['properties']['kind']['const']}>"
        for option in (*part.get("anyOf", ()), *part.get("oneOf", ()), *part.get("allOf", ())):
            yield from facts(path, option)
        if "type" in part:
            yield f"{path} takes {part['type']}"
        yield from (f"{path} takes {value!r}" for value in part.get("enum", ()))
        if "const" in part:
            yield f"{path} takes {part['const']!r}"
        if "default" in part:
            yield from _default(path, part["default"])
        if isinstance(part.get("items"), dict):
            yield from facts(f"{path}[]", part["items"])
        if "properties" in part and (
            path == name or part.get("title") not in prefect_gitea.__all__
        ):
            yield f"{path} can be called"
            yield from (f"{path}{REQUIRES}{field}" for field in part.get("required", ()))
            for field, inner in part["properties"].items():
                yield f"{path} has {field}"
                yield from facts(f"{path}.{field}", inner)

    return facts(name, schema)


def _default(name, value):
    """A default other than a number, since a limit or a timeout may be tuned."""
    if value is None or type(value) in (bool, str):
        yield f"{name} defaults to {value!r}"
