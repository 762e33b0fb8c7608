"""`gitea-agent deploy`: put the deployments on a work pool."""

import argparse

from prefect_gitea.deployments.definitions import deploy
from prefect_gitea.errors import UsageError
from prefect_gitea.settings import Settings


def main(args: argparse.Namespace, settings: Settings) -> int:
    if not (pool := settings.pool):
        raise UsageError("Name the work pool: --pool NAME.")
    print(f"Deployed {', '.join(f'{flow}/{pool}' for flow in deploy(settings, pool))}.")
    print(f"On each worker's machine: prefect worker start --pool {pool}")
    print(f"On one machine:           gitea-agent serve --pool {pool}")
    return 0
