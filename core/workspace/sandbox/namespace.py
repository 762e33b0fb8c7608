"""A command's own network, in which only loopback and the proxy's ports exist.

Before the command starts, a few lines of Python make sockets in that network and hand them to the
agent over a Unix socket. The agent listens on them. So nothing of ours runs beside the command, and
no file leads to the proxy of another command, which may be allowed more.
"""

import fcntl
import re
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from ipaddress import IPv4Address, ip_address
from pathlib import Path

from prefect_gitea.safety.network import RECORD, Host, Network, RefusedError, Route
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.sandbox.environment import PYTHON
from prefect_gitea.workspace.sandbox.proxy import Proxy, in_background
from prefect_gitea.workspace.sandbox.registries import configured_registries, default_registries

_PROXY = Host("127.0.0.1", 61080)
"""Above the ports that the kernel hands out."""
_FOR_NAMES = IPv4Address("127.61.0.1")
_NOTED = 5
_HOSTS = Path("/etc/hosts")
_SIOCSIFADDR, _SIOCSIFNETMASK = 0x8916, 0x891C
_PROXY_VARIABLE = re.compile(
    r"(HTTPS?|ALL|NO|PIP)_PROXY|(NPM_CONFIG|YARN|CARGO)_\w*PROXY", re.IGNORECASE
)
_HAND_OVER = f"""
import _socket, sys
made = [_socket.socket(int(family)) for family in sys.argv[1].split()]
numbers = b"".join(each.fileno().to_bytes(4, "{sys.byteorder}") for each in made)
agent = _socket.socket(fileno=0)
agent.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
answer = agent.recv(1000).decode()
sys.exit(0 if answer == "." else "The sandbox's network cannot start: " + answer)
"""
_THEN_RUN = '"$1" -IS -c "$2" "$3" && shift 3 && exec "$@" </dev/null'


@dataclass(frozen=True)
class Wiring:
    """What connects one command. By default: nothing, so it has the machine's network."""

    env: Mapping[str, str]
    options: Sequence[str] = ()
    """bubblewrap's, to stand after the mounts."""
    launcher: Sequence[str] = ()
    """The words before the command, inside the sandbox."""
    stdin: int = subprocess.DEVNULL
    refusals: Mapping[str, RefusedError] = field(default_factory=dict)

    def note(self) -> str:
        """Return what to add to the command's output, once it has ended."""
        return "".join(f"\n[{error}]" for error in list(self.refusals.values())[:_NOTED])


class Namespace:
    """Gives each command of a run its network."""

    def __init__(
        self, root: Path, state: Path, settings: Settings, notify: Callable[[str], None]
    ) -> None:
        allowed, registries = (
            list(map(Host.parse, settings.allow_host)),
            configured_registries(root),
        )
        self.network = Network(
            (*allowed, *registries), state / RECORD, notify, partial(default_registries, root)
        )
        self._settings = settings
        # Clients go round the proxy for loopback, so a registry there is forwarded too.
        forwarded = (*allowed, *(host for host in registries if host.is_loopback))
        hosts = [host for host in forwarded if host.port and host.name[0] != "*"]
        names = sorted({host.name for host in hosts if not _address(host)})
        aliases = {name: str(_FOR_NAMES + number) for number, name in enumerate(names)}
        self._listeners: dict[Host, Host | None] = {
            Host(_address(host) or aliases[host.name], host.port): host
            for host in hosts
            if host.is_loopback or ":" not in host.name
        }
        self._listeners[_PROXY] = None
        self._options = ["--unshare-net"]
        with suppress(FileNotFoundError):
            ours = {"localhost": "127.0.0.1", socket.gethostname(): "127.0.0.1"} | aliases
            lines = "".join(f"{address} {name}\n" for name, address in ours.items())
            (state / "hosts").write_bytes(lines.encode() + _HOSTS.read_bytes())
            self._options += ["--ro-bind", str(state / "hosts"), str(_HOSTS.resolve())]

    @contextmanager
    def wiring(self, env: Mapping[str, str], *, setup: bool, trusted: bool) -> Iterator[Wiring]:
        """Set up a command's network. The hosts that a `trusted` one reaches stay allowed."""

        def route(host: Host, scheme: str) -> Route:
            way = self.network.route(host, scheme, any_public=trusted)
            self.network.learn([host] if trusted else [])
            return way

        if self._settings.network or self._settings.sandbox == "off":
            yield Wiring(env)
        elif self._settings.network is False and not setup:
            yield Wiring(_without_proxy(env), self._options)
        else:
            families = " ".join(str(_family(place).value) for place in self._listeners)
            launcher = ["/bin/sh", "-c", _THEN_RUN, "network", str(PYTHON), _HAND_OVER, families]
            proxy, (ours, theirs) = Proxy(route), socket.socketpair()
            in_background(self._listen, ours, proxy)
            with theirs, closing(proxy):
                env = _with_proxy(env, setup)
                yield Wiring(env, self._options, launcher, theirs.fileno(), proxy.refusals)

    def _listen(self, channel: socket.socket, proxy: Proxy) -> None:
        with channel, suppress(OSError):
            _, numbers, _, _ = socket.recv_fds(channel, 1, len(self._listeners))
            sockets = [socket.socket(fileno=number) for number in numbers]
            try:
                for number, (listener, place) in enumerate(
                    zip(sockets, self._listeners, strict=True)
                ):
                    _bind(listener, place, number)
            except (OSError, ValueError) as error:
                for listener in sockets:
                    listener.close()
                channel.sendall(str(error).encode())
                return
            for listener, target in zip(sockets, self._listeners.values(), strict=True):
                proxy.serve(listener, target)
            channel.sendall(b".")


def _with_proxy(env: Mapping[str, str], setup: bool) -> dict[str, str]:
    """Put our proxy into a command's variables, in place of any that the agent was given."""
    url, direct = f"http://{_PROXY}", f"localhost,127.0.0.1,::1,0.0.0.0,{socket.gethostname()}"
    common = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": direct}
    ours = common | {name.lower(): value for name, value in common.items()}
    # Yarn 2 and later, the JVM and Node.js's `fetch` do not read those.
    ours |= {"YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url}
    java = [
        *(f"-D{scheme}.proxyHost={_PROXY.name}" for scheme in ("http", "https")),
        *(f"-D{scheme}.proxyPort={_PROXY.port}" for scheme in ("http", "https")),
        "-Daether.connector.http.useSystemProperties=true",
    ]
    ours |= {n: " ".join([env.get(n, ""), *java]).strip() for n in ("MAVEN_OPTS", "GRADLE_OPTS")}
    if setup:  # A project's tests might not expect these, nor Node.js's warning about the last.
        over_config_files = ("PIP", "NPM_CONFIG", "NPM_CONFIG_HTTPS", "CARGO_HTTP")
        ours |= {f"{prefix}_PROXY": url for prefix in over_config_files}
        ours["NODE_USE_ENV_PROXY"] = "1"
    return _without_proxy(env) | ours


def _without_proxy(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not _PROXY_VARIABLE.fullmatch(name)}


def _family(place: Host) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in place.name else socket.AF_INET


def _address(host: Host) -> str | None:
    """Return the address that a host has with no look-up."""
    with suppress(ValueError):
        return str(ip_address(host.name))
    return "127.0.0.1" if host.is_loopback else None


def _bind(listener: socket.socket, place: Host, number: int) -> None:
    """Listen at an address, which is first added to the sandbox's loopback device if need be.

    Both act on the network that the socket was made in. The agent may do so, with any port, because
    it is root or owns that network's user namespace.
    """
    if not place.is_loopback:
        for request, value in ((_SIOCSIFADDR, place.name), (_SIOCSIFNETMASK, "255.255.255.255")):
            label, address = b"lo:%d" % number, socket.inet_aton(value)
            fcntl.ioctl(
                listener, request, struct.pack("16sH2x4s16x", label, socket.AF_INET, address)
            )
    listener.set_inheritable(False)
    listener.bind((place.name, place.port))
    listener.listen(socket.SOMAXCONN)
