"""What the MCP server lists, and how it runs a call: by the policy, and through redaction."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from prefect_gitea.agent.calls import CallRunner
from prefect_gitea.agent.conversation import findable, gitea_actions
from prefect_gitea.agent.loop import LONGEST_RESULT
from prefect_gitea.agent.services import Services
from prefect_gitea.agent.tools.gitea_actions import COMMON, search
from prefect_gitea.agent.tools.toolbox import Tool, Toolbox, built_in, tools_of
from prefect_gitea.cli.mcp.flows import Flows
from prefect_gitea.errors import AgentError, ArgumentError, BlockedError
from prefect_gitea.frontend import Frontend
from prefect_gitea.llm.messages import ToolCall
from prefect_gitea.llm.screening import restored_call
from prefect_gitea.safety.policy import Tier

LISTED = (
    *COMMON,
    "repo_create_pull_request",
    "repo_download_pull_diff_or_patch",
    "repo_list_pull_reviews",
    "repo_get_combined_status_by_ref",
    "repo_get_contents",
    "repo_list_branches",
    "issue_list_labels",
    "issue_search_issues",
    "repo_search",
    "user_get_current",
)
"""Hosts pay for every definition in every turn, and some take no more than 40."""


class McpTools:
    def __init__(self, services: Services, flows: Flows) -> None:
        self._services = services
        repo = services.settings.repo
        self._actions = Toolbox("", *gitea_actions(services, repo))
        self._usable = findable(services, list(self._actions), repo)
        # A host approves by a tool's annotations, so this one has the worst tier that it can reach.
        worst = max((tool.tier for tool in self._usable), key=list(Tier).index, default=Tier.SAFE)
        finder, reader, caller = tools_of(self)
        ways = [finder, reader, *[replace(caller, tier=worst)] * (worst is not Tier.SAFE)]
        agent = findable(services, tools_of(flows), None)
        common = (tool for name in LISTED for tool in self._usable if tool.name == name)
        self.listed = [*agent, *(t for t in ways if self._reachable(t)), *common]
        self._toolbox = Toolbox("", *tools_of(flows), finder, reader, caller, self._actions)

    def call(self, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The text of the result, and whether it is an error."""
        services, screen = self._services, self._services.screen
        stop, emit = Frontend.current().stop, services.emit
        runner = CallRunner(
            self._toolbox, services.policy, emit, None, stop, LONGEST_RESULT, lambda _: None
        )
        try:
            call = restored_call(screen, ToolCall(id=name, name=name, arguments=arguments))
            record = runner.run(call, 0)
        except AgentError as error:
            return self.for_client(str(error)), True
        return self.for_client(record.content), record.is_error

    def for_client(self, text: str) -> str:
        """A text as the client's model may see it."""
        screen = self._services.screen
        screen.placeholders.notice(text, from_model=False)
        try:
            return screen.redact(text)
        except BlockedError as error:
            return str(error)

    @built_in(Tier.SAFE)
    def find_actions(self, query: str) -> Sequence[dict[str, Any]] | str:
        """Find more of Gitea's actions, by what you want to do: "create a milestone"."""
        found = [tool.definition | {"tier": tool.tier} for tool in search(query, self._usable)]
        return found or "No permitted action matches. Try other words."

    @built_in(Tier.SAFE)
    def read_action(self, name: str, arguments: dict[str, Any] | None = None) -> Any:
        """Run a Gitea action of the tier `safe`, by the name that find_actions gave."""
        if self._actions[name].tier is not Tier.SAFE:
            raise ArgumentError(f"{name} is not of the tier `safe`. Use call_action.")
        return self.call_action(name, arguments)

    @built_in(Tier.SAFE)  # The action's own tier decides.
    def call_action(self, name: str, arguments: dict[str, Any] | None = None) -> Any:
        """Run any permitted Gitea action, by the name that find_actions gave."""
        tool = self._actions[name]
        self._services.policy.require(tool.name, tool.tier)
        result = tool.run(arguments or {})
        return tool.shown(result) if tool.shown else result

    def _reachable(self, tool: Tool) -> bool:
        return bool(self._usable) and tool.name not in self._services.policy.deny
