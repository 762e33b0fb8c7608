"""The lease and the transitions, against a real Prefect server."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from uuid import UUID, uuid4

import httpx
import pytest
from prefect import flow, get_client
from prefect.states import Cancelled, Cancelling, Completed, Crashed, Pending, Running

from benchmarks.crash.relay import relay
from prefect_gitea import RunError
from prefect_gitea.deployments.definitions import deploy
from prefect_gitea.deployments.supervisor import Supervisor
from prefect_gitea.runs.entries import PlanRejected
from prefect_gitea.settings import Settings
from prefect_gitea.tasks import lease, liveness
from prefect_gitea.tasks.history import read_story
from prefect_gitea.tasks.journal import own_journal
from prefect_gitea.tasks.liveness import LockFiles, cancel, record_death
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.tasks.storage import RunStorage
from tests.support.forge import eventually
from tests.support.model import call
from tests.support.runs import AGENT, checkout, run


@pytest.fixture
def client(prefect):
    with get_client(sync_client=True) as client:
        yield client


def names(client, run):
    states = sorted(client.read_flow_run_states(run), key=lambda state: state.timestamp)
    return [state.name for state in states]


@pytest.mark.slow
def test_the_supervisor_resumes_only_a_run_whose_process_died_at_work(client, home, monkeypatch):
    def having(*states):
        run = client.create_flow_run_from_deployment(
            deployments["solve"], parameters={"repo": "a/b"}
        ).id
        for state in states:
            client.set_flow_run_state(run, state(), force=True)
        return run, client.read_flow_run(run).state_id.hex

    monkeypatch.setattr(liveness, "LAPSE_SECONDS", 0)
    monkeypatch.setattr(Supervisor, "_report", lambda *_: None)
    deployments, locks = deploy(Settings(), pool := uuid4().hex), LockFiles(home)
    runs = {
        "stalled": having(Running),
        "killed": having(Running),
        "killed twice": having(Running, Crashed, Running, Crashed),
        "killed while cancelling": having(Running, Cancelling, Crashed),
        "cancelled too late": having(Running, Completed, Cancelling),
        "never submitted": having(*[Pending, Crashed] * 3),
    }
    settings = Settings.load({"resumes": 1})
    parts = {"client": client, "deployments": deployments, "settings": settings}
    with locks.hold(runs["killed"][1]):
        pass
    with locks.hold(runs["stalled"][1]):
        Supervisor(SimpleNamespace(**parts, say=print, scrub=str)).run()

    assert {name: names(client, run)[-1] for name, (run, _) in runs.items()} == {
        "stalled": "Running",
        "killed": "AwaitingResume",
        "killed twice": "GaveUp",
        "killed while cancelling": "Cancelled",
        "cancelled too late": "Completed",
        "never submitted": "AwaitingResume",
    }
    for name in ("killed", "cancelled too late"):
        cancel(client, runs[name][0], "Enough")
    assert names(client, runs["killed"][0])[-1] == "Cancelled"
    assert names(client, runs["cancelled too late"][0])[-1] == "Completed"
    for deployment in deployments.values():
        client.delete_deployment(deployment)
    client.delete_work_pool(pool)


@pytest.mark.parametrize("act", ["journal", "model", "push", "end"])
def test_an_owner_that_lost_its_lease_does_nothing_more(client, monkeypatch, act):
    monkeypatch.setattr(lease, "LOOK_SECONDS", 600)
    done = []

    @agent_flow("fenced")
    def fenced():
        with open_services() as services, own_journal(services, uuid4().hex) as journal:
            record_death(client, UUID(services.flow_run_id))
            later = lease.time.time() + liveness.LAPSE_SECONDS
            monkeypatch.setattr(lease, "time", SimpleNamespace(time=lambda: later))
            acts = {
                "journal": lambda: journal.append(PlanRejected()),
                "model": lambda: [budget.admit() for budget in services.budgets],
            }
            (acts | {"push": services.fence, "end": list})[act]()
            done.append(act)
            return services.conclude("Done")

    with pytest.raises(RunError) as stopped:
        fenced()

    assert done == ["end"] * (act == "end")
    assert names(client, stopped.value.result.flow_run_id)[-2:] == ["Running", "Crashed"]


@pytest.mark.slow
def test_a_journal_on_another_machine_is_taken_over_once_its_lease_lapses(client, monkeypatch):
    monkeypatch.setattr(liveness, "LAPSE_SECONDS", 1)
    remote = client.create_flow_run(flow(lambda: None, name="remote"), state=Running())
    claim = {"version": 2, "flow_run": str(remote.id), "token": remote.state_id.hex}
    (storage := RunStorage(client, remote.id)).put("claim-00000", json.dumps(claim))

    @flow
    def successor():
        with open_services():
            lease.Lease.current().acquire(storage)

    successor()
    assert names(client, remote.id)[-1] == "Crashed" and len(lease.claims_on(storage)) == 2


@pytest.mark.slow
def test_writers_that_do_not_retry_all_get_through(prefect, client):
    run = client.create_flow_run(flow(lambda: None, name="labelled")).id
    url, login = f"{prefect.url}/api/flow_runs/{run}/labels", tuple(prefect.login.split(":"))
    with httpx.Client(auth=login, timeout=60) as raw, ThreadPoolExecutor(20) as writers:
        answers = writers.map(lambda n: raw.patch(url, json={f"n{n}": n}).status_code, range(60))
        assert set(answers) == {204}


def test_a_tools_output_is_stored_once_and_shown_with_the_prompts(client, model, tmp_path):
    model.script(call("bash", command="seq 1000 1400"), {"answer": "Counted."})
    flow_run = UUID(run("Count", directory=checkout(tmp_path / "p", {"a.txt": "a\n"})).flow_run_id)

    def story(prompts):
        return "\n".join(line.text for line in read_story(client, flow_run, prompts))

    eventually(lambda: "Counted." in story(prompts=False))
    stored = "".join(RunStorage(client, flow_run).starting("").values()) + story(prompts=False)
    assert stored.count("1200\\n1201") + stored.count("1200\n1201") == 1
    assert model.requests[1].messages[-1]["content"] in story(prompts=True)


@pytest.mark.slow
def test_the_command_ends_without_waiting_for_a_server_that_is_gone(
    prefect, model, tmp_path, monkeypatch
):
    gone = threading.Event()
    model.respond = lambda _: (gone.set(), {"answer": "Yes."})[1]
    with relay(f"{prefect.url}/api", gone.is_set) as url:
        monkeypatch.setenv("PREFECT_API_URL", url)
        argv = [AGENT, "run", "Is it?", "-d", checkout(tmp_path / "p", {"a.txt": "a\n"}), "--ci"]
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
            try:
                assert "Cannot reach the Prefect server" in process.stdout.readline().decode()
                assert process.wait(timeout=25) == 1
            finally:
                process.kill()


@pytest.mark.slow
def test_a_retry_is_not_undone_by_the_worker_that_finishes_the_cancel(client, monkeypatch):
    monkeypatch.setattr(liveness, "KILL_SECONDS", 8)
    deployment = client.create_deployment(client.create_flow_from_name("retried"), uuid4().hex)
    run = client.create_flow_run_from_deployment(deployment, state=Running()).id
    client.update_flow_run(run, infrastructure_pid="worker:1")
    for state in (Cancelling, Cancelled):
        client.set_flow_run_state(run, state(), force=True)
    worker = threading.Timer(1, client.set_flow_run_state, (run, Cancelled(), True))
    worker.start()
    liveness.retry(client, run)
    worker.join()
    assert names(client, run)[-1] == "AwaitingRetry"
