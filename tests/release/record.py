"""Writes data/ by running the release. It works only in its checkout: see README.md."""

import json
import os
import subprocess

import pytest

from prefect_gitea import LLM, Extensions, GiteaCredentials, GiteaRepository, Reply, Usage, prompt
from tests.release import scene, surface
from tests.release.scene import FIXES, GOAL, RUN, agent, checkout, comments, eventually
from tests.support.model import call

# With PAUSE set, the run stays in this validation until it is killed.
PAUSE = 'test -z "$PAUSE" || { touch "$PAUSE"; sleep 100; }'
ADD = {"id": "add", "kind": "edit", "instruction": "Mend add", "files": ["add.py"]}
NEG = {"id": "neg", "kind": "edit", "instruction": "Mend neg", "files": ["neg.py"]}
LOG = {"id": "log", "kind": "command", "command": "echo mended >> CHANGES", "files": ["CHANGES"]}
NOTE = {"id": "note", "kind": "gitea", "action": "issue_create_comment"}
NOTE["arguments"] = {"index": 1, "body": "Both are mended."}


def save(name, value, **placeholders):
    text = value if isinstance(value, str) else json.dumps(value, indent=1) + "\n"
    for placeholder, real in placeholders.items():
        text = text.replace(str(real), f"@{placeholder}@")
    (scene.DATA / name).parent.mkdir(exist_ok=True)
    (scene.DATA / name).write_text(text)


def script(model, *nodes):
    edits = (f"```\n{text}```" for text in FIXES.values())
    model.script({"title": GOAL, "nodes": nodes}, *edits)


def killed(api, home, paused, variable, *words):
    """What a run leaves on the server and of its owner, when SIGKILL ends it in PAUSE."""
    argv = [scene.AGENT, "run", *map(str, words), *RUN, "--pass-env", "PAUSE"]
    with subprocess.Popen(argv, env=os.environ | {"PAUSE": str(paused)}) as process:
        eventually(lambda: paused.exists() or process.poll() is not None)
        assert process.poll() is None
        process.kill()
    run = api("GET", f"/variables/name/{variable}")["value"]
    api("DELETE", f"/variables/name/{variable}")
    inputs = api("POST", f"/flow_runs/{run}/input/filter", {"prefix": "", "limit": 100})
    return run, {
        "inputs": dict(sorted((each["key"], each["value"]) for each in inputs)),
        "labels": api("GET", f"/flow_runs/{run}")["labels"],
        "home": sorted(str(path.relative_to(home)) for path in home.glob("owners/*")),
    }


@pytest.mark.parametrize("part", ["command_line", "ci_action"])
def test_surface(part):
    save(f"{part}.txt", "".join(f"{fact}\n" for fact in sorted(set(getattr(surface, part)()))))


def test_options():
    from prefect_gitea.settings import DECLARED, Settings

    samples = {"api_keys": "LLM_API_KEY=sample-key", "allow": "bash", "deny": "bash"}
    samples |= {"repo": "acme/api", "context_tokens": 2048, "config_file": "config.toml"}
    job = {"name": "n", "cron": "0 3 * * *", "repo": "acme/api", "goal": "Tidy"}
    samples["schedule"] = json.dumps(job | {"base": "main", "verify": "true", "timezone": "UTC"})
    rows = {}
    for name, field in Settings.model_fields.items():
        tried = [True] if "bool" in str(field.annotation) else []
        tried += [1] if "int" in str(field.annotation) or "float" in str(field.annotation) else []
        tried += ["http://127.0.0.1:9"] if name.endswith("_url") else []
        tried = [samples[name]] if name in samples else [*tried, "sample", "off", "ci", "openai"]
        flags = [f"--{name.replace('_', '-')}", *DECLARED[name].flags]
        rows[name] = {
            "flags": flags,
            "sample": next(value for value in tried if accepts(Settings, name, value)),
            "refuses_text": not accepts(Settings, name, "nonsense"),
        }
    save("options.json", rows)


def accepts(settings, name, value):
    try:
        return bool(settings.model_validate({name: value}))
    except ValueError:
        return False


def test_plan(prefect, model, tmp_path):
    hunt = {"id": "hunt", "kind": "agent", "instruction": "Look", "depends_on": ["log"]}
    script(model, ADD | {"validation": "grep + add.py"}, LOG | {"replay": True}, hunt)
    save("plan.json", agent("plan", GOAL, "-d", checkout(tmp_path / "p"), *RUN[1:]).stdout)


@pytest.mark.parametrize("session", [None, "release"])
def test_journal_in_a_folder(api, model, home, tmp_path, session):
    folder = checkout(tmp_path / "project")
    later = {"depends_on": ["add"], "validation": PAUSE}
    script(model, ADD, NEG | later, LOG | {"depends_on": ["neg"]})
    variable = scene.journal_variable(session=session, folder=folder)
    words = [GOAL, "-d", folder, *(["--session", session] if session else [])]
    run, left = killed(api, home, tmp_path / "paused", variable, *words)
    assert len(model.requests) == 3
    save(f"journal-{'session' if session else 'goal'}.json", left, FOLDER=folder, RUN=run)


def test_journal_of_an_issue(api, model, home, tmp_path, gitea, repo_name):
    (repo := gitea.repo(repo_name)).call("issue_create_issue", title=GOAL)
    script(
        model,
        ADD,
        NEG | {"depends_on": ["add"]},
        NOTE | {"depends_on": ["neg"], "validation": PAUSE},
    )
    variable = scene.journal_variable(url=gitea.url, repo=repo_name)
    run, left = killed(api, home, tmp_path / "paused", variable, "--repo", repo_name, "--issue", 1)
    entries = [json.loads(text) for key, text in left["inputs"].items() if "entry" in key]
    left["key"] = entries[-1]["key"].split("/")[0]
    (left["comment"],) = comments(repo, 1)
    marker = scene.digest(run, left["key"])
    assert marker in left["comment"]
    save("journal-issue.json", left, REPO=repo_name, RUN=run, MARKER=marker)


def test_conversation(prefect, model, home, tmp_path):
    model.script(call("read", path="add.py"), "It subtracts.")
    folder = checkout(tmp_path / "project")
    done = agent("prompt", scene.QUESTION, "--ci", "-d", folder, "--session", "release")
    (path,) = home.glob("conversations/*.json")
    save("conversation.json", {"path": str(path.relative_to(home)), "text": path.read_text()})
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"nodes": [LOG]}))
    ran = json.loads(agent("run", "--ci", "-d", folder, "--plan", plan).stdout)
    assert ran.keys() == json.loads(done.stdout).keys()
    save("result.json", ran | {"flow_run_url": "@LINK@"}, RUN=ran["flow_run_id"])


def test_cached_reply(prefect, home, tmp_path):
    usage = Usage(input_tokens=100, output_tokens=10, calls=1)
    with Extensions(
        model=(own := scene.Adapter(Reply(text="It subtracts.", usage=usage)))
    ).active():
        prompt(scene.QUESTION, directory=checkout(tmp_path / "project"))
    (path,) = home.glob("replies/*/*")
    assert path.stem == scene.cache_key(own.identity, own.requests[0])
    found = {"path": str(path.relative_to(home)), "text": path.read_text()}
    save("cached-reply.json", found, KEY=path.stem)


def test_blocks(api, model):
    login = {"username": "bot", "password": "sample-password", "ca_file": "ca.pem"}
    credentials = GiteaCredentials(url="https://git.example.com", token="sample-token", **login)
    saved = [credentials.save("release", overwrite=True)]
    repository = GiteaRepository(repository="acme/api", reference="v1", credentials=credentials)
    tuning = {"context_tokens": 32768, "reply_tokens": 4096, "temperature": 0.2, "timeout": 90}
    llm = LLM(base_url="https://llm.example.com/v1", model="coder", api_key="sample-key", **tuning)
    saved += [block.save("release", overwrite=True) for block in (repository, llm)]
    agent("setup", "--webhook-secret", "sample-secret")
    path = "/block_types/slug/secret/block_documents/name/gitea-agent-webhook-secret"
    saved.append(api("GET", path)["id"])
    blocks = {}
    for each in saved:
        found = api("GET", f"/block_documents/{each}?include_secrets=true")
        blocks[found["block_type"]["slug"]] = {
            "name": found["name"],
            "type": {key: found["block_type"][key] for key in ("name", "slug")},
            "schema": {k: found["block_schema"][k] for k in ("fields", "capabilities", "version")},
            "checksum": found["block_schema"]["checksum"],
            "data": found["data"],
            "references": {
                field: link["block_document"]["block_type"]["slug"]
                for field, link in found["block_document_references"].items()
            },
        }
    save("blocks.json", blocks)


def test_deployments_and_status(api, model, tmp_path, gitea, gitea_server, repo_name):
    agent("deploy", "--pool", "recorded")
    facts = {fact for each in api.deployments("recorded") for fact in surface.deployment(each)}
    save("deployments.txt", "".join(f"{fact}\n" for fact in sorted(facts)))
    number, event = scene.labelled_issue(repo := gitea.repo(repo_name))
    with type(gitea)(gitea.url, gitea_server.add_user("release-visitor")) as visitor:
        visitor.repo(repo_name).call("issue_create_comment", index=number, body="@bot do more")
    with scene.serving(tmp_path / "log", "--pool", "recorded", "--repo", repo_name):
        _, status, note = eventually(lambda: len(said := comments(repo, number)) == 3 and said)
    markers = {"status": status.replace(f"event-{event}", "event-@EVENT@"), "note": note}
    save("comments.json", markers, PREFECT=os.environ["PREFECT_UI_URL"])


def test_review(prefect, model, gitea, repo_name):
    repo = gitea.repo(repo_name)
    repo.call("repo_create_pull_request", base="main", head="work", title=GOAL)
    remark = {"path": "add.py", "line": 2, "body": "No test covers this."}
    model.script({"summary": "Both are right now.", "comments": [remark]})
    agent("review", "--repo", repo_name, "--pr", 1)
    (review,) = repo.call("repo_list_pull_reviews", index=1)
    inline = repo.call("repo_get_pull_review_comments", index=1, id=review["id"])
    remarks = [
        {"path": c["path"], "new_position": c["position"], "body": c["body"]} for c in inline
    ]
    save("review.json", {key: review[key] for key in ("body", "commit_id")} | {"comments": remarks})
