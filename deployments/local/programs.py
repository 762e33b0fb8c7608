"""Keep a server running for the length of a `with`."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from prefect_gitea.errors import AgentError
from prefect_gitea.sandbox.reaper import reaper

START_SECONDS = 180


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(
    argv: Sequence[str | Path], *, log: Path, ready_url: str, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a server, wait until `ready_url` answers, and end it with its children afterwards."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        process = subprocess.Popen(
            argv,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    with process, reaper() as guard:
        guard.watch(process.pid)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    tail = log.read_text(errors="replace")[-1000:]
                    raise AgentError(f"{Path(argv[0]).name} did not start. Its log ends:\n{tail}")
                time.sleep(0.1)
            yield process
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(timeout=5)


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False, verify=url.startswith("https")).is_success
    except httpx.TransportError:
        return False
