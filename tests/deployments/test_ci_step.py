"""The composite action, run as a runner runs it, and the workflows of docs/ci.md."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from prefect_gitea.conda import install
from prefect_gitea.result import Result
from tests.support.model import Silence, call
from tests.support.sandbox import put_on_path

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@dataclass
class Step:
    process: subprocess.Popen
    file: Path

    def finish(self):
        self.log = self.process.communicate(timeout=120)[0]
        written, self.outputs = {}, {}
        lines = iter(self.file.read_text().removesuffix("\n").split("\n"))
        for line in lines:
            name, end = line.split("<<")
            written[f"steps.agent.outputs.{name}"] = "\n".join(iter(lines.__next__, end))
        assert len(written) == len(ACTION["outputs"])
        for name, output in ACTION["outputs"].items():
            self.outputs[name] = expand(output["value"], written)
        return self


def expand(text, context):
    return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], text)


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    (folder / "an app").mkdir(parents=True)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    return folder


@pytest.fixture
def start(checkout, tmp_path):
    def start(inputs, first_on_path=Path(sys.executable).parent):
        context = {
            f"inputs.{name}": each.get("default", "") for name, each in ACTION["inputs"].items()
        }
        context |= {f"inputs.{name}": value for name, value in inputs.items()}
        context["github.action_path"] = str(ROOT)
        (step,) = ACTION["runs"]["steps"]
        (file := tmp_path / "outputs").write_text("")
        env = {name: expand(value, context) for name, value in step["env"].items()}
        env |= {"GITHUB_OUTPUT": str(file), "PATH": f"{first_on_path}:{os.environ['PATH']}"}
        argv = [step["shell"], "--noprofile", "--norc", "-eo", "pipefail", "-c"]
        process = subprocess.Popen(
            [*argv, expand(step["run"], context)],
            cwd=checkout,
            env=os.environ | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return Step(process, file)

    return start


@pytest.mark.slow
def test_text_stays_text_on_its_way_in_and_out(start, checkout, model, prefect):
    prompt = "--help `touch a` $(touch b) \"quoted\" 'too' $HOME\nand a second line"
    answer = "Done: é.\n\nEOF\nsuccess=false\nmore<<EOF\n::set-output name=more::1\n x ##[error]no"
    model.script(call("write", path="new.txt", content="hello\n"), answer)

    step = start({"prompt": prompt, "model": "chosen", "working-directory": "an app"}).finish()

    assert step.process.returncode == 0, step.log
    assert model.requests[0].messages[-1]["content"] == prompt
    assert model.requests[0].body["model"] == "chosen"
    assert (step.outputs["success"], step.outputs["output"]) == ("true", answer)
    assert json.loads(step.outputs["json"])["tool_calls"][0]["tool_name"] == "write"
    assert "Done: é." in step.log
    assert not re.search(r"^\s*::|##\[", step.log, re.MULTILINE)
    status = subprocess.check_output(["git", "status", "-z", "-uall"], cwd=checkout, text=True)
    assert status == "?? an app/new.txt\0"


WORKFLOW = """
on: push
jobs:
  job:
    runs-on: host
    steps:
      - uses: actions/checkout@v4  # act copies the folder, and fetches nothing
      - id: agent
        uses: ./agent
        with: {prompt: "${{ env.ASKED }}", working-directory: an app}
      - run: printf '%s\\n' "$SUCCESS" "$ANSWER" "$(cat arguments)" > "$SEEN"
        env:
          SUCCESS: ${{ steps.agent.outputs.success }}
          ANSWER: ${{ steps.agent.outputs.output }}
"""
# act has no network here, so the real command would have to start a Prefect server of its own.
STAND_IN = """#!/bin/sh
printf '%s|' "$@" > arguments
cat "$(dirname "$0")/result.json"
"""


@pytest.mark.slow
def test_act_runs_the_action_on_the_host(checkout, tmp_path, monkeypatch):
    asked = "Write `touch a` $(touch b) 'it'"
    answer = "Done: é.\nEOF\n::set-output name=success::false\n::error::no"
    (stand_in := tmp_path / "gitea-agent").write_text(STAND_IN)
    stand_in.chmod(0o755)
    for name in ("action.yml", "deployments/ci_step.py"):
        (checkout / "agent" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, checkout / "agent" / name)
    (tmp_path / "workflow.yml").write_text(WORKFLOW)
    result = json.dumps({"success": True, "text": answer, "errors": []})
    (tmp_path / "result.json").write_text(result)
    variables = {"ASKED": asked, "SEEN": tmp_path / "seen"}
    act = [install("act") / "act", "-W", tmp_path / "workflow.yml", "-P", "host=-self-hosted"]
    act += ["--no-cache-server", "--container-daemon-socket", "-"]
    act += [f"--env={name}={value}" for name, value in variables.items()]
    put_on_path(monkeypatch, "bwrap", "bubblewrap")
    # Unasked, act looks for Docker, for the route to the internet and for its next version.
    alone = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--tmpfs",
        "/run",
        "--unshare-net",
        "--die-with-parent",
    ]
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    env |= {"DOCKER_HOST": f"unix://{tmp_path}/none", "ACT_DISABLE_VERSION_CHECK": "1"}

    done = subprocess.run([*alone, *act], cwd=checkout, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    given = f"--ci|prompt|--prompt={asked}|--directory=an app|"
    assert (tmp_path / "seen").read_text() == f"true\n{answer}\n{given}\n"


@pytest.mark.slow
def test_each_documented_push_step_pushes_a_change_and_nothing_else(
    gitea_server, gitea, make_repo, tmp_path
):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
    with_action, _, gitlab = map(yaml.safe_load, blocks[:3])
    step = with_action["jobs"]["fix"]["steps"][-1]["run"]
    name, token = make_repo(), gitea_server.token
    clone = ["git", "clone", "-q", gitea.clone_url(name), tmp_path]
    subprocess.run(clone, env=os.environ | gitea.git_environment(), check=True)
    github = {"GITHUB_SERVER_URL": gitea.url, "GITHUB_REPOSITORY": name, "TOKEN": token}
    scripts = [
        (step, github, "GITHUB_RUN_ID"),
        (
            gitlab["fix"]["script"][-1],
            {"CI_PROJECT_URL": gitea.web_url(name), "PUSH_TOKEN": token},
            "CI_PIPELINE_ID",
        ),
    ]
    for script, variables, number in scripts:
        (tmp_path / "new.txt").write_text(number)
        for run in (number, "unchanged"):
            env = os.environ | variables | {number: run}
            subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, check=True)
        assert gitea.repo(name).files.read(filepath="new.txt", ref=f"agent/fix-{number}") == number
    assert "unchanged" not in str(gitea.repo(name).git.refs.list())
    assert token not in (tmp_path / ".git/config").read_text()


@pytest.mark.slow
def test_a_cancelled_step_fails_with_its_outputs_set(start, model, prefect):
    model.script(call("ls", path="."), Silence())
    step = start({"prompt": "Take your time", "session": "slow"})
    while len(model.requests) < 2 and step.process.poll() is None:
        time.sleep(0.05)
    step.process.terminate()

    assert step.finish().process.returncode == 1
    assert step.outputs["success"] == "false"
    assert "Error: Interrupted" in step.log
    assert list(Path(os.environ["GITEA_AGENT_HOME"]).glob("conversations/*"))


def test_an_agent_that_dies_without_a_result_is_a_failure_of_the_usual_shape(start, tmp_path):
    (tmp_path / "gitea-agent").write_text("#!/bin/sh\nexit 137\n")
    (tmp_path / "gitea-agent").chmod(0o755)

    step = start({"prompt": "Anything"}, first_on_path=tmp_path).finish()

    result = json.loads(step.outputs["json"])
    assert (step.process.returncode, step.outputs["success"]) == (1, "false")
    assert result["errors"] == ["The agent ended with status 137 and no result."]
    assert result.keys() <= json.loads(Result().model_dump_json()).keys()


@pytest.mark.slow
def test_the_documented_workflows_pass_actionlint(checkout):
    text = (ROOT / "docs/ci.md").read_text().replace("acme/prefect-gitea@main", "./agent")
    (checkout / "agent").mkdir()
    shutil.copy(ROOT / "action.yml", checkout / "agent")  # so its inputs and outputs are checked
    (workflows := checkout / ".github/workflows").mkdir(parents=True)
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)):
        example = yaml.load(block, yaml.BaseLoader)
        if isinstance(example, list):
            example = {
                "on": "push",
                "jobs": {"job": {"runs-on": "ubuntu-latest", "steps": example}},
            }
        if "jobs" in example:
            (workflows / f"{number}.yml").write_text(yaml.dump(example).replace("'false'", "false"))
    assert len(list(workflows.iterdir())) == 6

    lint = subprocess.run([install("actionlint") / "actionlint"], cwd=checkout, capture_output=True)

    assert lint.returncode == 0, lint.stdout.decode()
