"""`gitea-agent plan`: the plan as JSON on stdout."""

import argparse

from prefect_gitea.cli.run import parameters
from prefect_gitea.flows.plan import plan
from prefect_gitea.result import Result
from prefect_gitea.settings import Settings


def main(args: argparse.Namespace, settings: Settings) -> Result:
    result: Result = plan(**parameters(args, settings))
    if not settings.ci:
        print(result.text)
    return result
