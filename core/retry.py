"""The one retry policy, for passing faults of Gitea, git, the model and Prefect."""

import random
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from time import monotonic
from typing import Self, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from prefect_gitea.errors import AgentError, StoppedError
from prefect_gitea.scope import scoped

T = TypeVar("T")
LONGEST_PAUSE = 8
RETRY_SECONDS = 120
"""How long a request's guaranteed retries may take, whatever the patience."""


@dataclass(eq=False)
class RetryableError(Exception):
    """Asks `RetryPolicy.call` for another attempt."""

    error: AgentError
    """What is raised if there is to be none."""
    retries: int = 0
    """How many retries are guaranteed, even with no patience."""
    first_pause: float = 0.2
    patient: bool = True
    """Whether to go on after those, while the patience lasts."""


@dataclass(frozen=True)
class RetryPolicy:
    """Retries with growing pauses for `patience` seconds. Outside a run there is no patience."""

    patience: float = 0
    stop: threading.Event = field(default_factory=threading.Event)
    announce: Callable[[str], None] = lambda _: None

    @staticmethod
    def current() -> "RetryPolicy":
        return _current.get(None) or RetryPolicy()

    def active(self) -> AbstractContextManager[None]:
        return scoped(_current, self)

    def brief(self) -> Self:
        """Return the policy with only the guaranteed retries, which a stopped run makes too."""
        return replace(self, patience=0, stop=threading.Event())

    def call(self, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it raises no `RetryableError`, or the retries are used up."""
        schedule = _Schedule(self)
        retrying = Retrying(
            retry=retry_if_exception_type(RetryableError),
            wait=schedule.pause,
            stop=schedule.is_over,
            before_sleep=schedule.announce,
            sleep=self._sleep,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except RetryableError as last:
            last.error.waited = True
            raise last.error from None

    def _sleep(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise StoppedError("The run was stopped.")


_current: ContextVar[RetryPolicy] = ContextVar("retry_policy")


def with_retries(action: Callable[[], T]) -> T:
    """Repeat `action` after each passing fault. One that writes must first look for its write."""

    def attempt() -> T:
        try:
            return action()
        except AgentError as error:
            if error.passing:
                raise RetryableError(error) from error
            raise

    return RetryPolicy.current().call(attempt)


class _Schedule:
    """Tenacity's callbacks for one call. Time counts from its first failure, which may be slow."""

    def __init__(self, policy: RetryPolicy) -> None:
        self._policy = policy
        self._first_failure: float | None = None
        self._announced = False

    def pause(self, state: RetryCallState) -> float:
        failure = _failure(state)
        growing = wait_exponential(failure.first_pause, LONGEST_PAUSE)(state)
        pause = growing * random.uniform(0.75, 1)
        if not failure.error.until:
            return pause
        asked = (failure.error.until - datetime.now(UTC)).total_seconds()
        return max(asked, 0 if _is_guaranteed(state) else pause)

    def is_over(self, state: RetryCallState) -> bool:
        failure, self._first_failure = _failure(state), self._first_failure or monotonic()
        patience = self._policy.patience if failure.patient else 0
        limit = max(patience, RETRY_SECONDS if _is_guaranteed(state) else 0)
        elapsed = monotonic() - self._first_failure
        return failure.error.waited or elapsed + state.upcoming_sleep > limit

    def announce(self, state: RetryCallState) -> None:
        if not (self._announced or _is_guaranteed(state)):
            self._announced = True
            error, seconds = _failure(state).error, self._policy.patience
            self._policy.announce(f"{error} Trying again for up to {seconds:,.0f} s.")


def _failure(state: RetryCallState) -> RetryableError:
    failure = state.outcome and state.outcome.exception()
    assert isinstance(failure, RetryableError)
    return failure


def _is_guaranteed(state: RetryCallState) -> bool:
    return state.attempt_number <= _failure(state).retries
