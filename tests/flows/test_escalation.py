"""`--escalate` and `--prices` from the command line, against a real Prefect server and Gitea."""

import json
import subprocess
import uuid

import pytest

from prefect_gitea import LLM
from tests.support.model import ScriptedModel, call
from tests.support.runs import AGENT, BUGS, CHECK, FIXES


def agent(*words):
    return subprocess.run([AGENT, *words], capture_output=True, text=True, check=False).stdout


@pytest.mark.slow
def test_a_block_takes_over_from_a_stuck_node_and_each_model_has_its_own_prices(
    prefect, gitea, gitea_env, make_repo, model
):
    name, block = make_repo(BUGS), f"big-{uuid.uuid4().hex}"
    gitea.repo(name).call("issue_create_issue", title="Bad sums")
    node = {"id": "a", "kind": "agent", "instruction": "Mend both"}
    model.script({"nodes": [node]}, call("ls"), call("read", path="add.py"))
    words = ["run", "--ci", "--repo", name, "--issue=1", f"--verify={CHECK}", "--max-steps=2"]
    words.append("--prices=100,0,1000")  # Two cents a call.
    assert "not done in 2 steps" in json.loads(agent(*words))["errors"][0]

    with ScriptedModel() as big:
        LLM(base_url=big.url, model="big", prices="1000,0,10000").save(block)
        big.script([call("write", path=p, content=text) for p, text in FIXES.items()], {})
        result = json.loads(agent(*words, f"--escalate={block}"))
    assert result["verified"] and (len(model.requests), len(big.requests)) == (3, 2)
    assert [each["cost"] for each in result["models"]] == pytest.approx([0.06, 0.4])
    pull = gitea.repo(name).call("repo_get_pull_request", index=2)
    assert "ran out of steps, so `big` took over." in pull["body"]
    listed = json.loads(agent("runs", "--json", "--repo", name))
    assert [(row["issue"], row["pull_request"]) for row in listed] == [(1, 2), (1, 2)]
    assert listed[0]["cost"] == pytest.approx(0.46)
