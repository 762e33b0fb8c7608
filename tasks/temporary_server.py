"""Prefect's temporary server, for a machine that has no other, behind a generated password."""

import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import prefect
from prefect import settings
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from prefect_gitea.workspace.sandbox.reaper import Reaper, reaper

Starting = Callable[[], AbstractContextManager[None]]


class _TemporaryServer:
    """Prefect has one for a whole process, so it runs for as long as any thread uses it."""

    def __init__(self) -> None:
        self._login = f"admin:{secrets.token_urlsafe(16)}"
        self._users = 0
        self._lock = threading.Lock()
        self._running = ExitStack()

    @contextmanager
    def __call__(self, starting: Starting = nullcontext) -> Iterator[None]:
        """Use the server inside. `starting` surrounds its start."""
        private: dict[Any, object] = {
            settings.PREFECT_API_AUTH_STRING: self._login,
            settings.PREFECT_SERVER_API_AUTH_STRING: self._login,
            settings.PREFECT_SERVER_ANALYTICS_ENABLED: False,
            settings.PREFECT_SERVER_ALLOW_EPHEMERAL_MODE: True,
        }
        with settings.temporary_settings(private):
            with self._lock:
                if not self._users:
                    self._running.enter_context(_started(starting))
                self._users += 1
            try:
                yield
            finally:
                with self._lock:
                    self._users -= 1
                    if not self._users:
                        self._running.close()


temporary_server = _TemporaryServer()


def flush_prefect() -> None:
    """Send the last logs and task states, before a server of ours is stopped."""
    APILogWorker.drain_all(timeout=2)
    EventsWorker.drain_all(timeout=2)


@contextmanager
def _started(starting: Starting) -> Iterator[None]:
    from prefect.server.api.server import SubprocessASGIServer  # It is slow to import.

    # Saving or loading a block has Prefect start one with no password. The database stays.
    flush_prefect()
    SubprocessASGIServer().stop()
    server = SubprocessASGIServer()
    with reaper() as guard, ExitStack() as stack:
        stack.callback(server.stop)
        # Prefect's would share our process group. Ctrl-C would end it with the run, which would
        # then wait for minutes to record how it ended.
        server._run_uvicorn_command = lambda: _apart(server.port, guard)  # type: ignore[method-assign]
        with starting():
            server.start(timeout=180)
        try:
            yield
        finally:
            flush_prefect()
            server.stop()
            for pid in set(guard.watched):
                guard.forget(pid)


def _apart(port: int | None, guard: Reaper) -> subprocess.Popen[bytes]:
    """Start the API alone, with no UI and no background services, in a session of its own."""
    app = ["--factory", "prefect.server.api.server:create_app", "--lifespan", "on"]
    library = ["--app-dir", str(prefect.__module_path__.parent)]  # and not the current folder
    address = ["--host", "127.0.0.1", "--port", str(port)]
    own = {
        "PREFECT_UI_ENABLED": "0",
        "PREFECT__SERVER_EPHEMERAL": "1",
        "PREFECT__SERVER_FINAL": "1",
    }
    given = settings.get_current_settings().to_environment_variables(exclude_unset=True)
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "uvicorn", *app, *address, "--log-level", "error", *library],
        env=os.environ | own | given,
        start_new_session=True,
    )
    guard.watch(process.pid)
    return process
