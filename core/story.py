"""Writing to the log of the current flow run."""

import logging
from collections.abc import Callable
from contextvars import ContextVar

writer: ContextVar[Callable[[str, str, int], None]] = ContextVar("story")


def tell(headline: str, body: str = "", level: int = logging.INFO) -> None:
    if write := writer.get(None):
        write(headline, body, level)
