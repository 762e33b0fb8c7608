"""Fetch a page for the model, at an address that it cannot have filled with data of its own."""

import html
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from urllib.parse import unquote

import httpx

from prefect_gitea.errors import AgentError, ArgumentError, DeniedError
from prefect_gitea.safety.hidden import without_comments
from prefect_gitea.safety.network import PORTS, Host, Network, Route
from prefect_gitea.settings import Settings

MAX_BYTES = 1_000_000
MAX_REDIRECTS = 5
SECONDS = 30
_WRITTEN = re.compile(r"(?<![\w.@-])[\w-]+(?:\.[\w-]+)+(?::\d+)?(?:[/?][^\s<>\"`\]]*)?")
_LINK = re.compile(r"""(?:\bhref\s*=\s*["']?|\]\()([^\s<>"')]+)""", re.IGNORECASE)


class Browser:
    """Fetches from allowed hosts, and public addresses that a person wrote or a page links to."""

    def __init__(
        self, settings: Settings, network: Network, written: Callable[[], Iterable[str]] = tuple
    ) -> None:
        """`written` gives the texts that people have written so far."""
        self.settings = settings
        self._network = network
        self._written = written
        self._linked: set[str] = set()

    def fetch(self, url: str) -> str:
        """The text at `url`, cut at MAX_BYTES."""
        if self.settings.network is False:
            raise DeniedError("web_fetch is denied: the network is off for this run.")
        deadline = time.monotonic() + SECONDS
        try:
            target = httpx.URL(url.strip())
            composed = "" if self._is_given(target) else unquote(url).lower()
            for _ in range(MAX_REDIRECTS + 1):
                answer = _get(target, self._route(target), deadline)
                links = _links(answer, target) if isinstance(answer, str) else [answer]
                # A page may only repeat a link that the model put into its address.
                self._linked |= {_key(link) for link in links if link.host not in composed}
                if isinstance(answer, str):
                    return answer
                target = answer
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ArgumentError(f"web_fetch cannot read this address: {error}") from None
        except (httpx.HTTPError, OSError) as error:
            raise AgentError(f"Cannot fetch {url}: {error}") from None
        raise AgentError(f"Cannot fetch {url}: more than {MAX_REDIRECTS} redirects.")

    def _route(self, url: httpx.URL) -> Route:
        if url.scheme not in PORTS or not url.host or (url.port or 0) > 65535:
            raise DeniedError(f"web_fetch takes only http and https addresses, not {url}.")
        return self._network.route(
            Host(Host.parse(url.netloc.decode()).name, url.port or PORTS[url.scheme]),
            url.scheme,
            any_public=bool(self.settings.network) or self._is_given(url),
            also=[Host.parse(name) for name in self.settings.fetch_hosts],
        )

    def _is_given(self, url: httpx.URL) -> bool:
        written = (_key(each) for text in self._written() for each in _addresses(text))
        return _key(url) in self._linked or _key(url) in written


def _key(url: httpx.URL) -> str:
    """All that a request for the address sends."""
    return (url.userinfo + b"@" + url.netloc + url.raw_path).decode().removesuffix("/")


def _addresses(text: str) -> Iterator[httpx.URL]:
    """The addresses in prose, each with and without the punctuation that follows it."""
    for found in set(_WRITTEN.findall(text)):
        bare = found.rstrip(".,;:!?'*_")
        for form in {found, bare, bare.removesuffix(")"), bare.partition(")")[0]}:
            with suppress(httpx.InvalidURL, UnicodeError):
                yield httpx.URL(f"https://{form}")


def _links(page: str, base: httpx.URL) -> Iterator[httpx.URL]:
    yield from _addresses(page)
    for found in set(_LINK.findall(page)):
        with suppress(httpx.InvalidURL, ValueError):
            yield base.join(html.unescape(found))


def _get(url: httpx.URL, way: Route, deadline: float) -> str | httpx.URL:
    """The page's text, or where it redirects to."""
    proxy = way.upstream
    routes = [url] if proxy else [url.copy_with(host=address) for address in way.addresses]
    failure = httpx.ConnectError("the name has no address")
    for route in routes:
        try:
            with (
                httpx.Client(transport=httpx.HTTPTransport(proxy=proxy), timeout=SECONDS) as client,
                client.stream(
                    "GET",
                    route,
                    headers={"Host": url.netloc.decode(), "Accept-Encoding": "identity"},
                    extensions={} if proxy else {"sni_hostname": url.raw_host.decode()},
                ) as response,
            ):
                if response.has_redirect_location:
                    return url.join(response.headers["Location"])
                return _text(response, url, deadline)
        except httpx.ConnectError as error:
            failure = error
    raise failure


def _text(response: httpx.Response, url: httpx.URL, deadline: float) -> str:
    if not response.is_success:
        raise AgentError(f"{url} answered {response.status_code} {response.reason_phrase}.")
    body = bytearray()
    for chunk in response.iter_raw():  # undecoded, because a small archive can unpack to gigabytes
        body += chunk
        if len(body) > MAX_BYTES:
            break
        if time.monotonic() > deadline:
            raise AgentError(f"{url} took more than {SECONDS} s.")
    text = body[:MAX_BYTES].decode(response.encoding or "utf-8", errors="replace")
    if "\0" in text:
        raise AgentError(f"{url} is not text.")
    if "html" in response.headers.get("Content-Type", ""):
        text = without_comments(text)
    return text + (f"\n[Cut at {MAX_BYTES:,} bytes.]" if len(body) > MAX_BYTES else "")
