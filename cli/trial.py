"""`gitea-agent trial`: which model solves this repository's past work, and at what cost."""

import argparse

from prefect_gitea.cli.run import tokens
from prefect_gitea.cli.terminal import plain
from prefect_gitea.errors import UsageError
from prefect_gitea.flows.trial import trial
from prefect_gitea.result import Result, RunError
from prefect_gitea.settings import Settings


def main(args: argparse.Namespace, settings: Settings) -> Result:
    if not settings.repo:
        raise UsageError("Say whose history to use: give --repo OWNER/NAME.")
    try:
        result: Result = trial(
            settings.repo, args.last, args.models, settings.verify, args.at_once, settings.options
        )
    except RunError as error:
        if error.exit_status != 1 or not error.result.text:
            raise
        result = error.result
    if not settings.ci:
        print(plain(f"\n{result.text}\n"))
        print(f"Tokens: {tokens(result)}, in {result.model_calls} model calls")
        if result.flow_run_url:
            print(f"Flow run: {result.flow_run_url}", flush=True)
    return result
