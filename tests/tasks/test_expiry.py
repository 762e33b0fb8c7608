import os
import uuid
from datetime import UTC, datetime

from prefect import flow, get_client
from prefect.client.schemas.actions import ArtifactCreate, LogCreate
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter, LogFilter
from prefect.states import Completed, Failed, Running, Suspended

from prefect_gitea.runs.expiry import expire_files
from prefect_gitea.settings import Settings
from prefect_gitea.tasks.expiry import expire_runs
from prefect_gitea.tasks.lease import Claim
from prefect_gitea.tasks.storage import RunStorage
from tests.support.forge import eventually


def test_a_run_expires_with_its_log_once_the_last_user_of_its_journal_has_ended_long_ago(prefect):
    def worked(end, journal=None, ours=True):
        run = client.create_flow_run(flow(lambda: None, name="solve"), tags=[tag] * ours).id
        storage = RunStorage(client, journal or run)
        claim = Claim(flow_run=run, token=uuid.uuid4().hex).model_dump_json()
        storage.put(f"claim-{len(storage.starting('claim-')):05}", claim)
        for state in (Running, end):
            client.set_flow_run_state(run, state(), force=True)
        return journal or run

    def left(before):
        expire_runs(client, before, tag)
        found = client.read_flow_runs(flow_run_filter=FlowRunFilter(id={"any_": [*runs.values()]}))
        return {name for name, run in runs.items() if run in [each.id for each in found]}

    with get_client(sync_client=True) as client:
        tag = uuid.uuid4().hex
        runs = {"done": worked(Completed), "theirs": worked(Completed, ours=False)}
        runs |= {"waiting": worked(Suspended, worked(Failed)), "resumed": worked(Failed)}
        earlier, done = datetime.now(UTC), {"flow_run_id": {"any_": [runs["done"]]}}
        worked(Completed, runs["resumed"])
        told = {"name": "log", "level": 20, "message": "Output", "timestamp": earlier}
        client.create_logs([LogCreate(**told, flow_run_id=runs["done"])])
        client.create_artifact(ArtifactCreate(key="diff", data="+", flow_run_id=runs["done"]))
        eventually(lambda: client.read_logs(LogFilter(**done)))

        assert left(earlier) == {"theirs", "waiting", "resumed"}
        assert left(datetime.now(UTC)) == {"theirs", "waiting"}
        assert not client.read_artifacts(artifact_filter=ArtifactFilter(**done))
        eventually(lambda: not client.read_logs(LogFilter(**done)))


def test_log_files_expire_and_one_that_stays_open_is_emptied_daily(home):
    (logs := home / "logs").mkdir()
    for name in ("2020-01-01.log", "worker-2020-01-01.log"):
        (logs / name).write_text("old")
        os.utime(logs / name, (0, 0))
    with (logs / "worker.log").open("ab", buffering=0) as worker:
        for text in (b"first", b"second"):
            worker.write(text)
            expire_files(Settings.load({"keep_days": 1}))
    assert sorted(log.read_text() for log in logs.iterdir()) == ["first", "second"]
