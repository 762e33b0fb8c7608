"""`gitea-agent deploy`: put the deployments on a work pool."""

import argparse

from prefect_gitea.cli.arguments import remedy
from prefect_gitea.deployments.definitions import deploy
from prefect_gitea.errors import UsageError
from prefect_gitea.settings import DECLARED, Route, Settings, flag


def main(args: argparse.Namespace, settings: Settings) -> int:
    if not (pool := settings.pool):
        raise UsageError("Name the work pool: --pool NAME.")
    print(f"Deployed {', '.join(f'{flow}/{pool}' for flow in deploy(settings, pool))}.")
    given = settings.model_dump(exclude_defaults=True)
    # The environment and the config file also serve other commands, so these are not refused.
    for name, declared in DECLARED.items():
        stays = declared.scope.route in (Route.BLOCK, Route.WORKER)
        if stays and not declared.scope.includes("deploy") and name in given:
            print(f"Not deployed: {flag(name)}. For the workers, {remedy(name)}.")
    print(f"On each worker's machine: prefect worker start --pool {pool}")
    print(f"On one machine:           gitea-agent serve --pool {pool}")
    return 0
