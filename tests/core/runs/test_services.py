"""Whole runs with a real Redis beside the commands, and with servers in the background."""

import sys

import pytest

from prefect_gitea.errors import AgentError, BudgetError
from tests.support.model import call
from tests.support.runs import checkout
from tests.support.steps import run

pytestmark = pytest.mark.commands

DONE = {"title": "Add a note", "summary": "It is added."}
NOTE = call("write", path="note.txt", content="Hello\n")
FIRST = 'test "$(redis-cli -h cache incr n)" = 1'
WORKFLOW = f"""
on: pull_request
jobs:
  test:
    runs-on: ubuntu-latest
    services:
      cache:
        image: redis
    steps:
      - run: {FIRST} && test -e note.txt
  again:
    runs-on: ubuntu-latest
    services:
      cache:
        image: redis
    steps:
      - run: {FIRST} && test -s note.txt
  other:
    runs-on: ubuntu-latest
    steps:
      - run: test -e note.txt && ! (echo <>/dev/tcp/127.0.0.1/6379)
"""


def bash(command):
    return call("bash", command=command)


def last_result(model):
    return model.requests[-1].messages[-1]["content"]


@pytest.fixture
def project(tmp_path):
    return checkout(tmp_path / "project", {".gitea/workflows/ci.yml": WORKFLOW})


def test_the_model_keeps_its_data_and_each_check_starts_with_none(project, model):
    model.script([bash("redis-cli incr n"), NOTE], bash("redis-cli -h cache incr n"), DONE)
    result = run(directory=project)
    assert "redis://cache:6379" in str(model.requests[0].messages)
    assert last_result(model).startswith("2\n")
    assert {check.status for check in result.checks} == {"passed"} and result.verified


def test_without_the_sandbox_a_check_that_needs_a_service_is_left_to_ci(project, model):
    model.script(NOTE, DONE)
    result = run(directory=project, sandbox="off")
    assert "redis://" not in str(model.requests[0].messages)
    needing = {check.status for check in result.checks if "redis-cli" in check.command}
    assert needing == {"left to CI"}


def test_a_resumed_run_has_its_services_again(project, model):
    stored = []
    model.script([bash("redis-cli incr n"), NOTE])
    with pytest.raises(BudgetError):
        run(directory=project, stored=stored, max_steps=1)
    model.script(bash("redis-cli incr n"), DONE)
    assert run(directory=project, stored=stored).verified
    assert last_result(model).startswith("1\n")


def test_a_background_server_serves_the_loop_and_not_the_check(tmp_path, model):
    project, reach = checkout(tmp_path / "project", {"a": ""}), "(: <>/dev/tcp/127.0.0.1/8000)"
    start = bash(f"{sys.executable} -m http.server 8000 & until {reach}; do sleep 0.1; done")
    model.script(start, [NOTE, bash(f"{reach} && echo reached")], DONE)
    assert run(directory=project, verify=f"test -e note.txt && ! {reach}").verified
    assert last_result(model).startswith("reached")


def test_a_background_job_cannot_get_a_protected_file_committed(project, model):
    path = ".gitea/workflows/ci.yml"
    late = bash(f"(until test -e note.txt; do sleep 0.02; done; echo '#' >>{path}) &")
    model.script(late, NOTE, *[call("read", path=path, limit=n) for n in range(1, 9)], *[DONE] * 4)
    with pytest.raises(AgentError, match="is protected"):
        run(directory=project)


def test_a_toolchain_that_cannot_be_fetched_is_named_in_the_verdict(tmp_path, model):
    project = checkout(tmp_path / "project", {".gitea/agent.toml": 'tools = ["python=9.1"]'})
    model.script(NOTE, DONE)
    mirror = (tmp_path / "no-channel").as_uri()
    result = run(directory=project, verify="test -e note.txt", conda_mirror=mirror)
    assert "**Checked without** `python=9.1`" in result.text
