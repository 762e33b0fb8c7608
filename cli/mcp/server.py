"""The protocol's side: tiers as annotations, progress, and stopping a call that was cancelled."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import metadata
from itertools import count
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from prefect_gitea.agent.tools.toolbox import Tool
from prefect_gitea.cli.mcp.tools import McpTools
from prefect_gitea.events import Event, NodeChanged, Notice, Step
from prefect_gitea.frontend import Frontend
from prefect_gitea.safety.policy import Tier

QUIET_SECONDS = 10
"""The last step is repeated this often, as a host gives up on a call that has gone quiet."""
MOST_CALLS = 32
INSTRUCTIONS = (
    "Tools for one Gitea server. Only the common actions are listed: find_actions finds the "
    "others, and read_action or call_action runs them."
)


async def serve(tools: McpTools) -> None:
    """Serve until stdin ends, and then wait for the calls under way to stop."""

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_definition(tool) for tool in tools.listed])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        progress = _Progress(tools.for_client)
        with progress.active():
            watched = contextvars.copy_context()
        call = partial(tools.call, params.name, params.arguments or {})
        running = asyncio.wrap_future(threads.submit(watched.run, call))
        running.add_done_callback(lambda _: progress.steps.put_nowait(None))
        try:
            await progress.report(context)
        finally:
            progress.stop.set()
        text, failed = await running
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)

    server = Server(
        "gitea-agent",
        version=metadata.version("prefect-gitea"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    with ThreadPoolExecutor(MOST_CALLS) as threads:
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())


def _definition(tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=tool.tier is Tier.SAFE,
        destructive_hint=tool.tier in (Tier.DANGEROUS, Tier.ESCALATION),
    )
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.parameters,
        annotations=hints,
        _meta={"gitea-agent/tier": tool.tier},
    )


class _Progress(Frontend):
    """Passes a flow's steps from its threads to the client."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self.steps: asyncio.Queue[str | None] = asyncio.Queue()
        self._redact = redact
        self._loop = asyncio.get_running_loop()

    async def report(self, context: ServerRequestContext[Any]) -> None:
        """Send each step, until None comes."""
        step: str | None = "Working"
        for number in count(1):
            with suppress(TimeoutError):
                step = await asyncio.wait_for(self.steps.get(), QUIET_SECONDS)
            if step is None:
                return
            await context.session.report_progress(number, message=step)

    def show(self, event: Event) -> None:
        match event:
            case Notice(text) | Step(text):
                self._send(text)
            case NodeChanged(name, state):
                self._send(f"{name} {state}")

    def _send(self, text: str) -> None:
        if text and not self.stop.is_set():
            self._loop.call_soon_threadsafe(self.steps.put_nowait, self._redact(text))
