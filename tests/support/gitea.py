"""Clients, repositories and a bot on the suite's Gitea."""

import uuid
from dataclasses import dataclass, field

import pytest

from prefect_gitea.gitea.client import Gitea


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def gitea(gitea_server):
    """The administrator's client."""
    server = gitea_server
    with Gitea(server.url, server.token, username=server.user, password=server.password) as client:
        yield client


@pytest.fixture(scope="session")
def make_repo(gitea):
    """Makes a private repository with `files` in one commit, or an empty one for `{}`."""

    def make(files=None, *, org=None, default_branch="main", private=True):
        options = {"name": unique("repo"), "default_branch": default_branch, "private": private}
        if org:
            name = gitea.call("create_org_repo", org=org, **options)["full_name"]
        else:
            name = gitea.call("create_current_user_repo", **options)["full_name"]
        files = {"README.md": "# Sample\n"} if files is None else files
        if files:
            changes = [{"operation": "create", "path": p, "content": c} for p, c in files.items()]
            gitea.repo(name).files.change(files=changes, message="Start")
        return name

    return make


@dataclass(frozen=True)
class Bot:
    name: str
    token: str
    client: Gitea
    admin: Gitea = field(repr=False)

    def join(self, repo, permission="write"):
        self.admin.repo(repo).collaborators.add(collaborator=self.name, permission=permission)


@pytest.fixture(scope="session")
def bot(gitea_server, gitea, bot_token):
    """An ordinary user whose token has write:repository, write:issue and read:user."""
    with Gitea(gitea_server.url, bot_token) as client:
        yield Bot("bot", bot_token, client, gitea)


@pytest.fixture
def gitea_env(gitea_server, monkeypatch):
    """Points this process and its children at the server, as its administrator."""
    monkeypatch.setenv("GITEA_URL", gitea_server.url)
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", gitea_server.token)
    return gitea_server
