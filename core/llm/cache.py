"""Model replies on disk, one file each, shared by every run on the machine."""

import hashlib
import json
import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from prefect_gitea.errors import RejectedError
from prefect_gitea.llm.assembly import without_thinking
from prefect_gitea.llm.messages import Reply, Request

log = logging.getLogger(__name__)

VERSION = 1
_on_trial: ContextVar[list[str]] = ContextVar("replies on trial")


class ReplyCache:
    """The cache's folder.

    A file that is missing, torn or unreadable is a miss. The least recently used go first.
    If it is `fresh`, every request is a miss.
    """

    def __init__(self, folder: Path, megabytes: float, fresh: bool = False) -> None:
        self._fresh = fresh
        self._folder = folder / f"v{VERSION}"
        self._limit = megabytes * 1_000_000
        self._headroom = 0.0
        self._served: list[str] = []
        self._lock = threading.Lock()

    def answer(self, identity: str, request: Request, ask: Callable[[Request], Reply]) -> Reply:
        """The cached reply, or else a new one. `identity` names the endpoint, model and options."""
        messages = [message.model_dump(exclude={"lasting"}) for message in request.messages]
        asked = json.dumps([identity, messages, list(request.tools), request.schema])
        key = hashlib.sha256(asked.encode()).hexdigest()
        if not self._fresh and (reply := self.get(key)):
            saved = reply.usage.saved()
            return request.announce(without_thinking(reply).model_copy(update={"usage": saved}))
        reply = ask(request)
        broken = reply.truncated or any(call.fault for call in reply.tool_calls)
        return reply if broken or not (reply.text or reply.tool_calls) else self.put(key, reply)

    def get(self, key: str) -> Reply | None:
        with suppress(OSError, ValueError):
            reply = Reply.model_validate_json(self._path(key).read_bytes())
            if reply.cache_key == key:
                os.utime(self._path(key))
                return self._note(reply)
        return None

    def put(self, key: str, reply: Reply) -> Reply:
        reply = reply.model_copy(update={"cache_key": key})
        try:
            data = reply.model_dump_json().encode()
            self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(data)
            Path(file.name).replace(self._path(key))
            self._make_room(len(data))
        except (OSError, ValueError) as error:
            log.warning("A reply was not cached: %s", error)
        return self._note(reply)

    def _note(self, reply: Reply) -> Reply:
        """Note that this flow, and its current step, rely on a reply."""
        if reply.cache_key:
            self._served.append(reply.cache_key)
            _on_trial.get([]).append(reply.cache_key)
        return reply

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Surround a step. If its work is rejected, its replies are not served again."""
        keys: list[str] = []
        token = _on_trial.set(keys)
        try:
            yield
        except RejectedError as error:
            self._forget(self._served if error.whole_run else keys)
            raise
        finally:
            _on_trial.reset(token)

    def forget_all(self) -> None:
        """Serve none of this flow's replies again."""
        self._forget(self._served)

    def _forget(self, keys: list[str]) -> None:
        for key in keys:
            with suppress(OSError):
                self._path(key).unlink()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.json"

    def _make_room(self, written: int) -> None:
        """Trim to nine tenths, so that the folder is listed once for each tenth written."""
        with self._lock:
            self._headroom -= written
            if self._headroom > 0:
                return
            self._headroom = self._limit / 10
        files = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(files, reverse=True):
            total += size
            if total > self._limit * 0.9:
                path.unlink(missing_ok=True)
