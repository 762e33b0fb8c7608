"""A trial on the Prefect server: its ledger, the choice of its tasks, and its report."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from prefect_gitea.agent.services import Services
from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, DeniedError
from prefect_gitea.events import Finished
from prefect_gitea.result import Result, RunError
from prefect_gitea.safety.policy import SHELL, Tier
from prefect_gitea.tasks.artifacts import publish
from prefect_gitea.tasks.parts import end_of, in_threads, last_outcome, own_ledger
from prefect_gitea.tasks.steps import Steps
from prefect_gitea.trials.coordinator import Coordinator
from prefect_gitea.trials.hidden_tests import examine
from prefect_gitea.trials.history import past_changes
from prefect_gitea.trials.ledger import Ledger, Outcome, PastChange, Row, Task, Unusable
from prefect_gitea.trials.report import TrialReport, unusable
from prefect_gitea.trials.request import Trial, contestants, counted
from prefect_gitea.workspace.clone import Remote, remote_of


@contextmanager
def open_trial(services: Services, trial: Trial) -> Iterator[Coordinator]:
    """Take the trial up where it stands. A repository and a check make one, whatever the models."""
    remote, models = remote_of(services.gitea, trial.repo), contestants(services, trial)
    services.repo, anew = remote.name, services.settings.fresh
    name = f"trial-{digest(remote.server, remote.id, trial.verify)}"
    with own_ledger(services, name, f"trial: {remote.name}", anew) as storage:
        ledger = Ledger(storage.entries(), storage.write, storage.id)
        storage.join()
        coordinator = Coordinator(services, trial, models, ledger)
        _collect_earlier(coordinator)
        if not coordinator.has_begun:
            if services.policy.permission(SHELL, Tier.DANGEROUS) != "ask":
                services.policy.require(SHELL, Tier.DANGEROUS)
            _confirm(services, f"Run the set-up and the tests of {remote.name}'s past commits?")
            Steps(services).run("find the hidden tests", _begin, coordinator, remote)
            services.step("")
            services.say(coordinator.announcement())
            if not all(row.is_judged for row in coordinator.rows()):
                _confirm(services, "Make these attempts?")
        try:
            yield coordinator
        finally:
            show_report(coordinator)


def show_report(coordinator: Coordinator) -> None:
    publish(coordinator.services, "trial", TrialReport(coordinator).page(chart=True))


def collect_subflow(
    coordinator: Coordinator, key: tuple[int, str], error: AgentError | None
) -> None:
    """Record the end of an attempt in this process. One that did not start may get another turn."""
    outcome = _outcome(coordinator, row := coordinator.ledger.rows[key])
    if outcome or not (error and error.passing and coordinator.try_again(row)):
        coordinator.ended(row, outcome, str(error or "The run was interrupted."))


def conclude(coordinator: Coordinator) -> Result:
    """End the flow with the report, which is raised if an attempt is not judged."""
    coordinator.end()
    if (result := TrialReport(coordinator).result()).errors:
        raise RunError(result)
    coordinator.services.emit(Finished(result))
    return result


def _outcome(coordinator: Coordinator, row: Row) -> Outcome | None:
    return last_outcome(Outcome, coordinator.ledger.id, row.ticket)


def _collect_earlier(coordinator: Coordinator) -> None:
    """Record the attempts that died with an earlier process, or have ended on the work pool."""
    for row in coordinator.running():
        if not row.flow_run:
            coordinator.interrupted(row, _outcome(coordinator, row))
        elif why := end_of(row.flow_run):
            coordinator.ended(row, _outcome(coordinator, row), why)


def _begin(coordinator: Coordinator, remote: Remote) -> None:
    """Choose the tasks. One that an earlier start found is kept, and no model is called."""
    services, trial, ledger = coordinator.services, coordinator.trial, coordinator.ledger
    services.step("Reading the merged pull requests")
    found = past_changes(services, remote, trial.last)
    left_out = [each for each in found if isinstance(each, Unusable)]
    new = [e for e in found if isinstance(e, PastChange) and e.number not in ledger.tasks]
    examining = partial(examine, services, remote, trial.verify)
    with closing(in_threads(services, examining, new, trial.at_once)) as examined:
        for place, change in enumerate(new, 1):
            services.step(f"Finding the hidden tests of #{change.number} ({place} of {len(new)})")
            match next(examined):
                case Task() as task:
                    ledger.append(task)
                case Unusable() as other:
                    left_out.append(other)
    tasks = [e.number for e in found if isinstance(e, PastChange) and e.number in ledger.tasks]
    if not tasks:
        had = f"None of its {counted(len(found), 'merged one')} can be used" if found else ""
        raise AgentError(
            f"{remote.name} has no usable pull request, so no model was called. "
            f"{had or 'None is merged'}. A trial needs one that changed code, and a test that "
            f"fails without that code.\n\n{unusable(left_out)}".strip()
        )
    coordinator.begin(tasks, left_out)


def _confirm(services: Services, question: str) -> None:
    """Ask on a terminal, since the attempts themselves ask nothing."""
    asks = services.frontend.interactive and not services.settings.permission_mode
    if asks and not services.frontend.confirm(question):
        raise DeniedError("The trial was not started.")
