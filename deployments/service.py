"""Everything that `gitea-agent serve` runs, for the length of a `with`."""

import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

import httpx
import uvicorn
from anyio.from_thread import start_blocking_portal
from fastapi import FastAPI
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import VariableCreate, VariableUpdate
from prefect.settings import get_current_settings

from prefect_gitea.blocks.credentials import GiteaCredentials
from prefect_gitea.blocks.llm import LLM
from prefect_gitea.deployments.definitions import OWN_POOL, deploy, deployed
from prefect_gitea.deployments.dispatch import Dispatcher
from prefect_gitea.deployments.receiver import Inbox, receiver
from prefect_gitea.deployments.supervisor import Supervisor
from prefect_gitea.deployments.wakeups import on_state_changes
from prefect_gitea.deployments.webhook import webhook_secret
from prefect_gitea.deployments.worker import RUN_COMMAND, Worker
from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, UsageError
from prefect_gitea.events import Notice
from prefect_gitea.frontend import Frontend
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings
from prefect_gitea.tasks.journal import TAG
from prefect_gitea.tasks.outage import client_retries
from prefect_gitea.triggers.events import Event
from prefect_gitea.triggers.install import bot_name
from prefect_gitea.triggers.sweep import Sweep
from prefect_gitea.workspace.sandbox.bubblewrap import probe
from prefect_gitea.workspace.sandbox.reaper import MARKER, reaper

WATCH_SECONDS = 3
SUPERVISE_SECONDS = 30
"""A change of a state wakes the supervisor sooner."""
REST_SECONDS = 1
"""The least time between two rounds of a job that is woken."""
HEALTH_SECONDS = 2
LOOK_BACK = timedelta(days=1)
"""How long before the last complete sweep, or the first start, a mention still counts."""


@contextmanager
def serving(settings: Settings, host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
    """Receive, sweep and recover, on the current Prefect server. Yields the receiver's address.

    Without `settings.pool` it also deploys the flows and runs a worker for them.
    """
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port))
        client = stack.enter_context(get_client(sync_client=True))
        dispatcher, secret = _dispatcher(settings, client, stack), webhook_secret(settings)
        name = f"{TAG}-{digest(dispatcher.gitea.url, dispatcher.bot, settings.repo, settings.org)}"
        swept = _LastSweep(client, f"{name}-swept")
        dispatcher.since = swept.read() - LOOK_BACK

        def on_error(error: Exception) -> None:
            dispatcher.say(f"Error: {error if isinstance(error, AgentError) else repr(error)}")

        inbox = stack.enter_context(Inbox(client, f"{name}-inbox-", dispatcher.dispatch, on_error))
        sweep = Sweep(dispatcher.gitea, dispatcher.bot, settings)

        def accept(kind: str, event: Event) -> Future[None] | None:
            if event.repository and event.workflow_job:
                dispatcher.recent_jobs[event.repository.full_name] = event.workflow_job.id
            ref = event.thread_ref(kind, dispatcher.bot)
            return inbox.record(ref) if ref else None

        def sweep_once() -> None:
            started = datetime.now(UTC)
            inbox.reload()
            if problems := sweep.run(dispatcher.since, dispatcher.dispatch):
                raise AgentError(f"The sweep will try again: {'; '.join(problems[:3])}")
            swept.write(started)
            dispatcher.since = started - LOOK_BACK

        def problems() -> list[str]:
            found = [] if _is_ready(client) else ["The Prefect server does not answer."]
            return found + ["The worker is not running."] * bool(worker and not worker.is_healthy())

        worker = None
        if not settings.pool:
            stack.enter_context(reaper(marker := uuid.uuid4().hex))
            worker = stack.enter_context(Worker(settings, {MARKER: marker}))
            stack.enter_context(_every(WATCH_SECONDS, worker.keep_running, on_error))
        stack.enter_context(_http(receiver(secret, accept, problems), listener))
        stack.enter_context(_every(settings.sweep_seconds, sweep_once, on_error))
        wake = stack.enter_context(_every(SUPERVISE_SECONDS, Supervisor(dispatcher).run, on_error))
        portal = stack.enter_context(start_blocking_portal())
        stack.callback(portal.start_task_soon(on_state_changes, wake).cancel)
        yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error.strerror}. See --port.") from None
    # asyncio sets this only on sockets that name their protocol. Without it, an answer takes 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _dispatcher(settings: Settings, client: SyncPrefectClient, stack: ExitStack) -> Dispatcher:
    """Build the dispatcher. Whatever would make every run fail is refused here."""
    credentials, screen = GiteaCredentials.resolve(settings), Screen.of(settings)
    for secret in credentials.secrets():
        screen.add_secret(secret)
    gitea, frontend = stack.enter_context(credentials.get_client()), Frontend.current()
    bot = bot_name(gitea, settings.repo)
    if settings.pool:
        deployments = deployed(client, settings.pool, settings.triage)
    else:
        LLM.resolve(settings)
        if settings.sandbox in (None, "required") and (obstacle := probe()):
            raise UsageError(f"Served runs need the sandbox, unless --sandbox off. {obstacle}")
        deployments = deploy(settings, OWN_POOL, RUN_COMMAND)
    return Dispatcher(
        settings,
        gitea,
        bot,
        client,
        deployments,
        get_current_settings().ui_url,
        datetime.now(UTC),
        screen.scrub,
        lambda text: frontend.show(Notice(screen.scrub(text))),
    )


def _is_ready(client: SyncPrefectClient) -> bool:
    """Tell whether the Prefect server answers from its database, and lets us in."""
    try:
        with client_retries(0):
            client.request("POST", "/variables/count", json={}, timeout=HEALTH_SECONDS)
    except httpx.HTTPError:
        return False
    return True


class _LastSweep:
    """When the last complete sweep began. It outlives this process, as a Prefect variable."""

    def __init__(self, client: SyncPrefectClient, name: str) -> None:
        self._client = client
        self._name = name

    def read(self) -> datetime:
        if variable := self._client.read_variable_by_name(self._name):
            return datetime.fromisoformat(str(variable.value))
        self.write(now := datetime.now(UTC))
        return now

    def write(self, moment: datetime) -> None:
        if self._client.read_variable_by_name(self._name):
            self._client.update_variable(VariableUpdate(name=self._name, value=moment.isoformat()))
        else:
            self._client.create_variable(VariableCreate(name=self._name, value=moment.isoformat()))


@contextmanager
def _every(
    seconds: float, job: Callable[[], None], on_error: Callable[[Exception], None]
) -> Iterator[Callable[[], None]]:
    """Run a job at once, and again at intervals, or when what this yields is called.

    A failure that repeats is told once.
    """
    ended, woken = threading.Event(), threading.Event()

    def repeat() -> None:
        last = ""
        while not ended.is_set():
            woken.clear()
            try:
                job()
                last = ""
            except Exception as error:
                if last != (last := repr(error)) and not ended.is_set():
                    on_error(error)
            ended.wait(rest := min(REST_SECONDS, seconds))
            if not ended.is_set():
                woken.wait(seconds - rest)

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield woken.set
    finally:
        ended.set()
        woken.set()
        thread.join(timeout=5)


@contextmanager
def _http(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5)
    server = uvicorn.Server(config)
    (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
    while thread.is_alive() and not server.started:
        time.sleep(0.02)
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
