"""Whole runs in a checkout, with no Prefect."""

import pytest

from tests.support.model import Said, call
from tests.support.runs import (
    BUGS,
    CHECK,
    FIXES,
    checkout,
    command,
    edit,
    git,
    is_planning,
    plan,
    statuses,
    whole,
)
from tests.support.steps import run

pytestmark = pytest.mark.commands


@pytest.fixture
def project(tmp_path):
    return checkout(tmp_path / "project", BUGS | {"notes.txt": "notes\n"})


def test_bad_edit_replies_are_refused_and_asked_again(project, model):
    model.script(
        Said(whole(FIXES["add.py"]), finish="length"),
        whole("# ... rest of the file unchanged ...\n"),
        whole("def add(a, b:\n"),
        whole("pass\n", "check.py"),
        whole(FIXES["add.py"]),
    )
    result = run(directory=project, plan=plan(edit("add.py")), attempts=5)
    assert result.nodes[0].attempts == 5
    reasons = ("cut off", "in place of code", "does not parse", "may not write check.py")
    assert all(why in asked.text for why, asked in zip(reasons, model.requests[1:], strict=True))
    assert git(project, "show", "--name-only", "--format=") == "add.py"


def test_odd_names_line_ends_and_modes_survive_an_edit(tmp_path, model):
    page, script = "app/[id]/page name.txt", "naïve.sh"
    files = {page: b"\xef\xbb\xbfone\r\ntwo\r\n", script: "echo two", "app/i/page name.txt": "x\n"}
    project = checkout(tmp_path, files)
    (project / script).chmod(0o755)
    git(project, "commit", "-qam", "Run bit")
    (project / "app/i/page name.txt").write_text("mine\n")
    model.script(whole("one\n2\n", page) + "\n\n" + whole("echo 2\n", script))

    assert run(directory=project, plan=plan(edit("both", files=[page, script]))).success

    assert (project / page).read_bytes() == b"\xef\xbb\xbfone\r\n2\r\n"
    assert git(project, "show", "--summary", "--numstat", "--format=").count("1\t1\t") == 2
    assert git(project, "ls-tree", "HEAD", script).startswith("100755")
    assert git(project, "status", "--porcelain") == 'M "app/i/page name.txt"'


def test_a_repeated_wrong_answer_gets_another_prompt(project, model):
    model.script(*[whole("def add(a, b):\n    return 0\n")] * 2, whole(FIXES["add.py"]))
    steps = plan(edit("add.py", validation="grep 'a + b' add.py"))
    assert run(directory=project, plan=steps).success
    assert ["different approach" in asked.text for asked in model.requests] == [False, False, True]


@pytest.mark.parametrize("profile", ["small", "capable"])
def test_no_prompt_is_sent_twice_when_other_answers_fail_alike_in_every_plan(
    project, model, monkeypatch, profile
):
    monkeypatch.setenv("GITEA_AGENT_MODEL_PROFILE", profile)
    check = "python3 -c 'import add; assert add.add(1, 2) == 3'"

    def respond(asked):
        if is_planning(asked):
            return {"nodes": [edit("add.py", validation=check)]}
        return whole(f"def add(a, b):\n    return 0  # try {len(model.requests)}\n")

    model.respond = respond
    assert not run("Fix add.py", directory=project, verify=check).success
    prompts = [asked.text for asked in model.requests]
    assert len(set(prompts)) == len(prompts) == 12
    edits = [prompt for prompt in prompts if "You edit" in prompt]
    assert ["different approach" in prompt for prompt in edits] == [False] * 2 + [True] * 7


def test_a_command_that_keeps_failing_is_never_repaired_from_the_same_prompt(project, model):
    model.respond = lambda _: {"command": "exit 3"}
    run(directory=project, plan=plan(command("c", "exit 3")), attempts=7, replans=0)
    assert len({asked.text for asked in model.requests}) == len(model.requests) == 6


def test_an_invalid_plan_goes_back_with_the_error(project, model):
    cycle = [command("a", "true", depends_on=["b"]), command("b", "true", depends_on=["a"])]
    model.script(
        call("read", path="notes.txt"), {"nodes": cycle}, {"nodes": [command("a", "true")]}
    )
    assert run(directory=project).success
    assert "cycle" in model.requests[2].messages[-1]["content"]


def test_without_a_valid_plan_one_node_edits_what_the_failure_names(project, model):
    both = "\n".join(whole(text, path) for path, text in FIXES.items())
    model.script("I", "do not", "plan", both)
    result = run("Fix add.py and neg.py", directory=project, verify=CHECK)
    assert result.verified and statuses(result) == {"fix": "completed"}


def test_the_context_is_fitted_to_the_model_and_says_what_it_left_out(tmp_path, model, monkeypatch):
    monkeypatch.setenv("GITEA_AGENT_CONTEXT_TOKENS", "4096")
    monkeypatch.setenv("GITEA_AGENT_MODEL_PROFILE", "small")
    long = "".join(f"def step_{n}():\n    return {n}\n" for n in range(3000))
    pair = "<<<<<<< SEARCH\n    return 1500\n=======\n    return 0\n>>>>>>> REPLACE"
    model.script({"nodes": [edit("long.py")]}, whole("def step_1500():\n    return 0\n"), pair)
    project = checkout(tmp_path, {"long.py": long, "README.md": "words\n" * 9000})

    assert run("Make step_1500 in @long.py return 0", directory=project).success

    for asked in model.requests:
        assert "def step_1500" in asked.text and "left out" in asked.text and len(asked.text) < 7000
    assert (project / "long.py").read_text() == long.replace("return 1500", "return 0")


def test_a_new_plan_cannot_drop_a_validation_of_the_users_plan(project, model):
    model.script({"nodes": [command("idle", "true")]})
    steps = plan(command("make", "true", validation="test -f made"))
    result = run(directory=project, plan=steps, attempts=1, replans=1)
    assert "test -f made" in result.errors[0]


def test_the_models_own_check_does_not_verify_while_the_projects_tests_fail(tmp_path, model):
    model.script({"verify": "true", "nodes": [command("c", "touch x")]})
    result = run(directory=checkout(tmp_path, {"Makefile": "test:\n\tfalse\n"}))
    assert result.success and not result.verified and "Verified" not in result.text
