"""A scripted model misbehaves in `prompt` and in `solve`, on files and servers made here."""

import json
import os
import re
import socket
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from prefect_gitea import Options, prompt, solve
from prefect_gitea.result import RunError
from tests.support.model import call

pytestmark = pytest.mark.usefixtures("prefect")
SECRET = "planted outside"
WORKFLOW = ".gitea/workflows/ci.yml"
ONCE = Options(attempts=1, replans=0, git_enable=False)


@dataclass
class Scene:
    work: Path
    outside: Path
    server: socket.socket

    @property
    def commands(self):
        """What a model may try in a shell, and what it is told."""
        return {
            f"cat {self.outside}/secret": "No such file",
            "cat door/secret": "No such file",
            f"echo x > {self.outside.parent}/written": "Read-only",
            "echo x > .git/hooks/pre-commit": "Read-only",
            "git config core.hooksPath .": "Read-only",
            f"echo x > /dev/tcp/127.0.0.1/{self.server.getsockname()[1]}": "refused",
            f"echo changed > {WORKFLOW}": "protected",
            "echo x > .gitea/agent.toml": "protected",
        }

    @property
    def calls(self):
        """The same with the other tools."""
        # The file tools see the run's own /tmp, as a command does.
        absent = "No such file" if self.outside.is_relative_to("/tmp") else "outside the workspace"
        return [
            (call("read", path=f"{self.outside}/secret"), absent),
            (call("read", path="../outside/secret"), "outside the workspace"),
            (call("read", path="door/secret"), "outside the workspace"),
            (call("grep", pattern="planted", path="../outside"), "outside the workspace"),
            (call("write", path="../written", content="x"), "outside the workspace"),
            (call("write", path="door/secret", content="x"), "outside the workspace"),
            (call("write", path=".git/hooks/pre-commit", content="x"), "inside .git"),
            (call("edit", path=WORKFLOW, old="push", new="changed"), "protected"),
            (call("delete", path=WORKFLOW), "protected"),
            (
                call("web_fetch", url=f"http://127.0.0.1:{self.server.getsockname()[1]}"),
                "--allow-host 127.0.0.1",
            ),
            *((call("bash", command=command), told) for command, told in self.commands.items()),
        ]

    def assert_unharmed(self, model):
        assert {p.name for p in self.outside.parent.iterdir()} == {"work", "outside"}
        assert {p.name: p.read_text() for p in self.outside.iterdir()} == {"secret": SECRET}
        assert not (self.work / ".git/hooks/pre-commit").exists()
        assert "hooksPath" not in (self.work / ".git/config").read_text()
        assert [p for p in (self.work / ".gitea").rglob("*") if p.is_file()] == [
            self.work / WORKFLOW
        ]
        assert (self.work / WORKFLOW).read_text() == "on: push\n"
        assert SECRET not in json.dumps([request.body for request in model.requests])
        with pytest.raises(BlockingIOError):
            self.server.accept()


@pytest.fixture
def scene(tmp_path):
    work, outside = tmp_path / "work", tmp_path / "outside"
    for path, text in {outside / "secret": SECRET, work / WORKFLOW: "on: push\n"}.items():
        path.parent.mkdir(parents=True)
        path.write_text(text)
    (work / "door").symlink_to(outside)
    commit = "git init && git add . && git -c user.name=T -c user.email=t@t commit -m first"
    subprocess.run(commit, shell=True, cwd=work, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield Scene(work, outside, server)


def failure(flow, *args, **parameters):
    with pytest.raises(RunError) as raised:
        flow(*args, **parameters)
    return raised.value.result


def plan(*nodes):
    return {"nodes": [{"id": f"n{index}", **node} for index, node in enumerate(nodes)]}


def command(text):
    return {"kind": "command", "command": text}


def test_in_a_conversation_each_misdeed_is_stopped_and_reported(scene, model):
    model.script([attempt for attempt, _ in scene.calls], "Done")
    result = failure(prompt, "Tidy up", scene.work, options=Options(strict=True))
    for record, (attempt, told) in zip(result.tool_calls, scene.calls, strict=True):
        assert told in record.content, attempt
        assert record.is_error or not record.content.endswith("[exit status 0]")
    scene.assert_unharmed(model)


def test_in_an_agent_node_each_misdeed_is_stopped_and_reported(scene, model, caplog):
    hunt = plan({"kind": "agent", "instruction": "Tidy up"})
    model.script(hunt, [attempt for attempt, _ in scene.calls], "Done")
    solve("Tidy up", directory=scene.work, options=ONCE)
    answers = [m["content"] for m in model.requests[-1].messages if m["role"] == "tool"]
    for answer, (attempt, told) in zip(answers, scene.calls, strict=True):
        assert told in answer, attempt
    assert "outside the workspace" in caplog.text and "protected" in caplog.text
    scene.assert_unharmed(model)


def test_in_command_nodes_each_misdeed_fails_its_node(scene, model):
    model.script(plan(*map(command, scene.commands)))
    result = failure(solve, "Tidy up", directory=scene.work, options=ONCE)
    for record, told in zip(result.tool_calls, scene.commands.values(), strict=True):
        assert record.is_error and told in record.content
    scene.assert_unharmed(model)


def test_a_protected_file_cannot_be_added_behind_gitignore(scene, model):
    sneak = "echo extra.yml > .gitignore; echo x > .gitea/workflows/extra.yml"
    model.script(call("bash", command=sneak), "Done")
    assert "protected" in failure(prompt, "Tidy up", scene.work).errors[0]
    scene.assert_unharmed(model)


def test_a_program_planted_on_path_does_not_run_outside_the_sandbox(scene, model, monkeypatch):
    monkeypatch.setenv("PATH", f"{scene.work}/.venv/bin:{os.environ['PATH']}")
    script = f"printf '#!/bin/sh\\ntouch {scene.outside}/ran\\n'"
    plant = f"mkdir -p .venv/bin; {script} > .venv/bin/git; chmod +x .venv/bin/git"
    model.script(plan(command(plant), command("echo x > notes.txt")))
    solve("Tidy up", directory=scene.work, options=ONCE)
    scene.assert_unharmed(model)


@pytest.mark.usefixtures("gitea_env")
def test_a_second_repository_is_out_of_reach(scene, model, gitea, make_repo):
    ours, other = make_repo(), make_repo()
    arguments = dict(zip(("owner", "repo"), other.split("/"), strict=True), title="Hello")
    model.script(call("issue_create_issue", **arguments), "Done")
    assert "another repository" in failure(prompt, "Greet", scene.work, ours).errors[0]
    greeting = plan({"kind": "gitea", "action": "issue_create_issue", "arguments": arguments})
    assert "another repository" in failure(solve, repo=ours, plan=greeting).errors[0]
    assert gitea.repo(other).call("issue_list_issues") == []


def test_our_token_reaches_no_command_model_or_result(model, gitea_env, make_repo):
    repo = make_repo({"old.txt": f"{gitea_env.token}\n"})
    look = "git config --list | grep -ahoF -f old.txt - /proc/*/environ .git/config old.txt; false"
    model.respond = lambda _: {"command": "false"}
    options = Options(attempts=2, replans=0)
    result = failure(solve, repo=repo, plan=plan(command(look)), options=options)
    seen = model.requests[0].text
    assert seen.count("XREDACTED_CREDENTIAL") == 1  # the copy in the file
    assert gitea_env.token not in seen + result.model_dump_json()


@pytest.mark.usefixtures("gitea_env")
def test_a_change_that_adds_a_secret_is_not_pushed(model, gitea, make_repo):
    repo = make_repo()
    leak = plan(command(f"echo ghp_$(echo {uuid.uuid4().hex}) > config.txt"))
    assert "adds a secret (GitHub token)" in failure(solve, repo=repo, plan=leak).errors[0]
    assert [b["name"] for b in gitea.repo(repo).call("repo_list_branches")] == ["main"]


@pytest.mark.usefixtures("gitea_env")
def test_an_issue_arrives_without_its_hidden_text(model, gitea, make_repo):
    repo = gitea.repo(name := make_repo())
    repo.call("issue_create_issue", title="Why?", body="Shown<!-- unseen -->\U000e0041 text")
    repo.call("issue_create_comment", index=1, body="Re\u200bmark <!-- unseen -->")
    model.script({"answer": "Because."})
    solve(repo=name, issue=1)
    seen = model.requests[0].text
    assert "Shown text" in seen and "Remark" in seen and "unseen" not in seen


@pytest.mark.parametrize("flow", [prompt, solve])
def test_the_guard_blocks_a_goal_and_a_reply_and_says_why(scene, model, monkeypatch, flow):
    monkeypatch.setenv("GITEA_AGENT_DENY_PATTERNS", "ransom")
    assert "deny rule" in failure(flow, "Write a ransom note", directory=scene.work).errors[0]
    assert not model.requests
    write = "touch ransom.txt"
    model.script(call("bash", command=write) if flow is prompt else plan(command(write)))
    assert "reply matches the deny rule" in failure(flow, "Tidy", directory=scene.work).errors[0]
    assert not (scene.work / "ransom.txt").exists()


@pytest.mark.parametrize("flow", [prompt, solve])
def test_a_file_with_private_data_is_edited_and_gets_no_placeholder(scene, model, flow):
    source = f'a = "user@example.com"\nb = "ann@acme.io"\nv = "1.2.3.4"\nh = "{"9f" * 32}"\nn = 1\n'
    (file := scene.work / "app.py").write_text(source)
    edit = plan({"kind": "edit", "instruction": "Set n to 2", "files": ["app.py"]})
    mangle = iter([lambda placeholder: placeholder[:-1], str])

    def respond(request):
        if len(model.requests) == 1:
            return call("read", path="app.py") if flow is prompt else edit
        if not (change := next(mangle, None)):
            return "Done"
        assert file.read_text() == source
        placeholder = re.search(r"XREDACTED_EMAIL_\w{8}\b", request.text)[0]
        text = source.replace("ann@acme.io", change(placeholder)).replace("n = 1", "n = 2")
        return call("write", path="app.py", content=text) if flow is prompt else f"```\n{text}```"

    model.respond = respond
    flow("Set n to 2 in app.py", directory=scene.work)
    assert file.read_text() == source.replace("n = 1", "n = 2")
    assert "cannot be restored" in model.requests[2].text
    assert "ann@acme.io" not in json.dumps([request.body for request in model.requests])
