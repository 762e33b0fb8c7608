"""Coordinating a campaign: its ledger is kept in step with Gitea and with its runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from prefect_gitea.agent.services import Services
from prefect_gitea.campaigns.ledger import Bill, Ledger, Row, Start
from prefect_gitea.campaigns.part import Outcome, Part
from prefect_gitea.campaigns.request import Campaign
from prefect_gitea.campaigns.scheduler import Assignment, Order, Scheduler
from prefect_gitea.campaigns.selection import Repository, skip_reason
from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, GiteaError, StoppedError, UsageError
from prefect_gitea.frontend import wording
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.llm.prompts import render
from prefect_gitea.runs.plan.graph import GiteaNode, Plan

RETRIES = 2
"""How often a campaign tries a repository again by itself."""


def refreshed_row(repo: Gitea, campaign: Campaign, base: str, row: Row, began: datetime) -> Row:
    """Update the row from Gitea. A pull request that may conflict makes it wait for a run."""
    round, pull = row.round, _find_pull(repo, base, campaign.branch(row.round), row.pull_request)
    while campaign.recurring and pull and pull["merged"] and _merged_at(pull) < began:
        pull = _find_pull(repo, base, campaign.branch(round := round + 1))
    facts: dict[str, Any] = {"round": round, "pull_request": pull["number"] if pull else None}
    if pull and pull["state"] != "open":
        facts |= {"status": "merged" if pull["merged"] else "closed", "note": ""}
        facts["build"] = "" if row.build == "pending" else row.build
    elif pull:
        head, tip = pull["head"]["sha"], pull["base"]["sha"]
        # Gitea also calls a draft unmergeable, and one that it is still checking. A run can tell.
        sound = pull["mergeable"] or pull["merge_base"] == tip or campaign.dry_run
        if sound or f"{head} {tip}" == row.tips_merged:
            facts |= {"status": "open", "note": ""}
        else:
            status = "failed" if row.status == "failed" and row.pull_request else "waiting"
            facts |= {"status": status, "tips": f"{head} {tip}"}
        facts["build"] = _build_state(repo, head)
    return row.model_copy(update=facts)


def _find_pull(repo: Gitea, base: str, head: str, number: int | None = None) -> Any:
    """Find the branch's pull request, which Gitea does even after the branch is deleted."""
    with suppress_status(404):
        if number:
            return repo.call("repo_get_pull_request", index=number)
        return repo.call("repo_get_pull_request_by_base_head", base=base, head=head)
    return None


def _merged_at(pull: Any) -> datetime:
    return datetime.fromisoformat(pull["merged_at"])


def _build_state(repo: Gitea, commit: str) -> str:
    with suppress_status(403, 404):
        combined = repo.whole("repo_get_combined_status_by_ref", ref=commit)
        return str(combined["state"]) if combined and combined["statuses"] else ""
    return ""


@dataclass(frozen=True)
class Coordinator:
    services: Services
    campaign: Campaign
    order: Order
    ledger: Ledger
    began: datetime
    returning: bool = False
    """This flow run has had the campaign before."""

    @property
    def scheduler(self) -> Scheduler:
        limit = self.services.settings.max_tokens_total
        return Scheduler(self.campaign, self.order, self.ledger, limit)

    def with_status(self, status: str) -> list[Repository]:
        return [each for each in self.order if self.ledger.row(each.id).status == status]

    def begin(self) -> None:
        """Start the campaign anew: what failed or was skipped gets another chance."""
        for each in (*self.with_status("failed"), *self.with_status("skipped")):
            self.ledger.update(each.id, status="waiting", note="", retries=0)
        self.refresh(list(self.order))
        self.ledger.append(Start(flow_run=self.services.flow_run_id, served=self.services.served))

    def end(self) -> None:
        self.ledger.append(
            Start(flow_run=self.services.flow_run_id, served=self.services.served, ended=True)
        )

    def is_superseded(self) -> bool:
        """Tell whether another served flow run took the campaign over while this one waited."""
        me, starts = self.services.flow_run_id, self.ledger.starts
        latest = next((start for start in reversed(starts.values()) if start.served), None)
        was_waiting = not starts[me].ended if me in starts else self.returning
        return was_waiting and latest is not None and latest.flow_run != me

    def resume(self) -> None:
        """Continue after a wait: see what was merged, and try a failure once more."""
        start = self.ledger.starts.get(self.services.flow_run_id)
        if not start or start.ended:
            self.begin()
            return
        for each in self.with_status("failed"):
            self.try_again(each)
        rows = self.ledger.rows
        self.refresh(
            [each for each in self.order if each.id not in rows or rows[each.id].pull_request]
        )

    def try_again(self, repository: Repository) -> bool:
        """Queue it again, as when a busy server did not start its run. False after `RETRIES`."""
        if (retries := self.ledger.row(repository.id).retries) >= RETRIES:
            return False
        again = {"status": "waiting", "note": "", "allowance": 0, "retries": retries + 1}
        self.ledger.update(repository.id, **again)
        return True

    def has_open_work(self) -> bool:
        """Tell whether a later refresh may find something to do."""
        rows = [self.ledger.row(each.id) for each in self.order]
        return not self.campaign.dry_run and any(
            row.is_open or (row.status == "failed" and row.retries < RETRIES) for row in rows
        )

    def refresh(self, repositories: list[Repository]) -> None:
        for each in repositories:
            self.services.raise_if_stopped()
            if self.ledger.row(each.id).status not in ("running", "merged"):
                with self._isolating_errors(each):
                    self.ledger.update(each.id, **vars(self._refreshed(each)))

    def untested(self) -> list[Repository]:
        """List the repositories that `--only-if` has yet to judge."""
        rows = ((each, self.ledger.row(each.id)) for each in self.with_status("waiting"))
        command = self.campaign.only_if
        return [
            e for e, row in rows if command and row.admitted_by != command and not row.pull_request
        ]

    def test_condition(self, repository: Repository) -> dict[str, Any]:
        """Run `--only-if`, from any thread. Returns what changes in the repository's row."""
        command = self.campaign.only_if
        assert command
        try:
            why = skip_reason(self.services, repository.name, self._base(repository), command)
        except StoppedError:
            raise
        except AgentError as error:
            return {"status": "failed", "note": str(error)}
        return {"status": "skipped", "note": why} if why else {"admitted_by": command}

    def start_next(self) -> Iterator[tuple[Repository, Part]]:
        """Yield the parts to start now, and record each as running."""
        while assignments := self.scheduler.next():
            for assignment in assignments:
                part = None
                with self._isolating_errors(assignment.repository):
                    part = self._start(assignment)
                if part:
                    yield assignment.repository, part

    def ended(self, repository: Repository, outcome: Outcome | None, why: str) -> None:
        """Record the end of a flow run. `why` is the failure, if the run itself did not say."""
        row, outcome = self.ledger.row(repository.id), outcome or Outcome()
        ending: dict[str, Any]
        match outcome.status:
            case "done":
                ending = {"status": "unchanged", "note": outcome.note, "tips_merged": row.tips}
            case "previewed":
                ending = {"status": "previewed", "diff": outcome.diff}
            case "misfit":
                ending = {"status": "waiting", "investigates": True}
            case "cut off" if row.allowance:  # Others may have left some of their share.
                ending = {"status": "waiting"}
            case "cut off":
                ending = {"status": "failed", "note": self._out_of_tokens()}
            case "failed" | "begun":
                ending = {"status": "failed", "note": outcome.note or why, "commit": None}
                ending["failures"] = row.failures + 1
        self._record_end(repository, outcome, ending | {"ended": row.ended + 1})

    def interrupted(self, repository: Repository, outcome: Outcome | None) -> None:
        """Record that a run's process is gone. Unless it got to its end, it is resumed."""
        if outcome and outcome.status not in ("begun", "failed"):
            self.ended(repository, outcome, "")
        else:
            self._record_end(repository, outcome or Outcome(), {"status": "waiting"})

    def _record_end(self, repository: Repository, outcome: Outcome, ending: dict[str, Any]) -> None:
        before = self.ledger.row(repository.id)
        bills = dict(before.bills)
        if outcome.bill.usage.spent > bills.get(before.work, Bill()).usage.spent:
            bills[before.work] = outcome.bill
        row = before.model_copy(update=ending | {"bills": bills, "allowance": 0, "flow_run": None})
        try:
            seen = self._refreshed(repository, row)
        except GiteaError as error:
            if error.passing:
                raise
            self.ledger.append(row.model_copy(update={"status": "failed", "note": str(error)}))
            return
        if seen.is_open and (outcome.status == "done" or not before.pull_request):
            # Gitea is still checking what was just pushed.
            seen = seen.model_copy(update={"status": "open", "note": ""})
        if seen.pull_request or seen.status == "previewed":
            if outcome.verified is not None:
                seen = seen.model_copy(update={"verified": outcome.verified})
            if outcome.example:
                self.ledger.append(outcome.example)
        self.ledger.append(seen)

    def _start(self, assignment: Assignment) -> Part:
        campaign, repository = self.campaign, assignment.repository
        row = self.ledger.row(repository.id)
        if assignment.tokens == 0 and assignment.task == "solve" and not campaign.plan:
            raise AgentError(self._out_of_tokens())
        # A failed run is resumed, unless the base branch has moved, which may have mended it.
        commit = row.tips if assignment.task == "update" else row.commit or self._tip(repository)
        work = digest(self.ledger.id, assignment.task, commit, row.round, campaign.text)
        row = self.ledger.update(
            repository.id,
            status="running",
            note="",
            commit=None if assignment.task == "update" else commit,
            work=work,
            allowance=assignment.tokens or 0,
            investigates=row.investigates or assignment.task == "solve",
        )
        spent, asks = row.bills.get(work, Bill()).usage.spent, assignment.task == "solve"
        plan, hint = self._plan(assignment), ""
        if asks and not plan:
            example = assignment.example
            source = next((e.name for e in self.order if example and e.id == example.repo), "")
            hint = render("campaigns/hint", example=example, source=source)
        return Part(
            ledger=self.ledger.id,
            ticket=row.ticket,
            work=work,
            repo_id=repository.id,
            branch=campaign.branch(row.round),
            plan=plan,
            is_trial=assignment.task == "try",
            leads=asks and not plan and not assignment.example,
            hint=hint,
            pull_request=row.pull_request,
            token_limit=None if assignment.tokens is None else spent + assignment.tokens,
            dry_run=campaign.dry_run,
        )

    def _plan(self, assignment: Assignment) -> Plan | None:
        if assignment.task == "try" and assignment.example:
            return assignment.example.commands
        plan = self.campaign.plan if assignment.task == "solve" else None
        return _without_actions(plan) if plan and self.campaign.dry_run else plan

    def _refreshed(self, repository: Repository, row: Row | None = None) -> Row:
        repo, row = self.services.gitea.repo(repository.name), row or self.ledger.row(repository.id)
        return refreshed_row(repo, self.campaign, self._base(repository), row, self.began)

    def _base(self, repository: Repository) -> str:
        return self.campaign.base or repository.default_branch

    def _tip(self, repository: Repository) -> str:
        base = self._base(repository)
        with suppress_status(404):
            found = self.services.gitea.repo(repository.name).call("repo_get_branch", branch=base)
            return str(found["commit"]["id"])
        raise UsageError(f"{repository.name} has no branch {base}.")

    def _out_of_tokens(self) -> str:
        limit = self.services.settings.max_tokens_total
        return (
            f"The campaign has used its {limit or 0:,} tokens. "
            f"Raise {wording().setting('max_tokens_total')} to go on."
        )

    @contextmanager
    def _isolating_errors(self, repository: Repository) -> Iterator[None]:
        """Make an error fail only this repository. A passing fault or a stop is raised."""
        try:
            yield
        except AgentError as error:
            if error.passing or isinstance(error, StoppedError):
                raise
            self.ledger.update(repository.id, status="failed", note=str(error))


def _without_actions(plan: Plan) -> Plan:
    """Return the plan for a dry run, in which nothing is done on Gitea."""
    actions = {node.id for node in plan.nodes if isinstance(node, GiteaNode)}
    parents = plan.parents()

    def kept_parents(name: str) -> set[str]:
        return {k for p in parents[name] for k in (kept_parents(p) if p in actions else {p})}

    nodes = tuple(
        node.model_copy(update={"depends_on": tuple(sorted(kept_parents(node.id)))})
        for node in plan.nodes
        if node.id not in actions
    )
    return plan.model_copy(update={"nodes": nodes})
