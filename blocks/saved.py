"""Loading a block that may never have been saved."""

from typing import TypeVar

from prefect.blocks.core import Block

B = TypeVar("B", bound=Block)


def load_saved(kind: type[B], name: str) -> B | None:
    try:
        block: B = kind.load(name, _sync=True)  # type: ignore[call-arg, assignment]
    except ValueError:
        return None
    return block
