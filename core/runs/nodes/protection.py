"""What the model may not change: the protected files, and the rules once it has read a stranger.

It could take a stranger's wish for a rule. `runs/lessons.py` still records a maintainer's.
"""

import re
from collections.abc import Iterable
from contextlib import suppress

from prefect_gitea.agent.entries import MessagesSent, ToolCalled, UserMessage
from prefect_gitea.errors import DeniedError
from prefect_gitea.runs.entries import RunOpened
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.nodes.context import RunContext
from prefect_gitea.workspace.codemap.conventions import RULE_FILES, holds_rules
from prefect_gitea.workspace.paths import resolve

_STRANGERS_POST = re.compile(r'^<post kind="[^"]*" by="[^"]*"(?! role=)', re.MULTILINE)


def protected(run: RunContext, new: Iterable[str] = ()) -> tuple[str, ...]:
    """Return the globs for `is_protected`. Of files that do not yet exist, they cover `new`."""
    workspace, opened = run.workspace, run.journal.last(RunOpened)
    if not (opened and opened.repo and _has_read_stranger(run.journal, opened)):
        return workspace.config.protected
    root = workspace.root.resolve()
    rules = {*filter(holds_rules, (*workspace.snapshot.files(), *new)), *RULE_FILES}
    for path in list(rules):
        with suppress(DeniedError):  # It may be a link to another file.
            rules.add(resolve(root, path).relative_to(root).as_posix())
    return (*sorted(rules - set(opened.conflicts)), *workspace.config.protected)


def _has_read_stranger(journal: Journal, opened: RunOpened) -> bool:
    """A stranger can imitate a post's tag, and cannot take their own away."""
    texts = (
        opened.goal,
        *(heard.text for heard in journal.all(UserMessage)),
        *(message.content for sent in journal.all(MessagesSent) for message in sent.messages),
    )
    records = (called.record for called in journal.all(ToolCalled) if called.record)
    return (
        opened.shortened
        or any(map(_STRANGERS_POST.search, texts))
        or any(record.from_outside for record in records)
    )
