"""Keep a server running for the length of a `with`."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Self

import httpx

from prefect_gitea.errors import AgentError
from prefect_gitea.workspace.sandbox.reaper import reaper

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
            while not answers(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    tail = log.read_text(errors="replace")[-1000:]
                    raise AgentError(f"{Path(argv[0]).name} did not start. Its log ends:\n{tail}")
                time.sleep(0.1)
            yield process
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(timeout=5)


class Restartable:
    """A program that is started on entry, and again by `keep_running` if it has died."""

    def __init__(
        self, start: Callable[[], AbstractContextManager[subprocess.Popen[bytes]]]
    ) -> None:
        self._start = start
        self._stack = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = Lock()

    def __enter__(self) -> Self:
        self._process = self._stack.enter_context(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._process = None
            self._stack.close()

    def keep_running(self) -> bool:
        """Whether it had died."""
        with self._lock:
            if not self._process or self._process.poll() is None:
                return False
            self._stack.close()
            self._process = self._stack.enter_context(self._start())
            return True


def answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False, verify=url.startswith("https")).is_success
    except httpx.TransportError:
        return False
