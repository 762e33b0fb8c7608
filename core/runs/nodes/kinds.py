"""The table of node kinds, and what it says about whether a plan may run."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from prefect_gitea.errors import ArgumentError, DeniedError, PlanError
from prefect_gitea.runs.entries import NodeEnded
from prefect_gitea.runs.nodes import agent, command, edit, gitea, patch
from prefect_gitea.runs.nodes.context import RunContext
from prefect_gitea.runs.nodes.work import NodeWork
from prefect_gitea.runs.plan.graph import (
    AgentNode,
    CommandNode,
    EditNode,
    GiteaNode,
    Node,
    PatchNode,
    Plan,
)
from prefect_gitea.safety.policy import SHELL, Needs, Policy, Tier
from prefect_gitea.workspace.paths import writable

N = TypeVar("N")


@dataclass(frozen=True)
class Kind(Generic[N]):
    needs: Callable[[N, Policy], Needs]
    """The permissions without which such a node does not run."""
    act: Callable[[NodeWork, N], NodeEnded]
    """One attempt."""
    repairs: bool = True
    """Whether the model gets further attempts after a failure."""
    check: Callable[[RunContext, N, Container[str]], Needs] = lambda run, node, ids: {}
    """Raises for a node that could never run, and gives the permissions that depend on the run.

    It is given the ids of the plan's nodes.
    """


def kind_of(node: Node) -> Kind[Any]:
    """Look up a node's kind. With a `match`, the type check fails for a kind that has no row."""
    match node:
        case EditNode():
            return Kind(edit.needs, edit.act)
        case PatchNode():
            return Kind(patch.needs, patch.act, repairs=False)
        case CommandNode():
            return Kind(command.needs, command.act)
        case AgentNode():
            return Kind(agent.needs, agent.act)
        case GiteaNode():
            return Kind(lambda node, policy: {}, gitea.act, repairs=False, check=gitea.check)


def admit(run: RunContext, plan: Plan, policy: Policy) -> set[str]:
    """Return the tools that the user must be asked for. Raises for what no answer could permit."""
    needs = {SHELL: Tier.DANGEROUS} if plan.verify else {}
    ids = {node.id for node in plan.nodes}
    for node in plan.nodes:
        try:
            for path in node.files or ():
                writable(run.workspace.root, path, run.workspace.config.protected)
            needs |= kind_of(node).check(run, node, ids)
        except (ArgumentError, DeniedError) as error:
            raise PlanError(f"Node {node.id!r} cannot run: {error}") from None
        needs |= kind_of(node).needs(node, policy)
        needs |= {SHELL: Tier.DANGEROUS} if node.validation else {}
    for name, tier in needs.items():
        if policy.permission(name, tier) == "no":
            policy.require(name, tier)
    return {name for name, tier in needs.items() if policy.permission(name, tier) == "ask"}
