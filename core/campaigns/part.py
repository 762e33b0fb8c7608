"""One repository's part in a campaign: what its run is told, and what it reports back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel, ConfigDict

from prefect_gitea.agent.services import Services, Terms
from prefect_gitea.campaigns.ledger import Bill, Example
from prefect_gitea.errors import AgentError, BudgetError, StoppedError
from prefect_gitea.gitea.catalogue import catalogue
from prefect_gitea.journal import Entry
from prefect_gitea.llm.budget import clip_bytes, clip_tokens
from prefect_gitea.result import Result
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.delivery import deliver, finish
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.plan.graph import CommandNode, Plan
from prefect_gitea.runs.plans import Reason
from prefect_gitea.settings import Settings
from prefect_gitea.verify.failure import Failure
from prefect_gitea.verify.verdict import Verdict

EXAMPLE_TOKENS = 3000
DIFF_BYTES = 100_000
NOTE_BYTES = 2000


class Part(BaseModel):
    """A run's part in a campaign. The campaign fills this in."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    ledger: str
    ticket: str
    work: str
    repo_id: int
    branch: str
    plan: Plan | None = None
    is_trial: bool = False
    """The plan is another repository's, and may not fit."""
    leads: bool = False
    """It has no example, and becomes one."""
    hint: str = ""
    pull_request: int | None = None
    token_limit: int | None = None
    dry_run: bool = False

    @property
    def terms(self) -> Terms:
        return Terms(self._narrow)

    def _narrow(self, settings: Settings) -> Settings:
        own: dict[str, object] = {"git_branch": self.branch, "session": None}
        if self.token_limit is not None:
            own["max_tokens_total"] = self.token_limit
        if self.is_trial:  # A second attempt would ask the model.
            own["attempts"] = 1
        if self.dry_run:
            writes = (action.name for action in catalogue().values() if not action.reads)
            own["deny"] = (*settings.deny, *writes)
        return settings.model_copy(update=own)

    def within(self, job: Job) -> Job:
        job = replace(job, plan=self.plan, hint=self.hint, occasion=self.work, dry_run=self.dry_run)
        if self.pull_request:
            return replace(job, goal=None, pull_request=self.pull_request, merge_base=True)
        return job


class Outcome(Entry):
    """How far a part has come."""

    status: Literal["begun", "done", "previewed", "misfit", "cut off", "failed"] = "begun"
    flow_run: str = ""
    note: str = ""
    bill: Bill = Bill()
    verified: bool | None = None
    example: Example | None = None
    diff: str = ""


@dataclass
class Reporter:
    """Ends a part's run, and tells the campaign through `post`."""

    services: Services
    part: Part
    post: Callable[[Outcome], None]
    outcome: Outcome

    def on_verified(self, run: Run, verdict: Verdict, publish: Callable[[str], None]) -> Result:
        """Deliver the change, or in a dry run only show it."""
        diff = _diff(run)
        example = _example(run, self.part, diff, verdict) if diff and self.part.leads else None
        self.note(verified=verdict.verified if diff else None, example=example)
        if not self.part.dry_run:
            self.tell()  # Once the pull request is there, the run is not started again.
            result = deliver(run, verdict, publish)
            self.note(verified=result.verified if diff else None)  # A push may have changed it.
            return result
        self.note(status="previewed" if diff else "done", diff=clip_bytes(diff, DIFF_BYTES))
        said = "Dry run: nothing was pushed." if diff else "Nothing would change."
        return finish(self.services, run.journal, said)

    def judge_trial(
        self, run: Run, ending: Verdict | Reason, publish: Callable[[str], None]
    ) -> Result:
        """Deliver what another repository's commands did, if that counts here."""
        if not isinstance(ending, Verdict):
            why = ending.what if isinstance(ending, Failure) else "A person wants a change"
        elif not _diff(run):
            why = "They change nothing"
        elif not ending.passes and any(not row.spec.left_to_ci for row in ending.rows):
            why = "The check does not pass"
        else:
            return self.on_verified(run, ending, publish)
        self.note(status="misfit")
        said = f"The first repository's commands do not fit here. {why.removesuffix('.')}."
        return finish(self.services, run.journal, said)

    def note(self, **facts: object) -> None:
        self.outcome = self.outcome.model_copy(update=facts)

    def tell(self) -> None:
        self.note(bill=Bill(usage=self.services.meter.total, cost=self.services.result().cost))
        self.post(self.outcome)


@contextmanager
def reporting(
    services: Services, part: Part, post: Callable[[Outcome], None]
) -> Iterator[Reporter]:
    """Report how the run inside ends, whichever way that is."""
    reporter = Reporter(services, part, post, Outcome(flow_run=services.flow_run_id))
    try:
        yield reporter
        if reporter.outcome.status == "begun":
            reporter.note(status="done", note=clip_bytes(services.draft.text, NOTE_BYTES))
    except StoppedError:
        raise
    except AgentError as error:
        # A daily budget raises the same error, and a larger share would not help there.
        at_limit = part.token_limit is not None and services.meter.total.spent >= part.token_limit
        status = "cut off" if at_limit and isinstance(error, BudgetError) else "failed"
        reporter.note(status=status, note=clip_bytes(str(error), NOTE_BYTES))
        raise
    finally:
        reporter.tell()


def _diff(run: Run) -> str:
    change = run.workspace.net_change(run.journal.patches())
    return run.workspace.snapshot.diff(change, "--patch") if change else ""


def _example(run: Run, part: Part, diff: str, verdict: Verdict) -> Example:
    journal, planned = run.journal, run.journal.planned
    plan, commands = planned.plan, None
    if all(isinstance(node, CommandNode) for node in plan.nodes):
        worked = ((node, journal.endings(planned.key(node))[-1].command) for node in plan.nodes)
        nodes = tuple(node.model_copy(update={"command": command}) for node, command in worked)
        # In the other repositories it is a given plan's check, which counts without question.
        idle = any(row.spec.command == plan.verify and not row.counts for row in verdict.rows)
        check = None if idle else plan.verify
        commands = Plan(title=plan.title, verify=check, nodes=nodes)
    return Example(
        repo=part.repo_id,
        summary=clip_tokens(plan.summary or plan.title or "", EXAMPLE_TOKENS // 5),
        diff=clip_tokens(diff, EXAMPLE_TOKENS),
        commands=commands,
    )
