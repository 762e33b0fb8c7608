"""Every GET operation, called on a populated Gitea."""

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from prefect_gitea import GiteaError
from prefect_gitea.gitea.catalogue import catalogue
from prefect_gitea.gitea.responses import trimmed
from tests.support.gitea import unique

FILES = {
    "README.md": "# Sample\n",
    ".editorconfig": "[*]\nindent_style = space\n",
    ".gitea/workflows/ci.yaml": (
        "on: workflow_dispatch\njobs:\n  test:\n    runs-on: sweep\n    steps:\n      - run: make\n"
    ),
}
# What this server lacks. Gitea must still have understood the request, and say so with this status.
ABSENT = {
    "activitypub_person": (404, "federation is off"),
    "get_node_info": (404, "federation is off"),
    "get_artifact": (404, "no job uploaded one"),
    "download_artifact": (404, "no job uploaded one"),
    "get_signing_key": (404, "the server signs nothing"),
    "get_signing_key_ssh": (404, "the server signs nothing"),
    "repo_signing_key": (404, "the server signs nothing"),
    "repo_signing_key_ssh": (404, "the server signs nothing"),
    "repo_list_git_hooks": (403, "git hooks are off"),
    "repo_get_git_hook": (403, "git hooks are off"),
    "repo_get_note": (404, "no commit has a note"),
    "repo_get_push_mirror_by_remote_name": (404, "there is nowhere to mirror to"),
    "user_current_get_gpg_key": (404, "the user has none"),
}


def ssh_key():
    key = Ed25519PrivateKey.generate().public_key()
    return key.public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    ).decode()


def runner_call(url, method, body, runner=None):
    headers = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]} if runner else {}
    address = f"{url}/api/actions/runner.v1.RunnerService/{method}"
    return httpx.post(address, json=body, headers=headers).raise_for_status().json()


def idle_hook(gitea):
    return {"type": "gitea", "active": False, "config": {"url": gitea.url, "content_type": "json"}}


def populate(gitea, server, make_repo, bot):
    """The value of each argument, under `name`, `group.name` or `action.name`."""
    org = gitea.orgs.create(username=unique("org"))["username"]
    name = make_repo(FILES, org=org)
    bot.join(name)
    repo = gitea.repo(name)
    change = repo.files.create(filepath="new.txt", content="new\n", new_branch="change")
    pull = repo.issue(repo.pulls.create(head="change", base="main", title="Change")["number"])
    comment = bot.client.repo(name).issues.comments.create(index=1, body="Look, @root")["id"]
    release = repo.releases.create(tag_name="v1", tag_message="One")["id"]
    team = gitea.orgs.teams.list(org=org)[0]["id"]
    hook = idle_hook(gitea)
    upload = {"name": "a.txt", "attachment": "a"}
    repo.wiki.create(title="Home", content="Hello")
    repo.branches.protections.create(rule_name="release")
    repo.subscription.add()
    repo.statuses.create(sha=change["commit"]["sha"], state="success")
    pull.issues.times.create(time=60)
    package = f"{gitea.url}/api/packages/{org}/generic/tool/1.0/a.txt"
    httpx.put(package, content=b"a", auth=(server.user, server.token)).raise_for_status()
    runners = {}
    scopes = {"repo": (repo, {}), "orgs": (gitea.orgs, {"org": org}), "user": (gitea.user, {})}
    for group, (tree, scope) in (scopes | {"admin": (gitea.admin, {})}).items():
        token = tree.actions.runners.registration_token.create(**scope)["token"]
        body = {"name": group, "token": token, "labels": ["sweep"]}
        runners[group] = runner_call(gitea.url, "Register", body)["runner"]
        if group != "admin":
            tree.actions.variables.create(variablename="SWEEP", value="1", **scope)
    repo.actions.workflows.dispatches(workflow_id="ci.yaml", ref="main")
    task = runner_call(gitea.url, "FetchTask", {}, runners["repo"])["task"]["id"]
    rows = [{"time": "2030-01-01T00:00:00Z", "content": "make: done"}]
    runner_call(
        gitea.url, "UpdateLog", {"taskId": task, "rows": rows, "noMore": True}, runners["repo"]
    )
    [job] = repo.actions.jobs.list()
    review = pull.pulls.reviews.create(event="COMMENT", body="Fine")["id"]
    pull.pulls.merge(do="merge")
    application = gitea.user.applications.create(name="sweep", redirect_uris=[gitea.url])
    return {
        **repo.active,
        **{f"{group}.actions.runners.runner_id": each["id"] for group, each in runners.items()},
        **dict.fromkeys(["index", "id", "user-id", "artifact_id"], 1),
        **dict.fromkeys(["username", "user", "target"], server.user),
        **dict.fromkeys(["branch", "ref", "base"], "main"),
        "org": org,
        "head": "change",
        "sha": change["commit"]["sha"],
        "basehead": "v1...main",
        "archive": "main.zip",
        "filepath": "README.md",
        "diffType": "diff",
        "collaborator": bot.name,
        "team": "Owners",
        "tag": "v1",
        "q": "a",
        "pageName": "Home",
        "variablename": "SWEEP",
        "workflow_id": "ci.yaml",
        "job_id": job["id"],
        "run": job["run_id"],
        "type": "generic",
        "name": "tool",
        "version": "1.0",
        "body": '{"files": ["README.md"]}',
        "repo_get_commit_pull_request.sha": pull.pulls.get()["merge_commit_sha"],
        "repo_list_git_refs.ref": "heads/main",
        "get_blob.sha": change["content"]["sha"],
        "get_annotated_tag.sha": repo.tags.get(tag="v1")["id"],
        "templates.gitignores.name": "Python",
        "templates.labels.name": "Default",
        "templates.licenses.name": "MIT",
        "notifications.threads.id": repo.notifications.list(all=True)[0]["id"],
        "orgs.hooks.id": gitea.orgs.hooks.create(org=org, **hook)["id"],
        "orgs.labels.id": gitea.orgs.labels.create(org=org, name="a", color="#000000")["id"],
        "repo.branches.protections.name": "release",
        "repo.hooks.id": repo.hooks.create(**hook)["id"],
        "repo.hooks.git.id": "update",
        "repo.issues.assets.attachment_id": pull.issues.assets.create(**upload)["id"],
        "repo.issues.comments.id": comment,
        "repo.issues.comments.assets.attachment_id": repo.issues.comments.assets.create(
            id=comment, **upload
        )["id"],
        "repo.keys.id": repo.keys.create(title="deploy", key=ssh_key())["id"],
        "repo.labels.id": repo.labels.create(name="a", color="#000000")["id"],
        "repo.milestones.id": repo.milestones.create(title="1.0")["id"],
        "repo.pulls.reviews.id": review,
        "repo.releases.id": release,
        "repo.releases.attachment_id": repo.releases.assets.create(id=release, **upload)["id"],
        "repo.tags.protections.id": repo.tags.protections.create(
            name_pattern="x*", whitelist_usernames=[server.user]
        )["id"],
        "repos.id": repo.get()["id"],
        "teams.id": team,
        "user.applications.id": application["id"],
        "user.hooks.id": gitea.user.hooks.create(**hook)["id"],
        "user.keys.id": gitea.user.keys.create(title=unique("key"), key=ssh_key())["id"],
    }


def value(values, action, name):
    groups = action.group.split(".")
    places = [action.name, *(".".join(groups[:end]) for end in range(len(groups), 0, -1))]
    return next(values[key] for key in [*(f"{p}.{name}" for p in places), name] if key in values)


@pytest.fixture
def default_hook(gitea):
    """Every repository that is made while it exists gets a copy."""
    hook = gitea.admin.hooks.create(**idle_hook(gitea))["id"]
    yield hook
    gitea.admin.hooks.delete(id=hook)


@pytest.mark.slow
@pytest.mark.timeout(120)
def test_every_get_operation_works(gitea, gitea_server, make_repo, bot, default_hook):
    values = populate(gitea, gitea_server, make_repo, bot) | {"admin.hooks.id": default_hook}
    types = {"list": list, "json": dict, "boolean": bool, "text": str | bytes}
    failed = {}
    for action in (action for action in catalogue().values() if action.method == "GET"):
        arguments = {name: value(values, action, name) for name in action.parameters["required"]}
        try:
            result = gitea.call(action.name, **arguments)
            assert trimmed(result) is not None
            if not isinstance(result, types[action.reply]):
                failed[action.name] = f"not {action.reply}: {result!r:.80}"
            elif action.lists:
                page = result[action.items] if action.items else result
                assert len(list(gitea.each(action.name, **arguments))) >= len(page), action.name
        except GiteaError as error:
            if error.status != ABSENT.get(action.name, [None])[0]:
                failed[action.name] = str(error)
        else:
            if action.name in ABSENT:
                failed[action.name] = "works, so it does not belong in ABSENT"
    assert not failed, "\n".join(f"{name}: {why}" for name, why in failed.items())
