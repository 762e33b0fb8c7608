"""The caps on one command: its memory, its processes and the size of a file.

Memory and processes are counted while it runs. The kernel's own limits do not fit: that on memory
is for each process and counts what a runtime only reserves, and that on processes is for a whole
user, and for root not at all.
"""

import os
import signal
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from prefect_gitea.settings import Settings

MEGABYTE = 10**6
PROCESSES = 2048
_BLOCK = 512
_OWN = 2
"""The sandbox's own processes: bubblewrap, and the shell that is process 1."""


@dataclass(frozen=True)
class Caps:
    settings: Settings
    sandboxed: bool

    def launcher(self) -> list[str]:
        """Build the prefix that caps a command's file size. No process below can lift it."""
        if not (megabytes := self.settings.command_file_megabytes):
            return []
        limit = f'ulimit -f {megabytes * MEGABYTE // _BLOCK} 2>/dev/null; exec "$@"'
        return ["/bin/sh", "-c", limit, "capped"]

    def exceeded(self, leader: int) -> str | None:
        """Name the cap that a running command is over, and how to raise it."""
        most = self.settings.command_processes or PROCESSES
        megabytes = self.settings.command_megabytes or total_memory() // 2 // MEGABYTE
        members = _members(leader)
        if len(members) - _OWN * self.sandboxed > most:
            return f"the limit of {most:,} processes. --command-processes raises it"
        limit = megabytes * MEGABYTE
        # The quick sum counts a shared page once for each process, so the slow one decides.
        if all(sum(_bytes(m, exact) for m in members) > limit for exact in (False, True)):
            return f"the memory limit of {megabytes:,} MB. --command-megabytes raises it"
        return None

    def note(self, status: int, output: bytes) -> str:
        """Explain the failure of a command that seems to have met the cap on a file."""
        signs = (b"File too large", b"File size limit exceeded", b"EFBIG")
        met = status == 128 + signal.SIGXFSZ or any(sign in output for sign in signs)
        megabytes = self.settings.command_file_megabytes
        if not (megabytes and met):
            return ""
        return (
            f"\n[No file may be larger than {megabytes:,} MB. --command-file-megabytes raises it.]"
        )


@cache
def total_memory(root: Path = Path("/")) -> int:
    """Return the machine's memory in bytes, or the limit of our cgroup if that is lower."""
    limits, groups = [psutil.virtual_memory().total], list[str]()
    with suppress(OSError):
        groups = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controller, name in (group.split(":", 2) for group in groups):
        file = "memory.limit_in_bytes" if controller else "memory.max"  # version 1, or 2
        for group in (own := Path(name.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):
                limits.append(int((root / "sys/fs/cgroup" / controller / group / file).read_text()))
    return min(limits)


def _members(leader: int) -> list[psutil.Process]:
    """List the processes of a command's session, and all below them."""
    below, found = defaultdict[int, list[psutil.Process]](list), list[psutil.Process]()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            (found if os.getsid(pid) == leader else below[process.ppid()]).append(process)
    for process in found:
        found += below.pop(process.pid, [])
    return found


def _bytes(process: psutil.Process, exact: bool) -> int:
    with suppress(psutil.Error, AttributeError):  # Only Linux has `pss`.
        if exact:
            return int(process.memory_full_info().pss)
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0
