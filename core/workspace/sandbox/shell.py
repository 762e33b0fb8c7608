"""Run a command so that it ends, prints a bounded amount, and leaves no process behind."""

import copy
import math
import os
import selectors
import shutil
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from prefect_gitea.errors import EditError, ServiceError, StoppedError, UsageError
from prefect_gitea.events import CommandFinished, Emit, Notice
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.recipe import Recipe, Service
from prefect_gitea.workspace.sandbox.bubblewrap import INIT
from prefect_gitea.workspace.sandbox.caps import Caps
from prefect_gitea.workspace.sandbox.environment import environment
from prefect_gitea.workspace.sandbox.jobs import Job
from prefect_gitea.workspace.sandbox.jobs import Outcome as Outcome
from prefect_gitea.workspace.sandbox.mounts import Sandbox
from prefect_gitea.workspace.sandbox.namespace import Namespace, Wiring
from prefect_gitea.workspace.sandbox.reaper import MARKER, Reaper, kill_group, reap
from prefect_gitea.workspace.sandbox.scratch import Scratch
from prefect_gitea.workspace.sandbox.session import Servers, Session
from prefect_gitea.workspace.sandbox.toolchains import Toolchains, provide
from prefect_gitea.workspace.sandbox.view import Origin

SHOWN_BYTES = 8_000
"""What a tool result shows of an output. A longer one is also kept in a file."""
OUTPUT_BYTES = 30_000
LOG_BYTES = 2_000_000
TICK_SECONDS = 0.1
TIMED_OUT = 124
CANNOT_START = 126
_IN_BACKGROUND = (
    "\n[It goes on in the background until you finish, and prints to {log}. Later commands reach "
    "its ports, but ps and kill do not see it: to stop it, remove that file.]"
)


class _Capture:
    """The head and the tail of a stream."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self.size = 0
        self.copy_to: Callable[[bytes], None] = lambda _: None

    def read(self, pipe: int) -> bool:
        chunk = os.read(pipe, 1 << 16)
        self.copy_to(chunk)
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
        self._state = state
        self._settings = settings
        self._origin = origin
        self._recipe = Recipe()
        self._toolchains: list[Toolchains] = []
        """Filled in before the first command."""
        self._lock = threading.Lock()
        self._said: set[str] = set()
        self._session: Session | None = None
        self._servers = Servers(sandbox, namespace, settings, stop, self._say_once, self._serve)
        self._environments: dict[bool, dict[str, str]] = {}
        self._sandbox = sandbox
        self._namespace = namespace
        self.network = namespace.network
        self._caps = Caps(settings, sandboxed=bool(sandbox))
        self.scratch = Scratch(state / "tmp", self.root, self.sandboxed)

    def use(self, recipe: Recipe) -> None:
        """Give every later command the recipe's toolchains, variables and services."""
        self._recipe, self._toolchains, self._environments = recipe, [], {}

    @property
    def missing_tools(self) -> Sequence[str]:
        """The recipe's tools that commands have to do without. The others are fetched by now."""
        self._environment(False)
        return self._toolchains[0].missing

    @property
    def addresses(self) -> list[str]:
        """The URLs of the services that commands are to get."""
        return self._servers.addresses(self._recipe.services)

    @contextmanager
    def session(self) -> Iterator["Shell"]:
        """Yield a shell whose commands share one network, with the recipe's services in it.

        What they leave in the background lasts until the block ends. Nothing starts before the
        first command.
        """
        shell = copy.copy(self)
        with ExitStack() as stack:
            if self._sandbox:
                opening = partial(shell._lasting, None, offline=False)
                shell._session = stack.enter_context(Session(opening))
            yield shell

    @property
    def keeps_background(self) -> bool:
        return bool(self._session)

    def run(
        self,
        command: str,
        *,
        cwd: Path | None = None,
        setup: bool = False,
        trusted: bool = False,
        quiet: bool = False,
        env: Mapping[str, str] | None = None,
        services: Sequence[Service] | None = None,
        offline: bool = False,
    ) -> Outcome:
        """Run a command.

        `setup` has the allowed hosts even with the network off, and what the operator passes to it.
        `trusted` is for the base branch's own set-up alone, and opens every public host.
        `quiet` emits no event, for a caller that reports the outcome itself.
        `env` stands in place of the recipe's variables.
        `services` start empty for this command, or `ServiceError` says why not. By default it has
        those of the recipe that can be had, unless it is `setup`.
        `offline` closes the proxy.
        """
        self._raise_if_stopped()
        folder = (self._root / (cwd or "")).resolve()
        variables = self._environment(setup)
        passed = (*self._settings.pass_env, *(self._settings.setup_env if setup else ()))
        asked = self._recipe.env if env is None else env
        asked = {n: v for n, v in asked.items() if not (n in passed and n in variables)}
        began = time.monotonic()
        with ExitStack() as stack:
            wiring = session = None
            if self._session and services is None and not (setup or offline):
                session, wiring = self._session, self._session.wiring()
            elif not setup and (self._recipe.services if services is None else services):
                wiring = stack.enter_context(self._lasting(services, offline))
            if session and wiring:
                job = Job(self.scratch.on_host)
                job.start(partial(self._launch, command, folder, setup, wiring, asked, job))
                outcome = session.answer_of(job)
            else:
                alone = self._namespace.wiring(
                    variables, setup=setup, trusted=trusted, offline=offline
                )
                wiring = wiring or stack.enter_context(alone)
                outcome = self._launch(command, folder, setup, wiring, asked)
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
        if not self.run("true", services=()).ok:
            self._sandbox.borrowed = ()
        return bool(self.borrowed)

    @contextmanager
    def showing(self, files: Mapping[Path, Path]) -> Iterator[None]:
        """Show commands other files in place of these, read-only, until the block ends."""
        assert self._sandbox
        self._sandbox.shown = files
        try:
            yield
        finally:
            self._sandbox.shown = {}

    def whole_output(self, outcome: Outcome) -> str:
        """The output from its kept file, or `outcome.output` if there is none to be read."""
        with suppress(EditError):
            return self.scratch.read(outcome.log) if outcome.log else outcome.output
        return outcome.output

    def _environment(self, setup: bool) -> dict[str, str]:
        """Return a command's variables. The first call finds or fetches the toolchains."""
        recipe, home, settings = self._recipe, self._state / "home", self._settings
        with self._lock:
            if not self._toolchains:
                self._toolchains.append(
                    provide(recipe.tools, self.original, home, settings, self._stop, self._say_once)
                )
                if self._sandbox:
                    self._sandbox.prefixes |= {
                        *self._toolchains[0].first,
                        *self._toolchains[0].last,
                    }
            if setup not in self._environments:
                installed = bool(recipe.setup) or (self.original / ".venv").is_dir()
                env = environment(self.original, home, settings, setup=setup, installed=installed)
                env = self._toolchains[0].added_to(env, own=(self.original, home))
                if self._origin and not self._sandbox:
                    env = self._origin.redirected(env)
                self._environments[setup] = env
            return self._environments[setup]

    @contextmanager
    def _lasting(
        self, services: Sequence[Service] | None, offline: bool
    ) -> Iterator[Wiring | None]:
        """Set up a network with these services, or with those of the recipe that can be had."""
        with ExitStack() as stack:
            wanted = self._recipe.services if services is None else services
            opening = self._servers.running(
                wanted, self._environment(False), offline, all_or_none=services is not None
            )
            try:
                wiring = stack.enter_context(opening)
            except (ServiceError, UsageError) as error:
                if services is not None:
                    raise ServiceError(str(error)) from None
                self._say_once(str(error))
                wiring = None
            yield wiring

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._emit(Notice(text))

    def _serve(self, launcher: list[str], script: str, wiring: Wiring, job: Job) -> Outcome:
        return self._run([*launcher, "--", *job.init], wiring, script, Path("/"), True, job)

    def _launch(
        self,
        command: str,
        folder: Path,
        setup: bool,
        wiring: Wiring,
        asked: Mapping[str, str],
        job: Job | None = None,
    ) -> Outcome:
        """Run a command with the variables that the repository `asked` for."""
        if not self._sandbox:
            return self._run(
                [], replace(wiring, env={**wiring.env, **asked}), command, folder, setup
            )
        # They are set inside: one such as LD_PRELOAD must not reach the programs that come before.
        inside = [word for pair in asked.items() for word in ("--setenv", *pair)]
        with self._sandbox.around(folder, setup=setup) as mounts:
            outside = [*wiring.entry, *mounts, *wiring.options, *inside]
            launcher = [*outside, "--", *(job.init if job else INIT), *wiring.launcher]
            return self._run(launcher, wiring, command, folder, setup, job)

    def _run(
        self,
        launcher: list[str],
        wiring: Wiring,
        command: str,
        folder: Path,
        setup: bool,
        job: Job | None = None,
    ) -> Outcome:
        marker = f"{self._marker}{uuid.uuid4().hex}"
        older = set(psutil.pids())
        try:
            process = subprocess.Popen(
                [*self._caps.launcher(), *launcher, self._program, "-c", command],
                cwd=folder,
                env={**wiring.env, MARKER: marker},
                stdin=job.stdin if job else wiring.stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:  # too long, a NUL in it, or no such folder
            return Outcome(command=command, exit_code=CANNOT_START, output=f"Cannot start: {error}")
        assert process.stdout
        capture, pipe = _Capture(), process.stdout.fileno()
        outcome = partial(self._outcome, command, capture, wiring, setup)
        with process, _exit_of(process) as exited:
            try:
                self._guard.watch(process.pid)
                follow = partial(self._follow, process, pipe, capture)
                limit = follow(self._timeout, [exited, *([job.status] if job else [])], job)
                if job and not limit and (status := job.told()) is not None:
                    _drain(pipe, capture, wait=0)
                    log = job.open_log()
                    note = _IN_BACKGROUND.format(log=f"{self.scratch.path}/{log}") if log else ""
                    job.answer.set_result(outcome(status, note))
                    capture.copy_to = job.write
                    if limit := follow(math.inf, [exited], job):
                        job.write(f"\n[Stopped at {limit}.]\n".encode())
            finally:
                if process.returncode is None:
                    reap([process.pid], marker, older)
                kill_group(process.pid)
                reap((), marker, older)
                self._guard.forget(process.pid)
                _drain(pipe, capture)
        if job and job.answer.done():
            return job.answer.result()
        self._raise_if_stopped()
        status = process.returncode if process.returncode >= 0 else 128 - process.returncode
        met = (
            f"\n[Stopped at {limit}.]"
            if limit
            else self._caps.note(status, capture.ends(SHOWN_BYTES))
        )
        return outcome(status, met, timed_out=limit == self._time_limit)

    def _outcome(
        self,
        command: str,
        capture: _Capture,
        wiring: Wiring,
        setup: bool,
        status: int,
        remark: str,
        timed_out: bool = False,
    ) -> Outcome:
        note = (wiring.note() + remark + self.scratch.make_room()).encode()
        # What `setup` prints may hold a secret that later commands are not given.
        is_kept = capture.size > SHOWN_BYTES and not setup
        return Outcome(
            command=command,
            exit_code=TIMED_OUT if timed_out else status,
            output=(capture.ends(OUTPUT_BYTES) + note).decode(errors="replace"),
            timed_out=timed_out,
            log=self.scratch.keep_output(capture.ends(LOG_BYTES) + note) if is_kept else "",
        )

    def _follow(
        self,
        process: subprocess.Popen[bytes],
        pipe: int,
        capture: _Capture,
        seconds: float,
        ends: Sequence[int],
        job: Job | None,
    ) -> str | None:
        """Collect output until one of `ends` can be read, or a limit is met, which it returns."""
        due, deadline = time.monotonic() + TICK_SECONDS, time.monotonic() + seconds
        with selectors.DefaultSelector() as selector:
            for each in (pipe, *ends):
                selector.register(each, selectors.EVENT_READ)
            while (now := time.monotonic()) < deadline:
                self._raise_if_stopped()
                if job and job.is_unwanted:
                    return None
                if now >= due:
                    if cap := self._caps.exceeded(process.pid):
                        return cap
                    # It is done less often where counting is slow, and in the background.
                    pause = max(TICK_SECONDS, 20 * (time.monotonic() - now))
                    due = now + (1 if job and job.answer.done() else min(pause, 1))
                for key, _ in selector.select(min(TICK_SECONDS, deadline - now)):
                    if key.fd != pipe:
                        return None
                    if not capture.read(pipe):
                        selector.unregister(pipe)
        return self._time_limit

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


def _drain(pipe: int, capture: _Capture, wait: float = TICK_SECONDS) -> None:
    """Read to the end, which comes as the last killed writer dies, unless one got away."""
    deadline = time.monotonic() + 2 * TICK_SECONDS
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while selector.select(wait) and capture.read(pipe) and time.monotonic() < deadline:
            pass
