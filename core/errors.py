"""Every error that the agent raises. A message says what happened and what to do.

AgentError                  the work failed (exit status 1)
├── UsageError              a wrong call or set-up (exit status 2)
│   ├── PlanError           a plan that cannot run
│   └── ArgumentError       a tool or action that is unknown, or was given wrong arguments
├── EditError               an edit that cannot be applied
├── RejectedError           the model's work did not hold, so its replies are not served again
├── ServiceError            a server that a command needs beside it cannot start
├── GitError
├── GiteaError              Gitea refused a request, or could not be reached
├── ModelError              the model's endpoint failed
│   └── ContextError        the prompt is longer than the model's context
├── PrefectAwayError        the Prefect server could not be reached
├── DeniedError             the policy or the workspace's boundary forbids it
├── BlockedError            the content guard or redaction stopped a text
├── BudgetError             the run has used its tokens
├── WaitError               the run may not go on before a known time; a served one comes back then
├── RunError                a flow failed; it carries the result, so it lives in `result`
└── StoppedError            the run was interrupted (exit status 130)

Any of them may be `passing`. Such a fault is waited out: see `patience`.
"""

import errno
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import ValidationError


class AgentError(Exception):
    exit_status = 1
    passing = False
    """The cause may go away by itself, as a 502 does and a 401 does not."""
    until: datetime | None = None
    """The time before which another try is in vain, if that is known."""
    waited = False
    """It outlasted the run's patience, so no caller waits for it again."""

    def as_passing(self, passing: bool = True, pause: float | None = None) -> Self:
        """The same error, marked. `pause` is the number of seconds that `Retry-After` asked for."""
        self.passing = passing
        if pause is not None:
            self.until = datetime.now(UTC) + timedelta(seconds=min(pause, 1e9))
        return self

    def caused_by(self, cause: "AgentError") -> Self:
        """The same error, as passing as the one that it puts in other words."""
        self.passing, self.until, self.waited = cause.passing, cause.until, cause.waited
        return self


class UsageError(AgentError):
    exit_status = 2


class PlanError(UsageError):
    pass


class ArgumentError(UsageError):
    pass


class EditError(AgentError):
    pass


class RejectedError(AgentError):
    whole_run = False
    """All of the run's replies are in doubt, and not only those of the step that failed."""


class GitError(AgentError):
    def __init__(self, message: str, silent: bool = False) -> None:
        super().__init__(message)
        self.silent = silent
        """Git gave no cause, as when a search finds nothing."""


class GiteaError(AgentError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ModelError(AgentError):
    pass


class ContextError(ModelError):
    pass


class PrefectAwayError(AgentError):
    passing = True


class DeniedError(AgentError):
    pass


class BlockedError(AgentError):
    pass


class BudgetError(AgentError):
    pass


class ServiceError(AgentError):
    pass


class WaitError(AgentError):
    def __init__(self, message: str, until: datetime | None = None) -> None:
        super().__init__(message)
        self.until = until


class StoppedError(AgentError):
    exit_status = 130


def full_disk(detail: str) -> AgentError:
    """A served run comes back after it. Nothing is repeated on the spot, as it may be half done."""
    error = AgentError(f"The disk is full ({detail}). Free some space; finished work is kept.")
    error.passing = error.waited = True
    return error


def unforeseen(error: Exception) -> AgentError:
    """An error that no code expected, as one of ours."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return full_disk(str(error.strerror))
    return AgentError(f"Unexpected: {error!r}")


def explain(error: ValidationError) -> str:
    """The first few faults as one line. It never repeats a value, which may be a secret."""
    faults = [
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}"
        for fault in error.errors()[:3]
    ]
    return "; ".join(fault.removeprefix(": ") for fault in faults)
