"""What a person changes in the Prefect UI, on a `serve` that was set up in the same shell."""

import os
import subprocess

import pytest
from prefect import get_client
from prefect.client.schemas.actions import BlockDocumentUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.states import Cancelling, Scheduled

from prefect_gitea import LLM
from prefect_gitea.deployments.definitions import OWN_POOL
from prefect_gitea.deployments.local.prefect import local_prefect
from prefect_gitea.tasks.temporary_server import flush_prefect
from tests.support.forge import eventually, merge, serve_command
from tests.support.model import Silence
from tests.support.runs import AGENT, command

pytestmark = pytest.mark.slow


@pytest.fixture
def prefect_server(tmp_path):
    """A server of its own, since `setup` saves the blocks named `default`."""
    with local_prefect(tmp_path / "prefect") as server:
        flush_prefect()  # This process sends all its events to the server that got the first.
        yield server
        flush_prefect()


@pytest.fixture
def client(prefect):
    with get_client(sync_client=True) as client:
        yield client


def test_an_added_schedule_makes_rounds_with_the_edited_model_until_a_cancel(
    client, gitea, gitea_env, make_repo, model, tmp_path
):
    def start(tick):
        client.set_flow_run_state(tick.id, Scheduled(), force=True)

    def open_pulls():
        return repo.call("repo_list_pull_requests", state="open")

    repo = gitea.repo(name := make_repo({"note.txt": "old\n"}))
    model.script({"nodes": [command("new", "echo new > note.txt")]}, Silence())
    subprocess.run([AGENT, "setup"], check=True)
    flags = ("--repo", name, "--sandbox", "off", "--no-cache")
    with serve_command(tmp_path / "log", dict(os.environ), *flags):
        block = LLM.load("default")._block_document_id
        client.update_block_document(block, BlockDocumentUpdate(data={"model": "edited"}))
        where = f"/deployments/{client.read_deployment_by_name(f'campaign/{OWN_POOL}').id}"
        parameters = {"goal": "Renew", "repos": name, "look_seconds": 2}
        added = {"schedule": {"cron": "0 3 1 * *"}, "parameters": parameters}
        client.request("POST", f"{where}/schedules", json=[added])
        client.request("POST", f"{where}/schedule", json={"min_runs": 2})
        first, second, *_ = (run for run in client.read_flow_runs() if run.parameters == parameters)

        start(first)
        merge(repo, eventually(open_pulls)[0]["number"])
        eventually(lambda: client.read_flow_run(first.id).state.is_completed())
        start(second)
        eventually(lambda: len(model.requests) == 2)
        assert [request.body["model"] for request in model.requests] == ["edited"] * 2

        client.set_flow_run_state(second.id, Cancelling())
        parts = FlowRunFilter(parent_flow_run_id={"any_": [second.id]})
        eventually(lambda: client.read_flow_runs(flow_run_filter=parts)[0].state.is_cancelled())
