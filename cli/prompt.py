"""`gitea-agent prompt`: one request to a model that has tools."""

import argparse
import os

from prefect_gitea.cli.run import tokens
from prefect_gitea.errors import UsageError
from prefect_gitea.events import Notice
from prefect_gitea.flows.prompt import prompt
from prefect_gitea.frontend import Frontend
from prefect_gitea.result import Result
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings


def main(args: argparse.Namespace, settings: Settings) -> Result:
    if args.text and settings.prompt and args.text != settings.prompt:
        raise UsageError("The text is given twice, as an argument and as --prompt. Give one.")
    if settings.plan or settings.git_push:
        raise UsageError("`prompt` follows no plan and commits nothing. Use `run` for that.")
    if settings.issue and not settings.repo:
        raise UsageError("--issue needs --repo.")
    terminal = Frontend.current()
    text = os.fsencode(args.text or settings.prompt or terminal.ask("Prompt:"))
    result = prompt(
        # A flow's parameters are stored on the server, so a credential in the text is removed.
        Screen.of(settings).scrub(text.decode(errors="replace")),
        directory=settings.directory,
        repo=settings.repo,
        stream=not settings.ci,
        options=settings.options,
    )
    if not settings.ci:
        cost = f", ${result.cost:.4f}" if result.cost else ""
        terminal.show(Notice(f"{result.model}: {tokens(result)} tokens{cost}"))
    return result
