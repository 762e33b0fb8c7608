import json
import subprocess

import pytest
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter

from prefect_gitea import LLM, Options, RunError, trial
from tests.support.forge import eventually
from tests.support.gitea import unique
from tests.support.history import ADD, SUBTRACTS, UNITTEST, mended_add, mending, merged, opened
from tests.support.model import Silence
from tests.support.runs import AGENT

pytestmark = pytest.mark.usefixtures("prefect", "gitea_env")


@pytest.mark.slow
def test_each_attempt_is_a_run_that_is_paid_once_with_a_token_that_only_reads(
    gitea, gitea_server, make_repo, model, monkeypatch
):
    number = mended_add(gitea.repo(repo := make_repo(SUBTRACTS, private=False)))
    reader = gitea_server.add_user(unique("reader"), ["read:repository", "read:issue"])
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", reader)
    LLM(base_url=model.url, model="good", prices="1000,0,0").save(block := unique("block"))
    model.respond = mending

    trial(repo, models=block, verify=UNITTEST)
    result = trial(repo, models=f"idle,{block}", verify=UNITTEST, options=Options(planner="x"))

    assert [each.body["model"] for each in model.requests] == ["good", "good", "idle"]
    assert [tuple(each.model_dump().values()) for each in result.trials] == [
        (number, "idle", False, 100, 10, None),
        (number, block, True, 200, 20, pytest.approx(0.2)),
    ]
    with get_client(sync_client=True) as client:
        own = {"any_": [result.flow_run_id]}
        [child] = client.read_flow_runs(flow_run_filter=FlowRunFilter(parent_flow_run_id=own))
        [artifact] = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id=own))
    assert child.name.endswith(f": #{number} by idle")
    assert artifact.data.startswith("The sample is too small") and "xychart" in artifact.data


@pytest.mark.slow
def test_a_repository_with_no_usable_pull_request_costs_nothing(gitea, make_repo, model):
    repo = gitea.repo(name := make_repo(SUBTRACTS))
    merged(repo, opened(repo, "Mend", {"calc.py": ADD}))

    with pytest.raises(RunError, match=r"(?s)no usable pull request.*#1: it changed no test file"):
        trial(name)

    assert not model.requests


@pytest.mark.slow
def test_a_killed_trial_goes_on_with_no_repeated_call(gitea, make_repo, model):
    mended_add(gitea.repo(repo := make_repo(SUBTRACTS)))
    model.respond = lambda request: Silence() if len(model.requests) == 3 else mending(request)
    argv = [AGENT, "trial", "--repo", repo, "--models", "idle,good", "--verify", UNITTEST]
    with subprocess.Popen([*argv, "--at-once", "1"], stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: len(model.requests) == 3 or process.poll() is not None, 200)
        process.kill()
        assert "2 attempts to make, for 2 models on 1 pull request." in process.stderr.read()

    result = json.loads(subprocess.run([*argv, "--ci"], capture_output=True).stdout)

    assert result["errors"] == []
    assert [(each["model"], each["solved"]) for each in result["trials"]] == [
        *(("idle", False), ("good", True))
    ]
    # The third call was never answered, so it alone is made again.
    assert (len(model.requests), result["model_calls"]) == (4, 3)
