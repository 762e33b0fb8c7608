"""What the release offered is still offered. An addition passes; a removal or a change fails."""

import json
import subprocess
import sys

import pytest

from prefect_gitea import ArgumentError, Gitea, Plan, Result, RunError
from tests.release import surface
from tests.release.scene import DATA, agent, stored

OPTIONS = stored("options.json")
# One process for all of them, since a start takes longer than a refusal.
EACH_VARIABLE = """
import importlib.metadata, os, sys
(script,) = importlib.metadata.entry_points(group="console_scripts", name="gitea-agent")
names, sys.argv = sys.argv[1:], ["gitea-agent", "actions"]
for name in names:
    os.environ[variable := f"GITEA_AGENT_{name.upper()}"] = "nonsense"
    try:
        status = script.load()()
    except SystemExit as end:
        status = end.code
    assert status == 2, f"{variable} is not read"
    del os.environ[variable]
"""


@pytest.mark.parametrize("part", ["command_line", "ci_action"])
def test_every_released_fact_still_holds(part):
    released = set((DATA / f"{part}.txt").read_text().splitlines())
    assert surface.broken(released, set(getattr(surface, part)())) == []


def test_every_flag_and_every_key_of_the_config_file_is_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = (f"{name} = {json.dumps(option['sample'])}\n" for name, option in OPTIONS.items())
    (tmp_path / "config.toml").write_text("".join(keys))
    words = []
    for option in OPTIONS.values():
        for flag in option["flags"]:
            words += [flag] if option["sample"] is True else [flag, option["sample"]]
    assert json.loads(agent(*words, "actions", "--json").stdout)
    assert json.loads(agent("actions", "--json", *words, "--no-git-enable", "--no-network").stdout)


def test_the_variable_of_each_option_that_can_be_wrong_is_read():
    names = [name for name, option in OPTIONS.items() if option["refuses_text"]]
    argv = [sys.executable, "-c", EACH_VARIABLE, *names, "config_file"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_wrong_call_with_ci_prints_the_released_keys():
    printed = json.loads(agent("run", "--ci", "--no-such-flag", status=1).stdout)
    assert printed.keys() >= stored("result.json").keys() and printed["success"] is False
    agent("run", "--no-such-flag", status=2)


@pytest.mark.parametrize("words", [("deploy", "agents"), ("webhook", "http://127.0.0.1:9/webhook")])
def test_the_compose_stack_finds_its_entry_point(words, tmp_path):
    env = {"GITEA_URL": "http://127.0.0.1:9", "ORGANIZATION": "team", "TOKENS": str(tmp_path)}
    argv = [sys.executable, "-m", "prefect_gitea.deployments.compose.connect", *words]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert str(tmp_path / "admin") in done.stderr


def test_a_plan_opens_whole():
    written = stored("plan.json")
    read = Plan.model_validate(written).model_dump(mode="json")
    for then, now in zip(written.pop("nodes"), read["nodes"], strict=True):
        assert then.items() <= now.items()
    assert written.items() <= read.items()


def test_errors_keep_their_attributes():
    error = RunError(result := Result(errors=["No."]), 2)
    assert (error.result, error.exit_status, str(error)) == (result, 2, "No.")
    with Gitea("http://127.0.0.1:9", "token") as gitea, pytest.raises(ArgumentError):
        gitea.repo("acme/api").issues.create(no_such_argument=1)
