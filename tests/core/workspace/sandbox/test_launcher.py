"""Finding, fetching and doing without bubblewrap."""

import threading

import pytest

from prefect_gitea import conda
from prefect_gitea.errors import UsageError
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.sandbox import bubblewrap as module
from prefect_gitea.workspace.sandbox.bubblewrap import bubblewrap
from prefect_gitea.workspace.shell import open_shell

pytestmark = pytest.mark.commands


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Put a script in the place of the machine's bubblewrap, which is missing until then."""

    def install(script):
        (folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bwrap").chmod(0o755)
        return str(folder / "bwrap")

    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    module._fetched.cache_clear()
    yield install
    module._fetched.cache_clear()


@pytest.fixture
def offline(monkeypatch):
    def refuse(*specs):
        raise UsageError("conda-forge is out of reach.")

    monkeypatch.setattr(conda, "install", refuse)


def run(tmp_path, home, command, **flags):
    (root := tmp_path / "work").mkdir(exist_ok=True)
    with open_shell(root, home / "run", Settings.load(flags), threading.Event(), print) as shell:
        return shell.run(command)


def test_a_missing_bubblewrap_is_fetched_and_confines(installed, tmp_path, home):
    (tmp_path / "private").write_text("mine")
    assert run(tmp_path, home, f"test ! -e {tmp_path}/private").ok
    assert bubblewrap().overlays and bubblewrap().launcher[0].startswith(str(conda.DOWNLOADS))


def test_one_without_overlays_is_replaced(installed):
    assert installed("exit 0") != bubblewrap().launcher[0]


def test_one_without_overlays_serves_if_no_other_can_be_had(installed, offline):
    assert (installed("exit 0"), False) == (bubblewrap().launcher[0], bubblewrap().overlays)


@pytest.mark.parametrize("sandbox", [None, "auto", "required"])
def test_without_a_sandbox_no_command_runs(installed, offline, tmp_path, home, sandbox):
    with pytest.raises(UsageError, match=r"--sandbox off.*out of reach.*apt install"):
        run(tmp_path, home, ": > ran", sandbox=sandbox)
    installed("echo no namespaces >&2; exit 1")
    with pytest.raises(UsageError, match=r"--sandbox off.*no namespaces"):
        run(tmp_path, home, ": > ran", sandbox=sandbox)
    assert not (tmp_path / "work/ran").exists()
    assert run(tmp_path, home, ": > ran", sandbox="off").ok


@pytest.mark.parametrize(
    ("sign", "fix"),
    [
        (".dockerenv", "seccomp=unconfined"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", '"/opt/bwrap" flags='),
        ("other", "user.max_user_namespaces"),
    ],
)
def test_the_fix_is_that_of_the_system(tmp_path, sign, fix):
    (tmp_path / sign).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / sign).write_text("1\n")
    assert fix in module._fix("/opt/bwrap", tmp_path)
