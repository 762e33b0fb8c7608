"""What outlasts one command: a network, the services in it, and jobs in the background."""

import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

from prefect_gitea import conda
from prefect_gitea.digest import digest
from prefect_gitea.errors import ServiceError, UsageError
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.recipe import Service, package_name
from prefect_gitea.workspace.sandbox import services as catalogue
from prefect_gitea.workspace.sandbox.environment import path_outside
from prefect_gitea.workspace.sandbox.jobs import Job, Outcome
from prefect_gitea.workspace.sandbox.mounts import Sandbox
from prefect_gitea.workspace.sandbox.namespace import Namespace, Wiring

MOST_JOBS = 8
"""In the background of one session. One more ends the oldest."""
Serve = Callable[[list[str], str, Wiring, Job], Outcome]
"""Runs a script as a job, behind the words that build its sandbox."""


class Session:
    """The network and the jobs of one tool loop. The network is set up when first needed."""

    def __init__(self, opening: Callable[[], AbstractContextManager[Wiring | None]]) -> None:
        self._opening = opening
        self._stack = ExitStack()
        self._opened: list[Wiring | None] = []
        self._jobs: list[Job] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            for job in self._jobs:
                job.end()

    def wiring(self) -> Wiring | None:
        """Return the shared network, or None if this machine cannot have one."""
        with self._lock:
            if not self._opened:
                self._opened.append(self._stack.enter_context(self._opening()))
            return self._opened[0]

    def answer_of(self, job: Job) -> Outcome:
        """Wait for a job's command, and keep what it leaves running."""
        with self._lock:
            self._jobs = [*(each for each in self._jobs if each.is_running), job]
            surplus = self._jobs[: -MOST_JOBS - 1]
        for each in surplus:
            each.end()
        return job.answer.result()


class Servers:
    """Installs and starts the services of one run."""

    def __init__(
        self,
        sandbox: Sandbox | None,
        namespace: Namespace,
        settings: Settings,
        stop: threading.Event,
        notify: Callable[[str], None],
        serve: Serve,
    ) -> None:
        self._sandbox = sandbox
        self._namespace = namespace
        self._settings = settings
        self._stop = stop
        self._notify = notify
        self._serve = serve

    @contextmanager
    def running(
        self, services: Sequence[Service], env: Mapping[str, str], offline: bool, all_or_none: bool
    ) -> Iterator[Wiring]:
        """Set up a network with the services in it, each empty, and their clients on PATH.

        Unless it is `all_or_none`, a service that cannot start is named and left out.
        """

        @contextmanager
        def trying(service: Service) -> Iterator[None]:
            try:
                yield
            except (ServiceError, UsageError, OSError) as error:
                failure = ServiceError(f"{service.spec[:100]} is not started: {error}")
                if all_or_none:
                    raise failure from None
                self._notify(str(failure))

        prefixes: dict[Service, Path] = {}
        for service in services:
            with trying(service):
                if self._is_ours(service):
                    prefixes[service] = self._install(service)
        if not self._sandbox:
            yield Wiring(env)
            return
        placed = catalogue.place(list(prefixes))
        names = {each.service.host: each.address for each in reversed(placed)}
        self._sandbox.prefixes |= set(prefixes.values())
        env = {**env, "PATH": ":".join([env["PATH"], *(f"{p}/bin" for p in prefixes.values())])}
        with ExitStack() as stack:
            network = self._namespace.shared(env, self._sandbox.program, names, offline)
            wiring, jobs = stack.enter_context(network), list[Job]()
            for each in placed:
                prefix = prefixes[each.service]
                template = str(_template(prefix, each.server))
                mounts = ["--ro-bind", template, "/template", "--tmpfs", "/data", *wiring.options]
                jobs.append(self._start(prefix, each.server.start, each.variables, mounts, wiring))
                stack.callback(jobs[-1].end)
            for each, job in zip(placed, jobs, strict=True):
                with trying(each.service):
                    _require(job.answer.result())
            yield wiring

    def addresses(self, services: Sequence[Service]) -> list[str]:
        """List the URLs of those that can run here, as far as that is known beforehand."""
        found = []
        for service in services:
            with suppress(ServiceError):
                found += [catalogue.address(service)] * self._is_ours(service)
        return found

    def _is_ours(self, service: Service) -> bool:
        """False if the operator lends a server in its place. Raises if there can be none."""
        if not self._sandbox or self._settings.network:
            flag = "--network" if self._sandbox else "--sandbox off"
            raise ServiceError(f"with {flag}, commands have no network of their own.")
        port = service.port or catalogue.server_of(service).port
        return not self._namespace.forwards(service.host, port)

    def _install(self, service: Service) -> Path:
        """Install a service's server, with its empty data. Returns the prefix."""
        server = catalogue.server_of(service)
        if stand_in := catalogue.STAND_INS.get(package_name(service.spec)):
            self._notify(f"conda-forge has no server for {service.spec}, so {stand_in} stands in.")
        packages = catalogue.packages(service)
        prefix = conda.install_first(packages, self._settings, self._stop, self._notify)
        with conda.locked(template := _template(prefix, server), self._stop):
            if not template.exists():
                shutil.rmtree(draft := Path(f"{template}.new"), ignore_errors=True)
                draft.mkdir()
                mounts = ["--bind", str(draft), "/data", "--unshare-net"]
                job = self._start(prefix, server.template, {}, mounts, Wiring({}))
                try:
                    _require(job.answer.result())
                finally:
                    job.end()
                draft.rename(template)
        return prefix

    def _start(
        self,
        prefix: Path,
        script: str,
        variables: Mapping[str, str],
        mounts: Sequence[str],
        network: Wiring,
    ) -> Job:
        assert self._sandbox
        launcher = [*network.entry, *self._sandbox.for_server(prefix), *mounts]
        env = {**variables, "PREFIX": str(prefix), "PATH": f"{prefix}/bin:{path_outside(None)}"}
        job = Job()
        job.start(partial(self._serve, launcher, catalogue.PRELUDE + script, Wiring(env), job))
        return job


def _template(prefix: Path, server: catalogue.Server) -> Path:
    return Path(f"{prefix}.empty-{digest(server.template)[:8]}")


def _require(outcome: Outcome) -> None:
    if not outcome.ok:
        said = " ".join(" ".join(outcome.output.strip().splitlines()[-4:]).split())
        raise ServiceError(said[-500:] or f"it ended with the status {outcome.exit_code}.")
