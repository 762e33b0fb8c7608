"""Reading one of Prefect's lists to its end."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Protocol, TypeVar
from uuid import UUID

PAGE = 200
"""The most that a server gives by default."""


class _Record(Protocol):
    @property
    def id(self) -> UUID: ...


R = TypeVar("R", bound=_Record)


def every(read: Callable[..., Sequence[R]]) -> Iterator[R]:
    """Yield each record once, though new ones move the pages. `read` takes `limit` and `offset`."""
    seen: set[UUID] = set()
    for offset in count(step=PAGE):
        page = read(limit=PAGE, offset=offset)
        yield from (record for record in page if record.id not in seen)
        seen.update(record.id for record in page)
        if len(page) < PAGE:
            return
