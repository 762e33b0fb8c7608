"""Which hosts a run may reach, and by which route. The proxy and `web_fetch` both ask here."""

import json
import re
import socket
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address, ip_network
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import psutil

from prefect_gitea.errors import ArgumentError, DeniedError

RECORD = "network.json"
"""The file in a run's folder that holds its learned and its refused hosts."""
MOST_REFUSED = 20
PORTS = {"http": 80, "https": 443}
_NAME = re.compile(r"(?:\*\.)?[a-z0-9_.:-]{1,253}")
_NAT64 = ip_network("64:ff9b::/96")
_PRIVATE = [
    ip_network(block)
    for block in (
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"),
        # This host, carriers' and VPNs' networks, and where some clouds keep their metadata.
        *("0.0.0.0/8", "100.64.0.0/10", "198.18.0.0/15", "192.0.0.0/24", "168.63.129.16/32"),
    )
]


@dataclass(frozen=True)
class Host:
    """A name or an address. In a list, no port means any, and `*.` covers a domain."""

    name: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `HOST[:PORT]`, or the host and port of a URL."""
        with suppress(ValueError):
            return cls(str(IPv6Address(text)))
        with suppress(ValueError):
            url = urlsplit(text if "://" in text else f"//{text}")
            name = (url.hostname or "").encode("idna").decode().removesuffix(".")
            if _NAME.fullmatch(name):
                return cls(name, url.port or PORTS.get(url.scheme))
        raise ArgumentError(f"{text[:100]!r} is not a host, or has a wrong port.")

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @property
    def is_loopback(self) -> bool:
        with suppress(ValueError):
            return ip_address(self.name).is_loopback
        return self.name == "localhost"

    def is_in(self, hosts: Iterable["Host"]) -> bool:
        return any(
            host.port in (None, self.port)
            and (
                host.name == self.name
                or (host.name[0] == "*" and f".{self.name}".endswith(host.name[1:]))
            )
            for host in hosts
        )


@dataclass(frozen=True)
class Route:
    addresses: tuple[str, ...]
    """Those that were judged. A second look-up could give others."""
    upstream: str | None = None
    """The URL of the proxy to go through, which is given the name."""


class RefusedError(DeniedError):
    def __init__(self, host: Host, reason: str) -> None:
        usual = host.port in PORTS.values() and not host.is_loopback
        self.host = str(Host(host.name) if usual else host)
        super().__init__(f"{self.host} was refused: {reason}. --allow-host {self.host} allows it.")


class Network:
    """One run's allowed hosts: those that the operator named, and those that its set-up used."""

    def __init__(
        self,
        named: Collection[Host],
        record: Path,
        notify: Callable[[str], None] = lambda _: None,
        default_registries: Callable[[], Collection[Host]] = tuple,
    ) -> None:
        """`default_registries` count as named. They are asked for only when nothing else helps."""
        self.named = named
        self._default_registries = default_registries
        self._record = record
        self._notify = notify
        self._lock = threading.Lock()
        kept = json.loads(record.read_text()) if record.exists() else {}
        self.learned: frozenset[Host] = frozenset(map(Host.parse, kept.get("learned", ())))
        self.refused: tuple[str, ...] = tuple(kept.get("refused", ()))
        """The first hosts that were refused, as `--allow-host` takes them."""

    def route(
        self, host: Host, scheme: str, *, any_public: bool = False, also: Collection[Host] = ()
    ) -> Route:
        """The way to a host. Raises `RefusedError`, or `OSError` if it has no address.

        `also` are more hosts that the operator named.
        """
        named = (*self.named, *also)

        def is_named() -> bool:
            return host.is_in(named) or host.is_in(self._default_registries())

        # This comes before the look-up, which would carry the name to its owner's DNS server.
        if not (any_public or host in self.learned or is_named()):
            raise self._refusal(host, "it is not among the allowed hosts")
        upstream = _upstream(host, scheme)
        try:
            found = socket.getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)
        except socket.gaierror:
            if not upstream:
                raise
            found = []  # Behind a proxy, public names often cannot be looked up.
        addresses = tuple(dict.fromkeys(str(info[4][0]) for info in found))
        private = (Host(address, host.port) for address in addresses if not is_public(address))
        if not (all(address.is_in(named) for address in private) or is_named()):
            raise self._refusal(host, "it is not a public address")
        return Route(addresses, upstream)

    def learn(self, hosts: Iterable[Host]) -> None:
        """Allow the hosts that the base branch's own set-up used."""
        with self._lock:
            if new := set(hosts) - self.learned:
                self.learned |= new
                self.refused = tuple(
                    name
                    for name in self.refused
                    if not any(h.is_in([Host.parse(name)]) for h in new)
                )
                self._save()

    def _refusal(self, host: Host, reason: str) -> RefusedError:
        error = RefusedError(host, reason)
        with self._lock:
            if is_new := error.host not in self.refused and len(self.refused) < MOST_REFUSED:
                self.refused += (error.host,)
                self._save()
        if is_new:
            self._notify(str(error))
        return error

    def _save(self) -> None:
        kept = {"version": 1, "learned": sorted(map(str, self.learned)), "refused": self.refused}
        with suppress(OSError):  # Only a resume reads it, and that can learn again.
            (draft := self._record.with_suffix(".new")).write_text(json.dumps(kept))
            draft.replace(self._record)


def is_public(text: str) -> bool:
    """Whether an address is neither loopback, private nor link-local, nor one of this machine."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        translated = ip_address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(str(inner))
    own = (each.address for interface in psutil.net_if_addrs().values() for each in interface)
    return not (
        address.is_loopback
        or address.is_link_local
        or address.is_multicast
        or address.is_reserved
        or any(address in block for block in _PRIVATE)
        or str(address) in own
    )


def _upstream(host: Host, scheme: str) -> str | None:
    """The proxy that the agent's own environment names for a host."""
    proxies = getproxies()
    if scheme not in PORTS or host.is_loopback or proxy_bypass(str(host)):
        return None
    url = proxies.get(scheme) or proxies.get("all")
    return f"http://{url}" if url and "://" not in url else url
