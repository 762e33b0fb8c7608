"""A run is an append-only list of entries. Everything that a resumed run knows comes from here."""

import threading
from collections.abc import Callable, Iterable
from graphlib import TopologicalSorter
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from prefect_gitea.chat.entries import Called, Heard, Told
from prefect_gitea.entry import E, Entry
from prefect_gitea.errors import AgentError, explain
from prefect_gitea.llm.messages import Model, Reply, Request, Usage
from prefect_gitea.llm.profile import profile_of
from prefect_gitea.nodes.entries import Intended, NodeEnded
from prefect_gitea.plan.graph import Node, Plan
from prefect_gitea.run.entries import (
    Asked,
    Checked,
    Finished,
    LossReported,
    Opened,
    Outlasted,
    Planned,
    Rejected,
    Replied,
)
from prefect_gitea.run.pieces import Piece, Pieced, in_pieces
from prefect_gitea.workspace.patch import Patch

_Stored = (
    Opened
    | Checked
    | Outlasted
    | LossReported
    | Told
    | Asked
    | Heard
    | Replied
    | Called
    | Planned
    | Intended
    | NodeEnded
    | Rejected
    | Finished
    | Piece
    | Pieced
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
        self._plans: list[Planned] = []
        self._replies: dict[str, Reply] = {}
        self._endings: dict[str, list[NodeEnded]] = {}
        self._written = 0
        pieces: list[bytes] = []
        try:
            for text in stored:
                self._written += 1
                match _FORMAT.validate_json(text):
                    case Piece(data=data):
                        pieces.append(data)
                    case Pieced() as pieced:
                        self._index(pieced.joined(pieces))
                    case entry:
                        self._index(entry)
        except ValidationError as error:
            raise AgentError(
                f"This run's journal cannot be read ({explain(error)}). A newer release may have "
                "written it: upgrade, or start again with --fresh."
            ) from None

    def append(self, entry: Entry) -> None:
        with self._lock:
            for stored in in_pieces(entry):
                self._write(self._written, stored.model_dump_json())
                self._written += 1
            self._index(entry)

    @property
    def planned(self) -> Planned:
        """The current plan."""
        return self._plans[-1]

    @property
    def binding_plan(self) -> Planned:
        """The plan whose checks count: the latest that the user chose, or else the first."""
        chosen = (each for each in reversed(self._plans) if each.by_user or each.asked_for)
        return next(chosen, self._plans[0])

    def replans(self) -> int:
        """How often the model has planned again without a person asking for it."""
        count, asked = 0, True
        for entry in self._entries:
            if isinstance(entry, Planned):
                count += not (asked or entry.by_user or entry.asked_for)
                asked = False
            elif isinstance(entry, Heard):
                asked |= entry.steers
        return count

    def patches(self) -> list[Patch]:
        return [ended.patch for ended in self.all(NodeEnded) if ended.completed]

    def finished_nodes(self) -> tuple[Node, ...]:
        """The nodes of the current plan that have completed."""
        nodes = self.planned.plan.nodes if self._plans else ()
        return tuple(node for node in nodes if self.finished(self.planned.key(node)))

    def following(self, plan: Plan) -> Planned:
        """The model's next plan, which holds the finished nodes as they were."""
        now = self.planned
        inherited = {n.id: now.inherited.get(n.id, now.revision) for n in self.finished_nodes()}
        return Planned(plan=plan, revision=now.revision + 1, inherited=inherited)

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

    def unanswered(self) -> Asked | None:
        """The model's question, if nobody who may ask has spoken since."""
        for entry in reversed(self.since(Planned, Rejected)):
            if isinstance(entry, Asked) or (isinstance(entry, Heard) and entry.steers):
                return entry if isinstance(entry, Asked) else None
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

    def revised(self, plan: Plan) -> Planned:
        """The user's edit of the plan. What is finished and unchanged up to a node stays so."""
        earlier, parents = self.planned, plan.parents()
        nodes, inherited = {node.id: node for node in plan.nodes}, dict[str, int]()
        for name in TopologicalSorter(parents).static_order():
            if self.finished(earlier.key(nodes[name])) and inherited.keys() >= set(parents[name]):
                inherited[name] = earlier.inherited.get(name, earlier.revision)
        return Planned(plan=plan, revision=earlier.revision + 1, inherited=inherited, by_user=True)

    def reply(self, label: str) -> Reply | None:
        return self._replies.get(label)

    def recording(self, model: Model, label: str, start: int = 0) -> Model:
        """The model, with its replies recorded as `label/start`, and so on."""
        return _Recording(model, self, label, start)

    def pending_calls(self) -> list[Called]:
        """The tool calls since a node last completed. Their changes are in no node's patch yet."""
        done = (n for n, e in enumerate(self._entries) if isinstance(e, NodeEnded) and e.completed)
        return [e for e in self._entries[max(done, default=0) :] if isinstance(e, Called)]

    def _index(self, entry: Entry) -> None:
        self._entries.append(entry)
        match entry:
            case Planned():
                self._plans.append(entry)
            case Replied():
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
            self._journal.append(Replied(label=label, reply=reply))
        self._number += 1  # Not before, as a request that is refused is sent again.
        return reply
