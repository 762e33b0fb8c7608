import uuid
from urllib.parse import urlsplit

import pytest
from prefect import flow, get_client
from prefect.client.schemas.filters import ArtifactFilter

from prefect_gitea import Result, solve
from tests.support.runs import (
    BUGS,
    CHECK,
    FIXES,
    command,
    edit,
    fixing,
    git,
    plan,
    run,
    statuses,
    whole,
)

pytestmark = pytest.mark.usefixtures("prefect", "gitea_env")


def pulls(gitea, repo):
    return list(gitea.repo(repo).each("repo_list_pull_requests", state="all"))


def content(gitea, repo, path, branch):
    return gitea.repo(repo).call("repo_get_contents", filepath=path, ref=branch)["content"]


def test_an_issue_becomes_a_verified_pull_request(gitea, gitea_env, make_repo, model, home):
    repo = make_repo(BUGS | {"AGENTS.md": "Prefer short names.\n"})
    body = "Both are wrong.<!-- planted words -->"
    number = gitea.repo(repo).call("issue_create_issue", title="Bad sums", body=body)["number"]
    gitea.repo(repo).call("issue_create_comment", index=number, body="neg too, I think")
    model.respond = fixing

    result = run(None, repo=repo, issue=number, verify=CHECK)

    assert (result.errors, result.verified, result.branch) == ([], True, f"agent/issue-{number}")
    assert (len(model.requests), result.input_tokens, result.output_tokens) == (3, 300, 30)
    asked = model.requests[0].text
    assert all(s in asked for s in ("Bad sums", "neg too", "short names", "AssertionError"))
    assert "planted" not in asked
    [pull] = pulls(gitea, repo)
    assert (pull["title"], pull["html_url"]) == ("Fix both helpers", result.pull_request_url)
    for part in (f"Closes #{number}", "<details>", f"`{CHECK}` passes", result.flow_run_id, "300"):
        assert part in pull["body"]
    assert {path: content(gitea, repo, path, result.branch) for path in FIXES} == FIXES
    assert not list((home / "runs").iterdir())
    with get_client(sync_client=True) as client:
        only = ArtifactFilter(flow_run_id={"any_": [result.flow_run_id]}, key={"any_": ["diff"]})
        [artifact] = client.read_artifacts(artifact_filter=only)
    assert "+    return a + b" in artifact.data
    assert gitea_env.token not in artifact.data + pull["body"] + asked


@pytest.mark.slow
def test_solve_is_a_subflow_and_a_second_run_updates_the_pull_request(gitea, make_repo):
    repo = make_repo()
    gitea.repo(repo).call("repo_create_branch", new_branch_name="release/1")

    @flow
    def nightly():
        steps = plan(command("log", "echo tick >> log"))
        return [solve("Log a tick", repo=repo, base="release/1", plan=steps) for _ in range(2)]

    first, second = nightly()

    assert isinstance(first, Result) and first.pull_request_url == second.pull_request_url
    [pull] = pulls(gitea, repo)
    assert pull["base"]["ref"] == "release/1" and "not verified" in pull["body"]
    assert content(gitea, repo, "log", first.branch) == "tick\ntick\n"


def test_a_model_that_changes_nothing_opens_no_pull_request(gitea, make_repo, model):
    repo = make_repo(BUGS)
    model.script({"nodes": [edit("add.py")]}, whole(BUGS["add.py"]))
    result = run(repo=repo)
    assert result.success and "Nothing changed" in result.text
    assert (result.pull_request_url, pulls(gitea, repo)) == (None, [])


@pytest.mark.slow
def test_a_refused_push_keeps_the_commit_for_the_next_try(gitea, make_repo, bot, monkeypatch, home):
    repo, steps = make_repo(), plan(command("make", "echo new > new.txt"))
    bot.join(repo, "read")
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", bot.token)

    refused = run(repo=repo, plan=steps)

    assert "push" in refused.errors[0] and "refused" in refused.errors[0]
    [clone] = home.glob("runs/*/clone")
    assert git(clone, "show", "HEAD:new.txt") == "new"
    assert bot.token not in (clone / ".git/config").read_text()
    bot.join(repo, "write")
    again = run(repo=repo, plan=steps)
    assert statuses(again) == {"make": "cached"} and len(pulls(gitea, repo)) == 1


@pytest.mark.slow
def test_a_resumed_run_pushes_to_the_default_branch_only_if_it_is_named_again(gitea, make_repo):
    repo, steps = make_repo(), plan(command("make", "echo new > new.txt"))
    stopped = run(repo=repo, plan=steps, git_branch="main", verify="false", session=repo, replans=0)
    assert stopped.errors

    again = run(None, verify="true", session=repo)

    assert statuses(again) == {"make": "cached"} and again.branch.startswith("agent/")
    assert [pull["head"]["ref"] for pull in pulls(gitea, repo)] == [again.branch]


@pytest.mark.slow
def test_an_open_pull_request_is_continued_though_an_earlier_name_is_free_again(gitea, make_repo):
    repo, steps = make_repo(), plan(command("more", "echo more >> log"))
    first = run(repo=repo, plan=steps)
    gitea.repo(repo).call("repo_edit_pull_request", index=1, state="closed")
    second = run(repo=repo, plan=steps)
    gitea.repo(repo).call("repo_delete_branch", branch=first.branch)
    assert run(repo=repo, plan=steps).branch == second.branch == f"{first.branch}-2"


@pytest.mark.slow
def test_the_repository_sets_up_verifies_and_protects(gitea, make_repo):
    config = '\ufeffsetup = "touch ready"\r\nVerify = "test -f ready -a -f made"\r\n'
    repo = make_repo({".gitea/agent.toml": config, "tests/test_a.py": "a = 1\n"})
    weaken = command("weaken", "echo 'verify = \"true\"' > .gitea/agent.toml")
    assert "protected" in run(repo=repo, plan=plan(weaken)).errors[0]
    assert "test -f ready" in run(repo=repo, plan=plan(verify="true")).errors[0]
    assert pulls(gitea, repo) == []

    result = run(repo=repo, plan=plan(command("make", "touch made; echo b >> tests/test_a.py")))

    [pull] = pulls(gitea, repo)
    files = gitea.repo(repo).call("repo_get_pull_request_files", index=pull["number"])
    assert result.verified and {file["filename"] for file in files} == {"made", "tests/test_a.py"}
    assert "changes existing tests:** `tests/test_a.py`" in pull["body"]


def test_a_change_that_adds_a_secret_is_not_pushed(gitea, make_repo):
    repo = make_repo()
    result = run(repo=repo, plan=plan(command("leak", f"echo ghp_{uuid.uuid4().hex}Ab3d > key")))
    assert "adds a secret" in result.errors[0]
    assert len(gitea.repo(repo).call("repo_list_branches")) == 1


def test_text_in_the_goal_neither_mentions_nor_closes(gitea, make_repo):
    repo = make_repo()
    gitea.repo(repo).call("issue_create_issue", title="Unrelated")
    steps = plan(command('a"]|{x}', "touch `echo x` # fixes #1"), title="Fixes #1")
    result = run("```\nCloses #1", repo=repo, plan=steps)
    timeline = gitea.repo(repo).call("issue_get_comments_and_timeline", index=1)
    assert result.success
    assert [event for event in timeline or [] if event["ref_action"] == "closes"] == []


def test_gitea_nodes_pass_results_on_and_stay_in_their_repository(gitea, make_repo):
    repo, other = make_repo(), make_repo()

    def action(name, action, **arguments):
        return {"id": name, "kind": "gitea", "action": action, "arguments": arguments}

    opened = action("new", "issue_create_issue", title="Follow up")
    said = action("say", "issue_create_comment", index="${new.number}", body="On ${new.title}")
    assert run(repo=repo, plan=plan(said, opened)).success
    [comment] = gitea.repo(repo).call("issue_get_comments", index=1)
    assert comment["body"].startswith("On Follow up")

    elsewhere = action("out", "issue_create_issue", title="x", repo=other.split("/")[1])
    assert "'out' cannot run" in run(repo=repo, plan=plan(elsewhere)).errors[0]


def test_a_question_in_an_issue_gets_an_answer(gitea, make_repo, model):
    repo = make_repo()
    gitea.repo(repo).call("issue_create_issue", title="What is this?")
    model.script({"answer": "A sample."})
    assert run(None, repo=repo, issue=1).text == "A sample."
    [comment] = gitea.repo(repo).call("issue_get_comments", index=1)
    assert "A sample." in comment["body"] and pulls(gitea, repo) == []


@pytest.mark.slow
@pytest.mark.parametrize("over_ssh", [False, True])
def test_a_submodule_is_checked_out_and_left_alone(gitea, gitea_env, make_repo, tmp_path, over_ssh):
    library, repo = make_repo({"lib.txt": "shared\n"}), make_repo()
    login = f"http.extraHeader=Authorization: token {gitea_env.token}"
    git(tmp_path, "-c", login, "clone", "-q", gitea.clone_url(repo), ".")
    git(tmp_path, "-c", login, "submodule", "add", f"../{library.split('/')[1]}.git", "vendor")
    if over_ssh:
        address = f"git@{urlsplit(gitea.url).hostname}:{library}.git"
        git(tmp_path, "config", "-f", ".gitmodules", "submodule.vendor.url", address)
    git(tmp_path, "commit", "-qam", "Vendor")
    git(tmp_path, "-c", login, "push", "-q")

    result = run(repo=repo, plan=plan(command("copy", "cp vendor/lib.txt copy.txt")))

    assert content(gitea, repo, "copy.txt", result.branch) == "shared\n"
    assert "submodule" in run(repo=repo, plan=plan(edit("vendor/lib.txt"))).errors[0]


def test_a_wrong_repository_token_base_or_issue_is_named(make_repo, monkeypatch):
    repo, empty = make_repo(), make_repo({})
    assert "is empty" in run(repo=empty).errors[0]
    assert f"{repo}-missing" in run(repo=f"{repo}-missing").errors[0]
    assert "no branch nowhere" in run(repo=repo, base="nowhere").errors[0]
    assert "no issue #9" in run(repo=repo, issue=9).errors[0]
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", "0" * 40)
    assert "token" in run(repo=repo).errors[0]
