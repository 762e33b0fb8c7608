"""What an operator sees of a run on the Prefect server, and how they limit it."""

import re
import subprocess
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import ArtifactFilter

from prefect_gitea.events import Notice
from prefect_gitea.frontend import Frontend
from prefect_gitea.tasks.history import read_story
from tests.support.model import Said, ScriptedModel, call
from tests.support.runs import AGENT, BUGS, CHECK, FIXES, edit, fixing, run, whole

pytestmark = pytest.mark.usefixtures("prefect", "gitea_env")
PAGE = Path(__file__).parents[2] / "docs/operating.md"
THEIR_KEY = "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.fixture
def client(prefect):
    with get_client(sync_client=True) as client:
        yield client


def eventually(read):
    deadline = time.monotonic() + 60
    while not (found := read()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def artifacts(client, result):
    own = ArtifactFilter(flow_run_id={"any_": [result.flow_run_id]})
    found = client.read_artifacts(artifact_filter=own)
    assert len(found) == len({each.key for each in found})
    return {each.key: each.data for each in found}


def runs(*words):
    done = subprocess.run([AGENT, "runs", *words], capture_output=True, text=True, check=True)
    return done.stdout


@pytest.mark.slow
def test_a_failed_run_tells_its_story_and_its_resumption_counts_once(
    client, gitea, make_repo, model
):
    repo = make_repo(BUGS | {"old.env": f"key={THEIR_KEY}\n"})
    check = "grep -q -- -a neg.py || { echo still wrong; false; }"
    nodes = [edit("add.py"), edit("neg.py", validation=check, depends_on=["add.py"])]
    model.script(
        Said("Let me look.", [call("bash", command="cat old.env")]),
        {"title": "Mend both", "nodes": nodes},
        whole(FIXES["add.py"]),
        *(whole(f"def neg(a):\n    return {wrong}\n") for wrong in ("+a", "~a")),
    )

    failed = run(repo=repo, attempts=2, replans=0)

    state = client.read_flow_run(failed.flow_run_id).state
    why = f"Node neg.py: The validation `{check}` failed with exit status 1"
    assert (state.name, state.message) == ("Failed", why)
    shown = artifacts(client, failed)
    assert "Mend both" in shown["plan"] and check in shown["plan"]
    assert "+    return a + b" in shown["diff"] and "neg" not in shown["diff"]
    assert "| Input tokens | 500 |" in shown["cost"]

    def told():
        story = read_story(client, uuid.UUID(failed.flow_run_id))
        named = {"plan", "neg.py"} <= {each.task for each in story}
        return named and "Finished in state" in story[-1].text and story

    story = eventually(told)
    plan, node = ("\n".join(e.text for e in story if e.task == name) for name in ("plan", "neg.py"))
    assert re.search(r"Let me look.*bash.*cat old.env.*key=\*{8}.*Mend both", plan, re.DOTALL)
    attempt = r"Attempt {} .*?\+    return {}.*?\$ grep.*?still wrong.*?The validation.*?"
    assert re.search(attempt.format(1, r"\+a") + attempt.format(2, "~a"), node, re.DOTALL)
    whole_story = "\n".join(each.text for each in story)
    assert not any(
        each in whole_story for each in ("Traceback", "Completed()", THEIR_KEY, "You plan")
    )
    verbose = runs(failed.flow_run_id, "-v")
    assert "[neg.py] $ grep" in verbose and THEIR_KEY not in verbose
    for request in model.requests:
        asked = [m["content"] for m in request.messages if m["role"] != "assistant"]
        assert all(line.strip() in verbose for text in asked for line in text.split("\n"))

    model.script(whole(FIXES["neg.py"]))
    done = run(repo=repo)

    assert client.read_flow_run(done.flow_run_id).state.message.startswith(done.pull_request_url)
    assert f"({done.pull_request_url})" in artifacts(client, done)["pull-request"]
    eventually(lambda: gitea.repo(repo).call("repo_get_pull_request", index=1)["mergeable"])
    gitea.repo(repo).call("repo_merge_pull_request", index=1, do="merge")
    lines = runs("--repo", repo.upper(), "--since", "1h").splitlines()
    newest, older, reason, _, _, total, _, _, merged = lines
    assert merged.split() == [f"{repo}#1", "-", "1", "660", "-"]
    assert done.pull_request_url in newest and failed.flow_run_id in older and why in reason
    assert total.split() == [repo, "1", "0", "660", "-", "1", "of", "1", "(100%)"]


@pytest.mark.slow
def test_the_manuals_automation_tells_a_chat_what_needs_a_person(
    client, make_repo, model, monkeypatch
):
    repo, example = make_repo(BUGS), re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    with ScriptedModel() as chat:  # It records what is posted to it.
        chat.respond, names = lambda _: "ok", {}
        own = example[1].replace("https://chat.example.com/hooks/TOKEN", chat.url)
        exec(own.replace("acme/*", repo).replace('"chat"', f'"c{uuid.uuid4().hex}"'), names)
        try:
            model.respond = fixing
            run(repo=repo, verify=CHECK, max_tokens_total=1)
            opened = run(repo=repo, verify=CHECK)
            model.script({"question": 'Which "one", <!channel> @all?'})
            run("Change it", repo=repo)
            eventually(lambda: len(chat.requests) == 5)
        finally:
            names["automation"].delete()
    said = sorted(request.body["text"].removeprefix(f"`{repo}: ") for request in chat.requests)
    starts = [
        'Change it` failed: `The model asks: Which "one"',
        'Change it` has a question: `Which "one", \u2039!channel> @all?`',
        "Fix it` failed: `The run has used 110 tokens",
        f"Fix it` opened a pull request: `Fix both helpers` {opened.pull_request_url}",
        "Fix it` reached a budget: `The run has used 110 tokens",
    ]
    assert [text[: len(start)] for text, start in zip(said, starts, strict=True)] == starts


@pytest.mark.slow
def test_a_repositorys_daily_budget_holds_its_next_run_and_no_other(
    client, make_repo, model, monkeypatch
):
    repo, today = make_repo(), datetime.now(UTC).date()
    counter = f"gitea-agent-tokens-{today}-{repo.replace('/', ':')}"
    stale = f"gitea-agent-tokens-{today - timedelta(days=2)}-{uuid.uuid4().hex}"
    client.upsert_global_concurrency_limit_by_name(stale, 1)
    monkeypatch.setenv("GITEA_AGENT_DAILY_REPO_TOKENS", "100")
    model.respond = lambda _: {"answer": "Yes."}

    assert run("Is it?", repo=repo).success and run("Is this?", repo=make_repo()).success
    assert client.read_global_concurrency_limit_by_name(counter).active_slots == 110
    assert stale not in [each.name for each in client.read_global_concurrency_limits(200)]

    class Operator(Frontend):
        def show(self, event):
            if not isinstance(event, Notice):
                return
            said.append((event.text, len(model.requests)))
            reset = GlobalConcurrencyLimitUpdate(active_slots=0)
            client.update_global_concurrency_limit(counter, reset)

    said = []
    with Operator().active():
        assert run("Is it still?", repo=repo).success
    until = f"for {repo} is used up until {today + timedelta(days=1)} 00:00 UTC"
    assert [calls for text, calls in said if until in text] == [2]

    monkeypatch.setenv("GITEA_AGENT_CI", "1")
    assert until in run("And now?", repo=repo).errors[0]
    assert len(model.requests) == 3
