import json
import re
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter

from prefect_gitea import Options, prompt
from prefect_gitea.agent.history import open_history
from prefect_gitea.cli.tool_names import BUILT_IN
from prefect_gitea.gitea.catalogue import catalogue
from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.result import RunError
from prefect_gitea.settings import Settings
from tests.support.model import Said, call
from tests.support.runs import checkout

pytestmark = pytest.mark.usefixtures("prefect")
PAGE = Path(__file__).parents[2] / "docs/tools.md"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("alpha\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def failure(*args, **parameters):
    with pytest.raises(RunError) as raised:
        prompt(*args, **parameters)
    return raised.value.result


def test_each_call_is_a_task_run_and_only_the_change_is_left_behind(model, folder):
    (folder / "AGENTS.md").write_text("Use tabs.")
    model.script(
        [call("read", path="a.txt"), call("read", path="absent"), call("ask_user", question="?")],
        [call("edit", path="a.txt", old="alpha", new="beta"), call("bash", command="exit 1")],
        "Done",
    )
    result = prompt("Change it")
    assert (result.success, result.text, result.input_tokens) == (True, "Done", 300)
    assert [c.is_error for c in result.tool_calls] == [False, True, False, False, False]
    assert result.tool_calls[2].content == ""
    assert {p.name: p.read_text() for p in folder.iterdir()} == {
        "a.txt": "beta\n",
        "AGENTS.md": "Use tabs.",
    }
    assert "Use tabs." in model.requests[0].text
    assert not {"run_plan", "find_actions"} & set(model.requests[0].tools)

    expected = [(c.tool_name, "Failed" if c.is_error else "Completed") for c in result.tool_calls]
    this_run = FlowRunFilter(id={"any_": [result.flow_run_id]})
    with get_client(sync_client=True) as client:
        for _ in range(200):
            runs = client.read_task_runs(flow_run_filter=this_run)
            if (found := sorted((run.name, run.state_name) for run in runs)) == sorted(expected):
                break
            time.sleep(0.3)
    assert found == sorted(expected)


def test_a_denied_call_fails_the_run_and_its_replies_are_not_served_again(model, folder):
    model.script(call("delete", path="a.txt"), "I cannot", "Another answer")
    options = Options(permission_mode="plan")
    assert "delete (moderate) is denied" in failure("Tidy", options=options).errors[0]
    assert (folder / "a.txt").exists()
    assert prompt("Tidy", options=options).text == "Another answer"


def test_a_run_that_reaches_its_token_limit_reports_its_calls_and_can_go_on(model):
    model.script(call("read", path="a.txt"), "It says alpha")
    result = failure("Read it", options=Options(session="s", max_tokens_total=100))
    assert "--max-tokens-total" in result.errors[0]
    assert [c.content for c in result.tool_calls] == ["alpha\n"]
    prompt("Go on", options=Options(session="s"))
    assert "alpha" in model.requests[1].text


def test_a_session_continues_and_knows_nothing_of_another(model, home, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", "the-models-own-key")
    model.respond = lambda _: "Noted"
    for text, session in [("Plum, the-models-own-key", "a"), ("Pear", "../A"), ("Which?", "a")]:
        prompt(text, options=Options(session=session))
    assert "Plum" not in model.requests[1].text
    assert "Plum" in model.requests[2].text and "Pear" not in model.requests[2].text
    stored = [file.read_text() for file in home.glob("conversations/*.json")]
    assert len(stored) == 2 and "own-key" not in "".join(stored)


def test_a_credential_that_a_session_remembers_is_not_written_as_its_mask(
    model, folder, monkeypatch
):
    monkeypatch.setenv("LLM_API_KEY", "the-models-own-key")
    (folder / ".env").write_text(kept := "KEY=the-models-own-key\n")
    model.script(call("read", path=".env"), "Read")
    prompt("Read it", options=Options(session="a"))

    def rewrite(request):
        remembered = re.search(r"KEY=\S+", request.text)[0]
        return call("write", path=".env", content=remembered) if len(model.requests) < 4 else "No"

    model.respond = rewrite
    assert failure("Write it again", options=Options(session="a")).tool_calls[0].is_error
    assert (folder / ".env").read_text() == kept


def test_a_given_check_must_pass_after_the_answer(model, monkeypatch):
    monkeypatch.setenv("GITEA_AGENT_VERIFY", "grep beta a.txt")
    model.script("Nothing to do", call("write", path="a.txt", content="beta"), "Done")
    assert "grep beta a.txt" in failure("Change it").errors[0]
    assert prompt("Change it").verified


def test_an_active_issue_fills_in_its_number(model, gitea, gitea_env, make_repo, monkeypatch):
    gitea.repo(repo := make_repo()).issues.create(title="Typo", body="Seen.<!-- planted -->")
    monkeypatch.setenv("GITEA_AGENT_ISSUE", "1")
    model.script(call("issue_get_issue"), "Done")
    assert prompt("Read it", repo=repo).success
    assert "Seen." in model.requests[1].text and "planted" not in model.requests[1].text


def test_the_command_line_knows_every_built_in_tool(model, gitea_env):
    model.script("Hi")
    prompt("Hi", options=Options(permission_mode="bypass"))
    needing_more = ("ask_user", "diff", "log", "enter_worktree", "exit_worktree", "commit")
    needing_more += ("search_issues",)
    assert "ask_user" not in model.requests[0].tools
    assert {*model.requests[0].tools, *needing_more} - set(catalogue()) == set(BUILT_IN)


def test_a_session_that_is_busy_or_unreadable_is_refused_and_left_alone(model, home):
    with open_history(home, "s", str) as history:
        history.save([])
        assert "in use" in failure("Hi", options=Options(session="s")).errors[0]
    (file,) = home.glob("conversations/*.json")
    file.write_text(newer := '{"version": 2, "messages": []}')
    assert "--fresh" in failure("Hi", options=Options(session="s")).errors[0]
    assert file.read_text() == newer
    model.script("Hello")
    assert prompt("Hi", options=Options(session="s", fresh=True)).success


def test_the_model_finds_an_action_and_acts_on_the_active_repository_only(
    model, gitea, gitea_env, make_repo
):
    repo, other = make_repo(), make_repo()
    owner, name = other.split("/")
    model.script(
        call("find_actions", query="create a milestone"),
        call("issue_create_issue", owner=owner, repo=name, title="Stray"),
        [call("issue_create_milestone", title="v1"), call("repo_list_tags")],
        "Done",
    )
    result = prompt("Plan v1", repo=repo)
    assert [c.is_error for c in result.tool_calls] == [False, True, False, False]
    assert [m["title"] for m in gitea.repo(repo).call("issue_get_milestones_list")] == ["v1"]
    assert gitea.repo(other).call("issue_list_issues") == []
    first, second = model.requests[:2]
    assert "issue_create_comment" in first.tools
    assert "issue_create_milestone" in set(second.tools) - set(first.tools)
    assert "repo_list_tags" not in model.requests[-1].tools


@pytest.mark.parametrize(("context", "limit"), [(128_000, 3000), (4096, 1400)])
def test_the_first_definitions_are_few_and_hold_nothing_denied(model, gitea_env, context, limit):
    model.script(call("find_actions", query="delete a repository"), "Done")
    with Settings.load({"context_tokens": context}).active():
        result = prompt("Hi")
    assert estimate_tokens(json.dumps(model.requests[0].body["tools"])) <= limit
    assert "repo_delete(" not in result.tool_calls[0].content


def test_run_plan_is_a_subflow_whose_tokens_count(model, folder):
    node = {"id": "make", "kind": "command", "command": "echo made > b.txt"}
    model.script(call("run_plan", goal=f"Make b.txt {uuid.uuid4()}"), {"nodes": [node]}, "Done")
    result = prompt("Plan it", options=Options(allow=("run_plan",), strict=True))
    assert (folder / "b.txt").read_text() == "made\n"
    assert result.input_tokens == 300
    with get_client(sync_client=True) as client:
        children = FlowRunFilter(parent_flow_run_id={"any_": [result.flow_run_id]})
        assert len(client.read_flow_runs(flow_run_filter=children)) == 1


@pytest.mark.slow
def test_the_examples_in_the_manual_run(model, capsys):
    model.script([call("stock", part="bolt"), call("scrap", part="bolt")], call("ls"), "Twelve")
    page, _ = PAGE.read_text().split("\n## Call Gitea\n")
    code, shown = (
        "".join(re.findall(rf"```{kind}\n(.*?)```", page, re.S)) for kind in ("python", "text")
    )
    exec(code, {})
    assert shown and capsys.readouterr().out == shown


@pytest.mark.slow
def test_the_command_streams_its_answer_or_prints_one_json_object(model):
    model.respond = lambda r: "It says alpha" if "alpha" in r.text else Said("Looking", [read])
    read = call("read", path="a.txt")
    command = [Path(sys.executable).with_name("gitea-agent"), "prompt", "--no-cache", "Read it"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "Looking\nIt says alpha\n"
    assert "→ read a.txt" in done.stderr
    done = subprocess.run([*command, "--ci"], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["tool_calls"] == [
        {"id": "call_3_0", "tool_name": "read", "content": "alpha\n", "is_error": False}
    ]
    assert done.stderr == ""


@pytest.mark.slow
def test_a_conversation_that_was_cut_off_repeats_no_write(
    model, gitea, gitea_env, make_repo, folder
):
    repo, other = make_repo(), checkout(folder / "work", {"a": "a\n"})
    writes = [call("issue_create_issue", title=f"Task {n}") for n in range(5)]
    model.script(*writes, call("bash", command="date +%N >> log"))
    assert "no reply left" in failure("File five", other, repo).errors[0]
    logged = (other / "log").read_text()
    (other / "log").unlink()  # as on another machine
    model.script("Done")

    result = prompt("File five", other, repo)

    assert len(gitea.repo(repo).call("issue_list_issues")) == 5 and len(result.tool_calls) == 6
    assert (other / "log").read_text() == logged and result.input_tokens == 700
    assert model.requests[-1].messages == model.requests[-2].messages
