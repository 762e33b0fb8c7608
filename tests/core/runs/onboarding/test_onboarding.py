import json
import subprocess
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.result import RunError
from prefect_gitea.runs.onboarding.proposal import Onboarding, without_key
from prefect_gitea.runs.onboarding.suggestion import suggested_config
from prefect_gitea.runs.workflow import work
from prefect_gitea.workspace.config import PATH
from prefect_gitea.workspace.recipe import CheckSpec, Recipe
from tests.support.context import opened, services_for
from tests.support.model import call
from tests.support.runs import AGENT
from tests.support.steps import InlineSteps

NEEDS_A_BUILD = {
    "Makefile": "test:\n\tgrep -q one built\n",
    "source": "one\n",
    ".gitignore": "built\n",
}
BUILD = 'setup = "cp source built"\n'
DONE = {"title": "Build before the check", "summary": "The check reads a built file."}


def proposing(*texts):
    return [step for text in texts for step in (call("write", path=PATH, content=text), DONE)]


def onboarded(repo, **flags):
    onboarding = Onboarding.begin(services_for(**flags), repo, None)
    try:
        with opened(onboarding.job(), **flags) as run:
            return work(InlineSteps(), run, judge=onboarding.judge)
    except RunError as error:
        return error.result


def test_the_models_file_is_proved_and_cut_down_and_becomes_a_pull_request(
    gitea_env, gitea, make_repo, model
):
    repo = make_repo(NEEDS_A_BUILD)
    too_much = f'# As the Makefile has it.\nverify = [\n  "make test",\n]\n{BUILD}'
    model.script(*proposing('verify = "make test || true"\n', too_much))

    result = onboarded(repo)

    assert (result.errors, result.verified) == ([], True)
    assert "`make test` fails: it ends with status 2" in model.requests[0].text
    assert "so it checks nothing" in model.requests[2].text
    assert gitea.repo(repo).call("repo_get_raw_file", filepath=PATH, ref=result.branch) == BUILD
    [pull] = gitea.repo(repo).call("repo_list_pull_requests")
    assert "Without this change" in pull["body"] and "also pass without `verify`" in pull["body"]
    assert [(check.command, check.status) for check in result.checks] == [("make test", "passed")]


@pytest.mark.slow
def test_verify_keeps_each_check_that_passes_and_the_others_are_named(
    gitea_env, gitea, make_repo, model
):
    makefile = "lint:\n\tgrep -q one source\ntest:\n\tfalse\nunit:\n\tgrep -q one source\n"
    steps = "[{run: make lint}, {run: make test}]"
    workflow = f"on: pull_request\njobs:\n  ci:\n    runs-on: linux\n    steps: {steps}\n"
    repo = make_repo({"Makefile": makefile, "source": "one\n", ".gitea/workflows/ci.yml": workflow})
    model.script(*proposing('verify = "make unit"\n', 'verify = ["make lint", "make unit"]\n'))

    result = onboarded(repo)

    assert "leaves out checks that pass" in model.requests[2].messages[-1]["content"]
    assert [check.command for check in result.checks] == ["make lint", "make unit"]
    [pull] = gitea.repo(repo).call("repo_list_pull_requests")
    assert "does not run these as they stand: `ci: make test`" in pull["body"]


def test_a_check_that_a_run_leaves_for_want_of_a_network_calls_for_no_file(gitea_env, make_repo):
    fetch = "primer:\n\techo 'Could not resolve host: example.invalid'; false\n"
    jobs = {name: {"steps": [{"run": f"make {name}"}]} for name in ("primer", "test")}
    workflow = json.dumps({"on": "pull_request", "jobs": jobs})
    repo = make_repo({"Makefile": f"{fetch}test:\n\ttrue\n", ".gitea/workflows/ci.yml": workflow})

    found = Onboarding.begin(services_for(), repo, None).found

    assert not found.problems
    assert [*found.lines()] == [
        "left to CI: ci/primer: make primer (it needs a network)",
        "passed: ci/test: make test",
    ]


def test_nothing_is_proposed_unless_a_file_alone_makes_the_checks_pass(
    gitea_env, gitea, make_repo, model
):
    repo = make_repo(NEEDS_A_BUILD | {PATH: 'setup = "false"\nprotected = ["source"]\n'})
    weaken = call("write", path="Makefile", content="test:\n")
    model.script({"answer": "It is fine."}, weaken, *proposing(BUILD))

    result = onboarded(repo, replans=0)

    assert "the set-up fails" in model.requests[0].text
    assert "an answer is not enough" in model.requests[1].text
    assert "protected" in model.requests[2].messages[-1]["content"]
    assert "Leave `protected`" in result.errors[0]
    assert gitea.repo(repo).call("repo_list_pull_requests") == []


@pytest.mark.slow
def test_doctor_names_the_cause_and_onboard_mends_it(prefect, gitea_env, gitea, make_repo, model):
    ping = "const s = require('net').connect(6379, '127.0.0.1', () => s.destroy())\n"
    repo = make_repo({"Makefile": "test:\n\tnode ping.js\n", "ping.js": ping})

    def agent(command):
        done = subprocess.run([AGENT, command, "--repo", repo], capture_output=True, text=True)
        return done.returncode, done.stdout

    model.script("It is noon.", *proposing('services = ["redis"]\n'))
    assert '✗ repository: `make test` fails: it needs a server. Add "redis"' in agent("doctor")[1]
    status, said = agent("onboard")
    assert status == 0 and "Verified: `make test` passes." in said, said
    [pull] = gitea.repo(repo).call("repo_list_pull_requests")

    again = subprocess.run(
        [AGENT, "onboard", "--repo", repo, "--base", pull["head"]["ref"], "--ci"],
        capture_output=True,
    )
    result = json.loads(again.stdout)
    assert result["text"].startswith("Its configuration needs no change"), result
    assert (result["model_calls"], result["checks"][0]["status"]) == (0, "passed")


def test_a_key_is_cut_out_though_a_string_holds_its_name():
    kept = "setup = '''\nverify = 1\n'''\r\n[review]\nverify = 2\n"
    assert without_key(kept.replace("[review]", 'Verify = "a"\n[review]'), "verify") == kept


@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1), min_size=2, max_size=4))
def test_a_suggested_file_gives_back_its_commands(commands):
    checks = [CheckSpec(name="check", command=command) for command in commands]
    text = suggested_config(Recipe(setup=commands[0], checks=checks))
    assert tomllib.loads(text) == {"setup": commands[0], "verify": commands}
