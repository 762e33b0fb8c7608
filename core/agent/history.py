"""The messages of a named conversation, kept in the agent's home between invocations."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from prefect_gitea.errors import UsageError, explain
from prefect_gitea.llm.messages import Message


class _Stored(BaseModel):
    version: Literal[1]
    messages: list[Message]


class History:
    """A session's earlier messages. Without a path, nothing is kept."""

    def __init__(self, path: Path | None, scrub: Callable[[str], str], fresh: bool = False) -> None:
        self._path = path
        self._scrub = scrub
        self.earlier = _load(path) if path and path.exists() and not fresh else []

    def before(self, text: str) -> list[Message]:
        """Return the messages before the request `text`, if that is the last and unanswered."""
        asked = [n for n, m in enumerate(self.earlier) if (m.role, m.content) == ("user", text)]
        later = self.earlier[asked[-1] :] if asked else []
        answered = any(m.role == "assistant" and not m.tool_calls for m in later)
        return self.earlier[: asked[-1]] if asked and not answered else self.earlier

    def save(self, messages: Sequence[Message]) -> None:
        """Store the messages.

        The system prompt is left out, since each invocation writes its own.
        """
        if self._path:
            stored = _Stored(
                version=1, messages=[self._scrubbed(m) for m in messages if m.role != "system"]
            )
            draft = self._path.with_suffix(".new")
            draft.write_bytes(stored.model_dump_json().encode())
            draft.replace(self._path)

    def _scrubbed(self, message: Message) -> Message:
        """Return the message without our credentials.

        Reasoning may be signed, and the model saw none.
        """
        text = self._scrub(message.model_dump_json(exclude={"reasoning"}))
        return Message.model_validate_json(text).model_copy(update={"reasoning": message.reasoning})


@contextmanager
def open_history(
    home: Path, session: str | None, scrub: Callable[[str], str], fresh: bool = False
) -> Iterator[History]:
    if not session:
        yield History(None, scrub)
        return
    folder = home / "conversations"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    path = folder / f"{hashlib.sha256(session.encode()).hexdigest()}.json"
    try:
        held = FileLock(path.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        raise UsageError(f"The session {session} is in use by another run.") from None
    with held:
        yield History(path, scrub, fresh)


def _load(path: Path) -> list[Message]:
    try:
        return _Stored.model_validate_json(path.read_bytes()).messages
    except ValidationError as error:
        raise UsageError(
            f"The conversation in {path} is damaged or from a newer version ({explain(error)}). "
            "--fresh starts it anew."
        ) from None
