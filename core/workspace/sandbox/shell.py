"""Run a command so that it ends, prints a bounded amount, and leaves no process behind."""

import hashlib
import os
import selectors
import shutil
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from pydantic import BaseModel, ConfigDict

from prefect_gitea.errors import EditError, StoppedError
from prefect_gitea.events import CommandFinished, Emit
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.sandbox import scratch
from prefect_gitea.workspace.sandbox.bubblewrap import INIT
from prefect_gitea.workspace.sandbox.caps import Caps
from prefect_gitea.workspace.sandbox.environment import environment
from prefect_gitea.workspace.sandbox.mounts import Sandbox
from prefect_gitea.workspace.sandbox.namespace import Namespace, Wiring
from prefect_gitea.workspace.sandbox.reaper import MARKER, Reaper, kill_group, reap
from prefect_gitea.workspace.sandbox.view import Origin

SHOWN_BYTES = 8_000
"""What a tool result shows of an output. A longer one is also kept in a file."""
OUTPUT_BYTES = 30_000
LOG_BYTES = 2_000_000
TICK_SECONDS = 0.1
TIMED_OUT = 124
CANNOT_START = 126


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


class _Capture:
    """The head and the tail of a stream."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self.size = 0

    def read(self, pipe: int) -> bool:
        chunk = os.read(pipe, 1 << 16)
        self.size += len(chunk)
        room = LOG_BYTES // 3 - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -(LOG_BYTES - LOG_BYTES // 3)]
        return bool(chunk)

    def ends(self, size: int) -> bytes:
        """At most `size` bytes: a third from the start, a note of the gap, and the end."""
        kept = memoryview(self._head + self._tail)
        if self.size <= size:
            return bytes(kept)
        gap = f"\n[… {self.size - size:,} bytes left out …]\n".encode()
        return b"".join([kept[: size // 3], gap, kept[size // 3 - size :]])


class Shell:
    """Runs the commands of one run, from any number of threads."""

    def __init__(
        self,
        root: Path,
        state: Path,
        settings: Settings,
        stop: threading.Event,
        sandbox: Sandbox | None,
        namespace: Namespace,
        guard: Reaper,
        marker: str,
        emit: Emit,
        origin: Origin | None = None,
    ) -> None:
        """With an `origin`, `root` is in a private copy, which commands take for the checkout."""
        self._root = root
        self.original = origin.in_checkout(root) if origin else root
        """The folder that the workspace is a copy of, or else the workspace itself."""
        self.root = self.original if sandbox else root
        """Where commands find the workspace."""
        self.sandboxed = bool(sandbox)
        self._timeout = settings.timeout
        self._time_limit = f"the time limit of {settings.timeout:g} s. --timeout raises it"
        self._stop = stop
        self._guard = guard
        self._marker = marker
        self._emit = emit
        self._program = shutil.which("bash", path=os.defpath) or "/bin/sh"
        self._environments = {
            setup: environment(self.original, state / "home", settings, setup=setup)
            for setup in (False, True)
        }
        if origin and not sandbox:
            self._environments = {k: origin.redirected(v) for k, v in self._environments.items()}
        self._sandbox = sandbox
        self._namespace = namespace
        self.network = namespace.network
        self._caps = Caps(settings, sandboxed=bool(sandbox))
        self.scratch_on_host = state / "tmp"
        self.scratch_on_host.mkdir(exist_ok=True)
        self.scratch = "/tmp" if sandbox else str(self.scratch_on_host)
        """A folder outside the workspace that commands may write and that lasts for the run."""

    def run(
        self,
        command: str,
        *,
        cwd: Path | None = None,
        setup: bool = False,
        trusted: bool = False,
        quiet: bool = False,
    ) -> Outcome:
        """Run a command.

        `setup` has the allowed hosts even with the network off, and what the operator passes to it.
        `trusted` is for the base branch's own set-up alone, and opens every public host.
        `quiet` emits no event, for a caller that reports the outcome itself.
        """
        self._raise_if_stopped()
        folder = (self._root / (cwd or "")).resolve()
        began = time.monotonic()
        env = self._environments[setup]
        with self._namespace.wiring(env, setup=setup, trusted=trusted) as wiring:
            if not self._sandbox:
                outcome = self._run([], wiring, command, folder, setup)
            else:
                with self._sandbox.around(folder, setup=setup) as mounts:
                    launcher = [*mounts, *wiring.options, "--", *INIT, *wiring.launcher]
                    outcome = self._run(launcher, wiring, command, folder, setup)
        if not quiet:
            seconds = time.monotonic() - began
            self._emit(CommandFinished(command, outcome.exit_code, seconds, outcome.output))
        return outcome

    @property
    def borrowed(self) -> Sequence[Path]:
        """What commands see of the checkout itself, because the private copy lacks it."""
        return self._sandbox.borrowed if self._sandbox else ()

    def borrow(self, paths: Sequence[Path]) -> bool:
        """Show commands these paths of the checkout. False if overlays cannot be mounted here."""
        assert self._sandbox
        self._sandbox.borrowed = paths
        if not self.run("true").ok:
            self._sandbox.borrowed = ()
        return bool(self.borrowed)

    def whole_output(self, outcome: Outcome) -> str:
        """The output from its kept file, or `outcome.output` if there is none to be read."""
        with suppress(EditError):
            return self.read_scratch(outcome.log) if outcome.log else outcome.output
        return outcome.output

    def is_scratch(self, path: str) -> bool:
        """Whether a path, as commands see it, is in `scratch`. A workspace in /tmp is not."""
        named = Path(os.path.normpath(path))
        return named.is_relative_to(self.scratch) and not named.is_relative_to(self.root)

    def read_scratch(self, path: str) -> str:
        try:
            data = scratch.read(self.scratch_on_host, os.path.relpath(path, self.scratch))
        except (OSError, ValueError) as error:
            raise EditError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
        return data.decode(errors="replace")

    def write_scratch(self, path: str, data: bytes) -> None:
        name = os.path.relpath(path, self.scratch)
        if "/" in name or name in (".", ".."):
            raise EditError(f"Write the file directly in {self.scratch}, or use a command.")
        try:
            scratch.keep(self.scratch_on_host, name, data)
        except (OSError, ValueError) as error:
            raise EditError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from None

    def _run(
        self, launcher: list[str], wiring: Wiring, command: str, folder: Path, setup: bool
    ) -> Outcome:
        marker = f"{self._marker}{uuid.uuid4().hex}"
        older = set(psutil.pids())
        try:
            process = subprocess.Popen(
                [*self._caps.launcher(), *launcher, self._program, "-c", command],
                cwd=folder,
                env={**wiring.env, MARKER: marker},
                stdin=wiring.stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:  # too long, a NUL in it, or no such folder
            return Outcome(command=command, exit_code=CANNOT_START, output=f"Cannot start: {error}")
        assert process.stdout
        capture, pipe = _Capture(), process.stdout.fileno()
        with process:
            try:
                self._guard.watch(process.pid)
                limit = self._follow(process, pipe, capture)
            finally:
                if process.returncode is None:
                    reap([process.pid], marker, older)
                kill_group(process.pid)
                reap((), marker, older)
                self._guard.forget(process.pid)
                _drain(pipe, capture)
        self._raise_if_stopped()
        status = process.returncode if process.returncode >= 0 else 128 - process.returncode
        met = (
            f"\n[Stopped at {limit}.]"
            if limit
            else self._caps.note(status, capture.ends(SHOWN_BYTES))
        )
        note = (wiring.note() + met + self._free_a_full_disk()).encode()
        timed_out = limit == self._time_limit
        # What `setup` prints may hold a secret that later commands are not given.
        is_kept = capture.size > SHOWN_BYTES and not setup
        return Outcome(
            command=command,
            exit_code=TIMED_OUT if timed_out else status,
            output=(capture.ends(OUTPUT_BYTES) + note).decode(errors="replace"),
            timed_out=timed_out,
            log=self._keep(capture.ends(LOG_BYTES) + note) if is_kept else "",
        )

    def _keep(self, output: bytes) -> str:
        """Write an output to a file, whose name is the same for the same output in any clone."""
        digest = hashlib.sha256(output.replace(bytes(self.root), b"")).hexdigest()
        path = f"{self.scratch}/output-{digest[:8]}.txt"
        try:
            self.write_scratch(path, output)
        except EditError:  # a full disk, or a folder in its place
            return ""
        return path

    def _follow(self, process: subprocess.Popen[bytes], pipe: int, capture: _Capture) -> str | None:
        """Collect output until the process ends, or meets a limit. Returns that limit in words."""
        due, deadline = time.monotonic() + TICK_SECONDS, time.monotonic() + self._timeout
        with _exit_of(process) as exited, selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            selector.register(exited, selectors.EVENT_READ)
            while (now := time.monotonic()) < deadline:
                self._raise_if_stopped()
                if now >= due:
                    if cap := self._caps.exceeded(process.pid):
                        return cap
                    # Counting is slow where there are many processes, and is then done less often.
                    due = now + min(max(TICK_SECONDS, 20 * (time.monotonic() - now)), 1)
                for key, _ in selector.select(min(TICK_SECONDS, deadline - now)):
                    if key.fd == exited:
                        return None
                    if not capture.read(pipe):
                        selector.unregister(pipe)
        return self._time_limit

    def _free_a_full_disk(self) -> str:
        """Make room for the other runs, if there is none. Returns a note for the output."""
        if not scratch.is_full(self.scratch_on_host):
            return ""
        removed = ", ".join(scratch.remove_large(self.scratch_on_host)[:10])
        return f"\n[The disk is full.{removed and f' Removed from {self.scratch}: {removed!a}'}]"

    def _raise_if_stopped(self) -> None:
        if self._stop.is_set():
            raise StoppedError("The run was stopped.")


@contextmanager
def _exit_of(process: subprocess.Popen[bytes]) -> Iterator[int]:
    """A pipe that closes when the process ends. Its output cannot say so: a child may hold it."""
    reader, writer = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(writer)

    threading.Thread(target=wait, daemon=True).start()
    try:
        yield reader
    finally:
        os.close(reader)


def _drain(pipe: int, capture: _Capture) -> None:
    """Read to the end, which comes as the last killed writer dies, unless one got away."""
    deadline = time.monotonic() + 2 * TICK_SECONDS
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while selector.select(TICK_SECONDS) and capture.read(pipe) and time.monotonic() < deadline:
            pass
