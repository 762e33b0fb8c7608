"""The receiver: `POST /webhook`, `GET /health`, and the inbox of threads to look at.

Looking at a thread takes several calls to Gitea and Prefect, too many for the 5 seconds in which a
burst must be answered. So all the events that arrive during one write share the next: one variable.
"""

import asyncio
import json
import queue
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

import httpx
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import VariableCreate
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from pydantic import ValidationError

from prefect_gitea.errors import AgentError, explain
from prefect_gitea.triggers.events import Event, ThreadRef, is_signed

LARGEST_BODY = 10 * 1024 * 1024
RECORD_SECONDS = 4
"""Gitea gives up after 5."""

Accept = Callable[[str, Event], Future[None] | None]
"""Takes an event and its type. Gives None to ignore it, or else what ends when it is recorded."""

READERS = 4
FULL = 4500
"""Characters. A variable holds 5,000."""


def receiver(secret: str | None, accept: Accept, problems: Callable[[], list[str]]) -> FastAPI:
    """Build the web application that takes deliveries. Without a secret, it accepts none."""
    app = FastAPI(openapi_url=None)
    deliveries = 0

    @app.get("/health")
    def health() -> JSONResponse:
        if found := problems():
            return JSONResponse(
                {"status": "down", "problems": found, "deliveries": deliveries}, 503
            )
        return JSONResponse({"status": "ok", "deliveries": deliveries})

    @app.post("/webhook")
    async def webhook(request: Request) -> JSONResponse:
        nonlocal deliveries
        body, headers = await _read(request), request.headers
        if not is_signed(secret, body, headers.get("X-Gitea-Signature", "")):
            raise HTTPException(401, "The signature is missing or wrong.")
        try:
            event = Event.model_validate_json(body)
        except ValidationError as error:
            raise HTTPException(400, f"This is no event of Gitea's: {explain(error)}") from None
        deliveries += 1
        kind = headers.get("X-Gitea-Event-Type") or headers.get("X-Gitea-Event", "")
        if not (recorded := accept(kind, event)):
            return JSONResponse({"status": "ignored"})
        try:
            await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(recorded)), RECORD_SECONDS)
        except (AgentError, TimeoutError):
            raise HTTPException(503, "Prefect did not record it. A sweep will find it.") from None
        return JSONResponse({"status": "recorded"}, 202)

    return app


async def _read(request: Request) -> bytes:
    too_large = HTTPException(413, "The body is over 10 MB.")
    if int(request.headers.get("Content-Length", 0)) > LARGEST_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise too_large
    return bytes(body)


class Inbox:
    def __init__(
        self,
        client: SyncPrefectClient,
        prefix: str,
        dispatch: Callable[[ThreadRef], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._client = client
        self._prefix = prefix
        self._dispatch = dispatch
        self._on_error = on_error
        self._arrivals = queue.SimpleQueue[tuple[ThreadRef, Future[None]] | None]()
        self._readers = ThreadPoolExecutor(READERS)
        self._lock = threading.Lock()
        self._waiting: dict[ThreadRef, set[str]] = {}
        """Recorded and not yet taken up, with the variables that hold each."""
        self._left: dict[str, set[ThreadRef]] = {}

    def __enter__(self) -> Self:
        threading.Thread(target=self._write, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._arrivals.put(None)
        self._readers.shutdown(cancel_futures=True)

    def record(self, ref: ThreadRef) -> Future[None]:
        recorded: Future[None] = Future()
        if ref in self._waiting:
            recorded.set_result(None)
        else:
            self._arrivals.put((ref, recorded))
        return recorded

    def reload(self) -> None:
        """Take up what an earlier process left, and what failed in this one."""
        wanted = {"variables": {"name": {"like_": f"{self._prefix}%"}}}
        for variable in self._client.request("POST", "/variables/filter", json=wanted).json():
            if variable["name"] not in self._left and variable["value"].get("version") == 1:
                self._enqueue(
                    variable["name"], {ThreadRef(*n) for n in variable["value"]["threads"]}
                )

    def _write(self) -> None:
        while first := self._arrivals.get():
            batch, size = [first], len(json.dumps(first[0]))
            while size < FULL and not self._arrivals.empty():
                if not (arrival := self._arrivals.get()):
                    return
                batch.append(arrival)
                size += len(json.dumps(arrival[0])) + 2
            failure = self._store({ref for ref, _ in batch})
            for _, recorded in batch:
                recorded.set_exception(failure) if failure else recorded.set_result(None)

    def _store(self, refs: set[ThreadRef]) -> AgentError | None:
        name = f"{self._prefix}{uuid.uuid4().hex}"
        value = {"version": 1, "threads": [list(ref) for ref in refs]}
        try:
            with suppress(ObjectAlreadyExists):  # The client may send one request twice.
                self._client.create_variable(VariableCreate(name=name, value=value))
            self._enqueue(name, refs)
        except (httpx.HTTPError, RuntimeError) as error:
            self._on_error(error)
            return AgentError(str(error))
        return None

    def _enqueue(self, name: str, refs: set[ThreadRef]) -> None:
        with self._lock:
            self._left[name] = set(refs)
            for ref in sorted(refs, key=lambda ref: ref.number or 0):
                if ref not in self._waiting:
                    self._readers.submit(self._read, ref)
                self._waiting.setdefault(ref, set()).add(name)

    def _read(self, ref: ThreadRef) -> None:
        with self._lock:
            names = self._waiting.pop(ref)
        try:
            self._dispatch(ref)
            for name in self._emptied(ref, names):
                with suppress(ObjectNotFound):
                    self._client.delete_variable_by_name(name)
        except Exception as error:
            self._on_error(error)
            with self._lock:
                for name in names:
                    self._left.pop(name, None)

    def _emptied(self, ref: ThreadRef, names: set[str]) -> list[str]:
        with self._lock:
            for name in (held := names & self._left.keys()):
                self._left[name].discard(ref)
            return [name for name in held if not self._left[name] and not self._left.pop(name)]
