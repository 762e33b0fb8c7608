"""The rules alone. Addresses are only judged here: nothing connects to them."""

import pytest

from prefect_gitea.errors import ArgumentError, UsageError
from prefect_gitea.safety.network import Host, Network, RefusedError, is_public
from prefect_gitea.settings import Settings
from tests.support.internet import internet  # noqa: F401


@pytest.fixture
def network(tmp_path, internet):  # noqa: F811
    internet.names |= {"cdn.example": "192.0.2.1", "db.corp": "10.0.0.5"}
    return lambda *named: Network(list(map(Host.parse, named)), tmp_path / "record")


def test_loopback_private_and_link_local_addresses_are_not_public():
    private = "127.0.0.1 0.0.0.0 10.0.0.1 100.64.0.1 169.254.0.1 224.0.0.1 ::1 fd00::1 fe80::1"
    more = "172.31.0.1 192.168.1.1 198.18.0.1 255.255.255.255 :: fec0::1"
    wrapped = "::ffff:127.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::7f00:1"
    assert not any(map(is_public, f"{private} {more} {wrapped}".split()))
    assert all(map(is_public, ["93.184.216.34", "2606:2800::1", "64:ff9b::5db8:d822"]))


@pytest.mark.parametrize(
    ("listed", "asked", "allowed"),
    [
        ("Example.COM", "example.com.:8080", True),
        ("example.com", "a.example.com:443", False),
        ("example.com:443", "example.com:80", False),
        ("*.example.com", "a.b.example.com:443", True),
        ("*.example.com", "example.com:443", True),
        ("*.example.com", "badexample.com:443", False),
        ("bücher.example", "https://xn--bcher-kva.example/a", True),
        ("[::1]:5432", "[::1]:5432", True),
    ],
)
def test_what_an_entry_covers(listed, asked, allowed):
    assert Host.parse(asked).is_in([Host.parse(listed)]) is allowed


@pytest.mark.parametrize("text", ["", "a b", "a:port", "a:99999", "`a`", "a" * 300, "*"])
def test_what_is_no_host_is_refused(text):
    with pytest.raises(ArgumentError):
        Host.parse(text)


@pytest.mark.parametrize("text", ["https://example.com", "*", "a:0", "a:99999", "a/b"])
def test_the_option_says_what_it_takes(text):
    with pytest.raises(UsageError, match="HOST:PORT"):
        Settings.load({"allow_host": text})


def test_a_private_address_passes_only_if_the_operator_named_it(network):
    host = Host("db.corp", 5432)
    for named in ("db.corp", "*.corp:5432", "10.0.0.5:5432"):
        assert network(named).route(host, "tcp", any_public=True).addresses == ("10.0.0.5",)
    with pytest.raises(RefusedError, match=r"--allow-host db\.corp:5432 allows it"):
        network("db.corp:80").route(host, "tcp", any_public=True)


@pytest.mark.parametrize("spelling", ["localhost", "127.1", "2130706433", "::ffff:127.0.0.1"])
def test_the_address_is_judged_and_not_its_spelling(network, spelling):
    with pytest.raises(RefusedError, match="not a public address"):
        network().route(Host(spelling, 80), "http", any_public=True)


def test_a_learned_host_lasts_for_a_resume_but_not_once_it_is_private(network, internet):  # noqa: F811
    network().learn([host := Host("cdn.example", 443)])
    assert network().route(host, "https").addresses == ("192.0.2.1",)
    internet.private("cdn.example")
    with pytest.raises(RefusedError):
        network().route(host, "https")
    assert network().refused == ("cdn.example",)
