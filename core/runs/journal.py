"""A run's journal. Everything that a resumed run knows comes from here.

A node's patch leaves out the contents that an earlier entry holds, as the model's tool calls do.
A large patch is stored in chunks. Chunks that a crash left without their entry are ignored.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from graphlib import TopologicalSorter
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from prefect_gitea.agent.entries import MessagesSent, ModelReplied, ToolCalled, UserMessage
from prefect_gitea.agent.journal import ReplyJournal
from prefect_gitea.journal import Entry
from prefect_gitea.runs.entries import (
    ActionStarted,
    CommitsPublished,
    Committed,
    HandedOver,
    LossReported,
    NodeEnded,
    PlanMade,
    PlanRejected,
    QuestionAsked,
    RuleProposed,
    RunFinished,
    RunOpened,
)
from prefect_gitea.runs.plan.graph import Node, Plan
from prefect_gitea.verify.entries import Baseline, CheckTimedOut
from prefect_gitea.workspace.patch import Change, Patch, Version

PIECE_BYTES = 1_000_000


class Chunk(Entry):
    kind: Literal["piece"] = "piece"
    data: bytes


class ChunkedEntry(Entry):
    """An entry whose patch has its content in the pieces just before."""

    kind: Literal["pieced"] = "pieced"
    entry: Annotated[NodeEnded | ToolCalled, Field(discriminator="kind")]
    sizes: tuple[int, ...]
    """How many bytes of them belong to each change."""
    pieces: int

    def joined(self, earlier: list[bytes]) -> Entry:
        """Rebuild the entry. Take its pieces out of `earlier`, to free each once it is copied."""
        del earlier[: -self.pieces]
        piece, changes = io.BytesIO(), []
        for change, size in zip(self.entry.patch, self.sizes, strict=True):
            packed = io.BytesIO()
            while missing := size - packed.tell():
                if not packed.write(piece.read(missing)):
                    piece = io.BytesIO(earlier.pop(0))
            changes.append(change.model_copy(update={"packed": packed.getvalue()}))
        return self.entry.model_copy(update={"patch": tuple(changes)})


def in_chunks(entry: Entry) -> Iterator[Entry]:
    """Split an entry whose patch is too large to store at once."""
    if not isinstance(entry, NodeEnded | ToolCalled):
        yield entry
        return
    sizes = tuple(len(change.packed) for change in entry.patch)
    if sum(sizes) <= PIECE_BYTES:
        yield entry
        return
    data, pieces = b"", 1
    for change in entry.patch:
        content = io.BytesIO(change.packed)
        while more := content.read(PIECE_BYTES - len(data)):
            if len(data := data + more) == PIECE_BYTES:
                yield Chunk(data=data)
                data, pieces = b"", pieces + 1
    yield Chunk(data=data)
    emptied = tuple(change.model_copy(update={"packed": b""}) for change in entry.patch)
    yield ChunkedEntry(
        entry=entry.model_copy(update={"patch": emptied}), sizes=sizes, pieces=pieces
    )


def _with_contents(ended: NodeEnded, packed: Callable[[Change], bytes]) -> NodeEnded:
    patch = tuple(change.model_copy(update={"packed": packed(change)}) for change in ended.patch)
    return ended.model_copy(update={"patch": patch})


_Stored = (
    RunOpened
    | Baseline
    | CheckTimedOut
    | HandedOver
    | LossReported
    | MessagesSent
    | QuestionAsked
    | UserMessage
    | ModelReplied
    | ToolCalled
    | Committed
    | CommitsPublished
    | PlanMade
    | ActionStarted
    | NodeEnded
    | PlanRejected
    | RuleProposed
    | RunFinished
    | Chunk
    | ChunkedEntry
)


class Journal(ReplyJournal):
    """The log of a run, with what it says of the run's plans and nodes."""

    format = TypeAdapter(Annotated[_Stored, Field(discriminator="kind")])
    title = "This run's journal"

    def __init__(
        self, stored: Iterable[str], write: Callable[[int, str], None], id: str = ""
    ) -> None:
        self._plans: list[PlanMade] = []
        self._endings: dict[str, list[NodeEnded]] = {}
        self._contents: dict[Version, bytes] = {}
        super().__init__(stored, write, id)

    @property
    def planned(self) -> PlanMade:
        """The current plan."""
        return self._plans[-1]

    @property
    def binding_plan(self) -> PlanMade:
        """The plan whose checks count: the latest that the user chose, or else the first."""
        chosen = (each for each in reversed(self._plans) if each.by_user or each.asked_for)
        return next(chosen, self._plans[0])

    def replans(self) -> int:
        """Count how often the current model has planned again without a person asking for it."""
        count, asked = 0, True
        for entry in self.since(HandedOver):
            if isinstance(entry, PlanMade):
                count += not (asked or entry.by_user or entry.asked_for)
                asked = False
            elif isinstance(entry, UserMessage):
                asked |= entry.steers
        return count

    def awaits_new_model(self) -> bool:
        """Tell whether a model has taken over, and has yet to end a round of planning."""
        return any(isinstance(entry, HandedOver) for entry in self.since(PlanMade, PlanRejected))

    def patches(self) -> list[Patch]:
        return [ended.patch for ended in self.all(NodeEnded) if ended.completed]

    def finished_nodes(self) -> tuple[Node, ...]:
        """Return the nodes of the current plan that have completed."""
        nodes = self.planned.plan.nodes if self._plans else ()
        return tuple(node for node in nodes if self.finished(self.planned.key(node)))

    def following(self, plan: Plan) -> PlanMade:
        """Make the entry for the model's next plan, which holds the finished nodes as they were."""
        now = self.planned
        inherited = {n.id: now.inherited.get(n.id, now.revision) for n in self.finished_nodes()}
        return PlanMade(plan=plan, revision=now.revision + 1, inherited=inherited)

    def files_of_failed_nodes(self) -> set[str]:
        return {
            path
            for planned in self._plans
            for node in planned.plan.nodes
            if self.endings(key := planned.key(node)) and not self.finished(key)
            for path in node.files or ()
        }

    def unanswered(self) -> QuestionAsked | None:
        """Return the model's question, if nobody who may ask has spoken since."""
        for entry in reversed(self.since(PlanMade, PlanRejected)):
            if isinstance(entry, QuestionAsked) or (
                isinstance(entry, UserMessage) and entry.steers
            ):
                return entry if isinstance(entry, QuestionAsked) else None
        return None

    def endings(self, key: str) -> list[NodeEnded]:
        return self._endings.get(key, [])

    def finished(self, key: str) -> NodeEnded | None:
        endings = self.endings(key)
        return endings[-1] if endings and endings[-1].completed else None

    def revised(self, plan: Plan) -> PlanMade:
        """Make the entry for a user's edit. A finished node stays so if its ancestors do."""
        earlier, parents = self.planned, plan.parents()
        nodes, inherited = {node.id: node for node in plan.nodes}, dict[str, int]()
        for name in TopologicalSorter(parents).static_order():
            if self.finished(earlier.key(nodes[name])) and inherited.keys() >= set(parents[name]):
                inherited[name] = earlier.inherited.get(name, earlier.revision)
        return PlanMade(plan=plan, revision=earlier.revision + 1, inherited=inherited, by_user=True)

    def pending(self) -> list[ToolCalled | Committed]:
        """Return the planner's tool calls and commits whose changes no finished node holds yet."""
        pending: list[ToolCalled | Committed] = []
        for entry in self._entries:
            if isinstance(entry, ToolCalled | Committed):
                pending.append(entry)
            elif isinstance(entry, NodeEnded) and entry.completed:
                # A commit's node holds what came before it. Any other node runs after them all.
                ids = [each.id if isinstance(each, Committed) else None for each in pending]
                pending = pending[ids.index(entry.id) + 1 :] if entry.id in ids else []
        return pending

    def pending_calls(self) -> list[ToolCalled]:
        return [entry for entry in self.pending() if isinstance(entry, ToolCalled)]

    def _index(self, entry: Entry) -> None:
        if isinstance(entry, NodeEnded):
            entry = _with_contents(entry, lambda c: c.packed or self._contents.get(c.after, b""))
        if isinstance(entry, NodeEnded | ToolCalled):
            self._contents |= {change.after: change.packed for change in entry.patch}
        super()._index(entry)
        match entry:
            case PlanMade():
                self._plans.append(entry)
            case NodeEnded():
                self._endings.setdefault(entry.key, []).append(entry)

    def _split(self, entry: Entry) -> Iterator[Entry]:
        if isinstance(entry, NodeEnded):
            entry = _with_contents(entry, lambda c: b"" if c.after in self._contents else c.packed)
        return in_chunks(entry)

    def _join(self, stored: Iterable[Entry]) -> Iterator[Entry]:
        pieces: list[bytes] = []
        for entry in stored:
            match entry:
                case Chunk():
                    pieces.append(entry.data)
                case ChunkedEntry():
                    yield entry.joined(pieces)
                case _:
                    yield entry
