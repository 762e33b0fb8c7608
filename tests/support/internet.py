"""A stand-in for the internet: every name and address leads to a loopback server of the test."""

import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from prefect_gitea.workspace.sandbox import registries

LOOPBACK = "127.0.0.1"


class Site(ThreadingHTTPServer):
    """Serves `pages`, redirects /to/URL, and answers a POST with its body."""

    def __init__(self, pages=None, tls=None):
        super().__init__((LOOPBACK, 0), _Handler)
        self.pages, self.seen, self.headers = pages or {"/": b"hello"}, [], []
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path.startswith(("/to/", "/loop")):
            self.reply(302, Location=unquote(self.path.removeprefix("/to/")))
        else:
            pages = self.server.pages
            self.reply(200 if self.path in pages else 404, pages.get(self.path, b""))

    def do_POST(self):
        self.reply(200, self.rfile.read(int(self.headers["Content-Length"])))

    def do_CONNECT(self):
        """As an upstream proxy whose every tunnel ends at this server."""
        self.reply(200)

    def reply(self, status, body=b"", **headers):
        self.server.seen.append((self.headers["Host"], self.path))
        self.server.headers.append(self.headers)
        self.send_response(status)
        for name, value in (headers | {"Content-Type": "text/html"}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Internet:
    """The agent's resolver and connector. A connection is only ever made to loopback."""

    def __init__(self):
        self.names, self.ports, self.looked_up = {"localhost": LOOPBACK}, {}, []
        self._resolve = socket.getaddrinfo

    def public(self, server, *names, address="192.0.2.1"):
        self.names |= dict.fromkeys(names, address)
        self.ports[address] = server.server_port

    def private(self, *names):
        self.names |= dict.fromkeys(names, LOOPBACK)

    def getaddrinfo(self, name, port, family=0, type=0, proto=0, flags=0):
        self.looked_up.append(name)
        address = self.names.get(name, name)
        return self._resolve(address, port, family, type, proto, socket.AI_NUMERICHOST)

    def create_connection(self, place, timeout=None, source_address=None):
        address, port = self.names.get(place[0], place[0]), place[1]
        connection = socket.socket()
        try:
            connection.connect((LOOPBACK, port if address == LOOPBACK else self.ports[address]))
        except (OSError, KeyError):
            connection.close()
            raise ConnectionRefusedError(f"nothing is at {address}") from None
        return connection


@pytest.fixture
def internet(monkeypatch):
    stand_in = Internet()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(socket, "getaddrinfo", stand_in.getaddrinfo)
    monkeypatch.setattr(socket, "create_connection", stand_in.create_connection)
    monkeypatch.setattr(registries, "_answers", lambda _: frozenset())
    return stand_in
