"""`-e mock`: replies replayed from a file, for trying a set-up without a model."""

import json
import threading
from pathlib import Path
from typing import Any

import yaml

from prefect_gitea.errors import ModelError, StoppedError, UsageError
from prefect_gitea.llm.assembly import TOOL_NAME, new_id, tool_call
from prefect_gitea.llm.messages import Reply, Request, Usage
from prefect_gitea.llm.presets import MOCK
from prefect_gitea.settings import ModelProfile

LARGEST_FILE = 5_000_000


class MockModel:
    """Gives each reply once: the first whose `when`, if it has one, is in the last message."""

    name = MOCK.name

    def __init__(
        self,
        path: Path,
        context_tokens: int | None = None,
        stop: threading.Event | None = None,
        profile: ModelProfile = "capable",
    ) -> None:
        self.profile = profile
        self.context_tokens = context_tokens or MOCK.context_tokens
        self._path = path
        self._replies = _load(path)
        self._stop = stop or threading.Event()
        self._lock = threading.Lock()

    def complete(self, request: Request) -> Reply:
        if self._stop.is_set():
            raise StoppedError("The run was stopped.")
        with self._lock:
            for index, (when, reply) in enumerate(self._replies):
                if when in request.messages[-1].content:
                    del self._replies[index]
                    return request.announce(reply)
        raise ModelError(f"{self._path} has no reply left for this request.")


def _load(path: Path) -> list[tuple[str, Reply]]:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise ValueError("it is over 5 MB")
        parse = json.loads if path.suffix.lower() == ".json" else yaml.safe_load
        entries = parse(path.read_bytes())
        if not isinstance(entries, list):
            raise ValueError("it must hold a list")
        return [_entry(entry) for entry in entries]
    except (OSError, ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())
        raise UsageError(f"Cannot read the replies in {path}: {reason}") from None


def _entry(entry: Any) -> tuple[str, Reply]:
    usage = Usage(calls=1)
    match entry:
        case str():
            return "", Reply(text=entry, usage=usage)
        case {"when": str(when), "reply": reply}:
            return when, _entry(reply)[1]
        case {"tool": name}:
            if not (isinstance(name, str) and TOOL_NAME.fullmatch(name)):
                raise ValueError(f"{name!r} is not a tool's name")
            call = tool_call(new_id(), name, entry.get("arguments", {}))
            return "", Reply(tool_calls=(call,), usage=usage)
        case dict():
            return "", Reply(text=json.dumps(entry), usage=usage)
    raise ValueError("each reply must be a text or a mapping")
