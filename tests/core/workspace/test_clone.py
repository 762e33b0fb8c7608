"""The mirror and the cache, with a folder as origin."""

import threading
import tomllib
import uuid
from contextlib import contextmanager

import pytest

from prefect_gitea.errors import AgentError, GitError
from prefect_gitea.runs.onboarding.suggestion import suggested_config
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.clone import Clone, Remote
from prefect_gitea.workspace.config import PATH
from tests.support.internet import Site, internet  # noqa: F401
from tests.support.runs import checkout, git
from tests.support.sandbox import put_on_path

pytestmark = pytest.mark.commands

INSTALL = """mkdir -p node_modules ~/kept
test -e node_modules/id || cat /proc/sys/kernel/random/uuid | tee ~/kept/id > node_modules/id
cp source built; cat /proc/sys/kernel/random/uuid > ran
"""
PROJECT = {PATH: 'setup = "sh install"', "install": INSTALL, "source": "one", "a.lock": "1"}


@pytest.fixture
def origin(tmp_path):
    return tmp_path / "origin"


@pytest.fixture
def opened(origin, home):

    @contextmanager
    def open_clone(branch="main", id=1, untouched=True, **flags):
        settings = Settings.load({"sandbox": "required", "network": False, **flags})
        remote = Remote("http://gitea.invalid", id, "acme/api", str(origin), "main")
        clone = Clone(remote, home / "runs" / uuid.uuid4().hex, settings, threading.Event(), print)
        clone.make()
        clone.check_out("work", clone.checkout.tip(branch))
        with clone.open(clone.checkout.tip("main"), untouched) as workspace:
            workspace.set_up()
            yield workspace

    return open_clone


@pytest.fixture
def seen(opened):
    """The installation's id, the id of the set-up's last run, and what that built."""

    def look(**options):
        with opened(**options) as workspace:
            return workspace.shell.run("cat node_modules/id ran built").output.split()

    return look


def test_a_second_run_gets_a_copy_that_the_first_could_not_change(origin, opened, seen):
    checkout(origin, PROJECT)
    with opened() as first:
        before = first.shell.run("cat node_modules/id ran built").output.split()
        assert first.shell.run("echo changed | tee -a node_modules/id ~/kept/id built").ok
        first.set_up()
    with opened() as second:
        assert second.shell.run("cat ~/kept/id").output.split() == before[:1]
        assert second.shell.run("git log --format=%s; echo x >> ran").output == "Start\n"
        assert not second.shell.run("ls ../../../repositories").ok
    assert seen() == before
    assert seen(id=2)[0] != before[0] != seen(fresh=True)[0]


def test_a_new_commit_is_built_anew_and_a_new_lock_file_installed_anew(origin, seen):
    checkout(origin, PROJECT)
    installed, _, _ = seen()
    checkout(origin, {"source": "two"})
    assert seen()[::2] == [installed, "two"]
    checkout(origin, {"a.lock": "2"})
    assert seen()[0] != installed


def test_only_the_untouched_base_commit_writes_the_cache(origin, opened, seen):
    checkout(origin, PROJECT)
    git(origin, "switch", "-qc", "proposed")
    checkout(origin, {"source": "proposed"})
    others = [seen(branch="proposed")[0], seen(untouched=False)[0]]
    base = seen()
    assert base[0] not in others
    assert seen(branch="proposed")[::2] == [base[0], "proposed"]
    assert seen() == base

    with opened(branch="proposed") as workspace:
        workspace.cache.keep_check_result("make test", "theirs")
    with opened() as workspace:
        assert workspace.cache.check_result("make test") is None
        workspace.cache.keep_check_result("make test", "passed")
    for options, result in [({}, "passed"), ({"branch": "proposed"}, None), ({"timeout": 9}, None)]:
        with opened(**options) as workspace:
            assert workspace.cache.check_result("make test") == result


def test_what_was_used_longest_ago_goes_when_the_store_is_full(origin, home, seen):
    checkout(origin, PROJECT | {"install": INSTALL + "head -c 400000 /dev/zero > large"})
    first, second = (seen(id=id, store_megabytes=1) for id in (1, 2))
    seen(id=1, store_megabytes=1)
    seen(id=3, store_megabytes=1)
    kept = [path for path in (home / "repositories").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in kept) <= 10**6
    assert seen(id=1) == first and seen(id=2) != second


def test_a_damaged_mirror_is_made_anew_and_an_outage_spares_it(origin, home, opened):
    checkout(origin, {"a": "1"})
    with opened():
        [mirror] = home.glob("repositories/*/mirror")
    (mirror / "refs/heads/main.lock").touch()
    checkout(origin, {"a": "2"})
    with opened() as workspace:
        assert (workspace.root / "a").read_text() == "2"
    origin.rename(origin.with_name("away"))
    with pytest.raises(GitError), opened():
        pass
    assert git(mirror, "show", "main:a") == "2"


@pytest.mark.slow
def test_a_python_project_is_set_up_unasked_and_each_run_imports_its_own_clone(origin, opened):
    manifest = '[project]\nname = "sample"\nversion = "1"\ndependencies = ["six"]\n'
    test = "import sample, six\ndef test_it():\n    assert sample.VALUE == 1\n"
    files = {"pyproject.toml": manifest, "src/sample/__init__.py": "VALUE = 1", "test_a.py": test}
    checkout(origin, files)
    for _ in range(2):
        with opened() as workspace:
            assert workspace.setup_failure is None
            assert workspace.check(workspace.config.recipe.checks[0].command).ok
            assert workspace.check("git status --porcelain").output == ""
            changed = workspace.check("echo 'VALUE = 2' > src/sample/__init__.py; pytest -q")
            assert "assert 2 == 1" in changed.output
    assert not (workspace.root.parent / "home/.cache/pip").exists()
    suggested = tomllib.loads(suggested_config(workspace.config.recipe))
    assert suggested == {"setup": workspace.config.setup, "verify": "python3 -m pytest -q"}


def test_a_detected_set_up_may_fail_and_can_be_turned_off_and_a_given_one_stops(origin, opened):
    checkout(origin, {"package.json": "{"})
    with opened() as workspace:
        assert "npm" in workspace.setup_failure.output
    with opened(detect_setup=False) as workspace:
        assert (workspace.config.setup, workspace.setup_failure) == (None, None)
    rules = [{"match": "acme/*", "setup": "echo no; false"}]
    with pytest.raises(AgentError, match="setup failed"), opened(repository=rules):
        pass


DOWNLOADING = {
    ".gitea/agent.toml": 'setup = "sh install"',
    "install": "test -e node_modules || curl -fsS --create-dirs -o node_modules/a cdn.example",
    ".gitignore": "node_modules",
}
POSTINSTALL = {"install": "curl -fsS cdn.example && { curl -s other.example; true; }"}


@pytest.fixture
def site(internet, monkeypatch):  # noqa: F811
    put_on_path(monkeypatch, "curl", "curl")
    with Site() as server:
        internet.public(server, "cdn.example", "other.example")
        yield server


@pytest.mark.parametrize("kept", [False, True])
def test_a_changed_setup_reaches_only_the_hosts_of_the_bases(origin, opened, site, kept):
    checkout(origin, DOWNLOADING)
    if kept:
        with opened():
            pass
    with opened() as workspace:
        (workspace.root / "install").write_text(POSTINSTALL["install"])
        workspace.set_up()
        assert workspace.shell.network.refused == ("other.example",)
    assert [host for host, _ in site.seen] == ["cdn.example"] * 2


def test_a_pull_requests_setup_gets_the_hosts_of_a_base_that_was_never_set_up(origin, opened, site):
    checkout(origin, DOWNLOADING)
    git(origin, "switch", "-qc", "proposed")
    checkout(origin, POSTINSTALL)
    with opened(branch="proposed") as workspace:
        assert workspace.shell.network.refused == ("other.example",)
    assert {host for host, _ in site.seen} == {"cdn.example"}
