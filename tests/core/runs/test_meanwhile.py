"""What people do to a pull request's branch while the agent works on it, or between its runs."""

from contextlib import closing
from dataclasses import replace

import pytest

from prefect_gitea.errors import GitError
from prefect_gitea.runs.checks import verify
from prefect_gitea.runs.delivery import deliver
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.plans import make_plan
from tests.support.browser import Browser
from tests.support.context import opened, run_nodes
from tests.support.forge import commit, open_issue, open_pull
from tests.support.model import call
from tests.support.runs import command, git, plan
from tests.support.steps import solved

pytestmark = pytest.mark.slow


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
            verdict = verify(run)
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


def test_a_merge_is_not_verified_merely_because_no_marker_is_left(model, repo, name):
    open_pull(repo, {"note.txt": "ours\n"})
    commit(repo, {"note.txt": "theirs\n"}, branch="main")
    model.script(call("bash", command="echo both >note.txt"), {"title": "Keep both"})
    result = solved(Job("Merge it", name, pull_request=1, merge_base=True))
    assert [check.status for check in result.checks] == ["passed"] and not result.verified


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


SUITE = {
    "Makefile": "test:\n\tpython3 -m unittest -v\n",
    "test_a.py": "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n",
    "test_b.py": "import unittest, os\nclass B(unittest.TestCase):\n"
    "    @unittest.skipIf(os.path.exists('off'), '')\n"
    "    def test_b(self): assert not os.path.exists('bad')\n",
}


def body(repo):
    return repo.call("repo_get_pull_request", index=1)["body"]


def test_the_verdict_is_the_one_on_top_of_what_someone_pushed_meanwhile(
    work, gitea, make_repo, gitea_env
):
    repo = gitea.repo(name := make_repo(SUITE))
    job = Job("Note it", name, verify="make test")
    first = work(job)
    assert first.verified

    follow_up = replace(job, pull_request=1)
    result = work(follow_up, "more.txt", lambda: commit(repo, {"off": "x"}, branch=first.branch))

    assert not result.verified and "Verified" not in result.text + body(repo)
    assert "no longer run:** `test_b.B::test_b`" in body(repo)


def test_a_follow_up_describes_the_whole_branch(work, gitea, make_repo, gitea_env):
    repo = gitea.repo(name := make_repo(SUITE))
    steps = plan(command("c", "rm test_a.py; echo 'def test_c(): pass' > test_c.py"))
    job = Job("Note it", name, verify="make test")
    work(replace(job, plan=steps))

    result = work(replace(job, pull_request=1))

    assert not result.verified and "no longer run:** `test_a.A::test_a`" in body(repo)
    assert "removes tests:** `test_a.py::A::test_a`" in body(repo)
    assert "Adds tests: `test_c.py::test_c`" in body(repo)

    commit(repo, {"test_a.py": SUITE["test_a.py"]}, branch=result.branch)
    idle = replace(job, pull_request=1, plan=plan(command("c", "true")))
    assert work(idle).outcome == "unchanged"
    assert "Verified" in body(repo) and "test_a" not in body(repo)


def test_a_test_that_an_earlier_commit_broke_is_no_old_failure(work, gitea, make_repo, gitea_env):
    suite = {"check.py": SUITE["test_b.py"], "Makefile": "test:\n\tpython3 -m unittest check\n"}
    repo = gitea.repo(name := make_repo(suite))
    first = work(Job("Note it", name))
    commit(repo, {"bad": "x"}, branch=first.branch)

    work(Job("More", name, pull_request=1), "more.txt")

    assert "not on its base:** `check.B::test_b`" in body(repo) and "newly" not in body(repo)


@pytest.mark.parametrize("title", ["Add a note", "A person's title"])
def test_a_second_run_retitles_the_pull_request_unless_a_person_did(work, repo, name, title):
    work(Job("Note it", name))
    repo.call("repo_edit_pull_request", index=1, title=title)
    work(Job("Note it", name, plan=plan(command("c", "touch b"), title="Add two")))
    pull = repo.call("repo_get_pull_request", index=1)
    assert pull["title"] == ("Add two" if title == "Add a note" else title)
    assert "This changes `b`, `note.txt`." in pull["body"]
