"""A run is an append-only list of entries. Everything that a resumed run knows comes from here.

So no entry is much larger than a piece. Pieces that a crash left without their entry are ignored.
"""

import io
import threading
from collections.abc import Callable, Iterable, Iterator
from graphlib import TopologicalSorter
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from prefect_gitea.agent.entries import MessagesSent, ToolCalled, UserMessage
from prefect_gitea.errors import AgentError, explain
from prefect_gitea.frontend import wording
from prefect_gitea.journal import E, Entry
from prefect_gitea.llm.budget import profile_of
from prefect_gitea.llm.messages import Model, Reply, Request, Usage
from prefect_gitea.runs.entries import (
    ActionStarted,
    LossReported,
    ModelReplied,
    NodeEnded,
    PlanMade,
    PlanRejected,
    QuestionAsked,
    RunFinished,
    RunOpened,
)
from prefect_gitea.runs.plan.graph import Node, Plan
from prefect_gitea.verify.entries import Baseline, CheckTimedOut
from prefect_gitea.workspace.patch import Patch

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
        """The whole entry. It takes its pieces out of `earlier`, to free each once it is copied."""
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
    """What to store for an entry. As a rule, that is the entry itself."""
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


_Stored = (
    RunOpened
    | Baseline
    | CheckTimedOut
    | LossReported
    | MessagesSent
    | QuestionAsked
    | UserMessage
    | ModelReplied
    | ToolCalled
    | PlanMade
    | ActionStarted
    | NodeEnded
    | PlanRejected
    | RunFinished
    | Chunk
    | ChunkedEntry
)
_FORMAT: TypeAdapter[_Stored] = TypeAdapter(Annotated[_Stored, Field(discriminator="kind")])


class Journal:
    def __init__(
        self, stored: Iterable[str], write: Callable[[int, str], None], id: str = ""
    ) -> None:
        """Read the `stored` entries. `write` stores a new one by its number, unless that exists."""
        self.id = id
        """The flow run that keeps it."""
        self._write = write
        self._lock = threading.Lock()
        self._entries: list[Entry] = []
        self._plans: list[PlanMade] = []
        self._replies: dict[str, Reply] = {}
        self._endings: dict[str, list[NodeEnded]] = {}
        self._written = 0
        pieces: list[bytes] = []
        try:
            for text in stored:
                self._written += 1
                match _FORMAT.validate_json(text):
                    case Chunk(data=data):
                        pieces.append(data)
                    case ChunkedEntry() as pieced:
                        self._index(pieced.joined(pieces))
                    case entry:
                        self._index(entry)
        except ValidationError as error:
            raise AgentError(
                f"This run's journal cannot be read ({explain(error)}). A newer release may have "
                f"written it: upgrade, or {wording().start_over}."
            ) from None

    def append(self, entry: Entry) -> None:
        with self._lock:
            for stored in in_chunks(entry):
                self._write(self._written, stored.model_dump_json())
                self._written += 1
            self._index(entry)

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
        """How often the model has planned again without a person asking for it."""
        count, asked = 0, True
        for entry in self._entries:
            if isinstance(entry, PlanMade):
                count += not (asked or entry.by_user or entry.asked_for)
                asked = False
            elif isinstance(entry, UserMessage):
                asked |= entry.steers
        return count

    def patches(self) -> list[Patch]:
        return [ended.patch for ended in self.all(NodeEnded) if ended.completed]

    def finished_nodes(self) -> tuple[Node, ...]:
        """The nodes of the current plan that have completed."""
        nodes = self.planned.plan.nodes if self._plans else ()
        return tuple(node for node in nodes if self.finished(self.planned.key(node)))

    def following(self, plan: Plan) -> PlanMade:
        """The model's next plan, which holds the finished nodes as they were."""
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

    def all(self, kind: type[E]) -> list[E]:
        return [entry for entry in self._entries if isinstance(entry, kind)]

    def last(self, kind: type[E]) -> E | None:
        return next((entry for entry in reversed(self._entries) if isinstance(entry, kind)), None)

    def since(self, *kinds: type[Entry]) -> list[Entry]:
        """The entries after the last one of these kinds."""
        ends = (n for n, entry in enumerate(self._entries, 1) if isinstance(entry, kinds))
        return self._entries[max(ends, default=0) :]

    def unanswered(self) -> QuestionAsked | None:
        """The model's question, if nobody who may ask has spoken since."""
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

    def usage(self, prefix: str = "") -> Usage:
        """What the replies whose labels start with `prefix` cost."""
        replies = self._replies.copy().items()
        return sum((reply.usage for label, reply in replies if label.startswith(prefix)), Usage())

    def revised(self, plan: Plan) -> PlanMade:
        """The user's edit of the plan. What is finished and unchanged up to a node stays so."""
        earlier, parents = self.planned, plan.parents()
        nodes, inherited = {node.id: node for node in plan.nodes}, dict[str, int]()
        for name in TopologicalSorter(parents).static_order():
            if self.finished(earlier.key(nodes[name])) and inherited.keys() >= set(parents[name]):
                inherited[name] = earlier.inherited.get(name, earlier.revision)
        return PlanMade(plan=plan, revision=earlier.revision + 1, inherited=inherited, by_user=True)

    def reply(self, label: str) -> Reply | None:
        return self._replies.get(label)

    def recording(self, model: Model, label: str, start: int = 0) -> Model:
        """The model, with its replies recorded as `label/start`, and so on."""
        return _Recording(model, self, label, start)

    def pending_calls(self) -> list[ToolCalled]:
        """The tool calls since a node last completed. Their changes are in no node's patch yet."""
        done = (n for n, e in enumerate(self._entries) if isinstance(e, NodeEnded) and e.completed)
        return [e for e in self._entries[max(done, default=0) :] if isinstance(e, ToolCalled)]

    def _index(self, entry: Entry) -> None:
        self._entries.append(entry)
        match entry:
            case PlanMade():
                self._plans.append(entry)
            case ModelReplied():
                self._replies[entry.label] = entry.reply
            case NodeEnded():
                self._endings.setdefault(entry.key, []).append(entry)


class _Recording:
    """Records each reply, and gives it again to the call in the same place of a resumed run.

    The place, and not the prompt, finds it: a prompt holds output that differs between machines.
    """

    def __init__(self, model: Model, journal: Journal, label: str, start: int) -> None:
        self.name = model.name
        self.profile = profile_of(model)
        self._model = model
        self._journal = journal
        self._label = label
        self._number = start

    @property
    def context_tokens(self) -> int:
        return self._model.context_tokens

    def complete(self, request: Request) -> Reply:
        label = f"{self._label}/{self._number}"
        if reply := self._journal.reply(label):
            request.announce(reply)
        else:
            reply = self._model.complete(request)
            self._journal.append(ModelReplied(label=label, reply=reply))
        self._number += 1  # Not before, as a request that is refused is sent again.
        return reply
