"""A `gitea` node: one action. Its intent is recorded first, so that a resume never repeats it."""

import json
from collections.abc import Container
from typing import Any

from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, ArgumentError, DeniedError, GiteaError
from prefect_gitea.frontend import wording
from prefect_gitea.gitea.once import marked, recover
from prefect_gitea.markdown import MARK
from prefect_gitea.retry import with_retries
from prefect_gitea.runs.entries import ActionStarted, NodeEnded
from prefect_gitea.runs.nodes.context import RunContext
from prefect_gitea.runs.nodes.work import NodeWork
from prefect_gitea.runs.plan.graph import GiteaNode, filled, referenced
from prefect_gitea.safety.policy import Needs
from prefect_gitea.verify.failure import AttemptError, Failure


def check(run: RunContext, node: GiteaNode, ids: Container[str]) -> Needs:
    """Raise what the call would, as far as its arguments are known before other nodes have run.

    Returns its permission, which only the server's own catalogue can tell.
    """
    later = [key for key, value in node.arguments.items() if referenced(value, ids)]
    known = {key: value for key, value in node.arguments.items() if key not in later}
    gitea = run.gitea()
    try:
        action = gitea._catalogue().find(node.action)
    except GiteaError as lacking:
        raise ArgumentError(str(lacking)) from None
    gitea.check(action.name, known, later)
    return {action.name: action.tier}


def act(work: NodeWork, node: GiteaNode) -> NodeEnded:
    run = work.run
    try:
        arguments = filled(node.arguments, {name: p.result for name, p in work.parents.items()})
        if leftover := run.services.screen.leftover(json.dumps(arguments, default=str)):
            raise DeniedError(f"{leftover} is a placeholder that cannot be restored.")
        result = with_retries(lambda: _send_once(work, node, arguments))
    except (ArgumentError, GiteaError) as error:
        if isinstance(error, GiteaError) and (error.passing or (error.status or 0) // 100 != 4):
            raise  # The outcome is open, and stays so in the journal.
        raise AttemptError(Failure(str(error))) from None
    if node.validation and not (outcome := run.workspace.check(node.validation)).ok:
        raise AgentError(str(Failure.of(f"After {node.action}, the validation", outcome)))
    kept = None if isinstance(result, bytes) else result
    ended = NodeEnded(key=work.key, id=node.id, completed=True, attempts=1, result=kept)
    run.journal.append(ended)
    return ended


def _send_once(work: NodeWork, node: GiteaNode, arguments: dict[str, Any]) -> Any:
    """The action's result. If it may have been sent before, it is looked up first."""
    run, gitea, intent = work.run, work.run.gitea(), ActionStarted(key=work.label)
    marker = f"{MARK}:{digest(run.journal.id, work.key)}"
    if intent not in run.journal.all(ActionStarted):
        run.journal.append(intent)
    elif (earlier := recover(gitea, node.action, arguments, marker)).outcome == "happened":
        return earlier.result
    elif earlier.outcome == "unknown":
        raise AgentError(
            f"Node {node.id!r} sent {node.action}, and Gitea cannot tell whether it took "
            f"effect. Look for yourself, then {wording().start_over}."
        )
    observed = gitea._observed_by(run.services.extensions.observers)
    return observed.call(node.action, **marked(node.action, arguments, marker))
