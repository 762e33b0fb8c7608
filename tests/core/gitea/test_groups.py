"""Create, read, change and delete in each group, on a real Gitea."""

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from prefect_gitea import Gitea, GiteaError
from prefect_gitea.errors import UsageError
from tests.support.gitea import unique


@pytest.fixture(scope="module")
def org(gitea):
    return gitea.orgs.create(username=unique("org"))["username"]


@pytest.fixture(scope="module")
def repo(gitea, make_repo, org):
    return gitea.repo(make_repo(org=org))


def gone(read, **arguments):
    with pytest.raises(GiteaError) as caught:
        read(**arguments)
    return caught.value.status == 404


def test_an_administrator_manages_users_and_their_keys(gitea):
    name = unique("user")
    gitea.admin.users.create(username=name, email=f"{name}@example.com", password="long-enough-1")
    gitea.admin.users.edit(username=name, login_name=name, source_id=0, full_name="Ada")
    assert gitea.users.get(username=name)["full_name"] == "Ada"
    public = Ed25519PrivateKey.generate().public_key()
    text = public.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    key = gitea.admin.keys.create(username=name, title="laptop", key=text.decode())
    assert [each["title"] for each in gitea.users.keys(username=name)] == ["laptop"]
    gitea.admin.keys.delete(username=name, id=key["id"])
    assert gitea.users.keys(username=name) == []
    gitea.admin.users.delete(username=name)
    assert gone(gitea.users.get, username=name)


def test_tokens_are_managed_with_a_password(gitea, gitea_server):
    token = gitea.users.tokens.create(username="root", name="a/b c", scopes=["read:user"])
    assert Gitea(gitea.url, token["sha1"]).user.get()["login"] == "root"
    assert "a/b c" in [each["name"] for each in gitea.users.tokens.list(username="root")]
    gitea.users.tokens.delete(username="root", token="a/b c")
    assert "a/b c" not in [each["name"] for each in gitea.users.tokens.list(username="root")]
    with pytest.raises(UsageError, match="username and password"):
        Gitea(gitea.url, gitea_server.token).users.tokens.list(username="root")
    with pytest.raises(GiteaError, match="refused the username and password"):
        Gitea(gitea.url, "", username="root", password="no").users.tokens.list(username="root")


def test_an_organisation_lives_and_ends_with_its_repositories(gitea):
    org = gitea.admin.orgs.create(username="root", other_username=unique("org"))["username"]
    assert gitea.orgs.edit(org=org, description="Ours")["description"] == "Ours"
    repo = gitea.repo(gitea.orgs.repos.create(org=org, name="api")["full_name"])
    repo.edit(description="The API")
    assert [each["description"] for each in gitea.orgs.repos.list(org=org)] == ["The API"]
    repo.delete()
    gitea.orgs.delete(org=org)
    assert gone(gitea.orgs.get, org=org)


def test_a_team_gains_and_loses_members_and_repositories(gitea, org, repo, bot):
    team = gitea.orgs.teams.create(org=org, name="devs", units_map={"repo.code": "read"})["id"]
    assert gitea.teams.edit(id=team, name="coders")["name"] == "coders"
    gitea.teams.members.add(id=team, username=bot.name)
    assert [user["login"] for user in gitea.teams.members.list(id=team)] == [bot.name]
    assert gitea.orgs.members.has(org=org, username=bot.name) is True
    gitea.teams.repos.add(id=team, org=org, repo=repo.active["repo"])
    assert "coders" in [each["name"] for each in repo.teams.list()]
    repo.teams.delete(team="coders")
    assert gitea.teams.repos.list(id=team) == []
    repo.teams.add(team="coders")
    gitea.teams.repos.delete(id=team, org=org, repo=repo.active["repo"])
    gitea.teams.members.delete(id=team, username=bot.name)
    gitea.teams.members.add(id=team, username=bot.name)
    gitea.orgs.members.delete(org=org, username=bot.name)
    assert gitea.orgs.members.has(org=org, username=bot.name) is False
    gitea.teams.delete(id=team)
    assert gone(gitea.teams.get, id=team)


def test_branches_with_awkward_names_are_made_protected_renamed_and_deleted(repo):
    name = "feature/a#b%c+é"
    repo.branches.create(new_branch_name=name)
    repo.branches.protections.create(rule_name="feature/*")
    repo.branches.protections.edit(name="feature/*", required_approvals=2)
    assert repo.branches.get(branch=name)["required_approvals"] == 2
    repo.branches.protections.delete(name="feature/*")
    repo.branches.rename(branch=name, name="other/name")
    repo.branches.delete(branch="other/name")
    assert not {name, "other/name"} & {branch["name"] for branch in repo.branches.list()}


def test_a_collaborator_is_added_promoted_and_removed(repo, bot):
    for permission in ("read", "write"):
        repo.collaborators.add(collaborator=bot.name, permission=permission)
        assert repo.collaborators.permission(collaborator=bot.name)["permission"] == permission
    repo.collaborators.delete(collaborator=bot.name)
    assert repo.collaborators.has(collaborator=bot.name) is False


def test_files_go_in_and_out_as_text_and_make_commits(repo):
    path = "app/[id]/naïve name?.json"
    made = repo.files.create(filepath=path, content='{"é": 1}\r\n', message="Add")
    assert repo.files.read(filepath=path) == made["content"]["content"] == '{"é": 1}\r\n'
    changed = repo.files.edit(filepath=path, sha=made["content"]["sha"], content=b"\xff\0")
    assert repo.files.read(filepath=path) == b"\xff\0"
    assert repo.files.get(filepath=path)["encoding"] == "base64"
    assert repo.commits.get(sha=made["commit"]["sha"])["commit"]["message"] == "Add\n"
    assert '+{"é": 1}' in repo.commits.diff(sha=made["commit"]["sha"], diff_type="diff")
    repo.files.delete(filepath=path, sha=changed["content"]["sha"])
    assert gone(repo.files.get, filepath=path)


def test_an_issue_has_a_milestone_comments_attachments_and_dependencies(repo):
    milestone = repo.milestones.create(title="1.0", due_on="2030-01-02")["id"]
    issue = repo.issue(repo.issues.create(title="First", milestone=milestone)["number"])
    assert repo.milestones.edit(id=milestone, title="2.0")["open_issues"] == 1
    comment = issue.issues.comments.create(body="one")["id"]
    repo.issues.comments.edit(id=comment, body="`$(two)`")
    assert [each["body"] for each in issue.issues.comments.list()] == ["`$(two)`"]
    assert issue.issues.assets.create(name="log é.txt", attachment="é")["size"] == 2
    issue.issues.dependencies.create(other_index=repo.issues.create(title="Second")["number"])
    [other] = issue.issues.dependencies.list()
    issue.issues.dependencies.delete(other_index=other["number"])
    assert issue.issues.edit(state="closed")["state"] == "closed"
    repo.issues.comments.delete(id=comment)
    assert issue.issues.comments.list() == []
    issue.issues.delete()
    repo.milestones.delete(id=milestone)
    assert gone(issue.issues.get)
    assert gone(repo.milestones.get, id=milestone)


def test_a_pull_request_is_reviewed_and_merged(repo):
    repo.files.create(filepath="new.py", content="x = 1\n", new_branch="change/one")
    pull = repo.pull(repo.pulls.create(head="change/one", base="main", title="New")["number"])
    assert repo.pulls.find(base="main", head="change/one")["title"] == "New"
    assert pull.pulls.edit(title="Newer")["title"] == "Newer"
    comments = [{"path": "new.py", "new_position": 1, "body": "Why?"}]
    review = pull.pulls.reviews.create(event="PENDING", body="Draft", comments=comments)["id"]
    assert pull.pulls.reviews.submit(id=review, event="COMMENT", body="See")["state"] == "COMMENT"
    assert [each["body"] for each in pull.pulls.reviews.comments.list(id=review)] == ["Why?"]
    pull.pulls.reviews.delete(id=review)
    assert pull.pulls.reviews.list() == []
    assert pull.pulls.is_merged() is False
    pull.pulls.merge(do="squash")
    assert repo.files.read(filepath="new.py") == "x = 1\n"


def test_a_release_has_a_tag_and_an_upload(repo):
    repo.tags.create(tag_name="api/v1")
    release = repo.releases.create(tag_name="api/v1", name="One")["id"]
    repo.releases.edit(id=release, name="First")
    repo.releases.assets.create(id=release, name="app.zip", attachment=b"\xff\0\1")
    found = repo.releases.tags.get(tag="api/v1")
    assert (found["name"], found["assets"][0]["size"]) == ("First", 3)
    repo.releases.delete(id=release)
    repo.tags.delete(tag="api/v1")
    assert repo.releases.list() == repo.tags.list() == []


def test_a_wiki_page_is_addressed_by_its_title_or_its_sub_url(repo):
    title = "C++ set-up a/b"
    sub_url = repo.wiki.create(title=title, content="é")["sub_url"]
    assert repo.wiki.get(page_name=sub_url)["content"] == "é"
    repo.wiki.edit(page_name=title, content="new")
    page = repo.wiki.get(page_name=title)
    assert (page["title"], page["content"]) == (title, "new")
    repo.wiki.delete(page_name=title)
    assert gone(repo.wiki.get, page_name=title)


def test_topics_are_added_replaced_and_deleted(repo):
    repo.topics.add(topic="old")
    repo.topics.replace(topics=["a", "b"])
    repo.topics.delete(topic="a")
    assert repo.topics.list() == ["b"]


def test_markdown_is_rendered(gitea):
    assert "<em>é</em>" in gitea.render.markdown_raw(body="*é*")
