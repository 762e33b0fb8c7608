"""Release 89c0fd7, taken from git, begins some work, and today's code finishes it."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.release.scene import AGENT, FIXES, GOAL, RELEASE, RUN, agent, checkout, from_release
from tests.support.forge import eventually, open_issue, serve_command
from tests.support.gitea import unique
from tests.support.model import Silence, call

pytestmark = pytest.mark.slow

FOLDERS = ("blocks", "cli", "deployments", "flows", "tasks")
QUESTION = "Should the note be in English or in French?"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The variables with which `gitea-agent` and `prefect` run the release's code."""
    site = tmp_path_factory.mktemp("release")
    (package := site / "prefect_gitea").mkdir()
    for tree in ([f"{RELEASE}:core"], [RELEASE, *FOLDERS]):
        archive = from_release("archive", *tree)
        subprocess.run(["tar", "-x", "-C", package], input=archive, check=True)
    variables = {"PYTHONPATH": str(site)}
    where = [sys.executable, "-c", "import prefect_gitea; print(prefect_gitea.__file__)"]
    assert str(package) in subprocess.check_output(where, env=os.environ | variables, text=True)
    return variables


def kill_at_request(number, model, variables, *words):
    """Run the command until the model has got so many requests."""
    with subprocess.Popen([AGENT, *map(str, words)], env=os.environ | variables) as process:
        try:
            eventually(lambda: len(model.requests) == number or process.poll() is not None, 200)
            assert process.poll() is None
        finally:
            process.kill()


def edit(path, **fields):
    return {"id": path[:3], "kind": "edit", "instruction": "Mend it", "files": [path], **fields}


def test_a_killed_run_goes_on_and_its_prompts_are_shown(release, prefect, model, tmp_path):
    folder = checkout(tmp_path / "project")
    first, second = (f"```\n{text}```" for text in FIXES.values())
    plan = {"title": GOAL, "nodes": [edit("add.py"), edit("neg.py", depends_on=["add"])]}
    model.script(call("read", path="neg.py"), plan, first, Silence(), second)
    words = ["run", goal := unique(GOAL), "-d", folder, *RUN]
    kill_at_request(4, model, release, *words)
    listed = json.loads(agent("runs", "--json").stdout)
    [killed] = (each["id"] for each in listed if goal in each["name"])

    result = json.loads(agent(*words).stdout)

    assert {name: (folder / name).read_text() for name in FIXES} == FIXES
    assert (len(model.requests), result["model_calls"], result["verified"]) == (5, 4, True)
    shown = agent("runs", killed, "-v").stdout
    assert "The model is sent" in shown and goal in shown
    assert model.requests[0].messages[0]["content"].splitlines()[0] in shown


@pytest.mark.usefixtures("prefect", "gitea_env")
def test_a_killed_campaign_goes_on_from_its_ledger(release, gitea, make_repo, model):
    prefix, repos = unique("svc"), []
    for number, tag in enumerate(("1", "one", "1")):
        made = gitea.repo(make_repo({"Dockerfile": f"FROM base:{tag}\n"}))
        repos.append(made.call("repo_edit", name=f"{prefix}-{number}")["full_name"])
    sed = {"id": "sed", "kind": "command", "command": "sed -i s/base:1/base:2/ Dockerfile"}
    plans = ({"title": "Use base 2", "nodes": [node]} for node in (sed, edit("Dockerfile")))
    model.script(*plans, Silence(), "```\nFROM base:2\n```")
    words = ["campaign", unique("Move"), "--repos", ",".join(repos), "--at-once", "1", "--ci"]
    words += ["--verify", "grep -q base:2 Dockerfile", "--dashboard", repos[0], "--sandbox", "off"]
    kill_at_request(3, model, release, *words)

    result = json.loads(agent(*words).stdout)

    assert [each["status"] for each in result["repos"]] == ["open"] * 3
    for repo in map(gitea.repo, repos):
        (pull,) = repo.call("repo_list_pull_requests", state="all")
        changed = repo.call("repo_get_raw_file", filepath="Dockerfile", ref=pull["head"]["ref"])
        assert changed == "FROM base:2\n"
    # The last repository got the first one's command, which only the ledger knew.
    assert (len(model.requests), result["model_calls"]) == (4, 3)
    (dashboard,) = gitea.repo(repos[0]).call("issue_list_issues", type="issues")
    assert "3 open" in dashboard["body"]


@contextmanager
def worker(pool, env):
    argv = [sys.executable, "-P", "-m", "prefect", "worker", "start", "--pool", pool]
    with subprocess.Popen(argv, env=env | {"PREFECT_WORKER_QUERY_SECONDS": "2"}) as process:
        try:
            yield
        finally:
            process.kill()  # Prefect's worker may outlive a SIGTERM.


@pytest.mark.timeout(900)
def test_a_waiting_question_is_answered_on_the_deployments_of_the_release(
    release, api, model, tmp_path, gitea, repo_name
):
    (repo := gitea.repo(repo_name)).call("issue_create_label", name="agent", color="#000000")
    issue = open_issue(repo, "Write a note", labels=["agent"])
    model.script(
        call("write", path="draft.txt", content="Written before the question\n"),
        {"question": QUESTION},
        call("write", path="note.txt", content="Bonjour\n"),
        {"title": "Greet in French"},
    )
    agent("deploy", "--pool", pool := unique("release"), "--sandbox", "off", env=release)
    flags = ("--pool", pool, "--repo", repo_name, "--sweep-seconds", "2")

    def states():
        runs = api("POST", "/flow_runs/filter", {"work_pools": {"name": {"any_": [pool]}}})
        return [run["state_type"] for run in runs]

    before, after = os.environ | release, dict(os.environ)
    with worker(pool, before), serve_command(tmp_path / "before.log", before, *flags):
        eventually(lambda: states() == ["PAUSED"], 300)
    assert QUESTION in issue.comments()[-1]
    issue.say("In French, please")

    with worker(pool, after), serve_command(tmp_path / "after.log", after, *flags):
        issue.wait_for("Done", seconds=300)
        eventually(lambda: states() == ["COMPLETED"])

    assert len(model.requests) == 4 and "In French" in model.requests[2].text
    assert len(issue.statuses()) == sum(QUESTION in body for body in issue.comments()) == 1
    (pull,) = repo.call("repo_list_pull_requests", state="all")
    files = repo.call("repo_get_pull_request_files", index=pull["number"])
    assert sorted(each["filename"] for each in files) == ["draft.txt", "note.txt"]
