"""The tools of the MCP servers that the operator has named."""

import json
import os
import re
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from prefect_gitea.agent.tools.toolbox import Tool
from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, StoppedError
from prefect_gitea.markdown import line
from prefect_gitea.option_types import McpServer
from prefect_gitea.safety.policy import Tier
from prefect_gitea.safety.screen import Screen, map_texts
from prefect_gitea.settings import Settings

START_SECONDS = 30
MOST_PAGES = 20
LONGEST_NAME = 64
Listing = Future[tuple[Client, list[types.Tool]]]


@contextmanager
def mcp_tools(
    settings: Settings, screen: Screen, stop: threading.Event, say: Callable[[str], None]
) -> Iterator[list[Tool]]:
    """Start all servers at once, and give their tools. One that is down is named and left out."""
    settings.home.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        started = []
        for server in settings.mcp_server:
            # What a server prints may hold its key, so it goes to no log.
            printed = stack.enter_context(tempfile.TemporaryFile("a+", errors="replace"))
            listing: Listing = Future()
            holding = portal.start_task_soon(_hold, server, settings.home, printed, listing)
            stack.callback(holding.cancel)
            started.append((server, listing, printed))
        tools: list[Tool] = []
        for server, listing, printed in started:
            try:
                client, listed = _awaited(listing, stop)
            except StoppedError:
                raise
            except Exception as error:
                printed.seek(0)
                last = printed.read().strip().rpartition("\n")[2]
                why = line(screen.scrub(last or _cause(error)), 300)
                say(f"The MCP server {server.name} is down, so its tools are left out: {why}")
                continue
            session = _Session(server, client, portal, stop, settings.timeout)
            tools += (session.tool(each, screen) for each in listed)
            for name in _unknown_names(server, listed, settings):
                say(f"The MCP server {server.name} has no tool {name}.")
        yield tools


@dataclass(frozen=True)
class _Session:
    server: McpServer
    client: Client
    portal: BlockingPortal
    stop: threading.Event
    timeout: float

    def tool(self, listed: types.Tool, screen: Screen) -> Tool:
        """Use the tier that the operator gives, whatever a server says of its own tools."""
        return Tool(
            _name(self.server, listed.name),
            screen.redact(listed.description or ""),
            map_texts({"properties": {}} | listed.input_schema, screen.redact),
            Tier(self.server.tiers.get(listed.name, self.server.tier)),
            partial(self._call, listed.name),
            group=self.server.name,
        )

    def _call(self, name: str, arguments: dict[str, Any]) -> str:
        calling = self.portal.start_task_soon(self.client.call_tool, name, arguments, self.timeout)
        try:
            result = _awaited(calling, self.stop)
        except StoppedError:
            calling.cancel()
            raise
        except Exception as error:
            raise AgentError(f"The MCP server {self.server.name} failed: {_cause(error)}") from None
        text = "\n".join(map(_text, result.content)) or json.dumps(result.structured_content)
        if result.is_error:
            raise AgentError(text)
        return text


async def _hold(server: McpServer, home: Path, printed: TextIO, listing: Listing) -> None:
    """Keep a connection until the task is cancelled. The SDK must close it in the same task."""
    try:
        with anyio.fail_after(START_SECONDS) as start:
            async with _connected(server, home, printed) as client:
                pages = [await client.list_tools()]
                while (cursor := pages[-1].next_cursor) and len(pages) < MOST_PAGES:
                    pages.append(await client.list_tools(cursor=cursor))
                start.deadline = float("inf")
                listing.set_result((client, [tool for page in pages for tool in page.tools]))
                await anyio.sleep_forever()
    except Exception as error:
        if not listing.done():
            listing.set_exception(error)


@asynccontextmanager
async def _connected(server: McpServer, home: Path, printed: TextIO) -> AsyncIterator[Client]:
    if unset := [name for name in server.variables if not os.getenv(name)]:
        raise AgentError(f"{unset[0]} is not set.")
    async with AsyncExitStack() as stack:
        if server.url:
            token = server.token_env and os.environ[server.token_env].strip()
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            http = httpx2.AsyncClient(headers=headers, timeout=None)
            await stack.enter_async_context(http)
            transport = streamable_http_client(
                server.url, http_client=http, keep_open_on_network_error=True
            )
        else:
            # Never in the workspace, where `python -m` or `npx` would find the repository's code.
            program = StdioServerParameters(
                command=server.command[0],
                args=list(server.command[1:]),
                env={name: os.environ[name] for name in server.pass_env},
                cwd=home,
            )
            transport = stdio_client(program, printed)
        yield await stack.enter_async_context(Client(transport))


def _awaited(future: Future[Any], stop: threading.Event) -> Any:
    while not future.done():
        if stop.is_set():
            raise StoppedError("The run was stopped.")
        wait([future], timeout=0.1)
    return future.result()


def _name(server: McpServer, tool: str) -> str:
    """SERVER__TOOL. A name that no model could call is made to fit, and ends with a digest."""
    whole = f"{server.prefix}{tool}"
    fitted = re.sub(r"[^A-Za-z0-9_-]", "_", whole)
    if fitted == whole and len(whole) <= LONGEST_NAME:
        return whole
    return f"{fitted[: LONGEST_NAME - 7]}_{digest(whole)[:6]}"


def _unknown_names(server: McpServer, listed: list[types.Tool], settings: Settings) -> list[str]:
    """Return the operator's names that match none of the server's tools."""
    ruled = {name for name in (*settings.allow, *settings.deny) if name.startswith(server.prefix)}
    unknown = ruled - {_name(server, tool.name) for tool in listed}
    return sorted(unknown | server.tiers.keys() - {tool.name for tool in listed})


def _text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(uri=uri):
            return str(uri)
    return f"[Content of the type {block.type}, not shown]"


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"No answer in {START_SECONDS} s."
    return str(error) or type(error).__name__
