"""The append-only log under a run's journal and a campaign's ledger.

Each kind of entry is defined beside the code that writes it.
"""

import threading
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from prefect_gitea.errors import AgentError, explain
from prefect_gitea.frontend import wording


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    version: Literal[1] = 1


E = TypeVar("E", bound=Entry)


class Log:
    """A list of entries, each of which is stored before it counts.

    A subclass names its `format`, and keeps whatever it looks up often in `_index`.
    """

    format: ClassVar[TypeAdapter[Any]]
    """Reads one stored entry."""
    title: ClassVar[str]
    """What an error calls it."""

    def __init__(
        self, stored: Iterable[str], write: Callable[[int, str], None], id: str = ""
    ) -> None:
        """Read the `stored` entries. `write` stores a new one by its number, unless that exists."""
        self.id = id
        """The flow run that keeps it."""
        self._write = write
        self._lock = threading.Lock()
        self._entries: list[Entry] = []
        self._written = 0
        for entry in self._join(map(self._read, stored)):
            self._index(entry)

    def append(self, entry: Entry) -> None:
        with self._lock:
            for part in self._split(entry):
                self._write(self._written, part.model_dump_json())
                self._written += 1
            self._index(entry)

    def all(self, kind: type[E]) -> list[E]:
        return [entry for entry in self._entries if isinstance(entry, kind)]

    def last(self, kind: type[E]) -> E | None:
        return next((entry for entry in reversed(self._entries) if isinstance(entry, kind)), None)

    def since(self, *kinds: type[Entry]) -> list[Entry]:
        """Return the entries after the last one of these kinds."""
        ends = (n for n, entry in enumerate(self._entries, 1) if isinstance(entry, kinds))
        return self._entries[max(ends, default=0) :]

    def _read(self, text: str) -> Entry:
        self._written += 1
        try:
            entry: Entry = self.format.validate_json(text)
        except ValidationError as error:
            raise AgentError(
                f"{self.title} cannot be read ({explain(error)}). A newer release may have "
                f"written it: upgrade, or {wording().start_over}."
            ) from None
        return entry

    def _index(self, entry: Entry) -> None:
        self._entries.append(entry)

    def _split(self, entry: Entry) -> Iterable[Entry]:
        """Return what to store for an entry."""
        return [entry]

    def _join(self, stored: Iterable[Entry]) -> Iterable[Entry]:
        """Undo `_split`."""
        return stored
