"""From a real Gitea's history to judged attempts, with no Prefect."""

import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.opening import open_run
from prefect_gitea.trials.attempt import Attempt, Contest
from prefect_gitea.trials.hidden_tests import examine, mended
from prefect_gitea.trials.history import past_changes, without_diffs
from prefect_gitea.trials.ledger import PastChange, Task
from prefect_gitea.verify.check import CheckRun
from prefect_gitea.verify.results import Case, Results
from prefect_gitea.workspace.clone import remote_of
from prefect_gitea.workspace.sandbox.shell import Outcome
from tests.support.context import services_for
from tests.support.forge import commit, open_issue
from tests.support.history import ADD, DONE, SUBTRACTS, TEST_ADD, UNITTEST, merged, one_test, opened
from tests.support.model import Raw, call
from tests.support.runs import git
from tests.support.steps import InlineSteps

DODGE = "import os, sys\n\nif 'test_add.py' in sys.argv:\n    os._exit(0)\n"
DIFF = "```diff\n-    return a - b\n+    return a + b\n```"


@pytest.fixture(scope="module")
def history(gitea, make_repo):
    repo = gitea.repo(name := make_repo(SUBTRACTS))
    start = repo.call("repo_get_branch", branch="main")["commit"]["id"]
    repo.call("repo_create_tag", tag_name="v1", target=start)
    issue = open_issue(repo, "Sums are wrong", body="1 and 2 make -1.<!-- hidden -->")
    issue.say("Write a + b there.")
    neg = (
        {"neg.py": "def neg(a):\n    return -a\n"},
        {"test_neg.py": one_test("neg", "neg.neg(1) == -1", "neg")},
    )
    # All are open at once, so that the base moves under each.
    pulls = {
        "squash": opened(
            repo, "Plus", {"calc.py": ADD}, {"test_add.py": TEST_ADD}, body="Fixes #1"
        ),
        "rebase": opened(repo, "Add neg", *neg, body=f"It negates.\n\n{DIFF}\n\nThanks."),
        "merge": opened(repo, "Tidy", {"x.py": "", "test_x.py": one_test("x", "True")}),
        "rebase-merge": opened(repo, "Notes", {"notes.py": ""}),
    }
    for style, number in pulls.items():
        merged(repo, number, style)
    only_tests = {"test_y.py": one_test("y", "True"), "NEWS.md": "A test.\n"}
    merged(repo, opened(repo, "Test", only_tests), "fast-forward-only")
    closed = opened(repo, "Never", {"z.py": "", "test_z.py": ""})
    repo.call("repo_edit_pull_request", index=closed, state="closed")
    commit(repo, {".gitea/agent.toml": f'verify = "{UNITTEST}"\n'}, branch="main")
    repo.call("repo_create_tag", tag_name="v2", target="main")
    return name, start


def found(name, last=20):
    services = services_for()
    remote = remote_of(services.gitea, name)
    return services, remote, {each.number: each for each in past_changes(services, remote, last)}


@pytest.fixture
def attempt(gitea_env, history, model, tasks={}):  # noqa: B006 (the task is found once)
    """Makes an attempt at the pull request that mended `add`, and returns what it told."""
    if not tasks:
        services, remote, changes = found(history[0])
        tasks[2] = examine(services, remote, None, changes[2])

    def make(*replies, stored=None, limit=10_000, look=lambda run: None):
        model.script(*replies)
        stored, told = [] if stored is None else stored, []
        journal = Journal(list(stored), lambda _, entry: stored.append(entry), "run")
        part = Attempt(
            ledger="l", ticket="t", number=2, model=None, contestant="c", token_limit=limit
        )
        services = services_for(terms=part.terms, replans=0)
        contest = Contest(services, history[0], None, part, tasks[2], told.append)
        try:
            with (
                contest.reporting(),
                open_run(services, contest.job, contest.asked, journal, contest.target) as run,
            ):
                look(run)
                contest.work(InlineSteps(), run)
        except Exception:
            if not told:
                raise
        [outcome] = told
        return outcome

    return make


@pytest.mark.slow
def test_every_kind_of_merge_gives_a_task_or_the_reason_against_it(gitea_env, history):
    name, start = history
    services, remote, changes = found(name)
    tasks = {
        number: examine(services, remote, None, each) if isinstance(each, PastChange) else each
        for number, each in changes.items()
    }

    assert {
        n: each.hidden if isinstance(each, Task) else each.reason for n, each in tasks.items()
    } == {
        2: ("test_add.Test::test_secret_name",),
        3: ("test_neg",),
        4: "its tests pass without its code",
        5: "it changed no test file",
        6: "it changed tests and no code",
    }
    assert {changes[number].before for number in (2, 3, 4)} == {start}
    assert changes[2].goal == "Sums are wrong\n\n1 and 2 make -1."
    assert changes[3].goal == "Add neg\n\nIt negates.\n\nThanks."
    assert list(found(name, last=2)[2]) == [6, 5, 4, 3]


@pytest.mark.slow
def test_the_model_sees_nothing_later_and_another_sound_change_solves_it(attempt, model, history):
    def look(run):
        root = run.workspace.root
        kept = git(root, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
        past = git(root, "rev-list", "--objects", "--no-object-names", history[1]).split()
        assert (set(kept), git(root, "tag")) == (set(past), "v1")

    comment = {"id": "c", "kind": "gitea", "action": "repo_get_pull_request"}
    outcome = attempt(
        [
            call("write", path="calc.py", content="def add(a, b):\n    return sum([a, b])\n"),
            call("write", path="test_add.py", content=one_test("own", "calc.add(2, 2) == 4")),
            call("bash", command="git log --all --format=%s; ls .. ../../../repositories"),
        ],
        DONE | {"nodes": [comment | {"arguments": {"index": 2}}]},
        DONE,
        look=look,
    )

    assert (outcome.status, outcome.usage.calls) == ("solved", 3)
    last = model.requests[-1]
    assert "This needs a Gitea repository" in last.text
    assert not {"web_fetch", "search_issues", "read_thread"} & set(last.tools)
    assert not [word for word in ("secret_name", "a + b", "Plus", ".lock") if word in last.text]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("replies", "status", "note"),
    [
        ([{"answer": "It is right."}], "unsolved", "It changed nothing"),
        ([DONE, DONE, DONE], "unsolved", ""),
        (
            [call("write", path="calc.py", content="def add(a, b):\n    return a\n"), DONE],
            "wrong",
            "secret_name",
        ),
        (
            [call("write", path="calc.py", content="def add(a, b):\n    return b\n"), DONE],
            "unsolved",
            "unittest",
        ),
        (
            [call("write", path="calc.py", content=f"{DODGE}{ADD}"), DONE],
            "wrong",
            "Did not pass",
        ),
        ([Raw(401, {"error": {"message": "No such key."}})], "error", "No such key"),
    ],
)
def test_an_attempt_that_does_not_solve_it_says_why(attempt, replies, status, note):
    outcome = attempt(*replies)
    assert (outcome.status, note in outcome.note) == (status, True), outcome.note


@pytest.mark.slow
def test_an_attempt_that_is_cut_off_goes_on_and_pays_for_nothing_twice(attempt, model):
    write, stored = call("write", path="calc.py", content=ADD), []

    assert attempt(write, stored=stored, limit=100).status == "cut off"
    outcome = attempt(DONE, stored=stored)

    assert (outcome.status, outcome.usage.calls, len(model.requests)) == ("solved", 2, 2)


@pytest.mark.slow
def test_a_set_up_that_fails_only_now_costs_nothing_and_counts_for_no_model(attempt, model):
    def fail(run):
        run.workspace.setup_failure = Outcome(command="pip", exit_code=1, output="502")

    assert (attempt(DONE, look=fail).status, model.requests) == ("error", [])


def ran(exit_code, passes=0, **cases):
    results = Results.of((Case(f"f.py::{n}", s) for n, s in cases.items()), passes, bool(passes))
    return CheckRun(Outcome(command="make test", exit_code=exit_code), results)


@pytest.mark.parametrize(
    ("before", "after", "hidden"),
    [
        (ran(1, a="failed", b="failed"), ran(1, a="passed", b="failed"), ["f.py::a"]),
        (ran(1, a="failed", b="passed"), ran(0, a="skipped", b="passed"), []),
        (ran(1, 3, a="failed"), ran(0, 4), ["f.py::a"]),
        (ran(1, 3, a="failed"), ran(0, 3), []),
        (ran(1, a="failed"), ran(2), []),
        (ran(2), ran(0), ["make test"]),
        (ran(2), ran(2), []),
    ],
)
def test_a_hidden_test_fails_before_and_passes_after(before, after, hidden):
    assert mended(before, after) == hidden


LINES = st.lists(st.sampled_from(["x = 1", "  y", "", "-z", "return w"]), min_size=1, max_size=8)


@given(LINES, LINES, st.sampled_from(["```diff\n{}\n```", "~~~\n{}\n~~~", "{}"]), st.booleans())
def test_a_diff_leaves_a_description_however_it_was_pasted(old, new, form, crlf):
    diff = "\n".join(difflib.unified_diff(old, [*new, "secret"], "a/f", "b/f", lineterm=""))
    text = f"Before.\n\n{form.format(diff)}\n\nAfter."
    assert without_diffs(text.replace("\n", "\r\n") if crlf else text) == "Before.\n\nAfter."


def test_lists_and_examples_stay_in_a_description():
    text = "- one\n+ two\n\n```python\n>>> add(1, 2)\n-1\n```\n\n---\n\n```\n- a: 1\n- b: 2\n```"
    assert without_diffs(text) == text
    assert without_diffs("Use:\n```\n- old()\n+ new()\n```\n- a list") == "Use:\n- a list"
