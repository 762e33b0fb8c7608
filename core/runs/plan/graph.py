"""The plan's format: a DAG of nodes. Every check runs when a plan is made."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Container, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from prefect_gitea.errors import ArgumentError
from prefect_gitea.events import NodeOutline, PlanOutline

_REFERENCE = re.compile(r"\$\{([\w-]+)((?:\.[\w-]+)+)\}")

MAX_NODES = 1000


def referenced(value: Any, ids: Container[str]) -> list[str]:
    """The nodes that `value` refers to. `${…}` around any other name is plain text."""
    match value:
        case str():
            return [found[1] for found in _REFERENCE.finditer(value) if found[1] in ids]
        case dict():
            return referenced(list(value.values()), ids)
        case list():
            return [name for item in value for name in referenced(item, ids)]
    return []


def filled(value: Any, results: Mapping[str, Any]) -> Any:
    """Replace each reference by its value. One that is the whole text keeps the field's type."""
    match value:
        case str() if whole := _REFERENCE.fullmatch(value):
            return _field(whole, results)
        case str():
            return _REFERENCE.sub(lambda found: str(_field(found, results)), value)
        case dict():
            return {key: filled(item, results) for key, item in value.items()}
        case list():
            return [filled(item, results) for item in value]
    return value


def _field(reference: re.Match[str], results: Mapping[str, Any]) -> Any:
    if reference[1] not in results:
        return reference[0]
    value = results[reference[1]]
    for key in reference[2][1:].split("."):
        try:
            value = value[int(key) if isinstance(value, list) else key]
        except (LookupError, TypeError, ValueError):
            raise ArgumentError(f"{reference[0]}: that result has no field {key!r}.") from None
    return value


def _inside_workspace(path: str) -> str:
    clean = posixpath.normpath(path)
    parts = clean.lower().split("/")
    if not path.strip() or "\0" in path or parts[0] in ("", "..", "~") or ".git" in parts:
        raise ValueError(f"the path {path!r} is outside the workspace")
    return f"{clean}/" if path.endswith("/") else clean


def _command(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("a command must hold text, and no NUL")
    return text


# YAML reads the commands `true` and `false` as booleans.
_as_typed = BeforeValidator(lambda v: json.dumps(v) if isinstance(v, bool) else v)
_listed = BeforeValidator(lambda v: [v] if isinstance(v, str) else v)
Command = Annotated[str, _as_typed, AfterValidator(_command)]
Check = Annotated[Command | None, BeforeValidator(lambda v: None if v == "" else v)]
WorkspacePath = Annotated[str, AfterValidator(_inside_workspace)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class _Node(_Part):
    id: str = Field(pattern=r"^[^\x00-\x1f]+$", max_length=200)
    depends_on: tuple[str, ...] = ()
    files: tuple[WorkspacePath, ...] | None = None
    """What the node may write. Empty means nothing; None means unknown."""
    validation: Check = None
    commit: str | None = None
    """The message of the commit that holds its change. Nodes with one first line share it."""


class EditNode(_Node):
    kind: Literal["edit"] = "edit"
    instruction: str = Field(min_length=1)


class CommandNode(_Node):
    kind: Literal["command"] = "command"
    command: Command
    replay: bool = False
    """Run again when the workspace is rebuilt, as an install must."""


class AgentNode(_Node):
    kind: Literal["agent"] = "agent"
    instruction: str = Field(min_length=1)


class GiteaNode(_Node):
    kind: Literal["gitea"] = "gitea"
    action: str
    arguments: dict[str, Any] = {}
    files: tuple[WorkspacePath, ...] | None = ()


class PatchNode(_Node):
    kind: Literal["patch"] = "patch"
    diff: str = Field(min_length=1)
    """In git's format."""


Node = Annotated[
    EditNode | PatchNode | CommandNode | AgentNode | GiteaNode, Field(discriminator="kind")
]


class Plan(_Part):
    """The work that reaches a goal: nodes, and which of them wait for which."""

    version: Literal[1] = 1
    goal: str | None = None
    title: str | None = None
    summary: str | None = None
    """In Markdown: what was wrong, what changes and why."""
    answer: str | None = None
    """The reply to a question that came with the goal."""
    replies: dict[str, str] | None = None
    """What to say to each review comment, by its id."""
    remaining: Annotated[tuple[str, ...] | None, _listed] = None
    """The parts of the goal that are left for later. None leaves an earlier list as it is."""
    verify: Check = None
    nodes: tuple[Node, ...]

    @model_validator(mode="before")
    @classmethod
    def _small_enough(cls, data: Any) -> Any:
        nodes = data.get("nodes") if isinstance(data, dict) else None
        if isinstance(nodes, list | tuple) and len(nodes) > MAX_NODES:
            raise ValueError(f"it has {len(nodes):,} nodes, and the limit is {MAX_NODES:,}")
        return data

    @model_validator(mode="after")
    def _is_a_dag(self) -> Self:
        ids = Counter(node.id for node in self.nodes)
        for node in self.nodes:
            if ids[node.id] > 1:
                raise ValueError(f"duplicate node id {node.id!r}")
            if unknown := [name for name in node.depends_on if name not in ids]:
                raise ValueError(f"node {node.id!r} has the unknown dependency {unknown[0]!r}")
        try:
            TopologicalSorter(self.parents()).prepare()
        except CycleError as error:
            raise ValueError(f"the nodes form a cycle: {' -> '.join(error.args[1])}") from None
        return self

    def parents(self) -> dict[str, tuple[str, ...]]:
        """For each node, those it names in `depends_on` and those whose result it refers to."""
        ids = {node.id for node in self.nodes}
        parents = {}
        for node in self.nodes:
            used = referenced(node.arguments, ids) if isinstance(node, GiteaNode) else []
            parents[node.id] = tuple(dict.fromkeys([*node.depends_on, *used]))
        return parents

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True)

    def outline(self) -> PlanOutline:
        nodes = [
            NodeOutline(
                node.id,
                node.kind,
                describe(node),
                node.depends_on,
                node.files or (),
                node.validation,
                node.diff if isinstance(node, PatchNode) else None,
            )
            for node in self.nodes
        ]
        rest = self.model_dump_json(
            indent=2, exclude_none=True, exclude={"nodes": {"__all__": {"diff"}}}
        )
        return PlanOutline(self.title, self.summary, self.verify, nodes, rest)


def describe(node: Node) -> str:
    match node:
        case CommandNode():
            return node.command
        case PatchNode(commit=str(message)):
            return "Commit: " + message.strip().partition("\n")[0]
        case PatchNode():
            return f"Change {', '.join(node.files)}" if node.files else "Apply a diff"
        case GiteaNode():
            return f"{node.action} {json.dumps(node.arguments, ensure_ascii=False)}"
        case _:
            return node.instruction
