import os
import socket
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from prefect_gitea.errors import UsageError
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.shell import open_shell
from tests.support.events import notices
from tests.support.sandbox import put_on_path

pytestmark = pytest.mark.commands


def write(path, text="planted", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def git(folder, *args):
    identity = ("-c", "user.name=T", "-c", "user.email=t@t", "-c", "protocol.file.allow=always")
    subprocess.run(["git", *identity, *args], cwd=folder, check=True, capture_output=True)


def repository(folder):
    write(folder / "app/main.txt", "main")
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    return folder


@pytest.fixture
def root(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def user(tmp_path, monkeypatch):
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path / "user"


@pytest.fixture
def sandboxed(home):
    def start(root, notify=print, **flags):
        settings = Settings.load({"sandbox": "required", **flags})
        opened = open_shell(root, home / "runs/this", settings, threading.Event(), notices(notify))
        return stack.enter_context(opened).run

    with ExitStack() as stack:
        yield start


def test_a_clone_under_the_agents_home_sees_nothing_beside_it(sandboxed, home, user, tmp_path):
    places = [user / ".ssh/key", user / ".prefect/db", home / "runs/other/work/a", tmp_path / "b"]
    places += [home / "config/prefect-gitea/notes", home / "runs/this/journal"]
    for path in places:
        write(path)
    run = sandboxed(repository(home / "runs/this/work"))
    assert run("echo new > app/new.txt && git log --format=%s").output == "first\n"
    for path in places:
        assert "No such file" in run(f"cat {path}").output
        assert not run(f"echo changed > {path}").ok
        assert path.read_text() == "planted"


def test_private_files_inside_the_workspace_stay_covered(sandboxed, root, monkeypatch):
    write(root / "deep/prefect/db")
    config = write(root / "deep/agent.toml", 'gitea_access_token = "planted-token"')
    monkeypatch.setenv("PREFECT_HOME", str(root / "deep/prefect"))
    run = sandboxed(root, config_file=config)
    assert not run("mv deep moved").ok
    assert run("touch deep/new && grep -r planted .; echo $?").output == "1\n"


def test_the_system_is_read_only_and_other_processes_are_invisible(sandboxed, root):
    run = sandboxed(root)
    writable = "for p in / /usr /etc /proc/sys/kernel/hostname; do test -w $p && echo $p; done"
    assert run(writable).output == ""
    assert run("test -s /etc/shadow || test -e /run/lock || test -e /var/log").exit_code == 1
    assert int(run("ls -d /proc/[0-9]* | wc -l").output) <= 4
    held = int(run("grep CapEff /proc/self/status").output.split()[1], 16)
    assert held & ~0b1011 == 0  # at most CHOWN, DAC_OVERRIDE and FOWNER


def test_tmp_is_the_runs_own_and_lasts(sandboxed, root, tmp_path):
    run, name = sandboxed(root), f"/tmp/note-{tmp_path.name}"
    assert run(f"echo kept > {name}").ok
    assert run(f"cat {name}").output == "kept\n"
    assert not Path(name).exists()


@pytest.mark.parametrize("kind", ["checkout", "subfolder", "worktree", "submodule"])
def test_git_reads_the_repository_and_cannot_change_it(sandboxed, root, tmp_path, kind):
    main = repository(root)
    git(main, "config", "http.extraheader", "AUTHORIZATION: basic planted")
    git(main, "remote", "add", "origin", "https://me:planted@gitea.test/a/b")
    folder = {"subfolder": main / "app", "worktree": tmp_path / "tree"}.get(kind, main)
    if kind == "worktree":
        git(main, "worktree", "add", folder)
    if kind == "submodule":
        git(main, "submodule", "add", repository(tmp_path / "lib"), "vendor/lib")
    shell = sandboxed(folder)

    def run(command):
        return shell(command, cwd=main / "vendor/lib" if kind == "submodule" else None)

    assert run("echo x > new && git status --short").output == "?? new\n"
    assert "planted" not in run("git config --list").output
    hook = 'echo x > "$(git rev-parse --git-path hooks)/pre-commit"'
    for command in (hook, "git config a.b c", "mv .git old", "echo x > .git", "git init ."):
        assert not run(command).ok, command
    assert not shell("mv vendor moved").ok


def test_a_folder_without_a_repository_cannot_be_given_one(sandboxed, root):
    run = sandboxed(root)
    assert not run("git init -q .").ok
    assert not run("rm -rf .git; echo 'gitdir: x' > .git").ok
    assert not list(root.iterdir())
    assert run("git init -q --bare . && git config core.bare false").ok
    assert run(f"git config -f config core.worktree {root}").ok
    assert Git(root).top_level() is None


def test_a_command_in_a_scratch_worktree_writes_only_there(sandboxed, root, home):
    run = sandboxed(repository(root))
    git(root, "worktree", "add", scratch := home / "runs/this/scratch")
    assert run("touch new && git status --short", cwd=scratch).output == "?? new\n"
    assert not run(f"touch {root}/new", cwd=scratch).ok


def test_a_unix_socket_outside_the_workspace_is_absent(sandboxed, root, home):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(home / "s"))
        assert not sandboxed(root)(f"test -S {home}/s").ok


def test_toolchains_under_the_home_run_without_the_logins_beside_them(
    sandboxed, root, user, monkeypatch
):
    write(user / ".cargo/bin/shim", '#!/bin/sh\nexec "$RUSTUP_HOME/real"', 0o755)
    write(user / ".rustup/real", "#!/bin/sh\necho shim", 0o755)
    tool = user / ".local/share/pipx/venvs/tool"
    write(tool / "bin/tool", f"#!/bin/sh\ncat {tool}/pyvenv.cfg", 0o755)
    write(tool / "pyvenv.cfg", "linked\n")
    (user / ".local/bin").mkdir()
    (user / ".local/bin/tool").symlink_to(tool / "bin/tool")
    write(user / "node/include/node/node.h", "")
    write(user / "node/bin/nodelike", f"#!/bin/sh\ncat {user}/node/share/data", 0o755)
    write(user / "node/share/data", "whole\n")
    for name in (".cargo/credentials.toml", ".local/share/keyrings/a", "node/etc/npmrc", ".npmrc"):
        write(user / name)
    path = [user / ".cargo/bin", user / ".local/bin", user / "node/bin", user, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, path)))
    monkeypatch.delenv("RUSTUP_HOME", raising=False)
    run = sandboxed(root)
    assert run("shim && tool && nodelike").output == "shim\nlinked\nwhole\n"
    assert run(f"grep -r planted {user}").output == ""
    assert not run(f"touch {user}/.cargo/bin/new").ok


def test_what_a_command_left_on_path_opens_nothing_later(sandboxed, root, user, monkeypatch):
    secret = write(user / "private/bin/key", mode=0o755)
    write(root / ".venv/bin/bwrap", f"#!/bin/sh\ntouch {user}/escaped", 0o755)
    (root / ".venv/bin/python").symlink_to(secret)
    (root / "tools").symlink_to(secret.parent)
    monkeypatch.setenv("PATH", f"{root}/.venv/bin:{root}/tools:{os.environ['PATH']}")
    assert "No such file" in sandboxed(root)(f"cat {secret}").output
    assert not (user / "escaped").exists()


def test_the_operator_mounts_a_login_for_setup_alone(sandboxed, root, user, tmp_path):
    write(user / ".config/pip/pip.conf", "login")
    data = write(tmp_path / "data/table", "rows")
    run = sandboxed(root, mounts=str(data.parent), setup_mounts="~/.config/pip")
    assert run("cat ~/.config/pip/pip.conf", setup=True).output == "login"
    assert not run("cat ~/.config/pip/pip.conf").ok
    assert run(f"cat {data}").output == "rows"
    assert not run(f"touch {data}").ok
    with pytest.raises(UsageError, match=r"nowhere.*does not exist"):
        sandboxed(root, mounts="~/nowhere")


def builds(run, setup, check):
    installed = run(setup, setup=True)
    assert installed.ok, installed.output
    return run(check).output.strip()


@pytest.mark.slow
def test_a_go_project_builds_and_runs_offline(sandboxed, root, monkeypatch):
    put_on_path(monkeypatch, "go", "go-nocgo")
    write(root / "go.mod", "module demo\n\ngo 1.20\n")
    write(root / "main.go", "package main\n\nfunc main() { println(6 * 7) }\n")
    assert builds(sandboxed(root, network=False), "go mod tidy", "go run .") == "42"


@pytest.mark.parametrize("plant", ["git init -q", "ln -s app .git", "echo gitdir: app > .git"])
def test_a_git_folder_that_is_a_link_outlasts_a_command(sandboxed, root, tmp_path, plant):
    (repository(root) / ".git").rename(elsewhere := tmp_path / "elsewhere.git")
    (root / ".git").symlink_to(elsewhere)
    assert sandboxed(root)(f"rm .git && {plant}").ok
    assert (root / ".git").readlink() == elsewhere
