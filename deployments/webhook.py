"""The webhook's secret, its installation, and a test of whether Gitea's deliveries arrive."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import httpx
from prefect.blocks.system import Secret

from prefect_gitea.errors import UsageError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.settings import Settings
from prefect_gitea.triggers.install import (
    Place,
    add_hook,
    install_label,
    install_webhook,
    remove_hook,
)

SECRET_BLOCK = "gitea-agent-webhook-secret"
DELIVERY_SECONDS = 6


def webhook_secret(settings: Settings) -> str | None:
    """Return the webhook's secret: the given one, or else the one that `setup` saved."""
    if settings.webhook_secret:
        return settings.webhook_secret.get_secret_value()
    try:
        block: Any = Secret.load(SECRET_BLOCK, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        return None
    return str(block.get()["secret"])


def save_webhook_secret(settings: Settings) -> str:
    secret = webhook_secret(settings) or secrets.token_hex(32)
    # In an object, since the block would read a secret such as `1e5` as a number.
    Secret(value={"secret": secret}).save(SECRET_BLOCK, overwrite=True)
    return secret


def install(gitea: Gitea, place: Place, label: str, url: str | None, secret: str) -> None:
    """Install the label, and with a `url` the webhook, which needs an administrator's client."""
    install_label(gitea, place, label)
    if url:
        install_webhook(gitea, place, url, secret)


def checked_url(url: str) -> str:
    """Validate the webhook's address. A bare one is taken to mean its `/webhook`."""
    with suppress(httpx.InvalidURL):
        if (parsed := httpx.URL(url)).scheme in ("http", "https") and parsed.host:
            return str(parsed.copy_with(path="/webhook")) if parsed.path == "/" else url
    raise UsageError("--webhook-url must look like http://agent.example.com:8080/webhook.")


def is_delivered(gitea: Gitea, place: Place, url: str, secret: str) -> bool | None:
    """Tell whether a test delivery arrives, or None if there is no way to tell.

    Gitea's API does not say how a delivery ended. It sends a test only as a push event, and only
    for a repository's hook, so the test has a hook of its own.
    """
    names = [place.repo] if place.repo else _repositories(gitea, place)
    with _arrivals(httpx.URL(url)) as count:
        if not names or (before := count()) is None:
            return None
        hook = add_hook(gitea, there := Place(names[0]), url, secret, "push")
        try:
            gitea.repo(names[0]).call("repo_test_hook", id=hook)
            deadline = time.monotonic() + DELIVERY_SECONDS
            while not (arrived := (count() or 0) > before) and time.monotonic() < deadline:
                time.sleep(0.2)
            return arrived
        finally:
            remove_hook(gitea, there, hook)


def _repositories(gitea: Gitea, place: Place) -> list[str]:
    found = gitea.call("org_list_repos", org=place.org)
    return [repo["full_name"] for repo in found if not (repo["empty"] or repo["archived"])]


@contextmanager
def _arrivals(url: httpx.URL) -> Iterator[Callable[[], int | None]]:
    """Count deliveries: by asking the receiver, or if none runs by listening in its place."""

    def ask() -> int | None:
        with suppress(httpx.HTTPError, ValueError, KeyError, TypeError):
            return int(httpx.get(url.join("health"), timeout=3).json()["deliveries"])
        return None

    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            posts.append(self.path)
            self.send_error(503, "Only a test was expected")

        def log_message(self, format: str, *args: Any) -> None:
            pass

    server = None
    if url.scheme == "http" and ask() is None:
        with suppress(OSError):
            server = HTTPServer((url.host, url.port or 80), Handler)
    if not server:
        yield ask
        return
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield lambda: len(posts)
        finally:
            server.shutdown()
