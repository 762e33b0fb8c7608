"""The body of every flow: its services, its lease, and how an error leaves it."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from prefect.exceptions import Abort
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed
from prefect.utilities.urls import url_for

from prefect_gitea.agent.services import USUAL, Services, Terms
from prefect_gitea.blocks.credentials import GiteaCredentials
from prefect_gitea.blocks.llm import LLM
from prefect_gitea.errors import BudgetError, PrefectAwayError, StoppedError
from prefect_gitea.events import ErrorRaised, Finished
from prefect_gitea.frontend import Frontend
from prefect_gitea.llm.meter import Budget
from prefect_gitea.result import Result, RunError
from prefect_gitea.retry import RetryPolicy
from prefect_gitea.runs.pages import cost_page
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Options, Settings
from prefect_gitea.tasks.artifacts import publish
from prefect_gitea.tasks.daily import DailyBudget
from prefect_gitea.tasks.events import emit_here
from prefect_gitea.tasks.expiry import expire
from prefect_gitea.tasks.lease import Lease
from prefect_gitea.tasks.logs import RunLog, WriteLog, prefect_log
from prefect_gitea.tasks.outage import explained, flow_retries
from prefect_gitea.tasks.prompts import prompt_keeper
from prefect_gitea.tasks.states import reason


class FlowServices(Services):
    """The services of a flow run, which answer to its lease and to the day's budgets."""

    def __init__(
        self, settings: Settings, credentials: str, llm: str, terms: Terms, write: WriteLog
    ) -> None:
        frontend, run_id = Frontend.current(), flow_run.id or ""

        def open_log(screen: Screen) -> RunLog:
            def mask(text: str) -> str:
                return frontend.wording.without_paths(screen.mask(text))

            return RunLog(write, mask, prompt_keeper(run_id, lambda: self.lease.journal))

        super().__init__(
            settings,
            frontend,
            load_gitea=partial(GiteaCredentials.resolve, settings, credentials),
            load_model=lambda name: LLM.named(settings, name, llm),
            terms=terms,
            open_log=open_log,
            flow_run_id=run_id,
            flow_run_url=url_for("flow-run", obj_id=run_id),
        )
        self.lease: Lease = Lease(self)
        is_limited = settings.daily_tokens or settings.daily_repo_tokens
        self._daily = [DailyBudget(self)] if is_limited else []

    def fence(self) -> None:
        self.lease.fence()

    @property
    def budgets(self) -> Sequence[Budget]:
        return (self.meter, *self._daily, self.lease)


@contextmanager
def open_services(
    options: Options | None = None,
    credentials: str = "default",
    llm: str = "default",
    terms: Terms = USUAL,
) -> Iterator[Services]:
    """Open the flow's services. Any failure inside leaves as a RunError, without secrets."""
    settings = Settings.current().overlaid(options)
    with prefect_log(quiet=Frontend.current().served and not settings.verbose) as write:
        services = FlowServices(settings, credentials, llm, terms, write)
        with flow_retries(settings.patience), _concluding(services, services.lease):
            yield services


@contextmanager
def _concluding(services: Services, lease: Lease) -> Iterator[None]:
    try:
        policy = replace(
            RetryPolicy.current(),
            patience=services.settings.patience,
            stop=services.stop,
            announce=services.say,
        )
        with policy.active(), lease.held(), closing(services):
            expire(services)
            yield
    except RunError as failed:
        services.emit(Finished(failed.result))
        _report_failure(services, failed.result)
        raise
    except Exception as raised:
        if (error := explained(raised)) is not raised and not error.passing:
            services.emit(ErrorRaised(traceback.format_exc()))
        result = services.result([str(error)])
        services.emit(Finished(result))
        if isinstance(error, StoppedError):
            lease.end_as(Cancelled())
        else:
            _report_failure(services, result)
        if isinstance(error, PrefectAwayError):  # Prefect's engine would try for minutes more.
            lease.end_as(Failed(message=reason(result)))
        if isinstance(error, BudgetError):
            emit_here(services, "budget.reached", reason(result))
        failure = RunError(result, error.exit_status)
        raise failure.with_traceback(raised.__traceback__) from None
    except Abort:  # The status comment is another process's now.
        raise
    except BaseException:
        services.stop.set()
        services.emit(Finished(services.result(["The run was interrupted."])))
        raise
    finally:
        if not (services.draft.repos or services.draft.trials):  # Their tables have the cost.
            publish(services, "cost", cost_page(services.result()))
        if url := services.draft.pull_request_url:
            publish(services, "pull-request", f"[{url}]({url})")


def _report_failure(services: Services, result: Result) -> None:
    why = "\n\n".join([*result.errors, result.text])
    services.emit(ErrorRaised(f"The run failed.\n{why}"))
    emit_here(services, "run.failed", reason(result))
