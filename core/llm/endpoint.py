"""A model's endpoint: how it is reached, and how long it may be silent."""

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
from prefect_gitea.frontend import wording
from prefect_gitea.llm.assembly import json_or_none
from prefect_gitea.llm.failures import ExchangeError, NoConnectionError, NoTokenError, reported

T = TypeVar("T")
_END = object()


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
                limit = wording().setting("model_timeout")
                raise NoTokenError(f"it said nothing for {self.timeout:g} s ({limit})")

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
            wait = _seconds(response.headers.get("retry-after", ""))
            body = json_or_none(response.text)
            return reported(body, response.status_code, wait, response.reason_phrase)
        if isinstance(cause, httpx2.RequestError):
            unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
            kind = NoConnectionError if unsent else ExchangeError
            return kind(f"the connection failed ({str(cause) or type(cause).__name__})")
    if body := getattr(error, "body", None):
        return reported(body)
    if code := getattr(error, "provider_error_code", None):  # pydantic-ai keeps no body of these.
        return reported({"code": code, "message": str(error).removeprefix(f"{code}: ")})
    return ExchangeError(f"its reply could not be read ({type(error).__name__}: {error})")


def _seconds(retry_after: str) -> float | None:
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time())
    return None
