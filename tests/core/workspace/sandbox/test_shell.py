import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest

from prefect_gitea.errors import StoppedError
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.sandbox import caps
from prefect_gitea.workspace.sandbox.reaper import reaper
from prefect_gitea.workspace.sandbox.shell import LOG_BYTES
from prefect_gitea.workspace.shell import open_shell

pytestmark = pytest.mark.commands

AGENT = """
import sys, threading
from pathlib import Path
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.shell import open_shell
root, state, sandbox, command = sys.argv[1:]
settings = Settings.load({"sandbox": sandbox})
with open_shell(Path(root), Path(state), settings, threading.Event(), lambda _: None) as shell:
    shell.run(command)
"""


@pytest.fixture(params=["off", "required"])
def sandbox(request):
    return request.param


@pytest.fixture
def shell(tmp_path, home, sandbox):
    def start(stop=None, **flags):
        settings = Settings.load({"sandbox": sandbox, **flags})
        opened = open_shell(tmp_path, home / "run", settings, stop or threading.Event(), print)
        return stack.enter_context(opened)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def word():
    """Tells this test's processes from all others."""
    return f"60.{uuid.uuid4().int % 10**12}"


def running(word):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] if word in " ".join(process.cmdline()) else []
    return found


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_command_gives_its_status_and_both_streams(shell, tmp_path):
    (tmp_path / "sub dir").mkdir()
    run = shell().run
    outcome = run("pwd; echo two >&2; printf '\\xff'; exit 3", cwd=tmp_path / "sub dir")
    assert (outcome.exit_code, outcome.ok) == (3, False)
    assert outcome.output == f"{tmp_path}/sub dir\ntwo\n\ufffd"
    assert run("kill -9 $$").exit_code == 137
    assert run("true").ok


def test_a_command_that_cannot_start_is_a_failed_outcome(shell, tmp_path):
    run = shell().run
    for outcome in (run("echo \0"), run(":" * 3_000_000), run("true", cwd=tmp_path / "none")):
        assert not outcome.ok
        assert outcome.output.startswith("Cannot start")


def test_nothing_waits_for_stdin_a_terminal_or_a_pager(shell, monkeypatch):
    monkeypatch.setenv("PAGER", "less")
    outcome = shell(timeout=20).run(
        "cat; read -r a; read -r b </dev/tty; echo paged | ${PAGER:-cat}"
    )
    assert outcome.ok
    assert outcome.output.endswith("paged\n")


def test_no_variable_tells_a_projects_tests_how_to_print(shell, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert not shell().run("env | grep -E '^(NO_COLOR|FORCE_COLOR|TERM|PAGER)='").output


def test_endless_output_is_cut_to_head_and_tail_in_constant_memory(shell):
    run = shell(timeout=0.7).run
    tracemalloc.start()
    outcome = run("echo first; yes")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome.timed_out and not outcome.ok
    assert outcome.output.startswith("first\n") and "time limit of 0.7 s" in outcome.output
    assert len(outcome.output) < 31_000 and peak < 4 * LOG_BYTES


def test_long_output_keeps_its_last_line(shell):
    output = shell().run("seq 200000").output
    assert output.startswith("1\n2\n") and output.endswith("\n200000\n") and "left out" in output


@pytest.mark.parametrize("ending", ["true", "sleep 30"])
def test_no_child_is_left_even_in_a_session_of_its_own(shell, word, ending):
    children = f"sleep {word} & env -i sleep {word} & (setsid sleep {word} >/dev/null 2>&1 &)"
    outcome = shell(timeout=1).run(f"{children}; sleep 0.1; {ending}")
    assert outcome.timed_out == (ending != "true")
    assert not running(word)


def test_stopping_ends_a_running_command_and_refuses_the_next(shell, word, tmp_path):
    stop = threading.Event()
    run = shell(stop).run
    threading.Timer(0.3, stop.set).start()
    for command in (f"sleep {word}", "touch late"):
        with pytest.raises(StoppedError):
            run(command)
    assert not running(word) and not (tmp_path / "late").exists()


def test_commands_that_run_together_leave_each_other_alone(shell, tmp_path):
    run = shell().run
    with ThreadPoolExecutor(6) as pool:
        outcomes = pool.map(run, [f"sleep 0.{n % 3}; echo {n}" for n in range(12)])
    assert [outcome.output for outcome in outcomes] == [f"{n}\n" for n in range(12)]
    assert not list(tmp_path.iterdir())


def test_the_environment_has_what_builds_need_and_no_secret(shell, monkeypatch, home):
    secret = ("GITEA_ACCESS_TOKEN", "DATABASE_URL", "NPM_CONFIG__AUTHTOKEN", "UV_INDEX_X_PASSWORD")
    for name in (*secret, "PREFECT_API_AUTH_STRING", "PIP_SMUGGLED"):
        monkeypatch.setenv(name, "planted-value")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:planted@index.test/simple")
    monkeypatch.setenv("https_proxy", "http://proxy.test:3128")
    monkeypatch.setenv("FLAVOUR", "mild")
    monkeypatch.setenv("REGISTRY_TOKEN", "for-setup")
    run = shell(pass_env="FLAVOUR", setup_env="REGISTRY_TOKEN", network=True).run
    output = run("env").output
    assert "planted" not in output and "for-setup" not in output
    assert set(output.splitlines()) >= {
        "PIP_INDEX_URL=https://index.test/simple",
        "https_proxy=http://proxy.test:3128",
        "FLAVOUR=mild",
        "PYTHONDONTWRITEBYTECODE=1",
        f"HOME={home}/run/home",
    }
    assert run("echo $REGISTRY_TOKEN", setup=True).output == "for-setup\n"


def test_the_home_lasts_between_commands_and_owners(shell):
    assert shell().run("echo kept > ~/note").ok
    assert shell().run("cat ~/note").output == "kept\n"


@pytest.mark.parametrize("reaper_too", [False, True])
def test_nothing_writes_on_after_the_agent_is_killed(
    shell, sandbox, tmp_path, home, word, reaper_too
):
    log = tmp_path / "log"
    writer = f"for i in $(seq 3000); do echo {word} >> log; sleep 0.01; done"
    command = f"setsid bash -c '{writer}' & wait"
    agent = subprocess.Popen(
        [sys.executable, "-c", AGENT, tmp_path, home / "run", sandbox, command]
    )
    eventually(log.exists)
    if reaper_too:
        children = psutil.Process(agent.pid).children()
        next(child for child in children if "reaper.py" in " ".join(child.cmdline())).kill()
    agent.kill()
    agent.wait()
    if reaper_too and sandbox == "off":
        assert running(word)
    if reaper_too:
        shell()
        assert not running(word)
    eventually(lambda: not running(word))


def test_a_watched_process_ends_with_the_reaper_and_a_forgotten_one_does_not():
    watched, forgotten = (subprocess.Popen(["sleep", "60"]) for _ in range(2))
    with reaper() as guard:
        guard.watch(watched.pid)
        guard.watch(forgotten.pid)
        guard.forget(forgotten.pid)
    assert watched.wait(5) == -signal.SIGKILL
    assert forgotten.poll() is None
    os.kill(forgotten.pid, signal.SIGKILL)
    forgotten.wait()


def test_a_long_output_is_kept_whole_where_commands_can_read_it(shell):
    opened = shell()
    outcome = opened.run("seq 20000")
    assert opened.whole_output(outcome).split() == [str(n) for n in range(1, 20001)]
    assert opened.run(f"sed -n 9000p {outcome.log}").output == "9000\n"
    assert opened.run("seq 20000").log == outcome.log != opened.run("seq 20001").log
    assert not opened.run("seq 10").log and not opened.run("seq 20000", setup=True).log
    opened.run(f"echo note > {opened.scratch.path}/note")
    assert (opened.scratch.on_host / "note").read_text() == "note\n"


@pytest.mark.parametrize("plant", ["ln -s {other}", "mkfifo", "mkdir"])
def test_what_a_command_puts_in_place_of_a_kept_output_is_not_followed(shell, tmp_path, plant):
    (other := tmp_path / "other").write_text("mine")
    opened = shell()
    outcome = opened.run("seq 20000")
    assert opened.run(f"rm {outcome.log} && {plant.format(other=other)} {outcome.log}").ok
    assert opened.whole_output(outcome) == outcome.output
    assert opened.run("seq 20000").log == ("" if plant == "mkdir" else outcome.log)
    assert other.read_text() == "mine"


def test_a_command_over_the_cap_on_memory_is_stopped_although_each_process_is_within_it(shell):
    capped = shell(command_megabytes=100)
    hog = "perl -e '$x = 1 x $ARGV[0]; sleep $ARGV[1]'"
    assert capped.run(f"{hog} 10000000 1").ok
    outcome = capped.run(f"for n in 1 2 3 4 5; do {hog} 30000000 99 & done; wait")
    assert (outcome.ok, outcome.timed_out) == (False, False)
    assert outcome.output.endswith("memory limit of 100 MB. --command-megabytes raises it.]")


def test_memory_and_processes_are_capped_by_default(shell, monkeypatch):
    monkeypatch.setattr(caps, "total_memory", lambda: 100 * caps.MEGABYTE)
    monkeypatch.setattr(caps, "PROCESSES", 5)
    run = shell().run
    assert "memory limit of 50 MB" in run("perl -e '$x = 1 x $ARGV[0]; sleep 99' 70000000").output
    assert "limit of 5 processes" in run("for n in 1 2 3 4 5 6; do sleep 99 & done; wait").output


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "5000", "memory.max": "9000"}),
        ("4:memory:/docker/unseen\n1:cpu:/", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_a_containers_memory_is_the_least_that_its_cgroups_allow(tmp_path, group, files):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert caps.total_memory(tmp_path) == 5000


def test_the_cap_on_processes_counts_those_that_lost_their_parent(shell):
    capped = shell(command_processes=5)
    assert capped.run("sleep 0.3 & sleep 0.3 & sleep 0.3 & wait").ok
    outcome = capped.run("for n in 1 2 3 4 5 6; do (sleep 99 &); done; sleep 99")
    assert outcome.output.endswith("limit of 5 processes. --command-processes raises it.]")
    assert not outcome.ok


def test_no_file_grows_past_its_cap_and_the_command_cannot_lift_it(shell, tmp_path):
    capped = shell(command_file_megabytes=1)
    outcome = capped.run("ulimit -f unlimited; head -c 3000000 /dev/zero > big")
    assert outcome.output.endswith("larger than 1 MB. --command-file-megabytes raises it.]")
    assert not outcome.ok
    assert 990_000 < (tmp_path / "big").stat().st_size <= 1_000_000
