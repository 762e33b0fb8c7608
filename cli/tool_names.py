"""Check the names after --allow and --deny, since a misspelt one would deny nothing."""

from difflib import get_close_matches

from prefect_gitea.agent.tools.coding import Delegation, Web, Writer
from prefect_gitea.agent.tools.extensions import Extensions
from prefect_gitea.agent.tools.gitea_actions import LazyTools
from prefect_gitea.agent.tools.issues import IssueSearch
from prefect_gitea.agent.tools.reading import Reader
from prefect_gitea.agent.tools.toolbox import Toolbox, marks_of
from prefect_gitea.agent.workbench import Workbench
from prefect_gitea.cli.action import catalogue_for
from prefect_gitea.errors import UsageError
from prefect_gitea.gitea.catalogue import catalogue
from prefect_gitea.runs.planning.patches import Patches
from prefect_gitea.settings import Settings

_OWNERS = (Reader, Web, Writer, Workbench, Delegation, LazyTools, Patches, IssueSearch)
BUILT_IN = tuple(name for owner in _OWNERS for name in marks_of(owner))
OVER_MCP = ("solve", "review", "read_action", "call_action")


def require_known(settings: Settings) -> None:
    """Refuse an unknown name. An MCP server's tools are checked once it has started."""
    own = (tool.name for tool in Toolbox("", *Extensions.current().tools))
    known = [*BUILT_IN, *OVER_MCP, *own, *catalogue()]
    prefixes = tuple(server.prefix for server in settings.mcp_server)
    for name in (*settings.allow, *settings.deny):
        if not (name in known or name.startswith(prefixes) or name in catalogue_for(settings)):
            near = get_close_matches(name.lower(), known, n=1)
            hint = f"Did you mean {near[0]}?" if near else f"The tools are {', '.join(BUILT_IN)}."
            raise UsageError(f"No tool or Gitea action is named {name}. {hint}")
