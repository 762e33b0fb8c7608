"""`action`: run one Gitea action and print its result as JSON."""

import argparse
import base64
import json
import sys
from typing import Any

from prefect_gitea.errors import AgentError, ArgumentError
from prefect_gitea.gitea.catalogue import Catalogue, catalogue
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.safety.policy import Policy
from prefect_gitea.settings import Settings


def main(args: argparse.Namespace, settings: Settings) -> int:
    arguments = _parsed(args.args)
    # Whoever types an action's name has approved it, unless they also chose a mode.
    mode = settings.permission_mode or "bypass"
    policy = Policy.of(settings.model_copy(update={"permission_mode": mode}))
    with client_for(settings) as client:
        action = client._catalogue().find(args.name)
        policy.require(action.name, action.tier)
        gitea = client.repo(settings.repo) if settings.repo else client
        gitea = gitea.issue(settings.issue) if settings.issue else gitea
        result = (gitea.whole if args.all else gitea.call)(action.name, **arguments)
    print(json.dumps(result, indent=2, default=_binary))
    return 0


def _parsed(text: str | None) -> dict[str, Any]:
    try:
        arguments = json.loads((text or "").removeprefix("\ufeff").strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"--args is not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise ArgumentError('--args takes a JSON object, such as {"title": "A bug"}.')
    return arguments


def client_for(settings: Settings) -> Gitea:
    if settings.gitea_url and settings.gitea_access_token:
        password = settings.gitea_password
        return Gitea(
            settings.gitea_url,
            settings.gitea_access_token.get_secret_value(),
            ca_file=settings.gitea_ca_file,
            username=settings.gitea_username,
            password=password.get_secret_value() if password else None,
        )
    # Importing Prefect takes longer than all the rest, so it waits until the block is needed.
    from prefect_gitea.blocks.credentials import GiteaCredentials

    return GiteaCredentials.resolve(settings).get_client()


def catalogue_for(settings: Settings) -> Catalogue:
    """Return the actions of the server that the settings name, if they name one."""
    if not (settings.gitea_url and settings.gitea_access_token):
        return catalogue()
    try:
        with settings.active(), client_for(settings) as client:
            return client._catalogue()
    except AgentError as error:
        print(f"Warning: {error} These are the shipped actions.", file=sys.stderr)
        return catalogue()


def _binary(content: bytes) -> dict[str, str]:
    return {"encoding": "base64", "content": base64.b64encode(content).decode()}
