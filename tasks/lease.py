"""The lease by which one process works for a flow run, writes its journal and holds its branch.

Its token is the id of the Running state with which the process began, so the flow run's history
says whether it is still valid. `liveness` is the same lease as others see it.
"""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import UUID

import httpx
from prefect import State, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import Abort, ObjectNotFound
from prefect.states import Cancelled
from pydantic import BaseModel, Field

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import AgentError, PrefectAwayError, StoppedError, UsageError
from prefect_gitea.lifecycle import FINAL, Phase, Status
from prefect_gitea.llm.messages import Usage
from prefect_gitea.retry import RetryPolicy
from prefect_gitea.runs.journal import Journal
from prefect_gitea.scope import scoped
from prefect_gitea.tasks.liveness import (
    DELETED,
    Holder,
    Liveness,
    Lock,
    LockFiles,
    propose,
    read_status,
    record_death,
    settle,
)
from prefect_gitea.tasks.outage import client_retries, retry_prefect
from prefect_gitea.tasks.paging import every
from prefect_gitea.tasks.storage import RunStorage

LOOK_SECONDS = 2
RENEW_SECONDS = 10
TRUSTED_SECONDS = 5
"""How long after a look the lease counts as valid. It is far from lapsing by then."""

RENEWED = "gitea-agent/renewed"
TOKENS = "gitea-agent/tokens"
COST = "gitea-agent/cost"
JOURNAL = "gitea-agent/journal"
"""Flow runs with one journal are one run, and the tokens of each include those before it."""
REPO = "gitea-agent/repo"
PULL_REQUEST = "gitea-agent/pull-request"
WANTS = "gitea-agent/branch"
HOLDS = "gitea-agent/holds-branch"

_AWAY = (httpx.HTTPError, RuntimeError, ObjectNotFound, AgentError)
_NUMBERED = re.compile(r"(agent/issue-\d+|agent/.*-[0-9a-f]{6})-\d{1,3}")


class AlreadyRunningError(UsageError):
    pass


class Claim(BaseModel):
    """The record that a lease has been extended to a journal or a ledger."""

    version: int = 1
    flow_run: UUID
    token: str = Field(pattern=r"^[0-9a-f]{32}$")
    """In version 1 it names a lock file, but no state."""


class Lease:
    def __init__(self, services: Services) -> None:
        context = FlowRunContext.get()
        assert context and context.flow_run and context.flow_run.state
        self.journal: Journal | None = None
        self.was_paused = False
        """A person paused the served run, and that is why it stops."""
        self._run = context.flow_run
        self._services = services
        self._client = get_client(sync_client=True)
        self._token = context.flow_run.state.id.hex
        if not context.flow_run.state.is_running():  # Someone has changed it already.
            self._token = read_status(self._client, self._run.id).owner or self._token
        self._locks = LockFiles(services.settings.home)
        self._status = Status(Phase.RUNNING, self._token)
        self._looked = 0.0
        self._labels: dict[str, str | float] = {}
        self._renewing = threading.Lock()
        self._ended = threading.Event()

    @staticmethod
    def current() -> "Lease":
        return _active.get()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._locks.hold(self._token) as release, scoped(_active, self):
            threading.Thread(target=self._keep, daemon=True).start()
            interrupted = False
            try:
                self.fence()
                yield
            except BaseException as error:
                if interrupted := not isinstance(error, Exception):
                    self._services.stop.set()
                raise
            finally:
                self._ended.set()
                with suppress(*_AWAY):
                    self._give_back()
                    release()
                if self._status.owner != self._token and not interrupted:
                    self._step_aside()

    def admit(self) -> None:
        """Be one of a model call's budgets, so that only the run's owner pays."""
        self.fence(TRUSTED_SECONDS)

    def spend(self, usage: Usage) -> None:
        """Do nothing, as the next renewal reports the meter."""

    def fence(self, trusted: float = 0) -> None:
        """Raise if the run is cancelled, or no longer ours. A look as old as `trusted` will do."""
        self.require_owner(trusted)
        self._services.raise_if_stopped()

    def require_owner(self, trusted: float = TRUSTED_SECONDS) -> None:
        """Act as `fence`, but let a run that is being cancelled record what it paid for."""
        # The wall clock, as the monotonic one stands still while a laptop sleeps.
        if not 0 <= time.time() - self._looked < trusted:
            self._look()
        if self._status.owner != self._token:
            if self._status.phase in (Phase.CANCELLED, Phase.SUSPENDED):
                self._services.raise_if_stopped()
            raise StoppedError("Another process has taken this run over.")

    def acquire(self, storage: RunStorage) -> None:
        """Extend the lease to what a flow run keeps. Of rivals, one gets the next numbered key."""
        claims = claims_on(storage)
        if claims and claims[-1].token != self._token:
            self._outlive(claims[-1])
        mine = Claim(version=2, flow_run=self._run.id, token=self._token)
        if not storage.put(f"claim-{len(claims):05}", mine.model_dump_json()):
            raise AlreadyRunningError("This run has just been started by another process.")

    def wait_for(self, branch: str) -> None:
        """Extend the lease to a branch, once older runs have left it.

        Raise a flag, then look for others' flags: of two that do so, at least one sees the other.
        Prefect's concurrency slots are not given out in order, and outlive a crash by a minute.
        """
        liveness, mine = Liveness(self._client, self._services.settings.home), self._run

        def rivals_after(holds: bool) -> list[FlowRun]:
            flag: dict[str, str | float] = {WANTS: branch, HOLDS: holds}
            if self._labels != flag:
                self._labels = flag
                self.renew()
            runs = [r for r in self._under_way() if r.labels.get(WANTS) == branch]
            return [r for r in runs if r.id != mine.id and liveness.look(r) is not Holder.GONE]

        def goes_first(run: FlowRun) -> bool:
            return bool(run.labels.get(HOLDS)) or (run.created, run.id) < (mine.created, mine.id)

        while any(map(goes_first, rivals_after(False))) or any(
            run.labels.get(HOLDS) for run in rivals_after(True)
        ):
            self._pause("Waiting for another run on this branch")

    def renew(self) -> None:
        """Write the flow run's labels. One writer at a time, since two could undo each other."""
        with self._renewing:
            services = self._services
            facts = {
                RENEWED: time.time(),
                TOKENS: services.meter.total.spent,
                COST: services.cost(),
                JOURNAL: self.journal.id if self.journal else None,
                REPO: services.repo,
                PULL_REQUEST: services.draft.pull_request_url,
            }
            # A retried flow run keeps what it knew, until it knows again.
            known = {label: value for label, value in facts.items() if value}
            known |= {COST: 0.0} if facts[COST] == 0 else {}  # Free is not unknown.
            RunStorage(self._client, self._run.id).label(self._labels | known)

    def end_as(self, state: State[None]) -> None:
        """End the flow run now. Prefect fails one that raises, unless its own copy has ended."""
        if not (self._run.state and self._run.state.is_final()):
            self._run.state = state
            with suppress(ObjectNotFound, PrefectAwayError):
                propose(self._client, self._run.id, state)

    def _keep(self) -> None:
        """Renew, and look for what people do in the UI, of which Prefect tells a run little."""
        renewed = time.monotonic()
        while not self._ended.wait(LOOK_SECONDS):
            with suppress(*_AWAY), client_retries(0):
                self._look()
                is_due = time.monotonic() - renewed >= RENEW_SECONDS
                if is_due and self._status.owner == self._token:
                    self.renew()
                    renewed = time.monotonic()

    def _look(self) -> None:
        asked = time.time()
        try:
            run = retry_prefect(lambda: self._client.read_flow_run(self._run.id))
        except ObjectNotFound:
            self._status = DELETED
        else:
            assert run.state
            if run.state.id.hex != self._status.latest.id:
                status = read_status(self._client, run.id)
                # A lease that was lost stays lost, whichever thread's reading arrives last.
                self._status = status if self._status.owner == self._token else self._status
            if self._services.served and can_reschedule(run):
                self.was_paused |= is_paused_by_hand(run.state)
        self._looked = asked
        if self.was_paused or not self._status.lets_work(self._token):
            self._services.stop.set()

    def _give_back(self) -> None:
        """Report for the last time, and finish a cancel.

        The wait for the server also sees to it that Prefect can then record the run's end.
        """
        self._look()
        policy = RetryPolicy.current()
        with (policy.brief() if self._services.stop.is_set() else policy).active():
            if not self._status.lets_work(self._token):
                self._status = settle(self._client, self._run.id, dead=self._token)
            if self._status.owner in (self._token, None):
                self.renew()

    def _step_aside(self) -> None:
        """Keep Prefect's engine from recording an end for a run that is not ours to end."""
        if can_reschedule(self._run) and self._status.phase not in FINAL:
            raise Abort("Another process goes on with this run.")
        self._run.state = Cancelled()

    def _outlive(self, earlier: Claim) -> None:
        """Return when an earlier holder is gone. Raise if it is another flow run's, and alive."""
        if earlier.flow_run == self._run.id:  # It has lost to us, but may still have the workspace.
            while self._locks.read(earlier.token) is Lock.HELD:
                self._pause("Waiting for this run's earlier process to stop")
            return
        with suppress(ObjectNotFound):
            if self._is_alive(earlier):
                raise AlreadyRunningError(
                    f"This run is already running, as flow run {earlier.flow_run}. "
                    "Wait for it, or cancel it."
                )

    def _is_alive(self, claim: Claim) -> bool:
        client, run = self._client, claim.flow_run
        if (lock := self._locks.read(claim.token)) in (Lock.HELD, Lock.RELEASED):
            return lock is Lock.HELD
        if lock is Lock.ABANDONED:
            record_death(client, run, claim.token if claim.version > 1 else None)
            return False
        if claim.version > 1 and read_status(client, run).owner != claim.token:
            return False
        liveness = Liveness(client, self._services.settings.home)
        while (holder := liveness.look(client.read_flow_run(run))) is Holder.UNHEARD:
            self._pause("Waiting to see whether the run is alive on another machine")
        return holder is Holder.ALIVE

    def _pause(self, why: str) -> None:
        self._services.step(why)
        self._services.stop.wait(1)
        self._services.raise_if_stopped()

    def _under_way(self) -> Iterator[FlowRun]:
        """Yield the runs that have a process. A suspended one waits anew when it is resumed."""
        states = {"type": {"any_": ["RUNNING", "PAUSED", "CANCELLING"]}}
        wanted = FlowRunFilter.model_validate(
            {"state": states | {"name": {"not_any_": ["Suspended"]}}}
        )
        return every(partial(self._client.read_flow_runs, flow_run_filter=wanted))


_active: ContextVar[Lease] = ContextVar("lease")


def take_turn(repo: str, branch: str) -> None:
    """Wait until older runs have left the branch. This run then holds it until it ends."""
    # A run learns only later whether it gets `agent/issue-7` or `agent/issue-7-2`.
    stem = found[1] if (found := _NUMBERED.fullmatch(branch)) else branch
    Lease.current().wait_for(f"{repo.lower()}:{stem}")


def claims_on(storage: RunStorage) -> list[Claim]:
    stored = storage.starting("claim-").items()
    return [Claim.model_validate_json(v) for key, v in stored if not key.endswith("-released")]


def can_reschedule(run: FlowRun) -> bool:
    """Tell whether a worker starts the flow run again after it has given up its process."""
    return bool(run.deployment_id and not run.parent_task_run_id)


def is_paused_by_hand(state: State[Any]) -> bool:
    """Tell a person's pause from ours, which alone has a key with a name."""
    key = state.state_details.pause_key or ""
    return state.is_paused() and bool(re.fullmatch(r"([0-9a-f-]{36})?", key))
