"""A `patch` node: a diff in git's format, applied with no model."""

from prefect_gitea.runs.entries import NodeEnded
from prefect_gitea.runs.nodes.work import NodeWork
from prefect_gitea.runs.plan.graph import PatchNode
from prefect_gitea.safety.policy import Needs, Policy, Tier
from prefect_gitea.workspace.snapshot import apply_diff


def needs(node: PatchNode, policy: Policy) -> Needs:
    return {"edit": Tier.MODERATE}


def act(work: NodeWork, node: PatchNode) -> NodeEnded:
    workspace = work.run.workspace

    def apply() -> str:
        apply_diff(workspace.root, node.diff, workspace.config.protected)
        return ""

    return work.change(node.files, lambda _: apply(), may_stray=True)
