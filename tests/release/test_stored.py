"""What the release left in Prefect, in Gitea and in its home is still understood."""

import hmac
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import pytest
from prefect.flows import load_flow_from_entrypoint

from prefect_gitea import LLM, Extensions, GiteaCredentials, GiteaRepository, Reply, prompt
from tests.release import scene, surface
from tests.release.scene import DATA, FIXES, GOAL, RUN, agent, checkout, comments, eventually, git

BLOCKS = scene.stored("blocks.json")


def filled(name, **values):
    text = (DATA / name).read_text()
    for placeholder, value in values.items():
        text = text.replace(f"@{placeholder}@", str(value))
    return json.loads(text)


def put_in(home, file):
    (home / file["path"]).parent.mkdir(parents=True, exist_ok=True)
    (home / file["path"]).write_text(file["text"])


def restore_run(api, home, name, variable, **values):
    """The killed flow run with its journal, as the release left it."""
    flow = api("POST", "/flows/", {"name": "solve"})["id"]
    labels = scene.stored(name)["labels"] | {"prefect.flow.id": flow}
    new = {"flow_id": flow, "state": {"type": "RUNNING"}, "tags": ["gitea-agent"], "labels": labels}
    run = api("POST", "/flow_runs/", new)["id"]
    left = filled(name, RUN=run, **values)
    for key, value in left["inputs"].items():
        api("POST", f"/flow_runs/{run}/input", {"key": key, "value": value})
    for path in left["home"]:
        put_in(home, {"path": path, "text": ""})
    api("DELETE", f"/variables/name/{variable}", tolerate=[404])
    api("POST", "/variables/", {"name": variable, "value": run, "tags": ["gitea-agent"]})
    return run


@pytest.fixture
def restore_block(api):
    """Saves a block as the release did, with the release's schema."""
    made = {}

    def restore(slug):
        block, path = BLOCKS[slug], f"/block_types/slug/{slug}"
        api("POST", "/block_types/", block["type"], tolerate=[409])
        kind = {"block_type_id": api("GET", path)["id"]}
        schema = api("POST", "/block_schemas/", block["schema"] | kind)
        assert schema["checksum"] == block["checksum"]
        earlier = api("GET", f"{path}/block_documents/name/{block['name']}", tolerate=[404])
        if "id" in earlier:
            api("DELETE", f"/block_documents/{earlier['id']}")
        links = {
            k: {"$ref": {"block_document_id": made[v]}} for k, v in block["references"].items()
        }
        new = {
            "name": block["name"],
            "data": block["data"] | links,
            "block_schema_id": schema["id"],
        }
        made[slug] = api("POST", "/block_documents/", new | kind)["id"]

    yield restore
    for each in reversed(made.values()):
        api("DELETE", f"/block_documents/{each}")


@pytest.mark.parametrize("session", [None, "release"])
def test_a_killed_run_is_finished_with_no_model_call(api, model, home, tmp_path, session):
    folder = checkout(tmp_path / "project")
    variable = scene.journal_variable(session=session, folder=folder)
    name = f"journal-{'session' if session else 'goal'}.json"
    restore_run(api, home, name, variable, FOLDER=folder)

    words = ["--session", session] if session else [GOAL, "-d", folder]
    result = json.loads(agent("run", *words, *RUN).stdout)

    assert model.requests == []
    assert {name: (folder / name).read_text() for name in FIXES} == FIXES
    assert (folder / "CHANGES").read_text() == "mended\n"
    nodes = [(node["id"], node["status"], node["cached"]) for node in result["nodes"]]
    assert nodes == [(name, "completed", name == "add") for name in ("add", "neg", "log")]
    assert (result["input_tokens"], result["output_tokens"], result["verified"]) == (300, 30, True)
    released = scene.stored("result.json")
    assert result.keys() >= released.keys()
    for part in ("nodes", "tool_calls"):
        assert result[part][0].keys() >= released[part][0].keys()


@pytest.mark.slow
def test_a_killed_run_of_an_issue_opens_its_pull_request_and_comments_once(
    api, model, home, tmp_path, gitea, bot, repo_name
):
    (repo := gitea.repo(repo_name)).call("issue_create_issue", title=GOAL)
    name, variable = "journal-issue.json", scene.journal_variable(url=gitea.url, repo=repo_name)
    run = restore_run(api, home, name, variable, REPO=repo_name)
    comment = filled(name, MARKER=scene.digest(run, scene.stored(name)["key"]))["comment"]
    bot.client.repo(repo_name).call("issue_create_comment", index=1, body=comment)

    result = json.loads(agent("run", "--repo", repo_name, "--issue", 1, *RUN).stdout)

    assert model.requests == []
    assert [body for body in comments(repo, 1) if "Both are mended." in body] == [comment]
    assert result["branch"] == "agent/issue-1" and result["pull_request_url"].endswith("/pulls/2")
    pushed = repo.call("repo_get_branch", branch="agent/issue-1")["commit"]["id"]
    tree = repo.call("get_tree", sha=pushed)["tree"]
    fixed = git(tmp_path / "origin", "ls-tree", "work").split()[2::4]
    assert [entry["sha"] for entry in tree] == fixed


@pytest.mark.slow
def test_the_step_of_action_yml_continues_a_conversation(prefect, model, home, tmp_path):
    put_in(home, scene.stored("conversation.json"))
    model.script("Add instead.")
    env = os.environ | {
        "PATH": f"{Path(scene.AGENT).parent}{os.pathsep}{os.environ['PATH']}",
        "ACTION_PROMPT": "What should it do?",
        "ACTION_SESSION": "release",
        "ACTION_DIRECTORY": str(checkout(tmp_path / "project")),
        "GITHUB_OUTPUT": str(tmp_path / "outputs"),
        "OPENAI_API_KEY": "sample-key",
    }

    step = scene.ROOT / "deployments" / "ci_step.py"
    subprocess.run([sys.executable, "-I", step], env=env, check=True)

    (request,) = model.requests
    assert request.headers["authorization"] == "Bearer sample-key"
    asked, calling, read, answered, again = request.body["messages"][-5:]
    assert (asked["content"], answered["content"]) == (scene.QUESTION, "It subtracts.")
    assert calling["tool_calls"][0]["id"] == read["tool_call_id"] and "a - b" in read["content"]
    assert "What should it do?" in again["content"]
    assert "\nAdd instead.\n" in (tmp_path / "outputs").read_text()


def test_a_cached_reply_is_still_a_hit(prefect, home, tmp_path):
    """The first call only shows today's prompt, under whose key the release's file is put."""
    folder, own = checkout(tmp_path / "project"), scene.Adapter(Reply(text="A new reply."))
    with Extensions(model=own).active():
        assert prompt(scene.QUESTION, directory=folder).text == "A new reply."
        put_in(home, filled("cached-reply.json", KEY=scene.cache_key(own.identity, *own.requests)))
        result = prompt(scene.QUESTION, directory=folder)
    assert (result.text, result.cached_tokens, len(own.requests)) == ("It subtracts.", 110, 1)


def test_the_blocks_load_whole_and_can_be_saved_again(restore_block):
    def plain(block, fields):
        values = {name: getattr(block, name) for name in fields}
        return {k: getattr(v, "get_secret_value", lambda v=v: v)() for k, v in values.items()}

    classes = (GiteaCredentials, GiteaRepository, LLM)
    for slug in ("gitea-credentials", "gitea-repository", "gitea-agent-llm"):
        restore_block(slug)
    for cls in classes:
        data = dict(BLOCKS[cls.get_block_type_slug()]["data"])
        nested = data.pop("credentials", None)
        for _ in ("as the release saved it", "as it is saved today"):
            block = cls.load("release")
            assert plain(block, data) == data
            assert not nested or plain(block.credentials, nested) == nested
            block.save("release", overwrite=True)


@pytest.mark.slow
def test_a_reviewed_commit_is_not_reviewed_again(prefect, model, gitea, bot, repo_name):
    repo = gitea.repo(repo_name)
    repo.call("repo_create_pull_request", base="main", head="work", title=GOAL)
    review = scene.stored("review.json")
    bot.client.repo(repo_name).call("repo_create_pull_review", index=1, event="COMMENT", **review)
    agent("review", "--repo", repo_name, "--pr", 1)
    assert model.requests == [] and len(repo.call("repo_list_pull_reviews", index=1)) == 1


@pytest.mark.slow
def test_the_deployments_the_routes_and_the_comments_of_serve(
    api, restore_block, model, tmp_path, gitea, gitea_server, bot, repo_name
):
    agent("deploy", "--pool", pool := f"release-{uuid.uuid4().hex[:8]}")
    deployments = api.deployments(pool)
    facts = {fact for each in deployments for fact in surface.deployment(each)}
    assert surface.broken(set((DATA / "deployments.txt").read_text().splitlines()), facts) == []
    for each in deployments:
        assert load_flow_from_entrypoint(each["entrypoint"]).name == each["flow"]

    repo, visitor = gitea.repo(repo_name), f"visitor{uuid.uuid4().hex[:8]}"
    answered, event = scene.labelled_issue(repo)
    left = filled("comments.json", EVENT=event, PREFECT="http://127.0.0.1:9")
    note = left["note"].replace("release-visitor", visitor)
    with type(gitea)(gitea.url, gitea_server.add_user(visitor)) as client:
        client.repo(repo_name).call("issue_create_comment", index=answered, body="@bot do more")
    for body in (left["status"], note):
        bot.client.repo(repo_name).call("issue_create_comment", index=answered, body=body)
    repo.call("issue_create_comment", index=answered, body="@bot stop")
    restore_block("secret")

    flags = ("--pool", pool, "--repo", repo_name, "--sweep-seconds", "600")
    with scene.serving(tmp_path / "log", *flags) as url:
        assert httpx.get(f"{url}/health").json()["status"] == "ok"
        eventually(lambda: " ended -->" in comments(repo, answered)[1])
        new, _ = scene.labelled_issue(repo)
        body = json.dumps({"repository": {"full_name": repo_name}, "issue": {"number": new}})
        signature = hmac.new(b"sample-secret", body.encode(), "sha256").hexdigest()
        for signed, status in (("0" * 64, 401), (signature, 202)):
            headers = {"X-Gitea-Event-Type": "issue_label", "X-Gitea-Signature": signed}
            response = httpx.post(f"{url}/webhook", content=body, headers=headers, timeout=30)
            assert response.status_code == status
        eventually(lambda: comments(repo, new))

    runs = api("POST", "/flow_runs/filter", {"deployments": {"name": {"any_": [pool]}}})
    assert [(r["parameters"]["repo"], r["parameters"]["issue"]) for r in runs] == [(repo_name, new)]
    assert len(comments(repo, answered)) == 4
