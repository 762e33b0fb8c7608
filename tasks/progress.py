"""A served run as people on Gitea see it: one comment, edited as the run goes on."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from prefect import get_client
from prefect.client.schemas.objects import FlowRun

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import AgentError, GiteaError, PrefectAwayError
from prefect_gitea.events import (
    Approved,
    AwaitingAnswer,
    AwaitingApproval,
    Event,
    Finished,
    NodeChanged,
    NodeState,
    PlanOutline,
    PlanReady,
    Step,
)
from prefect_gitea.frontend import Frontend, Wording
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.status import Status, StatusComment
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.markdown import LISTED, code, fenced, inert, line
from prefect_gitea.result import Result
from prefect_gitea.tasks.outage import retry_prefect
from prefect_gitea.triggers.status import (
    DELETED,
    failed,
    find_status,
    paused,
    quoted,
    stopped,
)

REQUEST = "gitea-agent/request"
"""A label of a flow run that the receiver started: the key of its request."""
EDIT_SECONDS = 1
HEADLINES: dict[str | None, str] = {
    "delivered": "Done",
    "answered": "Answered",
    "unchanged": "No change",
}
MARKS = {"completed": "✅", "cached": "✅", "failed": "❌", "skipped": "⏭️", "waiting": "⬜"}


class Progress(Frontend):
    """Shows a run in its status comment.

    Changes are gathered and sent from a thread, so that a slow Gitea never holds up a node.
    """

    served = True

    def __init__(self, run: FlowRun, wording: Wording) -> None:
        super().__init__(wording)
        self._run = run
        self._bot = ""
        self._step = ""
        self._plan: PlanOutline | None = None
        self._nodes: dict[str, NodeState] = {}
        self._held: Status | None = None
        """What the comment says in place of the progress."""
        self._changed = threading.Event()
        self._lock = threading.Lock()
        self._send: Callable[[Status], None] = lambda _: None
        self._stopped_there: Callable[[], Status | None] = lambda: None

    def show_on(self, services: Services, repo: Gitea, number: int) -> None:
        self._bot = services.gitea.call("user_get_current")["login"]
        request = self._run.labels.get(REQUEST)
        comment = self._find(repo, number, patience=10 if request else 1) or StatusComment(
            str(request or "by-hand"), self._run.id
        )

        in_doubt, unconfined = False, services.gitea.repo("{owner}/{repo}".format_map(repo.active))

        def send(status: Status) -> None:
            nonlocal comment, in_doubt
            if not comment.id:  # A first post that failed may have arrived.
                comment = (in_doubt and self._find(repo, number, patience=1)) or comment
                in_doubt = True
            comment = replace(comment, id=comment.show(repo, number, status, services.flow_run_url))

        def stopped_there() -> Status | None:
            with suppress(GiteaError):
                thread = Thread(unconfined, number, self._bot, services.settings)
                if found := thread.withdrawal(comment.begins, comment.request):
                    return stopped(self._bot, found[1])
                if thread.must_stop(comment.begins):
                    return stopped(self._bot)
            return None

        self._send, self._stopped_there = send, stopped_there
        self._changed.set()

    @contextmanager
    def editing(self) -> Iterator[None]:
        ended = threading.Event()

        def edit() -> None:
            while self._changed.wait() and not ended.is_set():
                self._changed.clear()
                self._flush()
                ended.wait(EDIT_SECONDS)

        threading.Thread(target=edit, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            self._changed.set()

    def show(self, event: Event) -> None:
        drop = f"comment `@{self._bot} stop`."
        match event:
            case Step(text) if text != self._step:
                self._step = text
                self._changed.set()
            case NodeChanged(name, state):
                self._nodes[name] = state
                self._changed.set()
            case PlanReady(plan):
                self._plan, self._step = plan, ""
                self._changed.set()
            case AwaitingApproval(plan):
                how = (
                    f"To run this plan, comment `@{self._bot} approve`, or resume the flow run. "
                    f"To change it, say how. To drop it, {drop}"
                )
                self._hold(Status("Waiting for approval", f"{_whole(plan)}\n\n{how}"))
            case Approved():
                self._held = None
                self._changed.set()
            case AwaitingAnswer():
                how = f"Answer my question in a comment. To drop the work, {drop}"
                self._hold(Status("Waiting for an answer", how))
            case Finished(result):
                self._finish(result)

    def awaiting_comeback(self, why: str, until: datetime | None) -> None:
        when = f"at {until.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if until else "once that is over"
        how = f"The run goes on by itself {when}. To drop it, comment `@{self._bot} stop`."
        self._hold(Status("Waiting", f"{quoted(why)}\n\n{how}"))

    def paused(self) -> None:
        self._hold(paused(self._bot))

    def deleted(self) -> None:
        self._hold(DELETED)

    def _finish(self, result: Result) -> None:
        if result.success:
            self._hold(self._done(result))
            return
        if self._held is DELETED:
            return
        state = None
        with suppress(PrefectAwayError), get_client(sync_client=True) as client:
            state = retry_prefect(lambda: client.read_flow_run(self._run.id).state)
        # A run that leaves to wait has not ended. Its comment stays open, for the receiver to stop.
        waits = self.stop.is_set() and self._held
        if not waits and (status := self._stopped_there()):
            self._hold(status)
        elif state and (state.is_cancelling() or state.is_cancelled()):
            self._hold(stopped(self._bot))
        elif not self.stop.is_set():
            self._hold(failed(self._bot, "\n".join(result.errors), self._listed()))
        elif not self._held:  # One that waits has said so, and may already be queued again.
            self._hold(Status("Interrupted", "The run goes on when a worker is back."))

    def _done(self, result: Result) -> Status:
        address = result.pull_request_url
        # The model's words and a review have comments of their own.
        said = result.text if self._plan or not result.model_calls else ""
        note = said.partition("\n\n")[0].rpartition("\n")[2]
        parts = [
            self._listed(),
            note and inert(note),
            result.diff_stat and quoted(result.diff_stat),
            result.branch and address and f"Pull request: #{address.rpartition('/')[2]}",
        ]
        headline = HEADLINES.get(result.outcome, "Done" if address else "No change")
        return Status(headline, "\n\n".join(filter(None, parts)), ended=True)

    def _working(self) -> Status:
        step = self._step and code(self._step)
        parts = [self._listed(), step, f"To stop it, comment `@{self._bot} stop`."]
        return Status("Working", "\n\n".join(filter(None, parts)))

    def _listed(self) -> str:
        nodes = self._plan.nodes if self._plan else ()
        rows = [
            f"- {MARKS.get(self._nodes.get(node.id, 'waiting'), '⏳')} "
            f"{code(node.id)} {code(node.does)}"
            for node in nodes[:LISTED]
        ]
        return "\n".join(rows + [f"- and {len(nodes) - LISTED} more"] * (len(nodes) > LISTED))

    def _find(self, repo: Gitea, number: int, patience: int) -> StatusComment | None:
        """Find the status comment, which the receiver posts just after it creates the run."""
        for attempt in range(patience):
            time.sleep(0.5 if attempt else 0)
            if comment := find_status(repo, number, self._bot, self._run.id):
                return comment
        return None

    def _hold(self, status: Status) -> None:
        self._held = status
        self._flush()

    def _flush(self) -> None:
        with self._lock:
            try:
                self._send(self._held or self._working())
            except AgentError as error:
                logging.getLogger(__name__).warning("No status comment: %s", line(str(error), 500))


def _whole(plan: PlanOutline) -> str:
    """Write out all of the plan, as people approve exactly what they see. Diffs stand apart."""
    diffs = [fenced(node.diff, "diff") for node in plan.nodes if node.diff is not None]
    return "\n\n".join([fenced(plan.json, "json"), *diffs])
