import json

import pytest

from benchmarks.action_search import results
from prefect_gitea import ArgumentError, Gitea
from prefect_gitea.agent.tools.gitea_actions import COMMON, search, toolbox
from prefect_gitea.agent.tools.toolbox import Tool
from prefect_gitea.deployments.local.programs import free_port
from prefect_gitea.errors import DeniedError
from prefect_gitea.gitea.responses import trimmed
from prefect_gitea.llm.messages import estimate_tokens

offline = Gitea(f"http://127.0.0.1:{free_port()}", "", retries=0, raise_errors=False)


def test_every_action_is_a_tool_and_a_group_can_be_removed():
    tools = toolbox(offline)
    assert len({tool.name for tool in tools}) == 467
    tools.remove("repo.wiki")
    assert "repo_get_wiki_page" not in tools
    assert "repo_get" in tools


def test_the_common_definitions_fit_in_three_thousand_tokens():
    tools = toolbox(offline)
    assert estimate_tokens(json.dumps([tools[name].definition for name in COMMON])) < 2800


def test_a_tool_does_not_ask_for_what_is_active_and_always_raises():
    tool = toolbox(offline.confined_to("acme/api").issue(3))["issue_create_comment"]
    assert tool.parameters["required"] == ["body"]
    assert "owner" not in tool.parameters["properties"]
    with pytest.raises(ArgumentError, match="body is missing"):
        tool.run({})
    with pytest.raises(DeniedError):
        tool.run({"body": "x", "repo": "other", "index": 3})


def test_the_search_finds_the_right_action_for_most_plain_requests():
    ranks = [rank for _, rank, _ in results("held_out")]
    assert len(ranks) == 40
    assert sum(map(bool, ranks)) >= 36


def test_the_search_finds_a_users_tool_an_exact_name_and_nothing_for_nonsense():
    def page_on_call(message: str):
        """Wake whoever is on duty."""

    tools = [*toolbox(offline), Tool.of(page_on_call)]
    assert search("wake the person on duty", tools)[0].name == "page_on_call"
    assert search("repo_get", tools, limit=1)[0].name == "repo_get"
    assert search("zzyzx", tools) == search("", tools) == []


def test_a_trimmed_result_keeps_what_matters_and_says_so(gitea, make_repo):
    name = make_repo()
    repo = gitea.repo(name)
    repo.files.create(filepath="empty", content="", new_branch="x")
    pull = repo.pulls.create(head="x", base="main", title="T", body="long " * 100)
    short = trimmed(pull)
    assert short["note"].startswith("Trimmed")
    assert len(json.dumps(short)) < len(json.dumps(pull)) / 3
    kept = short["result"]
    assert (kept["user"], kept["head"]["ref"], kept["head"]["repo"]) == ("root", "x", name)
    assert (kept["body"], kept["merged"]) == (pull["body"], False)
    assert "(cut;" in trimmed(repo.pulls.list())["result"][0]["body"]
    assert trimmed(repo.files.get(filepath="empty", ref="x"))["result"]["content"] == ""
    found = trimmed(gitea.call("repo_search", q=name.split("/")[1]))["result"]["data"]
    assert found[0]["default_branch"] == "main"
    hook = {"config": {"url": "http://127.0.0.1/hook"}}
    assert trimmed(hook) == hook


def test_results_without_records_are_plain():
    assert trimmed("text") == "text"
    assert trimmed(False) is False
    assert trimmed(None) == "Done."
    assert "3 bytes" in trimmed(b"\xff\0\1")
    assert "`page`" in trimmed(list(range(30)))["note"]
