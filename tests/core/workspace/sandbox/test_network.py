"""Real commands in the sandbox, with loopback servers of the test behind the proxy."""

import json
import os
import socket
import sys
import threading
import time
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path

import psutil
import pytest

from prefect_gitea.settings import Settings
from prefect_gitea.workspace.shell import open_shell
from tests.support.events import notices
from tests.support.internet import Site, internet  # noqa: F401
from tests.support.sandbox import put_on_path

pytestmark = pytest.mark.commands

CURL = "curl -sS --max-time 20"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def shell(root, home):
    def start(notify=print, **flags):
        opened = open_shell(
            root, home / "run", Settings.load(flags), threading.Event(), notices(notify)
        )
        return stack.enter_context(opened)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def site(internet, monkeypatch):  # noqa: F811
    put_on_path(monkeypatch, "curl", "curl")
    with Site() as server:
        internet.public(server, "cdn.example", "other.example")
        internet.private("wiki.corp")
        yield server


def raw(host, port):
    """A request by plain TCP, from a client that knows of no proxy."""
    return f"{CURL} --noproxy '*' http://{host}:{port}/"


@pytest.mark.parametrize("how", [{}, {"setup": True}, {"setup": True, "trusted": True}])
def test_a_service_on_loopback_is_out_of_reach(shell, site, how):
    run, port = shell().run, site.server_port
    assert not run(raw("127.0.0.1", port), **how).ok
    for host in ("127.0.0.1", "localhost", "wiki.corp"):
        told = run(f"{CURL} --noproxy '' http://{host}:{port}/", **how).output
        assert told.endswith(f"--allow-host {host}:{port} allows it.]")
    assert not site.seen


def test_a_commands_own_server_works(shell, site):
    serve = f"{sys.executable} -m http.server {site.server_port} -b 127.0.0.1 &>/dev/null"
    ask = f"until {CURL} localhost:{site.server_port}/own 2>/dev/null; do sleep 0.05; done"
    assert shell().run(f"echo mine > own; {serve} & {ask}").output == "mine\n"


def test_later_commands_reach_only_what_the_trusted_setup_used(shell, site, internet):  # noqa: F811
    said = []
    opened = shell(said.append)
    assert opened.run(f"{CURL} cdn.example", setup=True, trusted=True).output == "hello"
    for setup in (False, True):
        assert opened.run(f"{CURL} cdn.example", setup=setup).output == "hello"
        refused = opened.run(f"{CURL} https://other.example", setup=setup)
        assert not refused.ok and "--allow-host other.example allows it" in refused.output
    assert "other.example" not in internet.looked_up
    assert opened.network.refused == ("other.example",) and len(said) == 1


def test_a_refusal_is_told_in_the_context_of_the_run(shell, site):
    (run := ContextVar("run")).set("this")
    seen = []
    shell(lambda _: seen.append(run.get(None))).run(f"{CURL} other.example")
    assert seen == ["this"]


def test_without_network_only_setup_has_the_way_out(shell, site):
    run = shell(network=False, allow_host=f"cdn.example,localhost:{site.server_port}").run
    for command in (f"{CURL} cdn.example", raw("localhost", site.server_port)):
        assert run(command, setup=True).output == "hello"
        assert not run(command).ok


def test_the_whole_network_is_there_on_request(shell, site):
    assert shell(network=True).run(raw("127.0.0.1", site.server_port)).output == "hello"


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "wiki.corp", "192.0.2.1"])
def test_a_named_port_is_forwarded_as_plain_tcp(shell, site, host):
    port = 81 if host == "192.0.2.1" else site.server_port  # a privileged one, too
    run = shell(allow_host=f"{host}:{port}").run
    assert run(raw(host, port)).output == "hello"
    assert not run(raw(host, port + 1)).ok


def test_a_registry_on_loopback_or_a_private_address_passes(shell, site, monkeypatch):
    port = site.server_port
    monkeypatch.setenv("PIP_INDEX_URL", f"http://localhost:{port}/")
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", f"http://wiki.corp:{port}/")
    assert shell().run(f"{CURL} $PIP_INDEX_URL $NPM_CONFIG_REGISTRY").output == "hello" * 2


def test_bodies_arrive_whole_and_at_the_host_that_was_judged(shell, site):
    run = shell(allow_host="cdn.example").run
    for tunnel in ("", "--proxytunnel"):
        post = f"{CURL} {tunnel} --data-binary @sent cdn.example"
        assert run(f"head -c 3000000 /dev/urandom > sent; {post} | cmp - sent").ok
    assert run(f"{CURL} -H 'Host: other.example' cdn.example").output == "hello"
    assert {host for host, _ in site.seen} == {"cdn.example"}


def test_an_upstream_proxy_is_honoured_and_its_login_stays_outside(shell, site, monkeypatch):
    with Site({"/": b"tunnelled", "http://unlisted.example/": b"relayed"}) as upstream:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://me:pass%40word@127.0.0.1:{upstream.server_port}")
        monkeypatch.setenv("no_proxy", "cdn.example")
        run = shell(allow_host="unlisted.example,cdn.example").run
        assert run(f"{CURL} unlisted.example").output == "relayed"
        assert run(f"{CURL} --proxytunnel unlisted.example").output == "tunnelled"
        assert run(f"{CURL} cdn.example").output == "hello"
        assert "refused" in run(f"{CURL} other.example").output
        assert "refused" in run(f"{CURL} wiki.corp", setup=True, trusted=True).output
        assert f":{upstream.server_port}" not in run("env").output
    logins = [headers["Proxy-Authorization"] for headers in upstream.headers]
    assert logins == ["Basic bWU6cGFzc0B3b3Jk"] * 2 + [None]


def test_a_dead_host_and_a_bad_request_get_an_answer(shell, site):
    run = shell(allow_host="gone.example").run
    assert "502" in run(f"{CURL} -f gone.example").output
    assert "400" in run(f"{CURL} -f --noproxy '*' $http_proxy").output


def test_nothing_of_the_proxy_outlasts_a_command(shell):
    def open_now():
        return psutil.Process().num_fds(), threading.active_count()

    with socket.create_server(("127.0.0.1", 0)) as silent:
        run = shell(allow_host=f"localhost:{(port := silent.getsockname()[1])}").run
        before, deadline = open_now(), time.monotonic() + 10
        assert run(f"exec 3<>/dev/tcp/127.0.0.1/{port}; sleep 0.1").ok
        while any(now > then for now, then in zip(open_now(), before, strict=True)):
            assert time.monotonic() < deadline
            time.sleep(0.01)


PYPROJECT = '[project]\nname = "a"\nversion = "1"\ndependencies = ["six==1.16.0"]\n'
VENV = f"{sys.executable} -m venv .venv && .venv/bin/pip install -q"
PYTHON = ".venv/bin/python -c 'import six'"
NODE = "node -e \"require('is-number')\""
INSTALLS = {
    "pip": (f"{VENV} six==1.16.0", PYTHON),
    "uv": (f"{VENV} uv && mv .venv/bin/uv . && rm -r .venv && ./uv sync -q", PYTHON),
    "npm": ("npm install --no-audit --no-fund", NODE),
    "pnpm": ("npm install --global --prefix ~/.local pnpm@10 && ~/.local/bin/pnpm install", NODE),
}


@pytest.mark.slow
@pytest.mark.parametrize("manager", INSTALLS)
def test_a_real_install_needs_no_learned_host(shell, root, monkeypatch, manager):
    put_on_path(monkeypatch, "npm", "nodejs")
    (root / "pyproject.toml").write_text(PYPROJECT)
    (root / "package.json").write_text(json.dumps({"dependencies": {"is-number": "7.0.0"}}))
    configs = (Path.home() / name for name in (".npmrc", ".config/pip", ".config/uv", ".pip"))
    opened = shell(network=False, setup_mounts=list(map(str, filter(os.path.exists, configs))))
    install, check = INSTALLS[manager]
    assert (installed := opened.run(install, setup=True)).ok, installed.output
    assert opened.run(check).ok and not opened.network.refused
