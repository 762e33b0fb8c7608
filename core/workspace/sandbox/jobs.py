"""How a command ended, and the commands whose background processes go on after that."""

import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from prefect_gitea.workspace.sandbox.proxy import in_background

LOG_BYTES = 2_000_000
# As process 1 of the sandbox. It tells the status on its standard input, but only if some process
# outlasts a moment's grace, and then stays for as long as one does.
_INIT = """
grace=$1; shift; "$@" </dev/null; status=$?
others() { kill -s 0 -- -1 2>/dev/null; }
others && sleep "$grace" && others && echo $status >&0 && while others; do sleep 1; done
exit $status
"""


class Outcome(BaseModel):
    model_config = ConfigDict(frozen=True)

    command: str
    exit_code: int
    output: str = ""
    """Both streams, in the order written: the head and the tail, past `OUTPUT_BYTES`."""
    timed_out: bool = False
    log: str = ""
    """The file with a long output, up to `LOG_BYTES` of it, by the path that commands see."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out


class Job:
    """One command in a thread of its own, because bubblewrap ends with the thread that began it."""

    def __init__(self, logs: Path | None = None) -> None:
        """What it prints after its answer goes to a file in `logs`. Removing that ends it."""
        self._logs = logs
        self.answer: Future[Outcome] = Future()
        self.init = ("/bin/sh", "-c", _INIT, "sandbox", "0.2" if logs else "0")
        self.status, self.stdin = os.pipe()
        self._file: int | None = None
        self._ended = threading.Event()

    def start(self, work: Callable[[], Outcome]) -> None:
        self._thread = in_background(self._live, work)

    def open_log(self) -> str:
        """Make its file, and return the name. Without one, the job ends."""
        for number in itertools.count(1) if self._logs else ():
            name = f"background-{number}.log"
            try:  # Commands write the folder, so the name must not be a link or a pipe of theirs.
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
                self._file = os.open(f"{self._logs}/{name}", flags, 0o600)
            except FileExistsError:
                continue
            except OSError:
                self._ended.set()
                break
            return name
        return ""

    def told(self) -> int | None:
        """Return the command's exit status, if its processes go on."""
        os.set_blocking(self.status, False)
        with suppress(BlockingIOError, ValueError):
            return int(os.read(self.status, 16))
        return None

    def write(self, output: bytes) -> None:
        if self._file is not None:
            with suppress(OSError):
                if os.fstat(self._file).st_size > LOG_BYTES:
                    os.ftruncate(self._file, 0)
                os.write(self._file, output)

    @property
    def is_unwanted(self) -> bool:
        removed = self._file is not None and not os.fstat(self._file).st_nlink
        return removed or self._ended.is_set()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def end(self) -> None:
        self._ended.set()
        self._thread.join()

    def _live(self, work: Callable[[], Outcome]) -> None:
        try:
            answer = work()
            if not self.answer.done():
                self.answer.set_result(answer)
        except BaseException as error:
            if not self.answer.done():
                self.answer.set_exception(error)
        finally:
            for descriptor in filter(None, (self.status, self.stdin, self._file)):
                os.close(descriptor)
