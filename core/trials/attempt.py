"""One model's attempt at a past change: an ordinary run, which is judged and not delivered."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from prefect_gitea.agent.services import Services, Terms
from prefect_gitea.digest import digest
from prefect_gitea.errors import (
    AgentError,
    BlockedError,
    BudgetError,
    ContextError,
    DeniedError,
    EditError,
    PlanError,
    RejectedError,
)
from prefect_gitea.markdown import line
from prefect_gitea.result import Result, RunError
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.delivery import finish
from prefect_gitea.runs.entries import RunOpened
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.report import Report
from prefect_gitea.runs.targets import Commits, Delivery
from prefect_gitea.runs.workflow import Steps, work
from prefect_gitea.settings import Settings
from prefect_gitea.trials.hidden_tests import BRANCH, judge
from prefect_gitea.trials.history import clone_for, sealed
from prefect_gitea.trials.ledger import Outcome, PastChange, Task
from prefect_gitea.verify.verdict import Verdict
from prefect_gitea.workspace.clone import remote_of
from prefect_gitea.workspace.patch import Limits
from prefect_gitea.workspace.store import remove
from prefect_gitea.workspace.workspace import Workspace

NOTE_CHARACTERS = 300
_FAULTS_OF_THE_MODEL = (
    RunError,
    RejectedError,
    PlanError,
    EditError,
    DeniedError,
    BlockedError,
    ContextError,
    BudgetError,
)
"""It gave up, broke a rule, or ran out of steps or context. Other errors say nothing of it."""


class Attempt(BaseModel):
    """A run's part in a trial. The trial fills this in."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    ledger: str
    ticket: str
    number: int
    model: str | None
    contestant: str
    token_limit: int

    @property
    def terms(self) -> Terms:
        return Terms(self._narrow, self.model, own_tools=False)

    def _narrow(self, settings: Settings) -> Settings:
        return sealed(settings).model_copy(update={"max_tokens_total": self.token_limit})

    @property
    def identity(self) -> str:
        """What makes two starts the same attempt."""
        return digest("attempt", self.ledger, self.number, self.contestant)


class InPast:
    """A clone that ends at the commit before a past change. Implements `runs.targets.Target`."""

    def __init__(
        self, services: Services, repo: str, verify: str | None, change: PastChange, state: Path
    ) -> None:
        self.clone = clone_for(services, remote_of(services.gitea, repo), change, state)
        self.root = self.clone.root
        self._verify = verify
        self._commit = change.before
        self._state = state

    def repo(self) -> None:
        """Name no repository, so that the run has no tool or node that reaches Gitea."""

    def open(self, opened: RunOpened, resumed: bool) -> RunOpened:
        for left in list(self._state.iterdir()):  # An earlier process may have begun to judge.
            remove(left)
        self.clone.make(until=self._commit)
        self.clone.check_out(BRANCH, self._commit)
        return opened.model_copy(update={"commit": self._commit, "base_commit": self._commit})

    def workspace(
        self, opened: RunOpened, limits: Limits, resumed: bool
    ) -> AbstractContextManager[Workspace]:
        return self.clone.open(self._commit, not resumed, limits, self._verify)

    def offer_work(self) -> str:
        return ""

    def deliver(self, report: Report, commits: Commits, recheck: Callable[[], Report]) -> Delivery:
        raise AgentError("An attempt of a trial is never delivered.")


@dataclass
class Contest:
    """Takes an attempt's run to its end, and tells the trial through `post`."""

    services: Services
    repo: str
    verify: str | None
    attempt: Attempt
    task: Task
    post: Callable[[Outcome], None]
    seconds: float = 0
    """How long the model's work took, without the set-up and the hidden tests."""
    is_judged: bool = False

    @property
    def job(self) -> Job:
        return Job(self.task.change.goal, verify=self.verify, dry_run=True)

    @property
    def asked(self) -> RunOpened:
        change, model = self.task.change, self.services.model().name
        self.services.screen.check(change.goal, "the goal")
        title = f"#{change.number} by {self.attempt.model or model}"
        return RunOpened(goal=change.goal, title=title, folder=self.repo, verify=self.verify)

    def target(self, state: Path) -> InPast:
        return InPast(self.services, self.repo, self.verify, self.task.change, state)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Report an error that ends the run inside."""
        self.services.repo = self.repo
        try:
            yield
        except AgentError as error:
            if not self.is_judged:
                self._tell("cut off" if self._is_cut_off(error) else "error", str(error))
            raise

    def work(self, steps: Steps, run: Run) -> Result:
        began, failure = time.monotonic(), run.workspace.setup_failure
        if failure and not (self.task.setup_failed or run.journal.patches()):
            raise AgentError(f"The set-up failed this time: {failure.output.strip()[-200:]}")

        def on_verified(run: Run, verdict: Verdict, publish: Callable[[str], None]) -> Result:
            self.seconds = time.monotonic() - began
            if not (change := run.workspace.net_change(run.journal.patches())):
                return self._end(run, "unsolved", "It changed nothing.")
            assert isinstance(run.target, InPast)
            self.services.step("Running the hidden tests")
            why = judge(run.target.clone, run.workspace, self.task, [c.path for c in change])
            return self._end(run, "wrong" if why else "solved", why or "")

        try:
            result = work(steps, run, on_verified)
        except AgentError as error:
            self.seconds = self.seconds or time.monotonic() - began
            if error.passing or self._is_cut_off(error):
                raise
            if not isinstance(error, _FAULTS_OF_THE_MODEL):
                raise
            return self._end(run, "unsolved", str(error))
        if not self.is_judged:  # It has only answered, which has ended the journal.
            self.seconds = time.monotonic() - began
            self._tell("unsolved", f"It changed nothing, and said: {result.text}")
        return result

    def _is_cut_off(self, error: AgentError) -> bool:
        at_limit = self.services.meter.total.spent >= self.attempt.token_limit
        return at_limit and isinstance(error, BudgetError)

    def _end(self, run: Run, status: Literal["solved", "wrong", "unsolved"], note: str) -> Result:
        """Tell the trial first, since a journal that has ended is not found again."""
        self._tell(status, note)
        self.is_judged = True
        text = "Solved." if status == "solved" else f"Not solved. {note}"
        return finish(self.services, run.journal, text)

    def _tell(
        self, status: Literal["solved", "wrong", "unsolved", "cut off", "error"], note: str
    ) -> None:
        note, usage = line(self.services.worded(note), NOTE_CHARACTERS), self.services.meter.total
        self.post(Outcome(status=status, note=note, usage=usage, seconds=self.seconds))
