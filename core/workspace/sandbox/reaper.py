"""End a run's processes, even when the agent itself is killed without warning.

The reaper is this file run as a program. It reads a pipe that only the agent holds open, so the
end of its input means that the agent is gone.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager, suppress

import psutil

MARKER = "GITEA_AGENT_PROCESS"
"""A variable that finds a process again after it has left its process group."""
DYING_SECONDS = 2


class Reaper:
    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self.watched: set[int] = set()

    def watch(self, pid: int) -> None:
        """Kill this process, with its children and the group it leads, when the agent ends."""
        self.watched.add(pid)
        self._tell(pid)

    def forget(self, pid: int) -> None:
        """Stop watching a process that has ended, since its id will go to another."""
        self.watched.discard(pid)
        self._tell(-pid)

    def _tell(self, number: int) -> None:
        with suppress(BrokenPipeError):
            os.write(self._pipe, b"%d\n" % number)


@contextmanager
def reaper(marker: str = "") -> Iterator[Reaper]:
    """Kill what is watched, and what has a MARKER that starts with `marker`, after this block."""
    with subprocess.Popen(
        [sys.executable, "-P", __file__, marker],
        cwd="/",
        env={name: value for name, value in os.environ.items() if name.startswith(_TO_START)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        assert process.stdin
        guard = Reaper(process.stdin.fileno())
        try:
            yield guard
        finally:
            reap(set(guard.watched), marker)
            process.kill()


_TO_START = ("PYTHON", "HOME", "LD_LIBRARY_PATH")


def reap(pids: Iterable[int], marker: str, older: Set[int] = frozenset()) -> None:
    """Kill these processes and the marked ones. `older` ones are known to carry no such mark."""
    doomed = list(pids) or _marked(marker, older)
    deadline = time.monotonic() + DYING_SECONDS
    while doomed and time.monotonic() < deadline:  # a process may fork while we look
        family = [member for pid in doomed for member in _family(pid)]
        for pid in (*doomed, *(member.pid for member in family)):
            kill_group(pid)
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        while any(map(_lives, family)) and time.monotonic() < deadline:
            time.sleep(0.001)
        doomed = _marked(marker, older)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _marked(marker: str, older: Set[int]) -> list[int]:
    found = []
    for pid in set(psutil.pids()) - older if marker else ():
        with suppress(psutil.Error, OSError):
            if psutil.Process(pid).environ().get(MARKER, "").startswith(marker):
                found.append(pid)
    return found


def _family(pid: int) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _lives(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _outlive_the_agent(marker: str) -> None:
    watched: set[int] = set()
    for number in map(int, sys.stdin):
        if number > 0:
            watched.add(number)
        else:
            watched.discard(-number)
    reap(watched, marker)


if __name__ == "__main__":
    _outlive_the_agent(*sys.argv[1:])
