"""Installing what the model has put into a manifest or a lock file, before its next command."""

from dataclasses import replace
from typing import Any

from prefect_gitea.agent.tools.toolbox import Toolbox, ToolResult
from prefect_gitea.errors import DeniedError
from prefect_gitea.safety.policy import SHELL
from prefect_gitea.verify.failure import Failure
from prefect_gitea.workspace.paths import protecting
from prefect_gitea.workspace.workspace import Workspace


def installing_first(tools: Toolbox, workspace: Workspace) -> Toolbox:
    """Wrap the shell's tool. The command runs even if the install fails: it may be the remedy."""

    def run(arguments: dict[str, Any]) -> ToolResult:
        note = _install(workspace)
        result: ToolResult = tools[SHELL].run(arguments)
        return replace(result, text=note + result.text)

    return Toolbox(tools.name, *(replace(t, run=run) if t.name == SHELL else t for t in tools))


def _install(workspace: Workspace) -> str:
    """Run `setup` if it is due, and return a note for the model."""
    if not workspace.setup_is_due:
        return ""
    try:
        with protecting(workspace.root, workspace.config.protected):
            outcome = workspace.set_up_again()
    except DeniedError as error:
        workspace.note_tried()
        return f"[Installing your dependencies rewrites a protected file. {error}]\n"
    if outcome.ok:
        return "[Your change to the dependencies was installed first.]\n"
    return f"[{Failure.of('Installing your change to the dependencies with', outcome)}]\n"
