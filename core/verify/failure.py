"""A failed command or check, in the form in which it goes back to the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from prefect_gitea.errors import RejectedError
from prefect_gitea.result import CheckResult
from prefect_gitea.workspace.codemap.failure import summarize_failure
from prefect_gitea.workspace.sandbox.shell import Outcome

JOINED_TOKENS = 1100
"""What the outputs of several failures share, so that a prompt has room for each."""


@dataclass(frozen=True)
class Failure:
    what: str
    output: str = ""
    tried: str = ""
    """The command or the diff of the attempt."""
    commands: tuple[str, ...] = ()
    """The commands that failed."""

    @classmethod
    def of(cls, role: str, outcome: Outcome) -> Self:
        how = "timed out" if outcome.timed_out else f"failed with exit status {outcome.exit_code}"
        return cls(f"{role} `{outcome.command}` {how}", outcome.output, commands=(outcome.command,))

    @classmethod
    def joined(cls, failures: "Sequence[Failure]") -> "Failure":
        if len(failures) == 1:
            return failures[0]
        outputs = (each.within(JOINED_TOKENS // len(failures)).output for each in failures)
        return cls(
            ".\n".join(each.what for each in failures),
            "\n\n".join(filter(None, outputs)),
            commands=tuple(command for each in failures for command in each.commands),
        )

    def within(self, tokens: int) -> Self:
        tried = self.tried if len(self.tried) <= tokens * 3 else f"{self.tried[: tokens * 3]}…"
        return replace(self, output=summarize_failure(self.output, tokens), tried=tried)

    def __str__(self) -> str:
        return (
            f"{self.what}:\n{summarize_failure(self.output, 400)}"
            if self.output.strip()
            else self.what
        )


class AttemptError(RejectedError):
    """An attempt failed in a way that another might mend."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure))
        self.failure = failure


class CheckError(AttemptError):
    """The final tree failed a check."""

    whole_run = True

    def __init__(self, failure: Failure, checks: Sequence[CheckResult] = ()) -> None:
        super().__init__(failure)
        self.checks = checks
