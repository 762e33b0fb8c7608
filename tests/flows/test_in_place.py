import pytest

from tests.support.model import Said, call
from tests.support.runs import (
    BUGS,
    CHECK,
    FIXES,
    checkout,
    command,
    edit,
    fixing,
    git,
    is_planning,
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


def test_a_file_with_the_users_work_in_it_is_changed_and_not_committed(project):
    (project / "notes.txt").write_text("mine\n")
    result = run(directory=project, plan=plan(command("add", "echo more >> notes.txt")))
    assert result.success and "notes.txt also holds uncommitted work" in result.text
    assert (project / "notes.txt").read_text() == "mine\nmore\n"
    assert git(project, "rev-list", "--all", "--count") == "1"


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


def test_a_new_plan_cannot_drop_a_validation_of_the_users_plan(project, model):
    model.script({"nodes": [command("idle", "true")]})
    steps = plan(command("make", "true", validation="test -f made"))
    result = run(directory=project, plan=steps, attempts=1, replans=1)
    assert "test -f made" in result.errors[0]


def test_an_agent_node_works_with_tools(project, model):
    model.script(
        call("write", path="made", content="x\n"), call("bash", command="rm notes.txt"), "OK"
    )
    steps = plan({"id": "hunt", "kind": "agent", "instruction": "Tidy up"})
    assert run(directory=project, plan=steps).success
    assert git(project, "show", "--name-status", "--format=") == "A\tmade\nD\tnotes.txt"


def test_a_detected_test_command_guards_but_an_old_failure_does_not_stop(tmp_path):
    makefile = {"Makefile": "test:\n\ttest -f good\n"}
    red = run(directory=checkout(tmp_path / "red", makefile), plan=plan(command("c", "touch x")))
    assert red.success and not red.verified and "still fails" in red.text

    green = checkout(tmp_path / "green", makefile | {"good": ""})
    assert "make test" in run(directory=green, plan=plan(command("c", "rm good"))).errors[0]


def test_the_models_own_check_does_not_verify_while_the_projects_tests_fail(tmp_path, model):
    model.script({"verify": "true", "nodes": [command("c", "touch x")]})
    result = run(directory=checkout(tmp_path, {"Makefile": "test:\n\tfalse\n"}))
    assert result.success and not result.verified and "Verified" not in result.text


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
