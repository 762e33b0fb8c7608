"""The catalogue's groups as Python attributes, with working `dir()` and `help()`."""

import inspect
from collections.abc import Callable
from typing import Any

from prefect_gitea.gitea.catalogue import Action, in_group

Run = Callable[[Action, dict[str, Any]], Any]


def children(group: str) -> list[str]:
    start = len(group) + bool(group)
    return sorted({f"{a.group}.{a.verb}"[start:].partition(".")[0] for a in in_group(group)})


def child(group: str, name: str, run: Run) -> Any:
    """The method or the subgroup of this name."""
    for action in in_group(group):
        if (action.group, action.verb) == (group, name):
            return _method(action, run)
    path = f"{group}.{name}".removeprefix(".")
    if not in_group(path):
        raise AttributeError(f"There is no {path}. There are: {', '.join(children(group))}.")
    # help() documents an object's class, so each group gets one of its own.
    members = {each: staticmethod(child(path, each, run)) for each in children(path)}
    methods = {key: m.__func__ if not callable(m.__func__) else m for key, m in members.items()}
    return type(name, (), methods | {"__doc__": f"The actions of {path}."})()


def _method(action: Action, run: Run) -> Callable[..., Any]:
    def method(**arguments: Any) -> Any:
        return run(action, arguments)

    properties = {k.replace("-", "_"): v for k, v in action.parameters["properties"].items()}
    lines = [
        f"{name}: {kind.get('description', kind['type'])}" for name, kind in properties.items()
    ]
    method.__name__ = method.__qualname__ = action.verb
    method.__doc__ = "\n".join([f"{action.description} ({action.name}, {action.tier})", "", *lines])
    filled = ("owner", "repo", "index")
    method.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty
                if name in action.parameters["required"] and name not in filled
                else None,
            )
            for name in properties
        ]
    )
    return method
