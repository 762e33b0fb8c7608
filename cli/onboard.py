"""`gitea-agent onboard`: try a repository's checks, and propose what they lack."""

import argparse

from prefect_gitea.cli.run import summary
from prefect_gitea.cli.terminal import plain
from prefect_gitea.errors import UsageError
from prefect_gitea.flows.onboard import onboard
from prefect_gitea.result import Result, RunError
from prefect_gitea.settings import Settings


def main(args: argparse.Namespace, settings: Settings) -> Result:
    if not settings.repo:
        raise UsageError("Name the repository with --repo OWNER/NAME.")
    try:
        result: Result = onboard(settings.repo, settings.base, settings.options)
    except RunError as failed:
        if failed.exit_status != 1:
            raise
        result = failed.result
    if not settings.ci:
        print(plain(summary(result)))
    return result
