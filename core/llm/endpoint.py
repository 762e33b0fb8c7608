"""One HTTP exchange with an OpenAI-compatible endpoint, which a stop abandons at once."""

import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import Any

from prefect_gitea.errors import StoppedError
from prefect_gitea.llm.calls import json_or_none

_END = object()


class Failure(Exception):
    """One failed exchange. Without a status, the connection was at fault."""

    def __init__(self, detail: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.wait = wait


class Endpoint:
    def __init__(self, url: str, key: str | None, timeout: float, stop: threading.Event) -> None:
        self.url = url
        self._key = key
        self._timeout = timeout
        self._stop = stop
        self._lock = threading.Lock()
        self._client: Any = None

    def post(self, body: dict[str, Any]) -> Generator[Any, None, None]:
        """The reply, or its events. A thread reads them, since a blocked read ignores a stop."""
        events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        abandoned = threading.Event()

        def read() -> None:
            try:
                for event in self._exchange(body):
                    if abandoned.is_set():
                        return
                    events.put(event)
                events.put(_END)
            except Exception as error:
                events.put(error)

        self._check_stop()
        threading.Thread(target=read, name="model", daemon=True).start()
        try:
            while (event := self._next(events)) is not _END:
                if isinstance(event, Exception):
                    raise event
                yield event
        finally:
            abandoned.set()

    def _next(self, events: "queue.SimpleQueue[Any]") -> Any:
        while True:
            self._check_stop()
            with suppress(queue.Empty):
                return events.get(timeout=0.1)

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise StoppedError("The run was stopped.")

    def _exchange(self, body: dict[str, Any]) -> Iterator[Any]:
        import httpx2
        import openai

        with self._lock:
            self._client = self._client or openai.OpenAI(
                base_url=self.url,
                api_key=self._key or "none",
                timeout=httpx2.Timeout(self._timeout, connect=min(self._timeout, 10)),
                max_retries=0,
                http_client=httpx2.Client(follow_redirects=False),
            )
        self._check_stop()
        try:
            # The typed `chat.completions` takes long to import and drops what endpoints add.
            with self._client.post(
                "/chat/completions",
                body=body,
                cast_to=object,
                stream=True,
                stream_cls=openai.Stream[object],
            ) as stream:
                if "text/event-stream" in stream.response.headers.get("content-type", ""):
                    yield from map(_checked, stream)
                else:
                    stream.response.read()
                    yield _checked(json_or_none(stream.response.text))
        except openai.APIStatusError as error:
            response = error.response
            detail = _message(json_or_none(response.text)) or response.reason_phrase
            wait = _seconds(response.headers.get("retry-after", ""))
            raise Failure(detail, response.status_code, wait) from None
        except (openai.APITimeoutError, httpx2.TimeoutException):
            raise Failure(f"it said nothing for {self._timeout:g} s (--model-timeout)") from None
        except (openai.APIConnectionError, httpx2.RequestError) as error:
            raise Failure(f"the connection failed ({error.__cause__ or error})") from None
        except openai.APIError as error:
            raise _failure(error.body or error.message) from None
        except ValueError:
            raise Failure("it sent an event that is not JSON") from None


def _checked(event: Any) -> Any:
    """OpenRouter reports errors inside a 200, and Gemini wraps them in an array."""
    match event:
        case {"error": error} | [{"error": error}, *_] if error:
            raise _failure(error)
        case {"choices": [{"error": error}, *_]} if error:
            raise _failure(error)
        case dict():
            return event
    raise Failure("this is not a chat completion; does the address lack /v1?", 200)


def _failure(error: Any) -> Failure:
    code = error.get("code") if isinstance(error, dict) else None
    return Failure(_message(error) or "an unnamed error", code if isinstance(code, int) else 502)


def _message(error: Any) -> str:
    match error:
        case [inner, *_] | {"error": inner} | {"message": inner} | {"detail": inner}:
            return _message(inner)
    return str(error or "")


def _seconds(retry_after: str) -> float | None:
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time())
    return None
