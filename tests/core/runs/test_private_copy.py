"""A run in a checkout works in a copy of it, and writes the checkout once."""

import os
import subprocess
import sys

import pytest

from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError
from prefect_gitea.runs.checks import verify
from prefect_gitea.runs.delivery import deliver
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.plans import make_plan
from prefect_gitea.verify.failure import CheckError
from prefect_gitea.workspace.snapshot import Snapshot
from tests.support.context import opened, run_nodes
from tests.support.model import call
from tests.support.runs import checkout, command, git, plan

pytestmark = pytest.mark.commands

LINES = "".join(f"{n}\n" for n in range(1, 10))
FILES = {".gitignore": ".env\ndata/\n*.log\n", "a": LINES, "b": "b\n"}
IGNORED = {".env": "key\n", "data/rows": "rows\n"}
FIRST = "sed -i s/1/one/ a"
DONE = {"title": "Change it"}


@pytest.fixture
def project(tmp_path):
    return checkout(tmp_path / "project", FILES | IGNORED)


@pytest.fixture(params=["copied", "overlaid", "off"])
def mode(request, monkeypatch):
    """Each way in which a command gets the ignored files."""
    if request.param == "overlaid":
        monkeypatch.setattr("prefect_gitea.workspace.private_copy.ALL_SMALL", 0)
    if request.param == "off":
        monkeypatch.setenv("GITEA_AGENT_SANDBOX", "off")
    return request.param


def solved(folder, *commands, check=None, meanwhile="", stored=None, base=None, **flags):
    """Run the commands as a plan, or else ask the model. The user then does `meanwhile`."""
    nodes = plan(*(command(f"n{n}", text) for n, text in enumerate(commands))) if commands else None
    job = Job("Change it", directory=folder, plan=nodes, verify=check, base=base)
    with opened(job, stored, attempts=1, **flags) as run:
        make_plan(run)
        if failure := run_nodes(run):
            raise CheckError(failure)
        verdict = verify(run)
        shell(folder, meanwhile)
        return deliver(run, verdict, lambda page: None)


def shell(folder, text):
    identity = 'git() { command git -c user.name=T -c user.email=t@example.com "$@"; }'
    subprocess.run(["sh", "-ec", f"{identity}\n{text}"], cwd=folder, check=True)


def committed(folder):
    return git(folder, "show", "--name-only", "--format=").split()


def test_what_the_user_saves_during_a_command_that_fails_stays(project):
    wait = "echo spoilt > b; touch ~/began; until test -f ~/saved; do sleep 0.05; done; false"
    home = f"{os.environ['GITEA_AGENT_HOME']}/runs/run/home"
    save = f"until test -f {home}/began; do sleep 0.05; done; echo mine | tee a c; : > {home}/saved"
    user = subprocess.Popen(["timeout", "60", "sh", "-c", save], cwd=project)
    with user, pytest.raises(CheckError):
        solved(project, wait)
    assert [(project / name).read_text() for name in "abc"] == ["mine\n", "b\n", "mine\n"]


def test_ignored_files_are_read_and_no_write_reaches_them(project, mode):
    spoil = "echo x > .env; echo x >> data/rows; grep x data/rows && rm -rf data"
    solved(project, "cat .env data/rows > b", f"{spoil}; test ! -e data/rows")
    assert (project / "b").read_text() == "key\nrows\n"
    assert {name: (project / name).read_text() for name in IGNORED} == IGNORED


@pytest.mark.parametrize("inside", [True, False])
def test_an_editable_install_of_the_checkout_imports_the_change(
    tmp_path, mode, inside, monkeypatch
):
    project = checkout(tmp_path / "project", {"src/shop.py": "RATE = 1\n"})
    venv = project / ".venv" if inside else tmp_path / "elsewhere"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "shop.pth").write_text(f"{project}/src\n")
    (venv / "bin/check").write_text(f"#!{venv}/bin/python\nimport shop\nassert shop.RATE == 2\n")
    (venv / "bin/check").chmod(0o755)
    monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")
    assert solved(project, "echo 'RATE = 2' > src/shop.py", check="check").verified
    assert committed(project) == ["src/shop.py"]


def test_the_tools_take_the_checkouts_paths_and_read_what_is_borrowed(project, mode, model):
    calls = [call("read", path=f"{project}/data/rows"), call("ls", path="data")]
    model.script([*calls, call("write", path=f"{project}/b", content="new\n")], DONE)
    solved(project)
    results = [m["content"] for m in model.requests[1].messages if m["role"] == "tool"]
    assert results[:2] == ["rows\n", "rows"] and committed(project) == ["b"]


def test_an_edit_of_the_same_file_is_merged_and_stays_out_of_the_commit(project):
    solved(project, FIRST, meanwhile="sed -i s/9/nine/ a; chmod 600 a; echo mine > b")
    assert (project / "a").read_text() == LINES.replace("1", "one").replace("9", "nine")
    assert (project / "a").stat().st_mode & 0o777 == 0o600
    assert git(project, "show", "HEAD:a") == LINES.replace("1", "one").strip()
    assert git(project, "status", "--porcelain").split("\n") == ["M a", " M b"]


@pytest.mark.parametrize(
    "saved",
    [
        "sed -i s/1/uno/ a",
        "rm a",
        "mkdir d; echo mine > d/new",
        "touch d",
        "mkdir -p d/new/x; touch d/new/x/y",
    ],
)
def test_a_conflict_writes_nothing(project, saved):
    with pytest.raises(AgentError, match="conflicts with what you saved"):
        solved(project, f"{FIRST}; rm b; mkdir d; touch d/new", meanwhile=saved)
    assert (project / "b").exists() and git(project, "rev-list", "--all", "--count") == "1"


def test_after_a_conflict_the_same_command_delivers_the_rest_and_says_so(project):
    work, stored = f"{FIRST}; echo more >> b", []
    with pytest.raises(AgentError, match="conflicts"):
        solved(project, work, meanwhile="sed -i s/1/uno/ a", stored=stored)
    assert "Your version of `a` stays" in solved(project, work, stored=stored).text
    assert [(project / name).read_text()[:4] for name in "ab"] == ["uno\n", "b\nmo"]


def test_a_commit_of_the_users_meanwhile_is_not_undone(project):
    result = solved(project, FIRST, meanwhile="sed -i s/9/nine/ a; git commit -qam Nine")
    assert "you staged or committed a meanwhile" in result.text
    assert "nine" in git(project, "show", "HEAD:a") and "one" in (project / "a").read_text()


def test_a_failed_run_leaves_the_checkout_and_says_how_to_get_its_work(tmp_path):
    project = checkout(tmp_path / "my project", {"api/a": LINES})
    with opened(Job(directory=project / "api", plan=plan(command("c", FIRST)))) as run:
        make_plan(run)
        run_nodes(run)
        offer = run.target.offer_work()
    assert not git(project, "status", "--porcelain")
    shell(tmp_path, offer.partition(": ")[2])
    assert (project / "api/a").read_text() == LINES.replace("1", "one")


def test_a_resume_merges_the_finished_work_with_what_the_user_wrote_since(project):
    shell(project, "echo ten >> a")
    steps, stored = (FIRST, "grep -q mended a"), []
    with pytest.raises(CheckError):
        solved(project, *steps, stored=stored)
    shell(project, "echo mended >> a")
    assert "also holds uncommitted work" in solved(project, *steps, stored=stored).text
    assert (project / "a").read_text() == LINES.replace("1", "one") + "ten\nmended\n"


def test_a_run_that_was_killed_while_it_worked_in_place_resumes_without_loss(project, home):
    steps, stored, state = (FIRST, "test -f open.log && echo whole >> b"), [], home / "runs/run"
    with pytest.raises(CheckError):
        solved(project, *steps, stored=stored)
    shell(project, FIRST)
    Snapshot.take(project, state / "snapshot")
    aside = home / "aside" / digest(project) / "check"
    shell(project, f"echo half >> b; cd {state}; touch attempting last-write; mkdir -p {aside}")
    shell(project, f"sleep 0.02; echo mine > c; echo aside > {aside}/open.log")

    solved(project, *steps, stored=stored)

    assert committed(project) == ["a", "b"] and git(project, "show", "HEAD:b") == "b\nwhole"
    assert [(project / name).read_text() for name in ("c", "open.log")] == ["mine\n", "aside\n"]


def test_a_worktree_with_a_submodule_has_its_files_and_its_history(tmp_path, project, mode):
    library = checkout(tmp_path / "library", {"code": "shared\n"})
    local = "git -c protocol.file.allow=always submodule -q"
    shell(
        project, f"{local} add {library} lib; git commit -qm Library; git worktree add -q ../tree"
    )
    shell(tree := tmp_path / "tree", f"{local} update --init")
    look = "git log -1 --format=%s; git -C lib log --format=%s; cat lib/code; git status -s"
    solved(tree, f"found=$({look}); echo $found > b")
    assert (tree / "b").read_text() == "Library Start shared\n" and committed(tree) == ["b"]
    assert not git(tree, "status", "--porcelain")


def test_the_checkout_stays_on_its_branch_until_the_change_to_another_is_delivered(project):
    shell(project, "git switch -qc old; echo old > b; git commit -qam Old; git switch -q main")
    still = "git branch --show-current | grep -qx main"
    solved(project, "echo more >> b", base="old", meanwhile=still)
    assert git(project, "show", "HEAD:b") == "old\nmore" and not git(project, "status", "-s")


def test_the_agents_home_may_lie_in_the_checkout(project, mode):
    solved(project, f"{FIRST}; touch ~/note", home=project / "agent")
    assert committed(project) == ["a"]


@pytest.mark.parametrize("folder", [".git/hooks", ".husky"])
def test_hooks_that_did_not_run_are_named(project, folder):
    hook = f"mkdir -p {folder}; echo false > {folder}/pre-commit; chmod +x {folder}/pre-commit"
    shell(project, hook + "; git config core.hooksPath .husky" * (folder == ".husky"))
    assert "hooks did not run: pre-commit." in solved(project, FIRST).text


def test_the_check_sees_the_users_ignored_files_and_none_that_the_run_made(project, mode):
    check = "test -f data/rows -a ! -e data/made -a ! -e made.log"
    assert solved(project, f"{FIRST}; touch data/made made.log", check=check).verified


def test_the_check_sees_the_users_ignored_files_and_dependencies_as_they_were(project, mode):
    shell(project, "mkdir -p node_modules/old; echo old > node_modules/old/code")
    spoil = "echo x > .env; rm data/rows; echo x > node_modules/old/code; mkdir node_modules/new"
    home = "~/.local/lib/python3.11/site-packages/new"
    install = f"touch node_modules/new/code; mkdir -p {home} .venv; touch {home}/a .venv/a"
    check = "grep key .env && grep rows data/rows && grep old node_modules/old/code"
    check += f" && test ! -e node_modules/new -a ! -e .venv -a ! -e {home}"
    assert solved(project, f"{FIRST}; {spoil}; {install}", check=check).verified


@pytest.mark.parametrize("by_model", [False, True])
def test_a_file_with_our_credential_is_never_stored(project, model, monkeypatch, by_model):
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", secret := "0123456789abcdef")
    (project / ".env").write_text(secret)
    model.script(call("bash", command="cp .env b"), DONE, DONE, DONE)
    with pytest.raises(AgentError, match="b holds one of the agent's own credentials"):
        solved(project, *["cp .env b"] * (not by_model), stored=(stored := []))
    assert not any('"packed"' in entry for entry in stored)


def with_setup(folder, setup, more=""):
    config = {".gitea/agent.toml": f"setup = '{setup}'\n{more}", ".gitignore": "installed\n"}
    return checkout(folder, config | {"uv.lock": "1\n", "requirements.txt": "1\n"})


def test_setup_may_not_rewrite_a_protected_file(tmp_path):
    project = with_setup(tmp_path, "cp requirements.txt uv.lock", 'protected = ["*.lock"]')
    with pytest.raises(CheckError, match=r"makes `setup` rewrite uv\.lock, which is protected"):
        solved(project, ": > requirements.txt")


def test_a_changed_lock_file_is_installed_before_the_check(tmp_path):
    project = with_setup(tmp_path, "cp uv.lock installed")
    with pytest.raises(CheckError):
        solved(project, "echo 2 > uv.lock", check="grep 1 installed")


@pytest.mark.parametrize(("folder", "setups"), [("extra", 2), (".cache", 1)])
def test_setup_installs_anew_only_if_a_command_altered_the_dependencies(tmp_path, folder, setups):
    project = with_setup(tmp_path, "mkdir -p node_modules; touch node_modules/a; echo >> ~/setups")
    install = f"touch new; mkdir node_modules/{folder}; touch node_modules/{folder}/a"
    check = f"test -f node_modules/a -a ! -e node_modules/extra -a $(wc -l < ~/setups) = {setups}"
    assert solved(project, install, check=check).verified


def test_what_was_installed_for_an_undone_change_is_not_checked(tmp_path):
    broken = plan(command("up", "echo 2 > uv.lock", validation="false"))
    project = with_setup(tmp_path, "cp uv.lock installed")
    with opened(Job(directory=project, plan=broken, verify="grep 1 installed"), attempts=1) as run:
        make_plan(run)
        assert run_nodes(run) and verify(run).verified


def test_with_no_setup_a_changed_lock_file_is_installed_in_the_copy(tmp_path, mode):
    files = {"package.json": '{"scripts": {"install": "cp package-lock.json node_modules/seen"}}'}
    project = checkout(tmp_path, files | {"package-lock.json": '{"lockfileVersion": 3}\n'})
    (project / "node_modules").mkdir()
    change = "sed -i s/3/2/ package-lock.json"
    assert solved(project, change, check="test -f node_modules/seen").verified
    assert not list((project / "node_modules").iterdir())


@pytest.mark.parametrize("in_node", [False, True])
def test_what_the_tests_write_is_left_out_also_when_the_model_runs_them(project, model, in_node):
    work = f"{FIRST}; echo row >> b"
    model.script(
        *[call("bash", command=work)] * (not in_node),
        DONE | {"nodes": [command("c", work)] * in_node},
    )
    solved(project, check="echo row >> b")
    assert committed(project) == ["a"] and (project / "b").read_text() == "b\n"


@pytest.mark.parametrize("write", ["echo row >> b", "echo row > b", "echo row > new"])
def test_what_only_a_new_test_writes_is_left_out_and_what_is_generated_stays(project, model, write):
    shell(project, "cp a generated; git add generated; git commit -qm Generate")
    check = "cp a generated; for each in test_*.sh; do test ! -f $each || sh $each; done"
    work = f"{FIRST}; echo 'grep one a && {write}' > test_a.sh; {check}"
    model.script(call("bash", command=work), DONE)
    assert solved(project, check=check).verified
    assert committed(project) == ["a", "generated", "test_a.sh"]
    assert not git(project, "status", "--porcelain")


@pytest.mark.parametrize("keep", [False, True])
def test_many_new_files_go_in_only_if_the_model_says_so(project, model, keep):
    leave = call("bash", command="mkdir -p out/x; touch new out/x/{1..101}")
    model.script(leave, *[call("write", path="out/.keep", content="")] * keep, DONE)
    solved(project)
    assert "101 new files in out/" in (told := model.requests[1].text) and "change: new." in told
    assert len(committed(project)) == (102 if keep else 1)


def test_a_models_command_node_must_list_a_folder_that_it_fills(project, model):
    model.script(DONE | {"nodes": [command("c", "mkdir out; touch out/{1..101}")]})
    with pytest.raises(CheckError, match="left 101 new files in out/"):
        solved(project)


def test_a_change_of_too_many_files_is_refused_with_the_way_to_raise_the_limit(project):
    with pytest.raises(CheckError, match="4 files, over the limit of 3, which --max-files raises"):
        solved(project, "touch c d", "touch e f", max_files=3)
