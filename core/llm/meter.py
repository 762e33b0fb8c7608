"""Counting a run's tokens, and stopping at its limit."""

import threading
from typing import Protocol

from prefect_gitea.errors import BudgetError
from prefect_gitea.frontend import wording
from prefect_gitea.llm.messages import Usage

DEFAULT_LIMIT = 10_000_000


class StuckError(BudgetError):
    """The model gets no further, and another might."""

    def __init__(self, message: str, why: str) -> None:
        super().__init__(message)
        self.why = why
        """What the model did, such as "repeated itself"."""


class Budget(Protocol):
    """Is asked before each model call, and told of it afterwards."""

    def admit(self) -> None:
        """Raise unless another call may be made."""

    def spend(self, usage: Usage) -> None:
        """Count a call that was just made."""


class Meter:
    def __init__(self, limit: int | None = None, already: Usage | None = None) -> None:
        self.limit = DEFAULT_LIMIT if limit is None else limit
        self.total = already or Usage()
        self.share: float | None = None
        """The part of the limit after which another model is to go on."""
        self._lock = threading.Lock()

    def spend(self, usage: Usage) -> None:
        with self._lock:
            self.total += usage

    def check(self) -> None:
        if self.total.spent >= self.limit:
            raise BudgetError(
                f"The run has used {self.total.spent:,} tokens, and its limit is {self.limit:,}. "
                f"Raise {wording().setting('max_tokens_total')} to go on."
            )

    def admit(self) -> None:
        self.check()
        if self.share and self.total.spent >= self.share * self.limit:
            why = "used its share of the tokens"
            raise StuckError(f"The model has {why}.", why)
