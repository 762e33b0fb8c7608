"""A command's own network, in which only loopback and the proxy's ports exist.

Before the command starts, a few lines of Python make sockets in that network and hand them to the
agent over a Unix socket. The agent listens on them. So nothing of ours runs beside the command, and
no file leads to the proxy of another command, which may be allowed more.

A network that several commands share is made in the same way. The agent keeps it open by a file
descriptor, and each command enters it with `nsenter` before its sandbox is built.
"""

import fcntl
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from ipaddress import IPv4Address, ip_address
from pathlib import Path

from prefect_gitea import conda
from prefect_gitea.errors import ServiceError
from prefect_gitea.safety.network import RECORD, Host, Network, RefusedError, Route
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.sandbox.bubblewrap import Bubblewrap
from prefect_gitea.workspace.sandbox.environment import PYTHON, path_outside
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
import _socket, posix, sys
made = [_socket.socket(int(family)) for family in sys.argv[1].split()]
made += [open(path) for path in sys.argv[2:]]
numbers = b"".join(each.fileno().to_bytes(4, "{sys.byteorder}") for each in made)
agent = _socket.socket(fileno=0)
agent.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
answer = agent.recv(1000).decode()
if answer == ".":
    posix._exit(0)  # The command waits for this, and Python's own exit is slow.
sys.exit("The sandbox's network cannot start: " + answer)
"""
_NAMESPACES = {"net": "/proc/self/ns/net", "user": "/proc/self/ns/user"}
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
    refusals: dict[str, RefusedError] = field(default_factory=dict)
    entry: Sequence[str] = ()
    """The words before bubblewrap."""

    def note(self) -> str:
        """Return what to add to the command's output, once it has ended."""
        refused = list(self.refusals.values())[:_NOTED]
        self.refusals.clear()
        return "".join(f"\n[{error}]" for error in refused)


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
        self._root = root
        self._state = state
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
        self._aliases = aliases
        self._options = ["--unshare-net", *_hosts_file(state / "hosts", aliases)]

    def forwards(self, host: str, port: int) -> bool:
        """Tell whether the operator lends commands a server of their own at this place."""
        lent = (each for each in self._listeners.values() if each and each.port == port)
        return any(each.is_loopback or each.name == host for each in lent)

    @contextmanager
    def wiring(
        self, env: Mapping[str, str], *, setup: bool, trusted: bool, offline: bool = False
    ) -> Iterator[Wiring]:
        """Set up a command's network. The hosts that a `trusted` one reaches stay allowed."""

        def route(host: Host, scheme: str) -> Route:
            way = self.network.route(host, scheme, any_public=trusted)
            self.network.learn([host] if trusted else [])
            return way

        if self._settings.network or self._settings.sandbox == "off":
            yield Wiring(env)
        elif not (listeners := self._listeners if setup else self._open_to_commands(offline)):
            yield Wiring(_without_proxy(env), self._options)
        else:
            hand_over = [str(PYTHON), _HAND_OVER, _families(listeners)]
            launcher = ["/bin/sh", "-c", _THEN_RUN, "network", *hand_over]
            proxy, (ours, theirs) = Proxy(route), socket.socketpair()
            in_background(_listen, ours, proxy, listeners)
            with theirs, closing(proxy):
                env = _with_proxy(env, setup) if _PROXY in listeners else _without_proxy(env)
                yield Wiring(env, self._options, launcher, theirs.fileno(), proxy.refusals)

    @contextmanager
    def shared(
        self, env: Mapping[str, str], program: Bubblewrap, names: Mapping[str, str], offline: bool
    ) -> Iterator[Wiring]:
        """Set up a network for several commands, in which `names` have these addresses."""
        if self._settings.network:
            yield Wiring(env)
            return
        listeners = self._open_to_commands(offline)
        nsenter = shutil.which("nsenter", path=path_outside(self._root))
        entry = [nsenter or str(conda.install("util-linux") / "nsenter"), "--preserve-credentials"]
        kinds = ["net", "user"] if "--unshare-user" in program.launcher else ["net"]
        bare = [*program.launcher, "--dev-bind", "/", "/"]
        hand_over = [str(PYTHON), "-IS", "-c", _HAND_OVER, _families(listeners)]
        with ExitStack() as stack:
            proxy = stack.enter_context(closing(Proxy(self.network.route)))
            ours, theirs = socket.socketpair()
            opened: list[int] = []
            listening = in_background(_listen, ours, proxy, listeners, opened)
            try:
                with theirs:
                    paths = [_NAMESPACES[kind] for kind in kinds]
                    _run_bare([*bare, "--unshare-net", *hand_over, *paths], theirs.fileno())
            finally:
                listening.join()
                for number in opened:
                    stack.callback(os.close, number)
            for kind, number in zip(kinds, opened, strict=True):
                entry.append(f"--{kind}=/proc/{os.getpid()}/fd/{number}")
            _run_bare([*entry, *bare, "/bin/sh", "-c", ":"], subprocess.DEVNULL)
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=self._state))
            options = _hosts_file(Path(folder, "hosts"), {**self._aliases, **names})
            env = _with_proxy(env, False, names) if _PROXY in listeners else _without_proxy(env)
            yield Wiring(env, options, refusals=proxy.refusals, entry=entry)

    def _open_to_commands(self, offline: bool) -> dict[Host, Host | None]:
        """Return a command's listeners. One that is `offline` keeps only the forwarded ports."""
        if self._settings.network is False:
            return {}
        return {place: to for place, to in self._listeners.items() if to or not offline}


def _run_bare(words: Sequence[str], stdin: int) -> None:
    ended = subprocess.run(words, cwd="/", stdin=stdin, capture_output=True, errors="replace")
    if ended.returncode:
        raise ServiceError(f"Commands cannot share a network: {' '.join(ended.stderr.split())}")


def _hosts_file(path: Path, aliases: Mapping[str, str]) -> list[str]:
    """Write the file, and return the options that mount it."""
    with suppress(FileNotFoundError):
        ours = {"localhost": "127.0.0.1", socket.gethostname(): "127.0.0.1", **aliases}
        lines = "".join(f"{address} {name}\n" for name, address in ours.items())
        path.write_bytes(lines.encode() + _HOSTS.read_bytes())
        return ["--ro-bind", str(path), str(_HOSTS.resolve())]
    return []


def _listen(
    channel: socket.socket,
    proxy: Proxy,
    listeners: Mapping[Host, Host | None],
    namespaces: list[int] | None = None,
) -> None:
    """Serve the sockets that are handed over. The descriptors after them go to `namespaces`."""
    with channel, suppress(OSError):
        most = len(listeners) + (0 if namespaces is None else len(_NAMESPACES))
        _, numbers, _, _ = socket.recv_fds(channel, 1, most)
        if namespaces is not None:
            namespaces += numbers[len(listeners) :]
        sockets = [socket.socket(fileno=number) for number in numbers[: len(listeners)]]
        try:
            for number, (listener, place) in enumerate(zip(sockets, listeners, strict=True)):
                _bind(listener, place, number)
        except (OSError, ValueError) as error:
            for listener in sockets:
                listener.close()
            channel.sendall(str(error).encode())
            return
        for listener, target in zip(sockets, listeners.values(), strict=True):
            proxy.serve(listener, target)
        channel.sendall(b".")


def _with_proxy(env: Mapping[str, str], setup: bool, local: Iterable[str] = ()) -> dict[str, str]:
    """Put our proxy into a command's variables, in place of any that the agent was given."""
    url = f"http://{_PROXY}"
    direct = ",".join(["localhost,127.0.0.1,::1,0.0.0.0", socket.gethostname(), *local])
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


def _families(places: Iterable[Host]) -> str:
    families = (socket.AF_INET6 if ":" in place.name else socket.AF_INET for place in places)
    return " ".join(str(family.value) for family in families)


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
