"""A model's endpoint: how it is reached, how long it may be silent, and how it fails."""

import asyncio
import queue
import ssl
import threading
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from time import monotonic, time
from typing import Any, TypeVar

import httpx2

from prefect_gitea.errors import StoppedError
from prefect_gitea.llm.calls import json_or_none

T = TypeVar("T")
_END = object()


class ExchangeError(Exception):
    """One failed exchange. Without a status, the connection was at fault."""

    def __init__(self, detail: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.wait = wait


class NoConnectionError(ExchangeError):
    """Nothing took the connection."""


class NoTokenError(ExchangeError):
    """No token came in time."""


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """The loop of all exchanges. It outlives a call, so that the next reuses the connection."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="model", daemon=True).start()
    return loop


@dataclass
class Endpoint:
    url: str
    key: str | None = field(repr=False)
    timeout: float
    stop: threading.Event
    _loop: asyncio.AbstractEventLoop = field(default_factory=_event_loop)

    @cached_property
    def http(self) -> httpx2.AsyncClient:
        return self.client()

    def client(self, **options: Any) -> httpx2.AsyncClient:
        """An HTTP client with no read timeout, since keep-alive bytes would satisfy one."""
        timeout = httpx2.Timeout(None, connect=10)
        # Loading the public CAs is slow, and plain HTTP needs none.
        trust = not self.url.startswith("http:") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return httpx2.AsyncClient(timeout=timeout, verify=trust, follow_redirects=False, **options)

    def read(self, source: AsyncIterator[T]) -> Generator[T, None, None]:
        """The items of an exchange. A stop or a silence ends it, and closes its connection.

        The clock starts at the first item, so a source yields one when it is about to send.
        """
        items: queue.SimpleQueue[Any] = queue.SimpleQueue()

        async def relay() -> None:
            try:
                async for item in source:
                    items.put(item)
                items.put(_END)
            except Exception as error:
                items.put(error)

        self._check_stop()
        task = asyncio.run_coroutine_threadsafe(relay(), self._loop)
        try:
            deadline = float("inf")
            while (item := self._next(items, deadline)) is not _END:
                if isinstance(item, Exception):
                    raise _failure_behind(item) from None
                yield item
                deadline = monotonic() + self.timeout
        finally:
            task.cancel()

    def lookup(self, url: str, body: Any = None, headers: dict[str, str] | None = None) -> Any:
        """The JSON at an address of this endpoint, or None. With a body, it is a POST."""

        async def exchange() -> AsyncIterator[Any]:
            http, login = self.http, {"Authorization": f"Bearer {self.key}"} if self.key else {}
            yield None
            method = "POST" if body else "GET"
            response = await http.request(method, url, json=body, headers=headers or login)
            yield json_or_none(response.text) if response.is_success else None

        with suppress(ExchangeError):
            return list(self.read(exchange()))[-1]
        return None

    def _next(self, items: "queue.SimpleQueue[Any]", deadline: float) -> Any:
        while True:
            self._check_stop()
            with suppress(queue.Empty):
                return items.get(timeout=0.1)
            if monotonic() > deadline:
                raise NoTokenError(f"it said nothing for {self.timeout:g} s (--model-timeout)")

    def _check_stop(self) -> None:
        if self.stop.is_set():
            raise StoppedError("The run was stopped.")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _failure_behind(error: Exception) -> ExchangeError:
    """The failure under the wrappers of whichever library made the request."""
    for cause in causes(error):
        response = getattr(cause, "response", None)
        if isinstance(cause, ExchangeError):
            return cause
        if isinstance(response, httpx2.Response) and not response.is_success:
            detail = _message(json_or_none(response.text)) or response.reason_phrase
            wait = _seconds(response.headers.get("retry-after", ""))
            return ExchangeError(detail, response.status_code, wait)
        if isinstance(cause, httpx2.RequestError):
            unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
            kind = NoConnectionError if unsent else ExchangeError
            return kind(f"the connection failed ({str(cause) or type(cause).__name__})")
    if body := getattr(error, "body", None):
        return _reported(body, getattr(error, "status_code", None))
    return ExchangeError(f"its reply could not be read ({type(error).__name__}: {error})")


def checked(event: Any, expected: str) -> Any:
    """The event, if it is an object. OpenRouter reports errors inside a 200, Gemini in an array."""
    match event:
        case {"error": error} | [{"error": error}, *_] if error:
            raise _reported(error)
        case {"choices": [{"error": error}, *_]} if error:
            raise _reported(error)
        case dict():
            return event
    raise ExchangeError(f"this is not {expected}; does the address lack /v1?", 200)


def _reported(error: Any, status: int | None = None) -> ExchangeError:
    code = error.get("code") if isinstance(error, dict) else None
    return ExchangeError(
        _message(error) or "an unnamed error", code if type(code) is int else status or 502
    )


def _message(error: Any) -> str:
    match error:
        case {"message": str(message), "metadata": {"raw": str(raw)}}:
            return f"{message}: {_message(json_or_none(raw)) or raw}"
        case [inner, *_] | {"error": inner} | {"message": inner} | {"detail": inner}:
            return _message(inner)
    return str(error or "")


def _seconds(retry_after: str) -> float | None:
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time())
    return None
