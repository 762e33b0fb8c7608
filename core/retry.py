"""Waiting out a passing fault of Gitea, git, the model or Prefect."""

import random
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import monotonic
from typing import TypeVar

from prefect_gitea.errors import AgentError, StoppedError
from prefect_gitea.scope import scoped

T = TypeVar("T")
LONGEST_PAUSE = 8
RETRY_SECONDS = 120
"""How long a request's own few retries may take, with no patience behind them."""


@dataclass(frozen=True)
class Patience:
    """How long a run waits for what is away. Outside a run there is none."""

    seconds: float = 0
    stop: threading.Event = field(default_factory=threading.Event)
    say: Callable[[str], None] = lambda _: None

    def active(self) -> AbstractContextManager[None]:
        return scoped(_active, self)

    @staticmethod
    def current() -> "Patience":
        return _active.get(None) or Patience()


_active: ContextVar[Patience] = ContextVar("patience")


class Backoff:
    """The growing pauses between the tries of one request.

    It allows `retries` in any case, and more while the patience lasts.
    """

    def __init__(
        self, retries: int = 0, first_pause: float = 0.2, patience: Patience | None = None
    ) -> None:
        self.tries = 0
        self._retries = retries
        self._pause = first_pause
        self._patience = patience or Patience.current()
        self._began: float | None = None
        self._told = False

    def wait(self, fault: AgentError, patient: bool = True) -> bool:
        """Pause after a failed try. Returns False, at once, if there is to be no other."""
        patience, self._began = self._patience, self._began or monotonic()
        self.tries += 1
        spare = self.tries <= self._retries
        pause = self._pause * random.uniform(0.75, 1)
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        if fault.until:
            asked = (fault.until - datetime.now(UTC)).total_seconds()
            pause = max(asked, 0 if spare else pause)
        limit = max(patience.seconds if patient else 0, RETRY_SECONDS if spare else 0)
        if fault.waited or monotonic() - self._began + pause > limit:
            fault.waited = True
            return False
        if not (spare or self._told):
            self._told = True
            patience.say(f"{fault} Trying again for up to {patience.seconds:,.0f} s.")
        if patience.stop.wait(pause):
            raise StoppedError("The run was stopped.")
        return True


def outlast(act: Callable[[], T], patience: Patience | None = None) -> T:
    """Call `act` until no passing fault stops it. One that writes must first look for its write."""
    backoff = Backoff(patience=patience)
    while True:
        try:
            return act()
        except AgentError as fault:
            if not (fault.passing and backoff.wait(fault)):
                raise
