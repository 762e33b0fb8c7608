"""`gitea-agent mcp`: Gitea's actions, `solve` and `review` for an editor or another agent."""

import argparse
from contextlib import closing
from functools import partial

import anyio

from prefect_gitea.agent.services import Services
from prefect_gitea.cli.mcp.flows import Flows
from prefect_gitea.cli.mcp.server import serve
from prefect_gitea.cli.mcp.tools import McpTools
from prefect_gitea.errors import UsageError
from prefect_gitea.frontend import Frontend
from prefect_gitea.settings import Settings


def main(args: argparse.Namespace, settings: Settings) -> int:
    if settings.prompt or settings.plan or settings.issue or settings.session:
        raise UsageError("`mcp` takes its goals from the client, so it has no use for a goal here.")
    with closing(Flows(settings)) as flows:
        services = Services(settings, Frontend(), flows.credentials, flows.llm)
        if not settings.directory:
            _ = services.gitea  # Without a folder there is nothing else to serve.
        anyio.run(partial(serve, McpTools(services, flows)))
    return 0
