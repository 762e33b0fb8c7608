"""A Prefect server with its UI, on loopback and behind a generated password."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from prefect_gitea.deployments.local.programs import free_port, running

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
UNHURRIED = {
    "PREFECT_SERVER_SERVICES_LATE_RUNS_LOOP_SECONDS": "30",
    "PREFECT_SERVER_SERVICES_PAUSE_EXPIRATIONS_LOOP_SECONDS": "30",
    "PREFECT_SERVER_SERVICES_CLEANUP_RECONCILER_LOOP_SECONDS": "30",
    "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "30",
    "PREFECT_SERVER_SERVICES_CANCELLATION_CLEANUP_LOOP_SECONDS": "60",
    "PREFECT_SERVER_SERVICES_FOREMAN_LOOP_SECONDS": "60",
    "PREFECT_SERVER_SERVICES_REPOSSESSOR_LOOP_SECONDS": "60",
    "PREFECT_SERVER_EVENTS_PROACTIVE_GRANULARITY": "PT30S",
}
"""Chores that Prefect does every 5 to 20 seconds, and for which no run waits."""


def _new_login() -> str:
    return f"admin:{secrets.token_urlsafe(16)}"


@dataclass(frozen=True)
class LocalPrefect:
    url: str
    login: str = field(default_factory=_new_login)
    """`user:password`, as the UI asks for it."""

    @property
    def ui_url(self) -> str:
        """The UI's address. Without this path, the older UI opens and asks for no login."""
        return f"{self.url}/v2"

    @property
    def environment(self) -> dict[str, str]:
        """What a client needs to use this server."""
        return NO_TELEMETRY | {
            "PREFECT_API_URL": f"{self.url}/api",
            "PREFECT_API_AUTH_STRING": self.login,
            "PREFECT_UI_URL": self.ui_url,
        }

    def start(
        self, home: Path, log: Path, env: Mapping[str, str] | None = None
    ) -> AbstractContextManager[subprocess.Popen[bytes]]:
        """Run the server at this address, on the Prefect home `home`."""
        command = [sys.executable, "-P", "-m", f"{__package__}.server", "server", "start"]
        return running(
            [*command, "--host", "127.0.0.1", "--port", self.url.rpartition(":")[2]],
            env={
                **{name: os.getenv(name, value) for name, value in UNHURRIED.items()},
                **self.environment,
                "PREFECT_HOME": str(home),
                "PREFECT_SERVER_API_AUTH_STRING": self.login,
                "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),
                **(env or {}),
            },
            log=log,
            ready_url=f"{self.url}/api/health",
        )


@contextmanager
def local_prefect(
    home: Path, port: int | None = None, env: Mapping[str, str] | None = None
) -> Iterator[LocalPrefect]:
    server = LocalPrefect(f"http://127.0.0.1:{port or free_port()}")
    with server.start(home, home / "server.log", env):
        yield server


def lasting_login(file: Path) -> str:
    """The login that the file keeps. The first call makes one up."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(mode=0o600)
    if not (login := file.read_text(encoding="utf-8-sig").strip()):
        file.write_text(login := _new_login())
    return login
