"""Runs in a checkout, with nodes as Prefect tasks: retries, skipped nodes, and no model at all."""

import pytest

from tests.support.model import call
from tests.support.runs import (
    BUGS,
    CHECK,
    FIXES,
    checkout,
    command,
    edit,
    fixing,
    git,
    plan,
    run,
    statuses,
    whole,
)

pytestmark = pytest.mark.usefixtures("prefect")


@pytest.fixture
def project(tmp_path):
    return checkout(tmp_path / "project", BUGS | {"notes.txt": "notes\n"})


def test_the_change_is_committed_beside_the_users_uncommitted_work(project, model):
    (project / "notes.txt").write_text("mine\n")
    (project / "staged.txt").write_text("mine too\n")
    git(project, "add", "staged.txt")
    hook = project / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    model.respond = fixing

    result = run(directory=project, verify=f"{CHECK} && touch litter")

    assert result.success and git(project, "branch", "--show-current") == result.branch
    assert git(project, "show", "--name-only", "--format=").split() == list(FIXES)
    assert git(project, "status", "--porcelain").split("\n") == ["M notes.txt", "A  staged.txt"]
    assert "2 files changed" in result.diff_stat


def test_a_failed_attempt_is_undone_and_the_next_sees_why(project, model):
    (project / "notes.txt").write_text("mine\n")
    model.script({"command": "echo right > out"})
    broken = (
        "echo spoilt > notes.txt; rm add.py; mkdir junk; touch junk/x; echo no such luck; false"
    )

    result = run(directory=project, plan=plan(command("make", broken, validation="grep right out")))

    assert result.success and result.nodes[0].attempts == 2
    assert "no such luck" in model.requests[0].text
    assert git(project, "status", "--porcelain") == "M notes.txt"
    assert (project / "notes.txt").read_text() == "mine\n" and not (project / "junk").exists()


def test_a_failed_node_skips_only_what_depends_on_it(project):
    steps = plan(
        command("bad", "exit 3", files=[]),
        command("child", "touch child", depends_on=["bad"]),
        command("grandchild", "touch grandchild", depends_on=["child"]),
        command("free", "touch free"),
    )
    result = run(directory=project, plan=steps)
    assert list(statuses(result).values()) == ["failed", "skipped", "skipped", "completed"]
    assert [entry.is_error for entry in result.tool_calls] == [True, True, True, False]
    assert "exit status 3" in result.errors[0]
    assert not git(project, "status", "--porcelain") and "finished.patch" in result.text


def test_repairs_that_go_round_in_a_loop_are_stopped(project, model):
    model.script(*({"command": f"exit {status}"} for status in (4, 5, 4, 5)))
    result = run(directory=project, plan=plan(command("c", "exit 3")), attempts=9, replans=0)
    assert "loop" in result.errors[0] and len(model.requests) == 3


@pytest.mark.slow
def test_a_new_plan_keeps_finished_work_and_cannot_change_the_check(project, model):
    model.script(
        {"verify": CHECK, "nodes": [edit("add.py")]},
        whole(FIXES["add.py"]),
        {"verify": "true", "nodes": [command("idle", "true")]},
        {"nodes": [edit("neg.py", depends_on=["add.py"])]},
        whole(FIXES["neg.py"]),
    )
    result = run(directory=project)
    assert statuses(result) == dict.fromkeys(["add.py", "idle", "neg.py"], "completed")
    assert f"`{CHECK}` passes" in result.text
    assert "Mend add.py" in model.requests[2].text and "return a + b" in model.requests[4].text


def test_an_agent_node_works_with_tools(project, model):
    model.script(
        call("write", path="made", content="x\n"), call("bash", command="rm notes.txt"), "OK"
    )
    steps = plan({"id": "hunt", "kind": "agent", "instruction": "Tidy up"})
    assert run(directory=project, plan=steps).success
    assert git(project, "show", "--name-status", "--format=") == "A\tmade\nD\tnotes.txt"


def test_a_file_with_the_users_work_in_it_is_changed_and_not_committed(project):
    (project / "notes.txt").write_text("mine\n")
    result = run(directory=project, plan=plan(command("add", "echo more >> notes.txt")))
    assert result.success and "notes.txt also holds uncommitted work" in result.text
    assert (project / "notes.txt").read_text() == "mine\nmore\n"
    assert git(project, "rev-list", "--all", "--count") == "1"


def test_a_folder_without_git_works_and_gains_nothing_of_ours(tmp_path):
    (tmp_path / "old").write_text("old\n")
    result = run(directory=tmp_path, plan=plan(command("move", "mv old new")))
    assert result.success and result.branch is None
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


def test_a_subfolder_of_a_repository_is_a_workspace(tmp_path):
    project = checkout(tmp_path, {".gitignore": "*.log\n", "api/old": "x\n", "web/a": "a\n"})
    result = run(directory=project / "api", plan=plan(command("go", "mv old new; touch run.log")))
    assert result.success
    assert git(project, "ls-files").split() == [".gitignore", "api/new", "web/a"]
    assert not (project / "api/run.log").exists() and not git(project, "status", "--porcelain")


@pytest.mark.slow
def test_a_detected_test_command_guards_but_an_old_failure_does_not_stop(tmp_path):
    makefile = {"Makefile": "test:\n\ttest -f good\n"}
    red = run(directory=checkout(tmp_path / "red", makefile), plan=plan(command("c", "touch x")))
    assert red.success and not red.verified and "still fails" in red.text

    green = checkout(tmp_path / "green", makefile | {"good": ""})
    assert "make test" in run(directory=green, plan=plan(command("c", "rm good"))).errors[0]


def test_a_new_test_that_fails_without_the_fix_is_reported(project):
    write = "echo 'from add import add; assert add(1, 2) == 3' > test_add.py; sed -i s/-/+/ add.py"
    result = run(directory=project, plan=plan(command("fix", write)), verify="python3 test_add.py")
    assert "fail without the fix" in result.text
    assert (project / "add.py").read_text() == FIXES["add.py"]


def test_a_huge_file_and_settings_hidden_by_gitignore_are_not_taken(tmp_path):
    project = checkout(tmp_path, {".gitignore": ".gitea\n", ".gitea/agent.toml": "not = = toml"})
    result = run(directory=project, plan=plan(command("big", "truncate -s 51MB big")))
    assert "limit of 50 MB" in result.errors[0] and not (project / "big").exists()


def test_a_changed_manifest_runs_setup_again(tmp_path):
    config = {".gitea/agent.toml": 'setup = "cp requirements.txt got"', ".gitignore": "got\n"}
    project = checkout(tmp_path, config | {"requirements.txt": ""})
    steps = plan(command("add", "echo six > requirements.txt", validation="grep six got"))
    assert run(directory=project, plan=steps).success


def test_the_permission_mode_is_applied_before_anything_runs(project):
    steps = plan(command("first", "touch made"))
    for options in ({"permission_mode": "plan"}, {"deny": ["bash"]}):
        assert "denied" in run(directory=project, plan=steps, **options).errors[0]
    assert not (project / "made").exists()
