import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest

from prefect_gitea.errors import AgentError, DeniedError
from prefect_gitea.safety.web import MAX_BYTES, fetch, is_public
from prefect_gitea.settings import Settings

PAGES = {"/page": b"<p>caf\xc3\xa9<!-- hidden --></p>", "/big": b"x" * 2 * MAX_BYTES, "/bin": b"\0"}


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.headers["Host"], self.path))
        if self.path.startswith(("/to/", "/loop")):
            self.send_response(302)
            self.send_header("Location", unquote(self.path.removeprefix("/to/")))
        else:
            self.send_response(200 if self.path in PAGES else 404)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGES.get(self.path, b""))

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Site) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def get(url, **flags):
    return fetch(url, Settings.load({"fetch_hosts": "docs.test", **flags}), lambda _: ["127.0.0.1"])


def test_an_allowed_host_is_fetched_at_the_address_that_was_checked(site):
    host = f"docs.test:{site.server_port}"  # only the stand-in resolver knows this name
    assert get(f"http://{host}/to//page") == "<p>café</p>"
    assert site.seen == [(host, "/to//page"), (host, "/page")]


def test_a_private_address_is_denied_directly_and_after_a_redirect(site):
    port = site.server_port
    for target in (f"http://other.test:{port}/page", f"http://docs.test@127.0.0.1:{port}/page"):
        for url in (target, f"http://docs.test:{port}/to/{target}"):
            with pytest.raises(DeniedError, match="not a public address"):
                get(url)
    assert all(path.startswith("/to/") for _, path in site.seen)


def test_other_schemes_and_a_run_without_network_are_denied(site, tmp_path):
    home = f"http://docs.test:{site.server_port}"
    for url in (tmp_path.as_uri(), f"{home}/to/{tmp_path.as_uri()}", "docs.test", "http://"):
        with pytest.raises(DeniedError, match="only http"):
            get(url)
    with pytest.raises(DeniedError, match="network is off"):
        get(f"{home}/page", network=False)


def test_a_bad_page_is_cut_or_is_a_clear_error(site):
    home = f"http://docs.test:{site.server_port}"
    assert get(f"{home}/big").endswith("x\n[Cut at 1,000,000 bytes.]")
    for path, cause in {
        "/no": "404",
        "/bin": "not text",
        "/loop": "redirects",
        "x": "port",
    }.items():
        with pytest.raises(AgentError, match=cause):
            get(home + path)


def test_the_certificate_is_checked_against_the_name(tmp_path, monkeypatch):
    pem, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=docs.test -addext"
    argv = [*request.split(), "subjectAltName=DNS:docs.test", "-keyout", key, "-out", pem]
    subprocess.run(argv, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    monkeypatch.setenv("no_proxy", "*")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, key)
    with HTTPServer(("127.0.0.1", 0), Site) as server:
        server.seen, server.socket = [], tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        assert "café" in get(f"https://docs.test:{server.server_port}/page")
        with pytest.raises(AgentError, match="mismatch"):
            get(f"https://other.test:{server.server_port}/page", fetch_hosts="other.test")
        server.shutdown()


def test_only_globally_routed_addresses_count_as_public():
    """These are only classified; nothing connects to them."""
    private = "127.0.0.1 0.0.0.0 10.0.0.1 100.64.0.1 169.254.0.1 224.0.0.1 ::1 fd00::1 fe80::1"
    wrapped = "::ffff:127.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::7f00:1"
    assert not any(map(is_public, f"{private} {wrapped}".split()))
    assert all(map(is_public, ["93.184.216.34", "2606:2800::1", "64:ff9b::5db8:d822"]))
