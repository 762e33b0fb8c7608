import json
import os
import shutil
import signal
import subprocess
import threading
import time
from contextvars import copy_context
from pathlib import Path

import psutil
import pytest
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.flow_engine import run_flow
from prefect.states import Cancelling, Scheduled

from benchmarks.crash.points import Point
from benchmarks.crash.trial import trial
from prefect_gitea import solve
from prefect_gitea.errors import AgentError
from prefect_gitea.runs.entries import NodeEnded, PlanMade, RunFinished
from prefect_gitea.runs.journal import Journal
from tests.support.model import Silence
from tests.support.runs import (
    AGENT,
    BUGS,
    CHECK,
    FIXES,
    checkout,
    command,
    edit,
    fixing,
    git,
    plan,
    run,
    statuses,
    whole,
)

pytestmark = pytest.mark.usefixtures("prefect")

GATED = plan(
    command("install", "echo x >> installed", replay=True, files=[]),
    command("first", "echo one >> log", validation="grep one log"),
    command("gate", "test -f open", depends_on=["first"]),
)


@pytest.fixture
def project(tmp_path):
    return checkout(tmp_path / "project", BUGS | {".gitignore": "open\ninstalled\n"})


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def state_of(flow_run_id):
    with get_client(sync_client=True) as client:
        return client.read_flow_run(flow_run_id).state


def test_the_same_command_continues_a_failed_run_and_fresh_does_not(project):
    assert statuses(run(directory=project, plan=GATED))["gate"] == "failed"
    assert statuses(run(directory=project, plan=GATED))["first"] == "cached"
    assert statuses(run(directory=project, plan=GATED, fresh=True))["first"] == "completed"
    assert not git(project, "status", "--porcelain", "--ignored")


@pytest.mark.slow
def test_another_machine_rebuilds_the_workspace_and_finishes(project, tmp_path, monkeypatch):
    other = Path(shutil.copytree(project, tmp_path / "other"))
    assert not run(directory=project, plan=GATED, session=str(tmp_path)).success
    monkeypatch.setenv("GITEA_AGENT_HOME", str(tmp_path / "empty home"))
    (other / "open").touch()

    result = run(None, directory=other, session=str(tmp_path), verify="test -f installed")

    assert statuses(result) == {"install": "cached", "first": "cached", "gate": "completed"}
    assert git(other, "show", "HEAD:log") == "one" and result.verified


@pytest.mark.slow
@pytest.mark.parametrize(("text", "status"), [("one, mine\n", "cached"), ("mine\n", "completed")])
def test_a_node_whose_file_changed_is_redone_only_if_its_validation_fails(project, text, status):
    run(directory=project, plan=GATED)
    (project / "log").write_text(text)
    (project / "open").touch()
    result = run(directory=project, plan=GATED)
    assert statuses(result)["first"] == status and "uncommitted work" in result.text
    assert (project / "log").read_text().startswith(text)


@pytest.mark.slow
def test_an_edited_plan_in_a_session_keeps_its_unchanged_nodes(project):
    run(directory=project, plan=GATED, session=str(project))
    mended = plan(*GATED.nodes[:2], command("gate", "true", depends_on=["first"]))
    result = run(directory=project, plan=mended, session=str(project))
    assert statuses(result) == {"install": "cached", "first": "cached", "gate": "completed"}


@pytest.mark.slow
def test_a_session_goes_on_where_it_began(project, tmp_path, monkeypatch):
    run(directory=project, plan=GATED, session=project.parent.name)
    (project / "open").touch()
    monkeypatch.chdir(elsewhere := checkout(tmp_path / "elsewhere", {}))
    assert run(None, session=project.parent.name).success
    assert (git(project, "show", "HEAD:log"), git(elsewhere, "status", "-s")) == ("one", "")


@pytest.mark.slow
def test_goals_that_start_alike_do_not_share_a_branch(project):
    alike = "Fix the failing test in the"
    run(f"{alike} parser", directory=project, plan=GATED)
    run(f"{alike} lexer", directory=project, plan=plan(command("lexer", "touch lexer")))
    git(project, "switch", "main")
    (project / "open").touch()
    assert run(f"{alike} parser", directory=project, plan=GATED).success
    assert git(project, "diff", "--name-only", "main") == "log"


@pytest.mark.slow
def test_a_retried_flow_run_continues_its_own_journal(project):
    failed = run(directory=project, plan=GATED)
    (project / "open").touch()
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(failed.flow_run_id, Scheduled(), force=True)
        flow_run = client.read_flow_run(failed.flow_run_id)

    result = run_flow(solve, flow_run=flow_run, parameters=flow_run.parameters)

    assert result.flow_run_id == failed.flow_run_id and statuses(result)["first"] == "cached"


@pytest.mark.slow
def test_the_token_limit_stops_a_run_that_a_higher_one_finishes(project, model):
    model.respond = fixing
    stopped = run(directory=project, verify=CHECK, max_tokens_total=200, concurrency=1)
    assert "--max-tokens-total" in stopped.errors[0] and len(model.requests) == 2
    result = run(directory=project, verify=CHECK)
    assert result.success and (len(model.requests), result.input_tokens) == (3, 300)


@pytest.mark.slow
def test_good_replies_are_cached_across_runs_and_one_that_failed_is_not(tmp_path, model):
    steps = plan(edit("add.py", validation="grep 'a + b' add.py"))
    model.script(whole("wrong = 1\n"), whole(FIXES["add.py"]))
    options = {"plan": steps, "attempts": 1, "replans": 0}
    results = [run(directory=checkout(tmp_path / name, BUGS), **options) for name in "abc"]
    assert [result.success for result in results] == [False, True, True]
    assert (len(model.requests), results[2].input_tokens, results[2].cached_tokens) == (2, 0, 110)


@pytest.mark.slow
def test_a_live_run_is_not_taken_over_and_cancel_stops_it(project, model, tmp_path, monkeypatch):
    model.script(Silence())
    first, session = [], str(tmp_path)
    job = {"directory": project, "plan": plan(edit("add.py")), "session": session}
    thread = threading.Thread(
        target=copy_context().run, args=[lambda: first.append(run("Hold", **job))]
    )
    thread.start()
    until(lambda: model.requests)

    assert "already running" in run("Hold", **job).errors[0]
    assert "Another run" in run(directory=project, plan=GATED).errors[0]
    monkeypatch.setenv("GITEA_AGENT_HOME", str(tmp_path / "another machine"))
    refusal = run("Hold", **job).errors[0]
    [flow_run_id] = [word.rstrip(".") for word in refusal.split() if word.count("-") == 4]
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(flow_run_id, Cancelling(), force=True)
    thread.join()

    assert "stopped" in first[0].errors[0] and len(model.requests) == 1
    assert state_of(flow_run_id).is_cancelled()


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_a_signal_leaves_no_child_and_the_node_starts_again_clean(project, tmp_path, home, how):
    text = "echo half >> log; test -f open || { setsid sleep 600 & touch installed; sleep 600; }"
    steps = tmp_path / "plan.json"
    steps.write_text(plan(command("slow", text)).to_json())
    arguments = [AGENT, "run", "Fix it", "-d", project, "--plan", steps, "--sandbox", "off"]
    ci = ["--ci"] if how == signal.SIGTERM else []
    with subprocess.Popen(
        [*arguments, *ci],
        stdout=subprocess.PIPE,
        # A suite that a shell put in the background inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        until(lambda: list(home.glob("runs/*/copy/installed")))
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(how)
        output = process.stdout.read()
    assert process.returncode == {signal.SIGINT: 130, signal.SIGTERM: 1, signal.SIGKILL: -9}[how]
    if ci:
        assert json.loads(output)["nodes"][0]["status"] == "skipped"
    until(lambda: not any(c.is_running() and c.status() != "zombie" for c in children))
    (project / "notes").write_text("typed after the crash\n")
    (project / "open").touch()

    assert run(directory=project, plan=steps).success

    assert git(project, "show", "HEAD:log") == "half"
    assert git(project, "status", "--porcelain") == "?? notes"
    with get_client(sync_client=True) as client:
        named = FlowRunFilter(
            name={"like_": "project: Fix it"}, state={"type": {"any_": ["RUNNING"]}}
        )
        assert not [
            r for r in client.read_flow_runs(flow_run_filter=named) if str(project) in str(r)
        ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "point",
    [
        Point("hunt/0", 0.3),
        Point("git push done", new_home=True),
        Point("POST pulls", fault="gitea", how="502 after it has acted", seconds=1),
        Point("plan/1", 0.05, fault="prefect", seconds=1),
    ],
    ids=lambda point: f"{point.fault} at {point.event}",
)
def test_a_disturbed_run_ends_with_one_branch_and_one_pull_request(gitea_server, tmp_path, point):
    outcome = trial(gitea_server, os.environ, tmp_path, point)
    assert (outcome.branches, outcome.pulls, outcome.issues, outcome.repeated) == (1, 1, 1, [])
    log = b"start\nlooked\nlooked again\none\nnew a.txt\nnew b.txt\nhunted\nhunted again\n"
    blob = subprocess.run(["git", "hash-object", "--stdin"], input=log, capture_output=True)
    assert outcome.tree["log.txt"] == blob.stdout.decode().strip()


def test_a_journal_of_version_1_opens_whole_and_a_newer_one_is_refused():
    stored = Path(__file__).with_name("journal-v1.jsonl").read_text().splitlines()
    journal = Journal(stored, write=None)
    planned = journal.last(PlanMade)
    assert all(journal.finished(planned.key(node)) for node in planned.plan.nodes)
    assert {c.path for ended in journal.all(NodeEnded) for c in ended.patch} == set(FIXES)
    assert journal.usage().spent == 330 and journal.last(RunFinished).result.verified
    with pytest.raises(AgentError, match="newer release"):
        Journal([stored[0].replace('"version":1', '"version":2')], write=None)
