"""Whole runs in repositories with LFS, converted line ends, or a base branch that moves."""

import shutil

import pytest

from prefect_gitea.deployments.local.gitea import local_gitea
from prefect_gitea.gitea.client import Gitea
from tests.support.runs import checkout, command, edit, git, plan, run, whole
from tests.support.sandbox import put_on_path

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect")]
IN_LFS = "*.bin filter=lfs diff=lfs merge=lfs -text\n"


@pytest.fixture(scope="module")
def gitea_server(tmp_path_factory):
    config = {"server": {"LFS_START_SERVER": "true"}}
    with local_gitea(tmp_path_factory.mktemp("gitea"), config=config) as server:
        yield server


@pytest.fixture
def repo(gitea_server, gitea_env, request):
    """A client for a new private repository, and a function that commits files to it."""
    with Gitea(gitea_server.url, gitea_server.token) as gitea:
        made = gitea.call("create_current_user_repo", name=request.node.name[:60], private=True)
        yield Repository(gitea.repo(made["full_name"]), made["full_name"])


class Repository:
    def __init__(self, client, name):
        self.client, self.name = client, name

    def commit(self, files, operation="create"):
        changes = [{"operation": operation, "path": p, "content": c} for p, c in files.items()]
        self.client.files.change(files=changes, message="Change")


def test_files_in_lfs_are_read_changed_and_pushed(repo, monkeypatch, home):
    repo.commit({".gitattributes": IN_LFS, ".lfsconfig": "[lfs]\nurl = file:///nowhere\n"})
    repo.commit({"data.bin": "one\n"})
    steps = plan(command("more", "grep -x one data.bin && echo two >> data.bin"))
    put_on_path(monkeypatch, "git-lfs", "git-lfs")

    result = run(repo=repo.name, plan=steps, replans=0)

    assert result.errors == []
    where = {"filepath": "data.bin", "ref": result.branch}
    assert "git-lfs.github.com" in str(repo.client.call("repo_get_raw_file", **where))
    assert repo.client.call("repo_get_raw_file_or_lfs", **where) == "one\ntwo\n"
    assert list(home.glob("repositories/*/mirror/lfs/objects/*"))


def test_a_file_that_lfs_has_lost_is_named_and_its_log_holds_no_token(
    repo, gitea_server, monkeypatch, home
):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'1' * 64}\nsize 4\n"
    repo.commit({"lost.bin": pointer})
    repo.commit({".gitattributes": IN_LFS})
    put_on_path(monkeypatch, "git-lfs", "git-lfs")
    assert "lost.bin" in run(repo=repo.name, plan=plan(command("look", "true"))).errors[0]
    logs = [path.read_text() for path in home.rglob("lfs/logs/*")]
    assert logs and gitea_server.token not in "".join(logs)


def test_without_git_lfs_a_file_that_belongs_there_is_not_committed(repo, monkeypatch, tmp_path):
    for program in ("git", "sh"):
        (tmp_path / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path))
    repo.commit({".gitattributes": IN_LFS})
    result = run(repo=repo.name, plan=plan(command("make", "echo raw > new.bin")))
    assert "new.bin belongs in Git LFS, and git-lfs is not installed" in result.errors[0]
    assert len(repo.client.call("repo_list_branches")) == 1


def test_a_change_of_line_ends_that_git_converts_is_no_change(repo, tmp_path):
    files = {".gitattributes": "*.txt text eol=crlf\n", "a.txt": "a\nb\n"}
    repo.commit(files)
    steps = plan(command("convert", r"printf 'a\nb\n' > a.txt"))
    checkout(tmp_path, files | {"a.txt": "a\r\nb\r\n"})
    for result in (run(repo=repo.name, plan=steps), run(directory=tmp_path, plan=steps)):
        assert "Nothing changed" in result.text and result.branch is None
    assert len(repo.client.call("repo_list_branches")) == 1
    assert git(tmp_path, "branch") == "* main"


def test_a_conflict_with_what_the_base_became_meanwhile_is_named(repo, model):
    repo.commit({"a.txt": "old\n"})

    def respond(request):
        repo.commit({"a.txt": "theirs\n"}, "upload")
        return whole("ours\n")

    model.respond = respond
    result = run(repo=repo.name, plan=plan(edit("a.txt")), verify="grep ours a.txt")

    [pull] = repo.client.call("repo_list_pull_requests")
    for text in (result.text, pull["body"]):
        assert "cannot be merged yet: `main` has changed, and conflicts with it in `a.txt`" in text
