"""One served run at a time on a branch, and the pulse that shows a served run to be alive.

Both are labels of the flow run, so a run that ends in any way holds nothing afterwards. A Prefect
concurrency slot would stay taken for a minute after a crash, and is not given out in order.
"""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound

from prefect_gitea.errors import StoppedError
from prefect_gitea.tasks.claim import BEAT, BEAT_SECONDS, DEAD_SECONDS
from prefect_gitea.tasks.services import Services
from prefect_gitea.tasks.storage import RunStorage

PULSE = "gitea-agent/pulse"
"""Not the journal's beat, for which a resumed run listens to learn that its past self is dead."""
WANTS = "gitea-agent/branch"
HOLDS = "gitea-agent/holds-branch"
SILENT_SECONDS = 2 * DEAD_SECONDS
PAGE = 200
_NUMBERED = re.compile(r"(agent/issue-\d+|agent/.*-[0-9a-f]{6})-\d{1,3}")


class Silence:
    """How long each flow run has shown no sign of life, by this machine's clock alone."""

    def __init__(self) -> None:
        self._heard: dict[UUID, tuple[object, float]] = {}

    def listen(self, runs: list[FlowRun]) -> dict[UUID, float]:
        now, heard = time.monotonic(), {}
        for run in runs:
            sign, at = self._heard.get(run.id, (None, now))
            heard[run.id] = _sign(run), at if sign == _sign(run) else now
        self._heard = heard
        return {run: now - at for run, (_, at) in heard.items()}


@contextmanager
def turn_on(services: Services, repo: str, branch: str | None) -> Iterator[None]:
    """Wait until older runs have left the branch. Without a branch, only keep the pulse."""
    me = UUID(services.flow_run_id)
    with get_client(sync_client=True) as client:
        if branch:
            # A run learns only later whether it gets `agent/issue-7` or `agent/issue-7-2`.
            stem = found[1] if (found := _NUMBERED.fullmatch(branch)) else branch
            _wait(client, services, me, f"{repo.lower()}:{stem}")
        with _pulse(client, me):
            yield


def _wait(client: SyncPrefectClient, services: Services, me: UUID, branch: str) -> None:
    """Raise a flag, then look for others' flags: of two that do so, at least one sees the other."""
    silence, mine = Silence(), client.read_flow_run(me)

    def rivals_after(holds: bool) -> list[FlowRun]:
        RunStorage(client, me).label({WANTS: branch, HOLDS: holds, PULSE: time.time()})
        runs = [r for r in _under_way(client) if r.id != me and r.labels.get(WANTS) == branch]
        silent = silence.listen(runs)
        return [run for run in runs if silent[run.id] < SILENT_SECONDS]

    def goes_first(run: FlowRun) -> bool:
        return bool(run.labels.get(HOLDS)) or (run.created, run.id) < (mine.created, mine.id)

    while any(map(goes_first, rivals_after(False))) or any(
        run.labels.get(HOLDS) for run in rivals_after(True)
    ):
        services.frontend.step("Waiting for another run on this branch")
        if services.stop.wait(1):
            raise StoppedError("The run was stopped.")


def _under_way(client: SyncPrefectClient) -> list[FlowRun]:
    """A suspended run has no process. It takes its turn anew when it is resumed."""
    states = {"type": {"any_": ["RUNNING", "PAUSED", "CANCELLING"]}}
    wanted = FlowRunFilter.model_validate({"state": states | {"name": {"not_any_": ["Suspended"]}}})
    runs: list[FlowRun] = []
    while True:
        runs += (
            page := client.read_flow_runs(flow_run_filter=wanted, offset=len(runs), limit=PAGE)
        )
        if len(page) < PAGE:
            return runs


@contextmanager
def _pulse(client: SyncPrefectClient, me: UUID) -> Iterator[None]:
    """It is quiet while the journal beats, since two writers of labels can undo each other."""
    ended = threading.Event()

    def pulse() -> None:
        last: object = None
        while not ended.wait(2 * BEAT_SECONDS):
            with suppress(httpx.HTTPError, RuntimeError, ObjectNotFound):
                if last == (last := client.read_flow_run(me).labels.get(BEAT)):
                    RunStorage(client, me).label({PULSE: time.time()})

    threading.Thread(target=pulse, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _sign(run: FlowRun) -> object:
    return run.state_id, run.labels.get(BEAT), run.labels.get(PULSE)
