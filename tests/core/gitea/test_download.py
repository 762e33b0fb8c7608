"""An attachment that Gitea keeps in object storage."""

import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from prefect_gitea.errors import GiteaError
from prefect_gitea.gitea.connection import Connection


@contextmanager
def answering(status, **headers):
    """A server with one answer. Yields its address, and the credentials that it was sent."""
    credentials = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            credentials.append(self.headers["Authorization"])
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"the log")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", credentials
        server.shutdown()


def download(url, limit=100):
    with closing(Connection(url, "secret", None, timeout=30, retries=0)) as connection:
        return connection.download("acme/api/attachments/1", limit)


def test_a_redirect_is_followed_without_the_token_and_within_the_limit():
    with (
        answering(200) as (storage, at_storage),
        answering(303, Location=f"{storage}/bucket/1?signature=x") as (gitea, at_gitea),
    ):
        assert download(gitea) == b"the log"
        assert (at_gitea, at_storage) == (["token secret"], [None])
        with pytest.raises(GiteaError, match="over 3 bytes"):
            download(gitea, limit=3)


def test_the_page_for_signing_in_is_not_taken_for_the_file():
    with (
        answering(303, Location="/user/login") as (gitea, _),
        pytest.raises(GiteaError, match="signed in"),
    ):
        download(gitea)
