"""Choosing between the machine's toolchains and conda-forge's, and using them in the sandbox."""

import base64
import http.server
import io
import json
import tarfile
import threading
from contextlib import ExitStack
from functools import partial

import pytest

from prefect_gitea import conda
from prefect_gitea.errors import UsageError
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.recipe import Recipe
from prefect_gitea.workspace.sandbox.toolchains import (
    LANGUAGES,
    choices,
    machine_version,
    split_spec,
)
from prefect_gitea.workspace.shell import open_shell
from tests.support.events import notices

pytestmark = pytest.mark.commands


@pytest.fixture
def said():
    return []


@pytest.fixture
def root(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def shell(root, home, said):
    def start(*tools, env=(), setup=None, **flags):
        settings, emit = Settings.load(flags), notices(said.append)
        shell = stack.enter_context(
            open_shell(root, home / "run", settings, threading.Event(), emit)
        )
        shell.use(Recipe(tools=tools, env=dict(env), setup=setup))
        return shell

    with ExitStack() as stack:
        yield start


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Put a program that prints a text on the machine's PATH."""

    def put(name, text):
        (folder / name).write_text(f"#!/bin/sh\necho '{text}'\n")
        (folder / name).chmod(0o755)
        return str(folder)

    (folder := tmp_path / "machine").mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    return put


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A channel behind a login, whose `node` only prints its version."""
    monkeypatch.setattr(conda, "DOWNLOADS", tmp_path / "downloads")
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "rattler"))
    (folder := tmp_path / "channel/noarch").mkdir(parents=True)
    packages = {}
    for version in ("22.1.0", "22.9.0", "24.0.0"):
        index = {"name": "nodejs", "version": version, "build": "0", "build_number": 0}
        packages[name := f"nodejs-{version}-0.tar.bz2"] = index
        files = {
            "bin/node": f"#!/bin/sh\necho v{version}\n",
            "info/index.json": json.dumps(index),
            "info/files": "bin/node\n",
        }
        with tarfile.open(folder / name, "w:bz2") as archive:
            for path, text in files.items():
                entry = tarfile.TarInfo(path)
                entry.size, entry.mode = len(text), 0o755
                archive.addfile(entry, io.BytesIO(text.encode()))
    (folder / "repodata.json").write_text(json.dumps({"packages": packages}))

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:s3@cret').decode()}":
                return super().send_head()
            return self.send_error(401)

    handler = partial(Handler, directory=folder.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://me:s3%40cret@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("spec", "used", "notice"),
    [
        ("nodejs", "20.5.0", None),
        ("nodejs=20", "20.5.0", None),
        ("nodejs>=18,<21", "20.5.0", None),
        ("nodejs=22.1.0", "22.1.0", "Fetching"),
        ("nodejs>=22", "22.9.0", "Fetching"),
        ("nodejs>=23", "24.0.0", "Fetching"),
        ("nodejs=22.5.1", "22.9.0", "conda-forge has no nodejs=22.5.1, so the run uses 22.9.0."),
        ("nodejs=30", "20.5.0", "The run goes on without nodejs=30. Cannot install"),
    ],
)
def test_the_machines_serves_if_it_fits_and_else_the_mirrors(
    shell, machine, mirror, said, spec, used, notice
):
    machine("node", "v20.5.0")
    assert (opened := shell(spec, conda_mirror=mirror)).run("node").output == f"v{used}\n"
    assert said[-1].startswith(notice) if notice else not said
    assert opened.missing_tools == [spec] * (spec == "nodejs=30")


def test_a_toolchain_is_fetched_once_read_only_and_without_the_mirrors_login(shell, mirror, said):
    for _ in range(2):
        run = shell("nodejs=24", conda_mirror=mirror).run
        assert run("node", setup=True).output == "v24.0.0\n"
    assert said == ["Fetching nodejs=24 from conda-forge."]
    assert "Read-only" in run("echo >>$(command -v node)").output
    assert run("grep -rl cret $(dirname $(command -v node))/..").exit_code == 1


def test_a_wrong_login_is_not_repeated_in_the_message(shell, mirror, said):
    shell("nodejs=24", conda_mirror=mirror.replace("me:", "you:")).run("true")
    assert "401" in said[-1] and "cret" not in said[-1]


@pytest.mark.parametrize("sign", "/?#[")
def test_a_mirrors_password_that_would_pass_for_its_address_is_refused_unseen(sign):
    with pytest.raises(UsageError, match="conda_mirror: percent-encode") as raised:
        Settings.load({"conda_mirror": f"https://me:se{sign}cret@mirror.example/conda-forge"})
    assert "cret" not in str(raised.value)
    assert Settings.load({"conda_mirror": "https://me:se%2Fcret@mirror.example/conda-forge"})


def test_the_projects_own_programs_come_before_a_toolchain(shell, mirror, root):
    (root / "node_modules/.bin").mkdir(parents=True)
    (root / "node_modules/.bin/node").symlink_to("/bin/echo")
    run = shell("nodejs=24", setup="npm ci", conda_mirror=mirror).run
    assert run("node own").output == "own\n"


def test_a_repositorys_variables_reach_only_the_inside_of_the_sandbox(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("B", "operator")
    env = {"A": "recipe", "B": "recipe", "C": "recipe", "LD_DEBUG": "libs"}
    run = shell(env=env | {"LD_DEBUG_OUTPUT": f"{tmp_path}/outside"}, pass_env=["B"]).run
    assert "recipe operator\n" in run("echo $A $B").output
    assert run("echo $A $B $C", env={"B": "check", "C": "check"}).output == "operator check\n"
    assert not list(tmp_path.glob("outside*"))


@pytest.mark.parametrize(
    ("name", "printed", "version"),
    [
        ("python", "Python 3.13.0rc1", "3.13.0"),
        ("go", "go version go1.23.4 linux/amd64", "1.23.4"),
        ("rust", "rustc 1.85.0 (4d91de4e4 2025-02-17)", "1.85.0"),
        ("openjdk", "javac 1.8.0_412", "8.0"),
        ("openjdk", "Picked up JAVA_TOOL_OPTIONS: -Xmx2g\njavac 17.0.15", "17.0.15"),
        ("ruby", "ruby 3.1.2p20 (2022-04-12 revision 4491bb740a)", "3.1.2"),
        ("ruby", "no idea", None),
    ],
)
def test_a_programs_version_is_read(machine, name, printed, version):
    language = LANGUAGES[name]
    assert machine_version(language, machine(language.probe.split()[0], printed)) == version


@pytest.mark.parametrize(
    "spec", ["other::python", "https://a.example/x.conda", "python[channel=x]", "../x", "", "a=b"]
)
def test_a_spec_names_no_channel_or_address(spec):
    with pytest.raises(UsageError, match="is not a name with a version"):
        split_spec(spec)


def test_a_range_gets_its_lowest_series_first():
    assert choices(">=3.12.1,<4", 2) == [">=3.12.1,<4,3.12.*", ">=3.12.1,<4"]
    assert choices(">=20|18.*", 1) == [">=20|18.*"]


PROJECTS = {
    "python=3.12": "python -m venv .venv && .venv/bin/pip -V && .venv/bin/python -V | grep 3.12",
    "nodejs=22": "node -v | grep v22 && npm init -y && npm install -g . && ls ~/.local/lib",
    "go=1.23": "go mod init a && echo 'package a' >a_test.go && go test -race"
    " && go version | grep 1.23",
    "rust=1.85": "cargo init --lib --vcs none && cargo test && cargo clippy"
    " && cargo fmt --check && rustc -V | grep 1.85",
    "openjdk=21": "echo 'class A { public static void main(String[] a) {} }' >A.java"
    " && javac A.java && java A && $JAVA_HOME/bin/java --version | grep 21",
    "ruby=3.3": "touch Gemfile && bundle install --local && bundle exec ruby -v | grep 3.3",
}


@pytest.mark.slow
@pytest.mark.parametrize("spec", PROJECTS)
def test_each_toolchain_builds_a_project_with_no_dependencies(shell, spec):
    outcome = shell(spec).run(PROJECTS[spec])
    assert outcome.ok, outcome.output


@pytest.mark.slow
def test_a_program_can_be_built_against_a_library(shell, root):
    (root / "a.c").write_text(
        "#include <libpq-fe.h>\nint main() { return PQlibVersion() / 10000; }"
    )
    assert shell("libpq=16").run("cc a.c $LDFLAGS -lpq && ./a.out").exit_code == 16
