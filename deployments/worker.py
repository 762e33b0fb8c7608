"""The Prefect worker that `serve` keeps beside itself when no pool is named."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from prefect.settings import get_current_settings
from pydantic import SecretStr

from prefect_gitea.deployments import launcher
from prefect_gitea.deployments.definitions import OWN_POOL
from prefect_gitea.deployments.local.programs import Restartable, answers, free_port, running
from prefect_gitea.settings import TO_OWN_WORKER, Settings, routed
from prefect_gitea.tasks.served import HANDED

RUN_COMMAND = shlex.join([sys.executable, "-I", "-S", launcher.__file__, "prefect.engine"])
"""The worker's default starts more processes for each run, to fetch code that is installed here."""


class Worker:
    def __init__(self, settings: Settings, env: Mapping[str, str]) -> None:
        self._log = settings.home / "logs" / "worker.log"
        self._env = {
            "PREFECT_WORKER_QUERY_SECONDS": "20",
            **get_current_settings().to_environment_variables(exclude_unset=True),
            "PREFECT_WORKER_WEBSERVER_HOST": "127.0.0.1",
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "INFO",
            "GITEA_AGENT_ADMIN_TOKEN": "",
            HANDED: _handed(settings),
            **env,
        }
        self._process = Restartable(self._start)
        self._health = ""
        self._fork_server: subprocess.Popen[bytes] | None = None
        self._private = tempfile.TemporaryDirectory(prefix="gitea-agent-")
        self._env[launcher.ADDRESS] = f"{self._private.name}/fork-server"

    def __enter__(self) -> Self:
        self._keep_fork_server()
        self._process.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.__exit__()
        if self._fork_server:
            self._fork_server.kill()
            self._fork_server.wait()
        self._private.cleanup()

    def keep_running(self) -> None:
        self._keep_fork_server()
        self._process.keep_running()

    def is_healthy(self) -> bool:
        return answers(self._health)

    def _start(self) -> AbstractContextManager[subprocess.Popen[bytes]]:
        self._health = f"http://127.0.0.1:{(port := free_port())}/health"
        return running(
            [sys.executable, "-P", "-m", "prefect_gitea.deployments.worker_process", OWN_POOL],
            env=self._env | {"PREFECT_WORKER_WEBSERVER_PORT": str(port)},
            log=self._log,
            ready_url=self._health,
        )

    def _keep_fork_server(self) -> None:
        """Start the fork server, on Linux only: elsewhere, libraries do not survive a fork."""
        if sys.platform != "linux" or (self._fork_server and self._fork_server.poll() is None):
            return
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("ab") as log:
            self._fork_server = subprocess.Popen(
                [sys.executable, "-P", "-m", "prefect_gitea.deployments.fork_server"],
                env=os.environ | self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


def _handed(settings: Settings) -> str:
    """Serialise the settings for the worker's environment only: they hold the credentials."""

    def plain(value: SecretStr | Path) -> str:
        if isinstance(value, SecretStr):
            return value.get_secret_value()
        return str(value.expanduser().absolute())

    return json.dumps(
        settings.model_dump(exclude_unset=True, include=routed(*TO_OWN_WORKER)), default=plain
    )
