"""The shipped catalogue's groups as Python attributes, with working `dir()` and `help()`."""

import keyword
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from prefect_gitea.gitea.arguments import takes
from prefect_gitea.gitea.catalogue import Action, catalogue

Run = Callable[[Action, dict[str, Any]], Any]


def children(group: str) -> list[str]:
    start = len(group) + bool(group)
    return sorted(
        {f"{a.group}.{a.verb}"[start:].partition(".")[0] for a in catalogue().in_group(group)}
    )


def child(group: str, name: str, run: Run) -> Any:
    """Return the method or the subgroup of this name."""
    for action in catalogue().in_group(group):
        if (action.group, action.verb) == (group, name):
            return _method(action, run)
    path = f"{group}.{name}".removeprefix(".")
    if not catalogue().in_group(path):
        raise AttributeError(f"There is no {path}. There are: {', '.join(children(group))}.")
    # help() documents an object's class, so each group gets one of its own.
    members = {each: child(path, each, run) for each in children(path)}
    members |= {key: staticmethod(member) for key, member in members.items() if callable(member)}
    return type(name, (), members | {"__doc__": f"The actions of {path}."})()


def _method(action: Action, run: Run) -> Callable[..., Any]:
    def method(**arguments: Any) -> Any:
        return run(action, arguments)

    lines = [f"{action.description} ({action.name}, {action.tier})", ""]
    parameters = []
    for name, kind in action.parameters["properties"].items():
        spelled = name.replace("-", "_") + "_" * keyword.iskeyword(name)
        needed = name in action.parameters["required"] and name not in ("owner", "repo", "index")
        default = Parameter.empty if needed else None
        parameters.append(Parameter(spelled, Parameter.KEYWORD_ONLY, default=default))
        lines.append(f"{spelled}: {takes(kind)}")
    method.__name__ = method.__qualname__ = action.verb
    method.__doc__ = "\n".join(lines)
    method.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return method
