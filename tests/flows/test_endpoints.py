"""The main job against each vendor's endpoint, as played on loopback."""

import subprocess
import sys

import pytest

from prefect_gitea.settings import Settings
from tests.support.model import call
from tests.support.runs import BUGS, CHECK, checkout, fixing, is_planning, run
from tests.support.vendors import VENDORS, Anthropic, OpenAI, Vllm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect")]


def reading_first(request):
    has_read = any(message["role"] == "tool" for message in request.messages)
    if is_planning(request) and request.tools and not has_read:
        return call("read", path="add.py")
    return fixing(request)


@pytest.mark.parametrize("vendor", VENDORS)
def test_an_issue_becomes_a_verified_pull_request(vendor, gitea, gitea_env, make_repo, model):
    repo = make_repo(BUGS)
    issue = gitea.repo(repo).call("issue_create_issue", title="Bad sums", body="Says ann@acme.io")
    model.respond = played = vendor(reading_first)

    with Settings.load({"api": "messages"} if vendor is Anthropic else {}).active():
        result = run(None, repo=repo, issue=issue["number"], verify=CHECK)

    assert (result.errors, result.verified, result.cost) == ([], True, None)
    assert result.pull_request_url.endswith(f"{repo}/pulls/2")
    assert [node.id for node in result.nodes] == ["add.py", "neg.py"], "and not the draft's"
    # One refusal tells the agent to move to Responses, or to go without tools.
    assert len(played.refused) == (vendor in (OpenAI, Vllm))
    assert result.model_calls == (3 if vendor is Vllm else 4)
    if vendor is Anthropic:
        assert (result.cache_read_tokens, result.cache_write_tokens) == (240, 120)


def test_a_run_that_needs_no_model_imports_no_sdk(tmp_path, model):
    script = """
import sys
from prefect_gitea import Plan, solve
plan = Plan.model_validate({"nodes": [{"id": "a", "kind": "command", "command": "touch a"}]})
assert solve("Touch", directory=".", plan=plan).success
print(sorted({"openai", "anthropic", "pydantic_ai"} & sys.modules.keys()))
"""
    folder = checkout(tmp_path, BUGS)
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)
    assert printed.splitlines()[-1] == "[]"
