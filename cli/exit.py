"""Ending the process when Prefect is gone.

At exit its client sends the last logs and events, and tries each for minutes, with no limit in all.
"""

import os
import sys
import threading
import time
from contextlib import suppress

LOOK_SECONDS = 3
ANSWER_SECONDS = 10


def limit_exit(status: int) -> None:
    """Let the exit take its time only while the Prefect server answers."""
    if "prefect.logging.handlers" in sys.modules:
        threading.Thread(target=_leave_when_gone, args=(status,), daemon=True).start()


def _leave_when_gone(status: int) -> None:
    time.sleep(LOOK_SECONDS)
    import httpx
    from prefect import get_client
    from prefect.settings import get_current_settings

    from prefect_gitea.tasks.outage import client_retries

    if not get_current_settings().api.url:  # A server of ours has had all before it was stopped.
        return
    with suppress(httpx.HTTPError, RuntimeError), client_retries(0):
        client = get_client(sync_client=True)
        while client.request("GET", "/health", timeout=ANSWER_SECONDS):
            time.sleep(LOOK_SECONDS)
    sys.stdout.flush()
    os._exit(status)
