import ssl
from urllib.parse import quote

import pytest
import trustme

from prefect_gitea.errors import AgentError, DeniedError
from prefect_gitea.safety.network import Host, Network
from prefect_gitea.safety.web import MAX_BYTES, Browser
from prefect_gitea.settings import Settings
from tests.support.internet import Site, internet  # noqa: F401

PAGES = {
    "/page": b"<p>caf\xc3\xa9<!-- hidden --></p>",
    "/big": b"x" * 2 * MAX_BYTES,
    "/bin": b"\0",
    "/guide": b'<a href="next?a=1&amp;b=2#top">on</a>, or see https://far.example/page.',
}


@pytest.fixture
def site(internet):  # noqa: F811
    with Site(PAGES) as server:
        internet.private("docs.test", "other.test")
        internet.public(server, "blog.example", "far.example")
        yield server


@pytest.fixture
def browser(tmp_path):
    def start(*written, **flags):
        settings = Settings.load({"fetch_hosts": "docs.test", **flags})
        network = Network(list(map(Host.parse, settings.allow_host)), tmp_path / "record")
        return Browser(settings, network, lambda: written)

    return start


@pytest.fixture
def get(browser):
    return lambda url, **flags: browser(**flags).fetch(url)


def test_an_address_that_the_model_composed_is_refused_unseen(site, browser, internet):  # noqa: F811
    fetch = browser("See http://blog.example/page.").fetch
    for url in ("blog.example/page?data=1", "data.blog.example/page", "data@blog.example/page"):
        with pytest.raises(DeniedError, match=r"--allow-host \S*blog.example allows it"):
            fetch(f"http://{url}")
    assert not site.seen and not internet.looked_up


@pytest.mark.parametrize(
    "text",
    ["(http://blog.example/page).", "[it](https://BLOG.example/page#a), too", "blog.example/page"],
)
def test_an_address_that_a_person_wrote_is_fetched(site, browser, text):
    assert "café" in browser(text).fetch("http://blog.example/page#part")


def test_the_links_of_a_fetched_page_are_fetched(site, browser):
    fetch = browser("http://blog.example/guide").fetch
    with pytest.raises(DeniedError):
        fetch("http://far.example/page")
    fetch("http://blog.example/guide")
    assert "café" in fetch("http://far.example/page")
    with pytest.raises(AgentError, match="404"):
        fetch("http://blog.example/next?a=1&b=2")


def test_a_redirect_is_a_link_unless_the_model_put_it_there(site, browser):
    url = "http://blog.example/to/" + quote("http://far.example/page", safe="")
    with pytest.raises(DeniedError, match=r"far\.example was refused"):
        browser(allow_host="blog.example").fetch(url)
    assert "café" in browser(url).fetch(url)


def test_the_whole_network_opens_any_public_host_and_no_private_one(site, browser):
    private = f"http://other.test:{site.server_port}/page"
    assert "café" in browser(network=True).fetch("http://far.example/page")
    for fetch in (browser(network=True).fetch, browser(private).fetch):
        with pytest.raises(DeniedError, match="not a public address"):
            fetch(private)


def test_an_allowed_host_is_fetched_at_the_address_that_was_checked(site, get):
    host = f"docs.test:{site.server_port}"  # only the stand-in resolver knows this name
    assert get(f"http://{host}/to//page") == "<p>café</p>"
    assert site.seen == [(host, "/to//page"), (host, "/page")]


def test_a_private_address_is_denied_directly_and_after_a_redirect(site, get):
    port = site.server_port
    for target in (f"http://other.test:{port}/page", f"http://docs.test@127.0.0.1:{port}/page"):
        for url in (target, f"http://docs.test:{port}/to/{target}"):
            with pytest.raises(DeniedError, match="was refused"):
                get(url)
    assert all(path.startswith("/to/") for _, path in site.seen)


def test_other_schemes_and_a_run_without_network_are_denied(site, get, tmp_path):
    home = f"http://docs.test:{site.server_port}"
    for url in (tmp_path.as_uri(), f"{home}/to/{tmp_path.as_uri()}", "docs.test", "http://"):
        with pytest.raises(DeniedError, match="only http"):
            get(url)
    with pytest.raises(DeniedError, match="network is off"):
        get(f"{home}/page", network=False)


def test_a_bad_page_is_cut_or_is_a_clear_error(site, get):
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


def test_the_certificate_is_checked_against_the_name(site, get, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("docs.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Site(PAGES, tls) as server:
        assert "café" in get(f"https://docs.test:{server.server_port}/page")
        with pytest.raises(AgentError, match="mismatch"):
            get(f"https://other.test:{server.server_port}/page", fetch_hosts="other.test")
