"""Retrying requests to a Prefect server that is away.

What a run stores goes through `retry_prefect`. The requests of Prefect's engine have only the
retries of its client, so a flow sets their number to match its patience.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import httpx
from prefect.context import SettingsContext, get_settings_context
from prefect.exceptions import ObjectNotFound
from prefect.settings.models.client import ClientSettings

from prefect_gitea.errors import AgentError, PrefectAwayError, unforeseen
from prefect_gitea.retry import RetryableError, RetryPolicy

T = TypeVar("T")
BUSY_RETRIES = 9
"""SQLite answers 503 to one of two writers, however well the server is."""
_AWAY = (408, 429, 502, 503, 504)


@dataclass(frozen=True, kw_only=True)
class _FlowPolicy(RetryPolicy):
    """A flow's policy, with its own settings of the client, which reads them for each request."""

    client: ClientSettings
    usual_retries: int


@contextmanager
def client_retries(number: int) -> Iterator[ClientSettings]:
    current = get_settings_context()  # `temporary_settings` would read every setting again.
    client = current.settings.client.model_copy(update={"max_retries": number})
    settings = current.settings.model_copy(update={"client": client})
    with SettingsContext(profile=current.profile, settings=settings):
        yield client


@contextmanager
def flow_retries(seconds: float) -> Iterator[None]:
    """Give a flow's client the retries that last so long. It pauses for 2, 4, 8 s and so on."""
    needed, outer = math.ceil(math.log2(seconds + 2)) - 1, RetryPolicy.current()
    usual = max(get_settings_context().settings.client.max_retries, needed)
    with client_retries(usual) as client:
        own = _FlowPolicy(
            outer.patience, outer.stop, outer.announce, client=client, usual_retries=usual
        )
        with own.active():
            yield


def retry_prefect(request: Callable[[], T], policy: RetryPolicy | None = None) -> T:
    """Make a request that can be repeated, until the server answers.

    Once the flow has given up on the server, a request with no `policy` of its own gets one attempt
    until the server is back, so that the flow's last requests do not each wait as long again.
    """
    current = RetryPolicy.current()
    flow = current if isinstance(current, _FlowPolicy) else None
    given_up = bool(flow and not flow.client.max_retries and not policy)

    def attempt() -> T:
        try:
            with client_retries(0):
                return request()
        except (httpx.HTTPError, ObjectNotFound) as raised:
            error = raised.http_exc if isinstance(raised, ObjectNotFound) else raised
            if not (fault := _away(error)):
                raise
            if given_up:
                raise fault from None
            if isinstance(error, httpx.HTTPStatusError):
                raise RetryableError(fault, BUSY_RETRIES, first_pause=0.05) from None
            raise RetryableError(fault, retries=2) from None

    try:
        answer = (policy or current).call(attempt)
    except PrefectAwayError as fault:
        raise _giving_up(fault) from None
    if flow:
        flow.client.max_retries = flow.usual_retries
    return answer


def is_deleted(error: ObjectNotFound) -> bool:
    """Tell whether it was Prefect that found nothing, and not a proxy in its place."""
    return not _away(error.http_exc)


def explained(error: Exception) -> AgentError:
    """Convert any error to an `AgentError`."""
    if isinstance(error, AgentError):
        return error
    api = get_settings_context().settings.api.url or ""
    ours = api and isinstance(error, httpx.HTTPError) and str(_address(error)).startswith(api)
    if isinstance(error, httpx.HTTPError) and ours and (fault := _away(error)):
        return _giving_up(fault)
    return unforeseen(error)


def _giving_up(fault: PrefectAwayError) -> PrefectAwayError:
    fault.waited = True
    if isinstance(flow := RetryPolicy.current(), _FlowPolicy):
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
