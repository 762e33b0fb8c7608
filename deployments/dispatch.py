"""Turn what a thread asks for into flow runs, and orders such as `stop` into their states."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, time
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentFlowRunCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.states import Scheduled

from prefect_gitea.digest import digest
from prefect_gitea.errors import GiteaError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.issues import comment_once
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.gitea.status import Status, StatusComment
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.lifecycle import Phase
from prefect_gitea.markdown import line
from prefect_gitea.settings import Settings
from prefect_gitea.tasks import liveness
from prefect_gitea.tasks.journal import TAG
from prefect_gitea.tasks.outage import is_deleted, retry_prefect
from prefect_gitea.tasks.progress import REQUEST
from prefect_gitea.tasks.waiting import READING, is_reading, plan_precedes, read_until
from prefect_gitea.triggers.effects import (
    Acknowledge,
    ControlRun,
    PostNote,
    StartRun,
    WakeRun,
    WithdrawRun,
)
from prefect_gitea.triggers.events import ThreadRef
from prefect_gitea.triggers.rules import pending
from prefect_gitea.triggers.status import (
    DELETED,
    find_status,
    queued,
    restored,
    stopped,
)
from prefect_gitea.triggers.sweep import is_served
from prefect_gitea.triggers.table import FIX_BUILD, REVIEW, TRIAGE


@dataclass
class Dispatcher:
    settings: Settings
    gitea: Gitea
    bot: str
    client: SyncPrefectClient
    deployments: Mapping[str, UUID]
    ui_url: str | None
    since: datetime
    """Nothing said before this counts."""
    scrub: Callable[[str], str]
    say: Callable[[str], None]
    recent_jobs: dict[str, int] = field(default_factory=dict)
    _locks: list[threading.Lock] = field(
        default_factory=lambda: [threading.Lock() for _ in range(64)]
    )
    _creating: threading.Lock = field(default_factory=threading.Lock)
    _counting: threading.Lock = field(default_factory=threading.Lock)

    def dispatch(self, ref: ThreadRef) -> None:
        """Do what is asked and not yet done. Doing it again changes nothing."""
        repo = self.gitea.repo(ref.repo)
        with suppress_status(404):  # It is deleted, or the bot may not see it.
            if not is_served(found := repo.call("repo_get"), self.settings):
                return
            name = found["full_name"]
            own_pulls = repo.each("repo_list_pull_requests", state="open", poster=self.bot)
            for number in [ref.number] if ref.number else [pull["number"] for pull in own_pulls]:
                thread = Thread(repo, number, self.bot, self.settings)
                with self._locks[hash((found["id"], number)) % len(self._locks)]:
                    deleted = self._deleted(thread)
                    self._apply(thread, name)
                    for status in deleted:
                        self._show(thread, status, DELETED)

    def link(self, run: UUID) -> str | None:
        return self.ui_url and f"{self.ui_url.rstrip('/')}/runs/flow-run/{run}"

    def _deleted(self, thread: Thread) -> list[StatusComment]:
        """Return the open status comments whose flow run is gone.

        For this look at the thread each ended with its last edit, so a label set since counts.
        """
        deleted = [status for status in thread.open_statuses if not self._run(status)]
        for status in deleted:
            edited = next(event.updated_at for event in thread.timeline if event.id == status.id)
            thread.statuses[thread.statuses.index(status)] = replace(status, ended=edited)
        return deleted

    def _apply(self, thread: Thread, name: str) -> None:
        for effect in pending(thread, self.since):
            # A copy of the thread is read anew: the run that this concerns may have just started.
            match effect:
                case StartRun(joins=True, comment=int(comment)) if self._defers(thread, comment):
                    thread.react(comment, "eyes")
                case StartRun(resumes=True, comment=int(comment)) if self._has_stopped(thread):
                    self._control(thread.anew(), ControlRun("retry", comment))
                case StartRun() if effect.flow == TRIAGE:
                    self._triage(thread, name, effect)
                case StartRun():
                    self._start(thread, name, effect)
                case ControlRun():
                    self._control(thread.anew(), effect)
                case WakeRun():
                    self._wake(thread, effect)
                case WithdrawRun():
                    self._stop(thread, effect.status, self._run(effect.status), effect.why)
                case Acknowledge():
                    thread.react(effect.comment, "+1")
                case PostNote():
                    comment_once(thread.repo, thread.number, effect.text, effect.name)

    def _defers(self, thread: Thread, comment: int) -> bool:
        """Tell whether to leave a comment to another run, whose end revisits the thread."""
        runs = (self._run(status) for status in thread.anew().open_statuses)
        listening = any(
            run and run.deployment_id != self.deployments[REVIEW.name] and _listens(run)
            for run in runs
        )
        # The reaction is read last, since the run may have given it and ended meanwhile.
        return listening or "+1" in thread.reactions(comment)

    def _has_stopped(self, thread: Thread) -> bool:
        """Tell whether the thread's last run failed or was stopped."""
        runs = (self._run(status) for status in thread.anew().statuses[-1:] if status.ended)
        return any(run and run.deployment_id and _is_retryable(run) for run in runs)

    def _wake(self, thread: Thread, wake: WakeRun) -> None:
        for status in thread.open_statuses:
            run = self._run(status)
            if run and (read := read_until(run)) is not None and wake.comment > read:
                self.client.set_flow_run_state(run.id, Scheduled(name=READING))
                thread.react(wake.comment, "eyes")
                self._show(thread, status, queued(self.bot))

    def _triage(self, thread: Thread, name: str, start: StartRun) -> None:
        """Start a triage, unless the day's are used up. So a flood of issues starts no process."""
        midnight = datetime.combine(datetime.now(UTC), time(), UTC)
        todays = FlowRunFilter.model_validate(
            {
                "deployment_id": {"any_": [self.deployments[TRIAGE.name]]},
                "expected_start_time": {"after_": midnight},
            }
        )
        with self._counting:
            started = retry_prefect(lambda: self.client.count_flow_runs(flow_run_filter=todays))
            if started < self.settings.daily_triages:
                self._start(thread, name, start)
            else:
                self.say(f"{name}#{thread.number}: no more triage today, by --daily-triages.")

    def _start(self, thread: Thread, name: str, start: StartRun) -> None:
        if start.comment:
            thread.react(start.comment, "eyes")
        elif not start.flow.is_quiet:
            with suppress(GiteaError):  # A Gitea may have this reaction switched off.
                thread.repo.call("issue_post_issue_reaction", index=thread.number, content="eyes")
        parameters = {"repo": name, start.flow.number_parameter: thread.number}
        parameters |= {
            k: self.scrub(v) if type(v) is str else v for k, v in start.parameters.items()
        }
        if start.flow == FIX_BUILD:
            parameters["near_job"] = self.recent_jobs.get(name)
        if start.flow.takes_approval and self.settings.approval:
            parameters["approval"] = True
        wanted = DeploymentFlowRunCreate(
            name=queued_name(parameters, self.scrub(_title(thread, start))),
            parameters=parameters,
            idempotency_key=digest(self.gitea.url, thread.issue.id, start.key),
            labels={REQUEST: start.key},
            tags=[TAG],
            # The flow checks its parameters. The server's own check is the slowest step here.
            enforce_parameter_schema=False,
        )
        run = self._create(self.deployments[start.flow.name], wanted)
        if start.flow.is_quiet:
            return
        if run.state and (run.state.is_scheduled() or run.state.is_pending()):
            self._show(thread, StatusComment(start.key, run.id), queued(self.bot))
            self.say(f"{run.name} is queued.")
        elif run.state and (run.state.is_final() or run.state.is_paused()):
            # Its status comment was deleted, and only a run that works posts its own again.
            end = run.state.timestamp if run.state.is_final() else None
            status = restored(run.state.name or "", end)
            if not find_status(thread.repo, thread.number, self.bot, run.id):
                self._show(thread, StatusComment(start.key, run.id), status)

    def _create(self, deployment: UUID, wanted: DeploymentFlowRunCreate) -> FlowRun:
        """Create a flow run. One at a time, since SQLite refuses the second of two at once."""
        body = wanted.model_dump(mode="json", exclude_unset=True)
        where: Any = f"/deployments/{deployment}/create_flow_run"
        with self._creating:
            answer = retry_prefect(lambda: self.client.request("POST", where, json=body))
        return FlowRun.model_validate(answer.json())

    def _control(self, thread: Thread, control: ControlRun) -> None:
        """Stop, approve or retry a run. A reaction records that, so no later run is affected.

        It comes last, so that an order which Prefect did not take is tried again.
        """
        if thread.is_dealt_with(control.comment):
            return
        runs = filter(None, map(self._run, thread.open_statuses))
        if control.order == "approve" and any(is_reading(self.client, run) for run in runs):
            return  # Its next wait brings the thread here again.
        targets = self._targets(thread, control)
        for comment, run in targets:
            if control.order == "stop":
                self._stop(thread, comment, run)
            elif control.order == "approve":
                self.client.resume_flow_run(comment.run)
            else:
                liveness.retry(self.client, comment.run)
                self._show(thread, comment, queued(self.bot))
        said = (each for each in thread.comments if each.id == control.comment)
        # A run may have read it first, or have written it.
        obeyed = control.order == "stop" and any(
            each.author == self.bot or thread.was_busy(each.created_at) for each in said
        )
        content = "+1" if targets or obeyed else "confused"
        thread.repo.call("issue_post_comment_reaction", id=control.comment, content=content)

    def _targets(
        self, thread: Thread, control: ControlRun
    ) -> Sequence[tuple[StatusComment, FlowRun | None]]:
        if control.order == "retry":
            ended = [(c, self._run(c)) for c in thread.statuses if c.ended]
            return [(c, r) for c, r in ended if r and r.deployment_id and _is_retryable(r)][-1:]
        runs = [(c, self._run(c)) for c in thread.open_statuses]
        if control.order == "stop":
            return runs
        paused = [(c, run) for c, run in runs if run and run.state and run.state.is_paused()]
        return [(c, r) for c, r in paused if plan_precedes(self.client, r, control.comment)][-1:]

    def _run(self, comment: StatusComment) -> FlowRun | None:
        try:
            return self.client.read_flow_run(comment.run)
        except ObjectNotFound as error:
            if is_deleted(error):
                return None
            raise

    def _stop(
        self, thread: Thread, comment: StatusComment, run: FlowRun | None, why: str | None = None
    ) -> None:
        phase = run and liveness.cancel(self.client, run.id, why or "A comment stopped it.")
        if phase is not Phase.COMPLETED:
            self._show(thread, comment, stopped(self.bot, why))

    def _show(self, thread: Thread, comment: StatusComment, status: Status) -> None:
        comment.show(thread.repo, thread.number, status, self.link(comment.run))


def queued_name(parameters: Mapping[str, Any], title: str) -> str:
    """Return the name of a flow run that has yet to start, in the form that it gives itself."""
    number = parameters.get("issue") or parameters.get("pr")
    where = f"{str(parameters['repo']).strip()}{f'#{number}' if number else ''}"
    return f"{where}: {line(title.strip().partition(chr(10))[0], 60)}"


def _title(thread: Thread, start: StartRun) -> str:
    if start.flow in (REVIEW, TRIAGE):
        return start.flow.name
    return str((thread.issue.is_pull and start.parameters.get("goal")) or thread.issue.title)


def _listens(run: FlowRun) -> bool:
    """Tell whether it will read the thread again. One that a person has paused may never."""
    if not (state := run.state) or state.is_cancelling():
        return False
    if state.is_paused():
        return read_until(run) is not None
    return not state.is_final() or state.name == "Crashed"


def _is_retryable(run: FlowRun) -> bool:
    return bool(run.state and run.state.is_final() and not run.state.is_completed())
