"""Noticing a model that goes round in circles: the same calls, with the same results."""

import re
from collections.abc import Sequence

from prefect_gitea.chat.calls import CallRecord
from prefect_gitea.digest import digest
from prefect_gitea.llm.messages import ToolCall

LONGEST_CIRCLE = 4
"""In steps. What a model read longer ago may have been blanked, and is rightly read again."""
TOLD_AFTER = 2
STOPPED_AFTER = 8
NOTICE = (
    "\n\n[You have made this call before, with the same result. Do something else, or give your "
    "final reply. If you go on repeating, the run is stopped.]"
)
_VARYING = re.compile(r"\b\d+(\.\d+)? ?m?s\b|duration_ms:? [\d.]+|output-[\da-f]+\.txt")
"""How long a command took, and where its whole output is kept."""

Step = frozenset[str]
"""A digest of each call of one turn, with its result."""


def step_of(calls: Sequence[ToolCall], records: Sequence[CallRecord]) -> Step:
    return frozenset(
        digest(call.name, sorted(call.arguments.items()), _VARYING.sub("", record.content))
        for call, record in zip(calls, records, strict=False)
    )


def repeats(steps: Sequence[Step]) -> int:
    """How many of the last steps in a row brought nothing new."""
    for count, at in enumerate(reversed(range(len(steps)))):
        if steps[at].difference(*steps[max(at - LONGEST_CIRCLE, 0) : at]):
            return count
    return len(steps)
