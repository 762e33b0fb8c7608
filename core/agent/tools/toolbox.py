"""Handlers: a `Tool` is a leaf, and a `Toolbox` holds tools and other toolboxes."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Self, TypeAlias, TypeVar

from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from prefect_gitea.errors import ArgumentError, UsageError, explain
from prefect_gitea.llm.assembly import TOOL_NAME
from prefect_gitea.safety.policy import Tier

Handler: TypeAlias = "Tool | Toolbox | Callable[..., Any]"
H = TypeVar("H", bound=Handler)

Method = TypeVar("Method", bound=Callable[..., Any])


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
    function: Callable[..., Any] | None = field(default=None, repr=False)
    """The function that the tool was made of, if any."""
    alone: bool = False
    """Though safe, it does not run beside other calls."""
    shown: Callable[[Any], Any] | None = field(default=None, repr=False)
    """Shortens a result for the model. Observers get all of it."""
    offered: bool = True
    """False if it cannot work here: its definition is not sent, and a call by name is told why."""
    external: bool = False
    """It may act outside the workspace, so a call that was cut short is not made again."""

    def __post_init__(self) -> None:
        if not TOOL_NAME.fullmatch(self.name):
            raise UsageError(f"The tool name {self.name!r} must be 1-64 of A-Z a-z 0-9 _ -.")

    @classmethod
    def of(
        cls,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        tier: Tier | None = None,
        destructive: bool = False,
        alone: bool = False,
        offered: bool = True,
    ) -> Self:
        """Make a tool of a typed function: moderate without a tier, or dangerous if destructive."""
        name = name or function.__name__
        # Aliases let a parameter have a name that pydantic keeps for itself, such as `json`.
        fields: dict[str, Any] = {
            f"field_{each.name}": (
                Any if each.annotation is each.empty else each.annotation,
                Field(... if each.default is each.empty else each.default, alias=each.name),
            )
            for each in inspect.signature(function, eval_str=True).parameters.values()
        }
        model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema(schema_generator=_Untitled)
        del schema["title"], schema["additionalProperties"]

        def run(arguments: dict[str, Any]) -> Any:
            try:
                valid = model.model_validate(arguments)
            except ValidationError as error:
                takes = ", ".join(schema["properties"]) or "no arguments"
                raise ArgumentError(f"{name}: {explain(error)}. It takes {takes}.") from None
            return function(**{key.removeprefix("field_"): value for key, value in valid})

        tier = Tier(tier or (Tier.DANGEROUS if destructive else Tier.MODERATE))
        description = inspect.getdoc(function) or ""
        return cls(
            name, description, schema, tier, run, function=function, alone=alone, offered=offered
        )

    @property
    def definition(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


@dataclass(frozen=True)
class ToolResult:
    """What a built-in tool returns where the loop has to know more than the text."""

    text: str
    rules: str = ""
    """A folder's conventions. They are shown once, and so stay when the text is blanked."""
    from_outside: bool = False
    """Someone without write access wrote some of it."""


class _Untitled(GenerateJsonSchema):
    """A title repeats its field's name, and costs tokens in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Toolbox:
    def __init__(self, name: str = "", *handlers: Handler) -> None:
        self.name = name
        self._handlers = [h if isinstance(h, Tool | Toolbox) else Tool.of(h) for h in handlers]

    def __iter__(self) -> Iterator[Tool]:
        for handler in self._handlers:
            yield from handler if isinstance(handler, Toolbox) else [handler]

    def __contains__(self, name: str) -> bool:
        return any(tool.name == name for tool in self)

    def __getitem__(self, name: str) -> Tool:
        for tool in self:
            if tool.name == name:
                return tool
        near = get_close_matches(name, [tool.name for tool in self])
        raise ArgumentError(
            f"There is no tool named {name}." + (f" Similar: {', '.join(near)}." if near else "")
        )

    def register(
        self,
        handler: H,
        *,
        name: str | None = None,
        tier: Tier | None = None,
        destructive: bool = False,
    ) -> H:
        """Add a tool, a toolbox or a typed function. It also works as a decorator."""
        given: Handler = handler
        if not isinstance(given, Tool | Toolbox):
            given = Tool.of(given, name=name, tier=tier, destructive=destructive)
        if taken := {tool.name for tool in self} & {tool.name for tool in Toolbox("", given)}:
            raise UsageError(f"A tool named {min(taken)} is registered already; remove it first.")
        self._handlers.append(given)
        return handler

    def remove(self, handler: "Handler | str") -> None:
        """Take out a tool, toolbox or function, at any depth, by itself or by its name."""
        if not self._remove(handler):
            raise ArgumentError(f"{getattr(handler, 'name', handler)} is not registered.")

    def _remove(self, unwanted: "Handler | str") -> bool:
        for index, handler in enumerate(self._handlers):
            if unwanted in (handler, handler.name, getattr(handler, "function", handler)):
                del self._handlers[index]
                return True
        return any(h._remove(unwanted) for h in self._handlers if isinstance(h, Toolbox))

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """The offered tools' definitions. Of two with one name, the first is called and defined."""
        first: dict[str, Tool] = {}
        for tool in self:
            first.setdefault(tool.name, tool)
        return [tool.definition for tool in first.values() if tool.offered]

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The definitions in OpenAI's `tools` format."""
        return [{"type": "function", "function": each} for each in self.definitions]


@dataclass(frozen=True)
class built_in:
    """Marks a method as the tool of its name."""

    tier: Tier
    alone: bool = False
    when: Callable[[Any], bool] = lambda _: True
    """Whether the tool can work, given the method's object. If not, it is not offered."""

    def __call__(self, method: Method) -> Method:
        vars(method)["built_in"] = self
        return method


def tools_of(owner: object) -> list[Tool]:
    return [
        Tool.of(getattr(owner, name), tier=mark.tier, alone=mark.alone, offered=mark.when(owner))
        for name, mark in marks_of(type(owner)).items()
    ]


def marks_of(kind: type) -> dict[str, built_in]:
    """Return a class's tools by name, in the order in which they are written."""
    return {name: each.built_in for name, each in vars(kind).items() if hasattr(each, "built_in")}
