import json
import subprocess
import sys

import pytest

from prefect_gitea.cli.app import main


@pytest.fixture
def agent(capsys):
    def run(*words):
        status = main(list(words))
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def repo(make_repo):
    return make_repo({"logo.png": b"\x89PNG"})


def test_actions_lists_the_catalogue_or_one_group(agent):
    listed = json.loads(agent("actions", "--json")[1])
    assert len(listed) == 467
    assert set(listed[0]) == {"name", "description", "parameters", "operation_id", "group", "tier"}
    status, text, _ = agent("actions", "repo.branches")
    assert status == 0
    assert "repo.branches.protections\n" in text
    assert "issue" not in text


def test_an_unknown_group_is_answered_with_the_known_ones(agent):
    status, _, error = agent("actions", "repo.branch")
    assert status == 2
    assert "repo.branches" in error


def test_action_fills_in_the_repository_and_issue_and_reads_every_page(agent, gitea_env, repo):
    def action(name, *words, **arguments):
        status, text, _ = agent(
            "action", name, "--repo", repo, "--args", json.dumps(arguments), *words
        )
        assert status == 0
        return json.loads(text)

    numbers = [action("issue_create_issue", title=title)["number"] for title in "ab"]
    assert action("issue_get_issue", "--issue", str(numbers[1]))["title"] == "b"
    assert len(action("issue_list_issues", limit=1)) == 1
    assert len(action("issue_list_issues", "--all", limit=1)) == 2
    assert action("issue_delete", index=numbers[0]) is None
    binary = action("repo_get_raw_file", filepath="logo.png")
    assert binary == {"encoding": "base64", "content": "iVBORw=="}


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["repo_gett"], 2, "Did you mean repo_get"),
        (["repo_get", "--args", "{"], 2, "not valid JSON"),
        (["repo_get", "--args", "[]"], 2, "a JSON object"),
        (["repo_get"], 2, "owner is missing"),
        (["repo_get", "--repo", "api"], 2, "OWNER/NAME"),
        (["repo_get", "--repo", "root/none"], 1, "no repository root/none"),
        (["repo_delete", "--repo", "root/none", "--permission-mode", "ci"], 1, "is denied"),
    ],
)
def test_a_failed_action_is_one_line(agent, gitea_env, words, status, message):
    ended, text, error = agent("action", *words)
    assert (ended, text, error.count("\n")) == (status, "", 1)
    assert message in error


def test_neither_command_imports_prefect(gitea_env):
    script = (
        "import sys; from prefect_gitea.cli.app import main;"
        "sys.exit(main(['actions']) or main(['action', 'get_version']) or 'prefect' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert '"version": "1.25' in done.stdout
