import re
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from prefect_gitea.errors import GiteaError, GitError, ModelError
from prefect_gitea.runs.commits import Commit, add
from prefect_gitea.runs.job import Job
from prefect_gitea.workspace.patch import PLAIN, Change, combined
from prefect_gitea.workspace.snapshot import Snapshot
from tests.support.model import call
from tests.support.runs import checkout, command, git, plan
from tests.support.steps import InlineSteps, solved

pytestmark = pytest.mark.commands

START = "def start():\n    return 0\n"
ONE, TWO = "\n\ndef one():\n    return 11\n", "\n\ndef two():\n    return 2\n"
MENDED = ONE.replace("11", "1")
MEND = call("edit", path="shop.py", old="11", new="1")
CHECK = "python3 -c 'import shop; assert shop.one() == 1'"
DONE = {"title": "Add numbers", "summary": "There were none."}
KEY = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def write(content, path="shop.py"):
    return call("write", path=path, content=content)


def commit(title, body=""):
    return call("commit", title=title, body=body)


PARTS = [write(START + ONE), commit("Add one", "Why."), write(START + ONE + TWO), commit("Add two")]


@pytest.fixture
def project(tmp_path):
    return checkout(tmp_path / "project", {"shop.py": START})


def history(folder, path="shop.py"):
    """Each new commit's subject, with the file as it has it."""
    lines = git(folder, "log", "--reverse", "--format=%H %s", "main..HEAD").splitlines()
    return [(line[41:], git(folder, "show", f"{line[:40]}:{path}") + "\n") for line in lines]


def test_each_part_is_a_node_and_a_commit_and_the_rest_takes_the_title(project, model):
    scratch, steps = write("print(1)\n", "debug.py"), InlineSteps()
    tidy = call("bash", command="rm debug.py; echo '# End' >> shop.py")
    model.script([scratch, *PARTS, commit("Nothing"), tidy], DONE)
    solved(Job("Add", directory=project), steps=steps)
    assert steps.names[1:4] == ["add-one", "add-two", "patch"] and len(model.requests) == 2
    assert history(project) == [
        ("Add one", START + ONE),
        ("Add two", START + ONE + TWO),
        ("Add numbers", START + ONE + TWO + "# End\n"),
    ]
    assert git(project, "log", "-1", "--format=%B", "HEAD~2") == "Add one\n\nWhy."
    assert not git(project, "log", "--", "debug.py") and not git(project, "status", "--porcelain")
    assert "nothing new to commit" in model.requests[1].text


@pytest.mark.parametrize("repair", [[MEND], [MEND, commit("Add one")]])
def test_a_repair_goes_into_the_commit_that_it_mends(project, model, repair):
    model.script(PARTS, DONE, repair, DONE)
    assert solved(Job("Add", directory=project, verify=CHECK)).verified
    assert history(project) == [("Add one", START + MENDED), ("Add two", START + MENDED + TWO)]


def test_one_repair_of_two_commits_is_shared_between_them(project, model):
    parts = [*PARTS[:2], write("two  \n", "notes"), commit("Add notes")]
    model.script(parts, DONE, [MEND, write("two\n", "notes")], DONE)
    solved(Job("Add", directory=project, verify=CHECK))
    assert history(project) == [("Add one", START + MENDED), ("Add notes", START + MENDED)]
    assert git(project, "log", "--format=%s", "--", "notes") == "Add notes"


def test_another_machine_keeps_the_commits(project, tmp_path, model):
    job, stored = Job("Add", directory=project, verify=CHECK), []
    for number, replies in enumerate([[PARTS[:3]], [PARTS[3], DONE]]):
        model.script(*replies)
        try:
            assert solved(job, stored, home=tmp_path / f"home-{number}").outcome != "delivered"
        except ModelError:
            assert not history(project)
    model.script(MEND, DONE)
    solved(job, stored, home=tmp_path / "last home")
    assert history(project) == [("Add one", START + MENDED), ("Add two", START + MENDED + TWO)]


def test_the_journal_holds_a_files_content_once(project, model):
    model.script(PARTS, DONE)
    solved(Job("Add", directory=project), stored := [])
    contents = re.findall(r'"packed":"([^"]+)"', "".join(stored))
    assert len(contents) == len(set(contents)) == 2


def test_a_commit_whose_node_failed_is_not_lost_with_those_that_ran(tmp_path, model):
    setup = "setup = '! grep -q bad requirements.txt'\n"
    files = {"shop.py": START, "requirements.txt": "", ".gitea/agent.toml": setup}
    project = checkout(tmp_path / "project", files)
    first = [write("bad\n", "requirements.txt"), *PARTS]
    model.script(first, DONE, [write("good\n", "requirements.txt"), commit("Add one")], DONE)
    solved(Job("Add", directory=project))
    assert history(project) == [("Add one", START + ONE), ("Add two", START + ONE + TWO)]
    assert [text for _, text in history(project, "requirements.txt")] == ["good\n"] * 2
    assert len(model.requests) == 4


@pytest.mark.slow
def test_what_the_user_committed_between_two_starts_is_undone_by_no_commit(project, model):
    job, stored = Job("Add", directory=project, verify=CHECK), []
    model.script([write("1\n", "notes"), *PARTS], DONE)
    solved(job, stored, replans=0)
    (project / "shop.py").write_text(f"# Mine\n{START}")
    git(project, "commit", "-qam", "Mine")
    model.script(MEND, DONE)
    assert solved(job, stored).verified
    assert history(project) == [
        ("Add one", f"# Mine\n{START}"),
        ("Add numbers", f"# Mine\n{START}{MENDED}{TWO}"),
    ]


def test_nodes_share_a_commit_in_the_plans_order_and_git_converts_each_version(tmp_path, model):
    files = {".gitattributes": "*.txt text\n", "part/keep": ""}
    project = checkout(tmp_path / "project", files)
    nodes = [
        command("a", r"printf 'a\r\n' > a.txt", files=["a.txt"], commit="First\n\nWhy."),
        command("b", "echo b > b.txt", files=["b.txt"], commit="Second"),
        command("c", "echo c > c.txt", files=["c.txt"], commit="First"),
        command("d", "rm a.txt; mkdir a.txt; touch a.txt/d", depends_on=["a", "b"], commit="Third"),
        command("e", r"printf 'e\r\n' >> c.txt", depends_on=["c", "d"], commit="First"),
    ]
    solved(Job("Add", directory=project / "part", plan=plan(*nodes)))
    log = git(project, "log", "--reverse", "--format=%s", "--name-only", "main..HEAD").split()
    assert log == ["First", "part/c.txt", "Second", "part/b.txt", "Third", "part/a.txt/d"]
    assert git(project, "show", "HEAD~2:part/c.txt") == "c\ne"
    assert git(project, "cat-file", "-s", "HEAD~2:part/c.txt") == "4"


def test_a_delivery_that_is_repeated_makes_each_commit_once(project, model):
    model.script(PARTS, DONE)
    git(project, "remote", "add", "origin", project.with_name("origin.git"))
    with pytest.raises(GitError, match="refused"):
        solved(job := Job("Add", directory=project), stored := [], git_push=True)
    git(project.parent, "init", "-q", "--bare", "origin.git")
    solved(job, stored, git_push=True)
    assert history(project) == [("Add one", START + ONE), ("Add two", START + ONE + TWO)]


LINES = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "d"]), max_size=6).map("".join)


@settings(max_examples=20, deadline=None, suppress_health_check=list(HealthCheck), derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(["", "A", "B", "C"]), LINES, st.booleans()), max_size=5))
def test_however_patches_are_sorted_they_follow_one_another_to_the_same_end(project, edits):
    (project / "shop.py").write_text("a\nb\nc\n")
    snapshot, commits = Snapshot.take(project, project.with_name("snapshot")), []
    start = now = snapshot.version("shop.py")
    for title, text, repairs in edits:
        snapshot.hold([change := Change.of("shop.py", now, PLAIN, text.encode())])
        now = change.after
        commits = add(commits, Commit(title, "", combined([(change,)])), repairs, "ABC", snapshot)
    for change in (change for each in commits for change in each.patch):
        assert change == Change.of("shop.py", start, PLAIN, b"".join(change.blocks()))
        start = change.after
    assert start == now


@pytest.fixture
def issue(gitea, gitea_env, make_repo):
    repo = gitea.repo(name := make_repo({"shop.py": START}))
    repo.call("issue_create_issue", title="Numbers")
    return repo, Job(repo=name, issue=1)


def pushed(repo):
    commits = reversed(repo.call("repo_get_pull_request_commits", index=2))
    return {each["commit"]["message"].split("\n")[0]: each["sha"] for each in commits}


def described(repo):
    return repo.call("repo_get_pull_request", index=2)["body"]


@pytest.mark.slow
def test_the_description_lists_the_branchs_commits_and_what_remains(issue, model):
    repo, job = issue
    model.script(PARTS, DONE | {"remaining": ["Three, which closes #1", "Four"]})
    result = solved(job)
    one, two = pushed(repo).values()
    rest = "### Still to do\n\n- Three, which closes `#1`\n- Four\n\nPart of #1"
    assert f"### Commits\n\n1. {one[:10]} Add one\n2. {two[:10]} Add two\n" in described(repo)
    assert rest in described(repo) and "Closes" not in described(repo) and "Four" in result.text

    follow_up = replace(job, goal="Mend one", issue=None, pull_request=2)
    model.script([MEND, commit("Add one")], {"summary": "Now right."})
    solved(follow_up)
    assert f"2. {two[:10]} Add two\n3. " in described(repo) and rest in described(repo)

    model.script(write("3, 4\n", "more"), DONE | {"remaining": []})
    solved(follow_up)
    assert "Still to do" not in described(repo) and "\nCloses #1\n" in described(repo)

    model.script(write("5\n", "more"), {"title": "Add five numbers"})
    solved(job)
    assert repo.call("repo_get_pull_request", index=2)["title"] == "Add five numbers"


def test_a_secret_that_a_later_commit_takes_out_is_never_pushed(issue, model):
    repo, job = issue
    leak = call("bash", command=f"printf 'KEY = \"%s%s\"\\n' {KEY[:3]} {KEY[3:]} >> shop.py")
    hide = call("bash", command="sed -i 's/KEY = .*/KEY = None/' shop.py")
    model.script([leak, commit("Add a key"), hide, commit("Hide it")], DONE)
    solved(job)
    assert model.requests[1].text.count("Committed.") == 2
    assert list(pushed(repo)) == ["Add numbers"] and "### Commits" not in described(repo)


@pytest.mark.slow
def test_a_repair_after_the_push_goes_on_top(issue, model, monkeypatch):
    repo, job = issue

    def unavailable(*_, **__):
        raise GiteaError("Gitea is away.")

    model.script([write("x\n", "stray"), *PARTS], DONE)
    with monkeypatch.context() as patch, pytest.raises(GiteaError):
        patch.setattr("prefect_gitea.runs.in_clone.publish", unavailable)
        solved(job, stored := [])
    tip = repo.call("repo_get_branch", branch="agent/issue-1")["commit"]["id"]
    model.script([MEND, call("bash", command="rm stray")], DONE)
    assert solved(replace(job, verify=CHECK), stored).verified
    assert list(pushed(repo)) == ["Add one", "Add two", "Add numbers"]
    assert pushed(repo)["Add two"] == tip
    assert [f["filename"] for f in repo.call("repo_get_pull_request_files", index=2)] == ["shop.py"]
