"""What people do to a pull request's branch while the agent works on it, or between its runs."""

from contextlib import closing

import pytest

from prefect_gitea.errors import GitError
from prefect_gitea.run.checks import judge
from prefect_gitea.run.delivery import deliver
from prefect_gitea.run.job import Job
from prefect_gitea.run.plans import make_plan
from tests.support.browser import Browser
from tests.support.context import opened, run_nodes
from tests.support.forge import commit, open_issue, open_pull
from tests.support.model import call
from tests.support.runs import git


@pytest.fixture
def name(gitea_env, make_repo):
    return make_repo()


@pytest.fixture
def repo(gitea, name):
    return gitea.repo(name)


@pytest.fixture
def work(model):
    def run(job, path="note.txt", meanwhile=lambda: None):
        model.script(call("write", path=path, content="new\n"), {"title": "Add a note"})
        with opened(job) as run:
            make_plan(run)
            run_nodes(run)
            verdict = judge(run)
            meanwhile()
            return deliver(run, verdict, lambda page: None)

    return run


def files(repo, branch):
    return {each["name"] for each in repo.call("repo_get_contents_list", ref=branch)}


@pytest.mark.parametrize("merging", [False, True])
def test_what_a_force_push_dropped_stays_out(work, repo, name, gitea, gitea_env, tmp_path, merging):
    open_pull(repo, {"a.txt": "a\n"})
    commit(repo, {"leak.txt": "oops\n"}, branch="work")
    commit(repo, {"later.txt": "b\n"}, branch="main")
    login = f"http.extraHeader=Authorization: token {gitea_env.token}"
    git(tmp_path, "clone", "-c", login, "-b", "work", gitea.clone_url(name), "clone")
    job = Job("Note it", name, pull_request=1, merge_base=merging)

    def drop():
        git(tmp_path / "clone", "push", "--force", "origin", "HEAD~1:work")

    if merging:
        with pytest.raises(GitError, match="force-pushed"):
            work(job, meanwhile=drop)
    else:
        work(job, meanwhile=drop)
    assert files(repo, "work") == {"README.md", "a.txt"} | (set() if merging else {"note.txt"})


def test_a_renamed_branch_gets_the_commit(work, repo, name, gitea_server):
    open_pull(repo, {"a.txt": "a\n"})
    with closing(Browser(gitea_server, gitea_server.user, name)) as browser:
        result = work(
            Job("Note it", name, pull_request=1),
            meanwhile=lambda: browser.post("branches/rename", **{"from": "work", "to": "nicer"}),
        )
    assert result.branch == "nicer" and "note.txt" in files(repo, "nicer")
    assert {each["name"] for each in repo.call("repo_list_branches")} == {"main", "nicer"}


@pytest.mark.parametrize("retargeted", [True, False])
def test_a_new_target_is_kept_and_a_pull_request_for_another_base_is_not_taken_for_one(
    work, repo, name, retargeted
):
    open_issue(repo)
    commit(repo, {"old.txt": "a\n"}, new_branch="release")
    work(Job(repo=name, issue=1, base=None if retargeted else "release"))
    repo.call("repo_edit_pull_request", index=2, base="release")

    work(Job("And more", name, issue=1), "more.txt")

    pulls = {p["base"]["ref"]: p["head"]["ref"] for p in repo.each("repo_list_pull_requests")}
    assert set(pulls) == ({"release"} if retargeted else {"release", "main"})
    assert "more.txt" in files(repo, pulls["release" if retargeted else "main"])
