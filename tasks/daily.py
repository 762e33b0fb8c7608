"""The daily token budgets, which all workers on one Prefect server share.

A day's count is the active slots of a global concurrency limit: the one number that the server
adds to atomically, and that is read in one request.
"""

import threading
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import AgentError, WaitError
from prefect_gitea.llm.messages import Usage
from prefect_gitea.retry import with_retries
from prefect_gitea.tasks.events import emit_here
from prefect_gitea.tasks.lease import can_reschedule
from prefect_gitea.tasks.paging import every

PREFIX = "gitea-agent-tokens-"
MOST_SLOTS = 2_100_000_000
"""PostgreSQL keeps the count in 32 bits."""
LONGEST_PAUSE = 30


class DailyBudget:
    """Holds a model call back while the day's tokens are used up. A day is one of UTC."""

    def __init__(self, services: Services) -> None:
        run = (context := FlowRunContext.get()) and context.flow_run
        self._is_deployed = bool(run and can_reschedule(run))
        self._services = services
        self._uncounted: Counter[str] = Counter()
        self._lock = threading.Lock()

    def admit(self) -> None:
        """Return when a call may be made. A run that a worker can start again leaves instead."""
        services, pause = self._services, 0.0
        while wait := with_retries(self._used_up):
            if (services.served and self._is_deployed) or services.settings.ci:
                raise wait
            if not pause:
                services.say(f"{wait} The run waits until then.")
            services.stop.wait(pause := min(2 * pause or 0.5, LONGEST_PAUSE))
            services.raise_if_stopped()

    def spend(self, usage: Usage) -> None:
        """Count a call's tokens. If the server is away, they are counted with the next call's."""
        with self._lock, suppress(httpx.HTTPError, AgentError), get_client(sync_client=True) as api:
            self._uncounted.update(dict.fromkeys(self._budgets(_today()), usage.spent))
            for name, slots in (+self._uncounted).items():
                _count(api, name)
                api.increment_concurrency_slots([name], slots, "concurrency")
                del self._uncounted[name]
            if usage.spent and (wait := self._used_up()):
                emit_here(self._services, "budget.reached", str(wait), once=str(wait))

    def _budgets(self, day: date) -> dict[str, tuple[int, str]]:
        """List each counter that applies, with its limit and whose it is."""
        settings, repo = self._services.settings, self._services.repo
        budgets = {}
        if settings.daily_tokens:
            budgets[f"{PREFIX}{day}"] = settings.daily_tokens, "all runs"
        if settings.daily_repo_tokens and repo:
            name = f"{PREFIX}{day}-{repo.lower().replace('/', ':')}"
            budgets[name] = settings.daily_repo_tokens, repo
        return budgets

    def _used_up(self) -> WaitError | None:
        day = _today()
        until = datetime.combine(day + timedelta(days=1), time(), UTC)
        try:
            with get_client(sync_client=True) as client:
                for name, (limit, whose) in self._budgets(day).items():
                    if _count(client, name) >= limit:
                        return WaitError(
                            f"The daily budget of {limit:,} tokens for {whose} is used up until "
                            f"{until:%Y-%m-%d %H:%M} UTC.",
                            until,
                        )
        except httpx.HTTPError as error:
            refused = isinstance(error, httpx.HTTPStatusError) and error.response.is_client_error
            fault = AgentError(f"Cannot read the daily budget from Prefect: {error}")
            raise fault.as_passing(not refused) from None
        return None


def _today() -> date:
    return datetime.now(UTC).date()


def _count(client: SyncPrefectClient, name: str) -> int:
    """Return a counter's tokens.

    The day's first call makes it, and removes those of earlier days.
    """
    with suppress(ObjectNotFound):
        return client.read_global_concurrency_limit_by_name(name).active_slots
    with suppress(ObjectAlreadyExists):
        new = GlobalConcurrencyLimitCreate(name=name, limit=MOST_SLOTS)
        client.create_global_concurrency_limit(new)
    limits = every(client.read_global_concurrency_limits)
    names = [each.name for each in limits if each.name.startswith(PREFIX)]
    yesterday = f"{PREFIX}{_today() - timedelta(days=1)}"  # A worker's clock may still be there.
    for old in (each for each in names if each < yesterday):
        with suppress(ObjectNotFound):
            client.delete_global_concurrency_limit_by_name(old)
    return 0
