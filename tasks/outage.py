"""Waiting for a Prefect server that is away.

What a run stores goes through `patiently`. Any other request has the retries of Prefect's client,
of which a flow gets as many as its patience lasts.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import httpx
from prefect.context import SettingsContext, get_settings_context
from prefect.exceptions import ObjectNotFound
from prefect.settings.models.client import ClientSettings

from prefect_gitea.errors import AgentError, PrefectAwayError, unforeseen
from prefect_gitea.retry import Backoff, Patience
from prefect_gitea.scope import scoped

T = TypeVar("T")
BUSY_RETRIES = 9
"""SQLite answers 503 to one of two writers, however well the server is."""
_AWAY = (408, 429, 502, 503, 504)


@dataclass
class _Retries:
    """A flow's own settings of the client, which reads them anew for each request."""

    client: ClientSettings
    usual: int


_flow: ContextVar[_Retries] = ContextVar("retries")


@contextmanager
def client_retries(number: int) -> Iterator[ClientSettings]:
    current = get_settings_context()  # `temporary_settings` would read every setting again.
    client = current.settings.client.model_copy(update={"max_retries": number})
    settings = current.settings.model_copy(update={"client": client})
    with SettingsContext(profile=current.profile, settings=settings):
        yield client


@contextmanager
def riding_out(seconds: float) -> Iterator[None]:
    """Give a flow the retries that last so long. The client pauses for 2, 4, 8 s and so on."""
    needed = math.ceil(math.log2(seconds + 2)) - 1
    usual = max(get_settings_context().settings.client.max_retries, needed)
    with client_retries(usual) as client, scoped(_flow, _Retries(client, usual)):
        yield


def patiently(request: Callable[[], T], patience: Patience | None = None) -> T:
    """Make a request that can be repeated, until the server answers.

    Once the server has outlasted the flow's patience, every request gets one try until it is
    back, so that the flow's last words do not each wait as long again.
    """
    flow = _flow.get(None)
    given_up = bool(flow and not flow.client.max_retries and not patience)
    busy, gone = Backoff(BUSY_RETRIES, 0.05, patience), Backoff(2, patience=patience)
    while True:
        try:
            with client_retries(0):
                answer = request()
        except (httpx.HTTPError, ObjectNotFound) as raised:
            error = raised.http_exc if isinstance(raised, ObjectNotFound) else raised
            if not (fault := _away(error)):
                raise
            backoff = busy if isinstance(error, httpx.HTTPStatusError) else gone
            if given_up or not backoff.wait(fault):
                raise _giving_up(fault) from None
        else:
            if flow:
                flow.client.max_retries = flow.usual
            return answer


def is_deleted(error: ObjectNotFound) -> bool:
    """Whether it was Prefect that found nothing, and not a proxy in its place."""
    return not _away(error.http_exc)


def explained(error: Exception) -> AgentError:
    """Any error as one of ours."""
    if isinstance(error, AgentError):
        return error
    api = get_settings_context().settings.api.url or ""
    ours = api and isinstance(error, httpx.HTTPError) and str(_address(error)).startswith(api)
    if isinstance(error, httpx.HTTPError) and ours and (fault := _away(error)):
        return _giving_up(fault)
    return unforeseen(error)


def _giving_up(fault: PrefectAwayError) -> PrefectAwayError:
    fault.waited = True
    if flow := _flow.get(None):
        flow.client.max_retries = 0
    return fault


def _away(error: Exception) -> PrefectAwayError | None:
    if isinstance(error, httpx.HTTPStatusError):
        response = error.response
        # Some proxies answer 404 while nothing is behind them. Prefect's own 404 is JSON.
        by_proxy = response.status_code == 404 and not response.text.startswith("{")
        # The client has dropped a refused token, and asks for another with its next request.
        if response.status_code in _AWAY or by_proxy or "Invalid CSRF token" in response.text:
            return PrefectAwayError(f"The Prefect server answered {response.status_code}.")
    elif isinstance(error, httpx.TransportError):
        cause = str(error).rstrip(".") or type(error).__name__
        return PrefectAwayError(f"Cannot reach the Prefect server: {cause}.")
    return None


def _address(error: httpx.HTTPError) -> httpx.URL | None:
    try:
        return error.request.url
    except RuntimeError:  # It was raised without one.
        return None
