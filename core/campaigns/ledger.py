"""What a campaign remembers from start to start. Gitea has the last word on its pull requests."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from prefect_gitea.journal import Entry, Log
from prefect_gitea.llm.messages import Usage
from prefect_gitea.result import RepoStatus
from prefect_gitea.runs.plan.graph import Plan


class Bill(BaseModel):
    model_config = ConfigDict(frozen=True)

    usage: Usage = Usage()
    cost: float | None = None


class Row(Entry):
    """Where one repository stands."""

    kind: Literal["row"] = "row"
    repo: int
    status: RepoStatus = "waiting"
    note: str = ""
    admitted_by: str | None = None
    """The `--only-if` that it passed."""
    investigates: bool = False
    """It is past trying another repository's commands."""

    round: int = 1
    pull_request: int | None = None
    tips: str = ""
    """The commits of the pull request and of its base, when Gitea last could not merge them."""
    tips_merged: str = ""
    """The same, when a run last saw to that."""
    build: str = ""
    """The state of the pull request's own checks on Gitea."""

    ended: int = 0
    """How many of its flow runs have ended."""
    failures: int = 0
    retries: int = 0
    """How often the campaign has tried it again by itself."""
    commit: str | None = None
    """The base branch's tip when its unfinished run began."""
    work: str = ""
    """Names its latest run. The same name resumes that."""
    flow_run: str | None = None
    """The deployment's flow run that has it now."""
    allowance: int = 0
    """The tokens that are set aside for its run."""
    bills: dict[str, Bill] = Field(default_factory=dict)
    """What each of its runs cost, by `work`."""
    verified: bool | None = None
    diff: str = ""

    @property
    def ticket(self) -> str:
        """Names the flow run that has it now, or next."""
        return f"{self.repo}-{self.ended}"

    @property
    def is_open(self) -> bool:
        return bool(self.pull_request) and self.status not in ("merged", "closed")

    @property
    def tokens(self) -> int:
        return sum(bill.usage.spent for bill in self.bills.values())


class Example(Entry):
    """How the goal was reached in one repository."""

    kind: Literal["example"] = "example"
    repo: int
    summary: str
    diff: str
    commands: Plan | None = None
    """Its plan, if that was only commands."""


class Start(Entry):
    """A flow run took the campaign up, or is done with it."""

    kind: Literal["start"] = "start"
    flow_run: str
    served: bool
    ended: bool = False


class Ledger(Log):
    """The log of a campaign, in which a later entry replaces an earlier one on the same subject."""

    format = TypeAdapter(Annotated[Row | Example | Start, Field(discriminator="kind")])
    title = "This campaign's record"

    def __init__(
        self, stored: Iterable[str], write: Callable[[int, str], None], id: str = ""
    ) -> None:
        self.rows: dict[int, Row] = {}
        self.examples: dict[int, Example] = {}
        self.starts: dict[str, Start] = {}
        """By flow run, with the latest last."""
        super().__init__(stored, write, id)

    def row(self, repo: int) -> Row:
        return self.rows.get(repo) or Row(repo=repo)

    def update(self, repo: int, /, **changes: Any) -> Row:
        if (row := self.row(repo).model_copy(update=changes)) != self.rows.get(repo):
            self.append(row)
        return row

    def _index(self, entry: Entry) -> None:
        super()._index(entry)
        match entry:
            case Row():
                self.rows[entry.repo] = entry
            case Example():
                self.examples[entry.repo] = entry
            case Start():
                self.starts.pop(entry.flow_run, None)
                self.starts[entry.flow_run] = entry
