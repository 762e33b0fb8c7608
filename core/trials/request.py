"""What a trial is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass

from prefect_gitea.agent.services import Services
from prefect_gitea.digest import digest
from prefect_gitea.errors import UsageError

MOST_PULLS = 200
MOST_MODELS = 10


@dataclass(frozen=True)
class Trial:
    repo: str
    last: int = 20
    models: str | Sequence[str] = ()
    verify: str | None = None
    at_once: int = 4

    def __post_init__(self) -> None:
        if not 1 <= self.last <= MOST_PULLS:
            raise UsageError(f"--last must be from 1 to {MOST_PULLS}.")
        if self.at_once < 1:
            raise UsageError("--at-once must be 1 or more.")
        if self.models and not self.names:
            raise UsageError("--models names no model. Write it as in 'small,large'.")
        if len(self.names) > MOST_MODELS:
            raise UsageError(f"--models takes at most {MOST_MODELS} names.")

    @property
    def names(self) -> list[str]:
        lists = [self.models] if isinstance(self.models, str) else self.models
        names = (name.strip() for each in lists for name in each.split(","))
        return list(dict.fromkeys(filter(None, names)))


@dataclass(frozen=True)
class Contestant:
    given: str | None
    """An LLM block, or else a model at the configured endpoint. None is the configured model."""
    model: str
    """The endpoint's name for it."""

    @property
    def name(self) -> str:
        return self.given or self.model

    @property
    def key(self) -> str:
        """Names its attempts. A block that is given another model makes new ones."""
        return digest(self.name, self.model)


def contestants(services: Services, trial: Trial) -> list[Contestant]:
    """Look the models up, so that a wrong name is said before any work."""
    names: Sequence[str | None] = trial.names or [None]
    return [Contestant(name, services.model(name).name) for name in names]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
