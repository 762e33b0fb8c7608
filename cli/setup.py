"""`gitea-agent setup`: save the blocks, and install the label and the webhook."""

import argparse

from prefect_gitea.blocks.credentials import GiteaCredentials
from prefect_gitea.blocks.llm import LLM, NO_MODEL, NoModelError
from prefect_gitea.deployments.webhook import (
    checked_url,
    install,
    is_delivered,
    save_webhook_secret,
)
from prefect_gitea.errors import AgentError, UsageError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.settings import Settings
from prefect_gitea.triggers.install import Place, access_warning, bot_name

NOT_DELIVERED = (
    "The webhook is installed, but Gitea's test delivery to {url} did not arrive. By default Gitea "
    "calls only public addresses: add the receiver's IP address (or `loopback`, or `private`) to "
    "ALLOWED_HOST_LIST in the [security] section of its app.ini ([webhook] before Gitea 1.27), and "
    "restart it. If that is done, check that Gitea can reach the address, and that `serve` has the "
    "same webhook secret. Until then, `serve` finds requests by polling."
)


def main(args: argparse.Namespace, settings: Settings) -> int:
    if settings.repo and settings.org:
        raise UsageError("Give --repo or --org, not both.")
    place = Place(settings.repo, settings.org) if settings.repo or settings.org else None
    url = settings.webhook_url and checked_url(settings.webhook_url)
    if url and not place:
        raise UsageError("--webhook-url needs --repo OWNER/NAME or --org NAME.")
    credentials, llm = _credentials(settings, needed=bool(place)), _llm(settings)
    if not credentials and not llm:
        raise UsageError(f"Nothing to save. Set GITEA_URL and GITEA_ACCESS_TOKEN. {NO_MODEL}")
    if credentials:
        with credentials.get_client() as gitea:
            bot = bot_name(gitea, settings.repo)  # A wrong token must not replace a saved one.
            warning = place and access_warning(gitea, place)
        kept = GiteaCredentials.default(settings).save(credentials)
        print(f"Saved the Gitea Credentials block `default`: {bot} on {credentials.url}.")
        _tell_kept(kept)
        if warning:
            print(warning)
    if llm:
        kept = LLM.default(settings).save(llm)
        print(f"Saved the LLM block `default`: {llm.model_name or llm.executor_name}.")
        _tell_kept(kept)
    if url or settings.webhook_secret:
        secret = save_webhook_secret(settings)
    if credentials and place:
        token = settings.admin_token or credentials.token
        with credentials.model_copy(update={"token": token}).get_client() as gitea:
            install(gitea, place, settings.label, url, secret if url else "")
            print(f"The label `{settings.label}` is on {place}.")
            print(
                _tested(gitea, place, url, secret)
                if url
                else "No --webhook-url: `serve` will poll."
            )
    return 0


def _credentials(settings: Settings, needed: bool) -> GiteaCredentials | None:
    try:
        return GiteaCredentials.resolve(settings)
    except UsageError as error:
        if needed or settings.gitea_url or settings.gitea_access_token:
            raise
        print(f"No Gitea is saved. {error}")
        return None


def _llm(settings: Settings) -> LLM | None:
    try:
        return LLM.resolve(settings)
    except NoModelError as error:
        print(error)
        return None


def _tell_kept(fields: list[str]) -> None:
    if fields:
        print(f"It keeps what was edited in Prefect: {', '.join(fields)}. A flag replaces that.")


def _tested(gitea: Gitea, place: Place, url: str, secret: str) -> str:
    match is_delivered(gitea, place, url, secret):
        case False:
            raise AgentError(NOT_DELIVERED.format(url=url))
        case True:
            return f"The webhook to {url} is installed, and a test delivery arrived."
        case None:
            return (
                f"The webhook to {url} is installed, but not tested. To test it, run this again "
                "while `serve` runs. A private address must be in Gitea's ALLOWED_HOST_LIST."
            )
