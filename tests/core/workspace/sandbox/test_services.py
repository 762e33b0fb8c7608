"""Real servers from conda-forge, and background jobs, beside real commands in the sandbox."""

import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from prefect_gitea.errors import ServiceError
from prefect_gitea.settings import Settings
from prefect_gitea.workspace import shell as opening
from prefect_gitea.workspace.recipe import Recipe, Service
from prefect_gitea.workspace.sandbox import bubblewrap
from prefect_gitea.workspace.sandbox.services import address
from prefect_gitea.workspace.shell import open_shell
from tests.support.events import notices

pytestmark = pytest.mark.commands

REDIS = Service(spec="redis")
ODD = "a'b\"c\\d $(e) `f`"
SERVE = f"{sys.executable} -um http.server 8000 -b 127.0.0.1"
GET = "exec 3<>/dev/tcp/127.0.0.1/8000 && printf 'GET /asked HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3"
AWAIT = "until (: <>/dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.05; done"


@pytest.fixture
def said():
    return []


@pytest.fixture
def shell(tmp_path, home, said):
    def start(*services, **flags):
        settings = Settings.load({"timeout": 60} | flags)
        opened = open_shell(root, home / "run", settings, threading.Event(), notices(said.append))
        (shell := stack.enter_context(opened)).use(Recipe(services=services))
        return shell

    (root := tmp_path / "work").mkdir()
    with ExitStack() as stack:
        yield start


@pytest.fixture(params=["as it is", "in a user namespace"])
def identity(request, monkeypatch):
    """Root takes the second way too in a container, and every other user always."""
    if request.param != "as it is":
        found = bubblewrap.bubblewrap()
        launcher = (found.launcher[0], *bubblewrap._ISOLATION, *bubblewrap._AS_USER)
        confined = bubblewrap.Bubblewrap(launcher, found.overlays)
        monkeypatch.setattr(opening, "bubblewrap", lambda _: confined)


def ours(word):
    family = psutil.Process().children(recursive=True)
    return [each for each in family if each.status() != "zombie" and word in each.name()]


def test_postgresql_has_the_expected_name_and_login_and_is_empty_each_time(shell, identity):
    service = Service(
        spec="postgresql=16", host="db", port=5433, user="app", password=ODD, database="my-db"
    )
    run, env = shell().run, {"URL": address(service)}
    fill = """psql "$URL" -qAtc 'create table t (); select current_user, current_database()'"""
    for _ in range(2):
        assert run(fill, env=env, services=[service]).output == "app|my-db\n"
    wrong = run("PGPASSWORD=x psql -h localhost -p 5433 -U app my-db", services=[service])
    assert "password authentication failed" in wrong.output
    assert not ours("postgres")


def test_a_databases_superuser_sees_no_more_than_the_system(shell, tmp_path, home):
    (tmp_path / "private").write_text("mine")
    look = f"ls -d /usr {tmp_path}/private {tmp_path}/work {home}/run/home"
    look += "; touch /template/x; ls /template/x; :"
    sql = f"create table t (a text); copy t from program '{look}'; table t"
    seen = shell(Service(spec="postgresql=16")).run(f'psql -h localhost -U postgres -qAtc "{sql}"')
    assert seen.output == "/usr\n"


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["mysql", "mysql=8.4", "mariadb=11"])
def test_mysql_has_its_user_its_root_and_time_zones(shell, said, spec):
    service = Service(
        spec=spec, host="db", user="app", password=ODD, root_password="top", database="shop"
    )
    sql = "create table t (a int); select convert_tz('2020-01-01', 'UTC', 'Asia/Tokyo')"
    both = f'mysql -h db -u app shop -Ne "{sql}" && MYSQL_PWD=top mysql -h 127.0.0.1 -u root -e ""'
    run = shell().run
    for _ in range(2):
        outcome = run(both, env={"MYSQL_PWD": ODD}, services=[service])
        assert (outcome.output, outcome.ok) == ("2020-01-01 09:00:00\n", True)
    assert any("stands in" in text for text in said) == spec.startswith("mariadb")


def test_two_servers_share_a_port_under_their_own_names(shell):
    pair = [Service(spec="redis", host="cache"), Service(spec="redis", host="queue", password=ODD)]
    ask = 'redis-cli ping; redis-cli -h queue ping; REDISCLI_AUTH="$P" redis-cli -h queue ping'
    told = shell().run(ask, env={"P": ODD}, services=pair).output.split("\n")
    assert [line.split()[0] for line in told if line] == ["PONG", "NOAUTH", "PONG"]


def test_a_session_keeps_its_data_from_checks_and_from_the_next_session(shell, identity):
    outer = shell(REDIS)
    for _ in range(2):
        with outer.session() as session:
            assert not ours("redis")
            assert [session.run("redis-cli incr n").output for _ in range(2)] == ["1\n", "2\n"]
            assert outer.run("redis-cli incr n").output == "1\n"
            assert not session.run("redis-cli ping", setup=True).ok
    assert not ours("redis")


@pytest.mark.parametrize(
    ("service", "flags", "reason"),
    [
        (REDIS, {"sandbox": "off"}, "with --sandbox off, commands have no network of their own"),
        (REDIS, {"network": True}, "with --network"),
        (Service(spec="mongodb"), {}, "mongodb is not among the services"),
        (Service(spec="redis", host="a\n1.2.3.4 b"), {}, "is not a host name"),
        (Service(spec="redis=0.1"), {}, "Cannot install redis-server=0.1"),
        (Service(spec="redis", port=70000), {}, "must be between"),
    ],
)
def test_a_service_that_cannot_start_is_named(shell, said, service, flags, reason):
    run = shell(service, **flags).run
    with pytest.raises(ServiceError, match=reason):
        run("true", services=[service])
    assert run("true").ok and run("true").ok
    assert sum(reason in text for text in said) == 1


def test_a_server_that_the_operator_lends_is_not_replaced(shell):
    with socket.create_server(("127.0.0.1", 0)) as lent, ThreadPoolExecutor(1) as pool:
        port = lent.getsockname()[1]
        lent.settimeout(20)
        pool.submit(lambda: (peer := lent.accept()[0], peer.sendall(b"lent\n"), peer.close()))
        run = shell(Service(spec="redis", port=port), allow_host=[f"localhost:{port}"]).run
        assert run(f"cat </dev/tcp/127.0.0.1/{port}").output == "lent\n"


def test_a_background_server_lasts_until_its_session_ends(shell, identity):
    outer = shell()
    with outer.session() as session, ThreadPoolExecutor(1) as pool:
        started = pool.submit(session.run, f"{SERVE} & {AWAIT}; exit 3").result()
        pool.shutdown()  # The thread that asked is gone.
        assert started.exit_code == 3 and "/tmp/background-1.log" in started.output
        assert "404" in session.run(GET).output
        assert session.run("until grep -q asked /tmp/background-1.log; do sleep 0.05; done").ok
        assert not outer.run(GET).ok
    assert not ours("bwrap")


def test_removing_its_log_stops_a_background_server(shell):
    with shell().session() as session:
        session.run(f"{SERVE} & {AWAIT}")
        assert session.run(f"rm /tmp/background-1.log; while ({GET}); do sleep 0.05; done").ok
        assert "background-1.log" in session.run(f"{SERVE} & {AWAIT}").output


def test_a_command_that_leaves_nothing_gets_no_note_and_one_that_hangs_times_out(shell):
    with shell(timeout=2).session() as session:
        outcome = session.run("cat; echo done; exit 2")
        assert (outcome.output, outcome.exit_code) == ("done\n", 2)
        assert session.run("sleep 100 & sleep 100").timed_out
        assert not ours("sleep")


def test_a_background_job_is_capped(shell):
    with shell(command_processes=10).session() as session:
        session.run("(sleep 1; for i in $(seq 20); do sleep 100 & done; wait) &")
        deadline = time.monotonic() + 20
        while "10 processes" not in session.scratch.read("/tmp/background-1.log"):
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_a_session_has_the_proxy_and_an_offline_command_has_not(shell):
    request = "CONNECT a.example:443 HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n"
    ask = f"exec 3<>/dev/tcp/127.0.0.1/61080 && printf '{request}' >&3 && cat <&3"
    with (outer := shell()).session() as session:
        assert "--allow-host a.example" in session.run(ask).output
        assert session.run("true").output == ""
    assert not outer.run(ask, offline=True).ok
    assert not outer.run(ask, offline=True, services=[REDIS]).ok
