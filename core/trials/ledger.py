"""What a trial remembers from start to start, so that no attempt is paid for twice."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from prefect_gitea.journal import Entry, Log
from prefect_gitea.llm.messages import Usage
from prefect_gitea.option_types import Rules
from prefect_gitea.verify.results import Results
from prefect_gitea.workspace.recipe import CheckSpec


class PastChange(BaseModel):
    """A merged pull request that changed both code and tests."""

    model_config = ConfigDict(frozen=True)

    number: int
    title: str
    goal: str
    before: str
    """The commit that its author started from."""
    after: str
    rules: Rules = Rules()
    """Today's `.gitea/agent.toml`, for the keys that the one of that time does not have."""


class Task(Entry):
    """A past change with the tests that tell whether an attempt does the same."""

    kind: Literal["task"] = "task"
    change: PastChange
    check: CheckSpec
    """Runs the real change's tests."""
    hidden: tuple[str, ...]
    """What fails before the real change, and passes after it."""
    expected: Results
    """How the check ends with the real change."""
    setup_failed: bool = False
    """Its tests ran although the detected set-up failed."""


class Unusable(BaseModel):
    model_config = ConfigDict(frozen=True)

    number: int
    reason: str


class Start(Entry):
    """A flow run has chosen its pull requests, or is done with them."""

    kind: Literal["start"] = "start"
    flow_run: str
    tasks: tuple[int, ...]
    unusable: tuple[Unusable, ...]
    ended: bool = False


class Outcome(Entry):
    """How one flow run of an attempt ended."""

    status: Literal["solved", "wrong", "unsolved", "cut off", "error"]
    """A `wrong` change would have become a pull request. The last two say nothing of the model."""
    note: str = ""
    usage: Usage = Usage()
    """Of the whole attempt, however often it was resumed."""
    seconds: float = 0


class Row(Entry):
    """Where one model's attempt at one pull request stands."""

    kind: Literal["row"] = "row"
    number: int
    model: str
    """A contestant's key."""
    status: Literal["waiting", "running", "solved", "wrong", "unsolved", "error"] = "waiting"
    note: str = ""
    ended: int = 0
    """How many of its flow runs have ended."""
    retries: int = 0
    flow_run: str | None = None
    """The deployment's flow run that has it now."""
    token_limit: int = 0
    """What is set aside for it, with what it has used. It stays so if its process is killed."""
    usage: Usage = Usage()
    seconds: float = 0

    @property
    def key(self) -> tuple[int, str]:
        return self.number, self.model

    @property
    def ticket(self) -> str:
        """Names the flow run that has it now, or next."""
        return f"{self.number}-{self.model}-{self.ended}"

    @property
    def is_judged(self) -> bool:
        return self.status in ("solved", "wrong", "unsolved")


class Ledger(Log):
    """The log of a trial, in which a later entry replaces an earlier one on the same subject."""

    format = TypeAdapter(Annotated[Task | Start | Row, Field(discriminator="kind")])
    title = "This trial's record"

    def __init__(
        self, stored: Iterable[str], write: Callable[[int, str], None], id: str = ""
    ) -> None:
        self.tasks: dict[int, Task] = {}
        self.starts: dict[str, Start] = {}
        self.rows: dict[tuple[int, str], Row] = {}
        super().__init__(stored, write, id)

    def update(self, row: Row, /, **changes: Any) -> Row:
        self.append(row := self.rows.get(row.key, row).model_copy(update=changes))
        return row

    def _index(self, entry: Entry) -> None:
        super()._index(entry)
        match entry:
            case Task():
                self.tasks[entry.change.number] = entry
            case Start():
                self.starts[entry.flow_run] = entry
            case Row():
                self.rows[entry.key] = entry
