"""`gitea-agent serve`: answer issues, reviews and red builds until interrupted."""

import argparse
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prefect import settings as prefect

from prefect_gitea.cli.session import require_prefect
from prefect_gitea.deployments.local.prefect import LocalPrefect, lasting_login
from prefect_gitea.deployments.local.programs import Restartable, free_port
from prefect_gitea.deployments.service import listen, serving
from prefect_gitea.deployments.webhook import webhook_secret
from prefect_gitea.errors import UsageError
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.sandbox.reaper import MARKER, reaper

WATCH_SECONDS = 2


def main(args: argparse.Namespace, settings: Settings) -> int:
    listen(settings.host, settings.port).close()  # A busy port is told before the slow start.
    with (
        suppress(KeyboardInterrupt),
        _prefect_server(settings) as server,
        serving(settings, settings.host, settings.port) as url,
    ):
        if not webhook_secret(settings):
            print("There is no webhook secret, so deliveries are refused. `setup` makes one.")
        print(
            f"Serving on {url}/webhook, and looking at Gitea every {settings.sweep_seconds:g} s. "
            "Ctrl-C stops.",
            flush=True,
        )
        while True:
            time.sleep(WATCH_SECONDS)
            if server and server.keep_running():
                print("The Prefect server had died, and is running again.", flush=True)
    return 0


@contextmanager
def _prefect_server(settings: Settings) -> Iterator[Restartable | None]:
    """Use the user's Prefect server, or start one on their Prefect home, which holds the blocks."""
    current = prefect.get_current_settings()
    if require_prefect():
        yield None
        return
    if settings.pool:
        raise UsageError("--pool needs PREFECT_API_URL: the server that the workers use.")
    try:
        listen("127.0.0.1", port := settings.prefect_port).close()
    except UsageError:
        port = 0
    url = f"http://127.0.0.1:{port or free_port()}"
    server = LocalPrefect(url, lasting_login(settings.home / "prefect-login"))
    log = settings.home / "logs" / "prefect.log"
    print("Starting a Prefect server.", flush=True)
    with (
        reaper(marker := uuid.uuid4().hex),
        Restartable(lambda: server.start(current.home, log, {MARKER: marker})) as process,
        prefect.temporary_settings(
            {
                prefect.PREFECT_API_URL: f"{server.url}/api",
                prefect.PREFECT_API_AUTH_STRING: server.login,
                prefect.PREFECT_UI_URL: server.ui_url,
            }
        ),
    ):
        print(f"Prefect's UI is at {server.url}, with the login {server.login}", flush=True)
        yield process
