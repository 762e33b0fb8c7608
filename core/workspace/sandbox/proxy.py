"""The proxy on the host that is a command's one way out: HTTP, CONNECT, and forwarded ports."""

import base64
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any
from urllib.parse import unquote, urlsplit

import h11

from prefect_gitea.errors import AgentError, ArgumentError
from prefect_gitea.safety.network import MOST_REFUSED, Host, RefusedError, Route

Router = Callable[[Host, str], Route]
"""Gives the way to a host for a scheme, which is `tcp` for a forwarded port."""

CONNECT_SECONDS = 30
MOST_CONNECTIONS = 256
"""At once. More wait, so that a command cannot use up the agent's threads and descriptors."""
_CHUNK = 1 << 16
_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
_CLOSE = (b"Connection", b"close")


class Proxy:
    """Serves one command. `close` ends all of its connections."""

    def __init__(self, route: Router) -> None:
        self.refusals: dict[str, RefusedError] = {}
        self._route = route
        self._sockets: set[socket.socket] = set()
        self._closed = False
        self._lock = threading.Lock()
        self._room = threading.Semaphore(MOST_CONNECTIONS)

    def serve(self, listener: socket.socket, forward_to: Host | None) -> None:
        """Take over a listening socket: as an HTTP proxy, or to forward each connection."""
        in_background(self._accept, listener, forward_to)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for each in self._sockets:
                _shut(each)  # This wakes the thread that waits on it, which then closes it.

    @contextmanager
    def _owning(self, connection: socket.socket) -> Iterator[socket.socket]:
        with self._lock:
            self._sockets.add(connection)
            if self._closed:
                _shut(connection)
        try:
            yield connection
        finally:
            with self._lock:
                self._sockets.remove(connection)
                connection.close()

    def _accept(self, listener: socket.socket, forward_to: Host | None) -> None:
        with suppress(OSError), self._owning(listener):
            while self._room.acquire():
                in_background(self._handle, listener.accept()[0], forward_to)

    def _handle(self, client: socket.socket, forward_to: Host | None) -> None:
        with suppress(OSError, AgentError, h11.ProtocolError), self._owning(client):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if forward_to:
                with self._owning(_connect(forward_to, self._route(forward_to, "tcp"))) as server:
                    _splice(client, server)
            else:
                self._answer(_Peer(client, h11.SERVER))
        self._room.release()

    def _answer(self, client: "_Peer") -> None:
        """Serve one request. A second on the same connection could be for another host."""
        try:
            if not isinstance(request := client.receive(), h11.Request):
                return
            target, is_tunnel = request.target.decode(), request.method == b"CONNECT"
            host = Host.parse(target)
            if not (host.port and (is_tunnel or target.startswith("http://"))):
                raise ArgumentError("This proxy takes CONNECT HOST:PORT, or an http:// address.")
            route = self._route(host, "https" if is_tunnel else "http")
            with self._owning(_connect(host, route)) as connection:
                exchange = _tunnel if is_tunnel else _relay
                exchange(client, _Peer(connection, h11.CLIENT), request, host, route)
        except RefusedError as error:
            if len(self.refusals) < MOST_REFUSED:
                self.refusals[error.host] = error
            client.refuse(403, error)
        except ArgumentError as error:
            client.refuse(400, error)
        except (OSError, h11.RemoteProtocolError) as error:
            client.refuse(502, error)


class _Peer:
    """One end of an HTTP exchange."""

    def __init__(self, connection: socket.socket, role: type[h11.CLIENT | h11.SERVER]) -> None:
        self.socket = connection
        self.http = h11.Connection(role)

    def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(self.socket.recv(_CHUNK))
        return event

    def response(self) -> h11.Response:
        while not isinstance(event := self.receive(), h11.Response):
            if not isinstance(event, h11.InformationalResponse):
                raise ConnectionError("The server closed the connection.")
        return event

    def send(self, *events: h11.Event) -> None:
        for event in events:
            self.socket.sendall(self.http.send(event) or b"")

    def pass_body(self, to: "_Peer") -> None:
        while isinstance(event := self.receive(), h11.Data):
            to.send(event)
        to.send(h11.EndOfMessage())

    def refuse(self, status: int, error: Exception) -> None:
        """Answer with an error. Most clients show only the status line, so it has the cause."""
        text = " ".join(str(error).split()).encode("ascii", "replace")
        headers = [(b"Content-Length", b"%d" % (len(text) + 1)), _CLOSE]
        head = h11.Response(status_code=status, reason=text, headers=headers)
        self.send(head, h11.Data(text + b"\n"), h11.EndOfMessage())


def _tunnel(client: _Peer, server: _Peer, _: h11.Request, host: Host, route: Route) -> None:
    if route.upstream:
        headers = [(b"Host", str(host).encode()), *_login(route)]
        asked = h11.Request(method="CONNECT", target=str(host), headers=headers)
        server.send(asked, h11.EndOfMessage())
        if (status := server.response().status_code) // 100 != 2:
            raise ConnectionError(f"The upstream proxy answered {status} for {host}.")
    client.receive()
    client.send(h11.Response(status_code=200, reason="Connection established", headers=[]))
    client.socket.sendall(server.http.trailing_data[0])
    server.socket.sendall(client.http.trailing_data[0])
    _splice(client.socket, server.socket)


def _relay(client: _Peer, server: _Peer, request: h11.Request, host: Host, route: Route) -> None:
    # The address is written anew, so that the next server reads the host that was judged.
    url, authority = urlsplit(request.target.decode()), str(host).removesuffix(":80")
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = [(b"Host", authority.encode()), *_login(route), *_kept(request, b"host", b"expect")]
    target = f"http://{authority}{path}" if route.upstream else path
    server.send(h11.Request(method=request.method, target=target, headers=headers))
    if client.http.they_are_waiting_for_100_continue:
        client.send(h11.InformationalResponse(status_code=100, headers=[]))
    client.pass_body(server)
    reply = server.response()
    client.send(
        h11.Response(status_code=reply.status_code, reason=reply.reason, headers=_kept(reply))
    )
    server.pass_body(client)


def _kept(message: h11.Request | h11.Response, *dropped: bytes) -> list[tuple[bytes, bytes]]:
    headers = message.headers.raw_items()
    return [*(each for each in headers if each[0].lower() not in _HOP_BY_HOP + dropped), _CLOSE]


def _login(route: Route) -> list[tuple[bytes, bytes]]:
    url = urlsplit(route.upstream or "")
    login = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode())
    return [(b"Proxy-Authorization", b"Basic " + login)] if url.username else []


def _connect(host: Host, route: Route) -> socket.socket:
    places = [(address, host.port) for address in route.addresses]
    if route.upstream:
        if (url := urlsplit(route.upstream)).scheme != "http":
            raise ConnectionError(f"The upstream proxy must be http://, and not {url.scheme}://.")
        places = [(url.hostname or "", url.port or 80)]
    failure = OSError(f"{host} has no address.")
    for address, port in places:
        try:
            connection = socket.create_connection((address, port or 0), CONNECT_SECONDS)
        except OSError as error:
            failure = error
        else:
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
    raise failure


def _splice(one: socket.socket, other: socket.socket) -> None:
    back = in_background(_copy, other, one)
    _copy(one, other)
    back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(_CHUNK):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        _shut(source)
        _shut(sink)


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def in_background(work: Callable[..., None], *arguments: Any) -> threading.Thread:
    """Start a thread in the caller's context, by which a refusal finds the run's log."""
    thread = threading.Thread(target=copy_context().run, args=(work, *arguments), daemon=True)
    thread.start()
    return thread
