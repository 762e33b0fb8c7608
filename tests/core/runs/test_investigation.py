import json
import shutil
from contextlib import suppress

import pytest

from prefect_gitea.errors import BudgetError, DeniedError, ModelError
from prefect_gitea.frontend import Frontend
from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.runs.checks import verify
from prefect_gitea.runs.delivery import deliver
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.plans import Planned, make_plan, replan
from prefect_gitea.runs.workflow import ask_permission
from prefect_gitea.verify.failure import CheckError
from tests.support.context import opened, run_nodes
from tests.support.model import Raw, call
from tests.support.runs import BUGS, CHECK, FIXES, checkout, command, edit, git, plan, whole

pytestmark = pytest.mark.commands

MEND_ADD = call("edit", path="add.py", old="a - b", new="a + b")
MEND_NEG = call("bash", command="sed -i 's/return a/return -a/' neg.py")
DONE = {"title": "Mend the helpers", "summary": "The sign was wrong."}
GENERATE = call("bash", command="echo stub > migration_$(date +%s%N).py; ls migration_*")


@pytest.fixture
def project(tmp_path):
    return checkout(tmp_path / "project", BUGS)


class User(Frontend):
    interactive = True

    def __init__(self, *answers):
        super().__init__()
        self.answers, self.asked = list(answers), []

    def confirm(self, question):
        self.asked.append(question)
        return self.answers.pop(0)


def test_what_the_model_changed_becomes_one_patch_node_and_litter_is_left_out(project, model):
    litter = "mkdir -p build/lib x.egg-info; touch build/lib/a.py x.egg-info/PKG .coverage"
    on_purpose = call("write", path="dist/README", content="Built here\n")
    by_product = call("bash", command=f"{litter}; touch report.txt; echo 1 > test_new.py")
    model.script([MEND_ADD, MEND_NEG, by_product, on_purpose], DONE)
    with opened(Job("Fix it", directory=project, verify=f"touch report.txt; {CHECK}")) as run:
        make_plan(run)
        made = run.journal.planned.plan
        assert not git(run.workspace.root, "status", "--porcelain")
        assert run_nodes(run) is None and verify(run).verified
    [node] = made.nodes
    assert (node.kind, made.summary, len(model.requests)) == ("patch", DONE["summary"], 2)
    assert node.files == ("add.py", "dist/README", "neg.py", "test_new.py")
    assert not (run.workspace.root / "build").exists()


def test_a_patch_is_replayed_byte_for_byte_with_no_model(tmp_path, model):
    files = {"dos.txt": b"a\r\nb\r\n", "old name": "x", "latin.txt": b"caf\xe9\n", "run.sh": "ls\n"}
    first, second = (
        checkout(tmp_path / name, files | {".gitattributes": "* text\n"}) for name in "ab"
    )
    change = (
        r"printf 'a\r\nc\r\n' > dos.txt; mv 'old name' 'né\"w'; printf 'th\xe9' > latin.txt; "
        r"chmod +x run.sh; ln -s run.sh link; printf '\0\1' > blob; touch empty"
    )
    model.script(call("bash", command=change), DONE)
    with opened(first) as run:
        make_plan(run)
        printed = run.journal.planned.plan.to_json()
    with opened(Job(directory=second, plan=plan(*json.loads(printed)["nodes"]))) as run:
        make_plan(run)
        assert run_nodes(run) is None
        deliver(run, verify(run), print)
    assert (second / "dos.txt").read_bytes() == b"a\r\nc\r\n"
    assert (second / "latin.txt").read_bytes() == b"th\xe9"
    assert (second / "blob").read_bytes() == b"\0\1" and (second / "link").is_symlink()
    assert (second / "run.sh").stat().st_mode & 0o100 and (second / "empty").exists()
    assert not (second / "old name").exists() and len(model.requests) == 2


@pytest.mark.parametrize(
    ("path", "told"),
    [(".gitea/agent.toml", "protected"), ("../out", "outside"), ("add.py", "apply")],
)
def test_a_patch_that_may_not_or_cannot_apply_changes_nothing(project, path, told):
    diff = "".join(f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+x\n" for name in ("fine", path))
    given = plan({"id": "p", "kind": "patch", "diff": diff})
    with opened(Job(directory=project, plan=given)) as run:
        make_plan(run)
        assert told in run_nodes(run).what
    assert not git(run.workspace.root, "status", "--porcelain")


def test_wide_work_runs_after_the_patch_and_gets_the_summary(project, model):
    model.script(MEND_ADD, DONE | {"nodes": [edit("neg.py")]}, whole(FIXES["neg.py"]))
    with opened(project) as run:
        make_plan(run)
        assert run.journal.planned.plan.parents() == {"patch": (), "neg.py": ("patch",)}
        assert run_nodes(run) is None
    assert DONE["summary"] in model.requests[2].text


def test_a_failed_check_goes_back_into_the_same_conversation(project, model):
    model.script(MEND_ADD, DONE, MEND_NEG, {"summary": "Both signs were wrong."})
    with opened(Job("Fix it", directory=project, verify=CHECK)) as run:
        make_plan(run)
        run_nodes(run)
        with pytest.raises(CheckError) as failed:
            verify(run)
        assert replan(run, failed.value.failure) == Planned()
        assert run_nodes(run) is None and verify(run).verified
        made = run.journal.planned.plan
    before, after = model.requests[1:3]
    assert after.messages[: len(before.messages)] == before.messages
    assert "AssertionError" in after.messages[-1]["content"]
    assert [node.files for node in made.nodes] == [("add.py",), ("neg.py",)]
    assert (made.title, made.summary) == (DONE["title"], "Both signs were wrong.")


@pytest.mark.parametrize("in_node", [False, True])
def test_another_machine_runs_no_finished_call_again(project, tmp_path, model, in_node):
    other, stored = shutil.copytree(project, tmp_path / "other"), []
    given = plan({"id": "hunt", "kind": "agent", "instruction": "Migrate"}) if in_node else None

    def work(folder, **flags):
        with opened(Job("Migrate", directory=folder, plan=given), stored, **flags) as run:
            make_plan(run)
            assert run_nodes(run) is None
            deliver(run, verify(run), print)

    model.script(GENERATE)
    with pytest.raises(ModelError):
        work(project)
    name = model.requests[-1].messages[-1]["content"].split()[0]
    assert not list(project.glob("migration_*"))
    model.script(call("write", path=name, content="real\n"), DONE)

    work(other, home=tmp_path / "another home")

    assert {f.name: f.read_text() for f in other.glob("migration_*")} == {name: "real\n"}
    assert model.requests[2].messages == model.requests[1].messages


def test_a_resume_keeps_what_the_user_wrote_meanwhile_and_tells_the_model(project, model):
    model.script([MEND_ADD, MEND_NEG])
    with pytest.raises(ModelError), opened(project, stored := []) as run:
        make_plan(run)
    (project / "add.py").write_text("mine = 1\n")
    model.script(DONE)
    with opened(project, stored) as run:
        make_plan(run)
        assert run.journal.planned.plan.nodes[0].files == ("neg.py",)
    assert "Someone changed add.py" in model.requests[-1].text
    assert (project / "add.py").read_text() == "mine = 1\n"


def test_near_the_limit_the_model_is_told_and_at_it_the_work_is_kept(project, model):
    model.script(MEND_ADD, *(call("read", path=path) for path in BUGS), MEND_NEG, DONE)
    with pytest.raises(BudgetError, match="kept"), opened(project, kept := [], max_steps=4) as run:
        make_plan(run)
    assert ["near the limit" in asked.text for asked in model.requests] == [False] * 2 + [True] * 2
    with (
        pytest.raises(BudgetError, match="Raise --max-steps"),
        opened(project, kept, max_steps=4) as run,
    ):
        make_plan(run)
    assert len(model.requests) == 4, "a resume gives no new steps"
    with opened(project, kept, max_steps=6) as run:
        make_plan(run)
        assert run.journal.planned.plan.nodes[0].files == ("add.py", "neg.py")
    assert len(model.requests) == 6


def test_near_the_token_limit_the_model_is_told_once(project, model):
    model.script(
        *(call("read", path="add.py", limit=n + 1) for n in range(9)), {"answer": "Nothing."}
    )
    with opened(project, max_tokens_total=1000) as run:
        make_plan(run)
    assert [r.text.count("near the limit of tokens") for r in model.requests[-3:]] == [0, 1, 1]


def test_the_user_allows_the_work_once_and_may_answer_the_plan_in_words(project, model):
    user = User(True, "Mend neg too", True)
    model.script([MEND_ADD, call("bash", command="true")], DONE, MEND_NEG, DONE)
    with opened(project, frontend=user) as run:
        make_plan(run)
        replan(run, ask_permission(run))
        assert ask_permission(run) is None and run_nodes(run) is None
        [node] = run.journal.planned.plan.nodes
    assert [question.split()[0] for question in user.asked] == ["Let", "Run", "Run"]
    assert "Mend neg too" in model.requests[2].text and node.files == ("add.py", "neg.py")


def test_a_user_who_refuses_is_not_asked_again_and_nothing_is_written(project, model):
    user = User(False, False)
    model.script(MEND_ADD, MEND_NEG, {"nodes": [command("c", "true")]})
    with opened(project, frontend=user) as run, pytest.raises(DeniedError):
        make_plan(run)
        ask_permission(run)
    assert model.requests[2].text.count("denied by the user") == 2 and len(user.asked) == 2


def test_the_mode_plan_offers_no_tool_that_writes(project, model):
    model.script(MEND_ADD, {"nodes": [edit("add.py")]})
    with opened(project, permission_mode="plan") as run:
        make_plan(run)
        assert [node.kind for node in run.journal.planned.plan.nodes] == ["edit"]
    assert not {"bash", "edit", "write"} & set(model.requests[0].tools)


def test_the_first_prompt_is_short_whatever_the_context_and_says_what_the_model_has(
    tmp_path, model
):
    files = {f"pkg/part_{n}.py": f"class Part{n}:\n    pass\n" * 200 for n in range(150)}
    project = checkout(tmp_path, files | {"README.md": "words " * 20_000})
    model.script({"answer": "Nothing."})
    job = Job("Part77 is wrong", directory=project, verify="true")
    with opened(job, context_tokens=1_000_000, timeout=45, network=False) as run:
        make_plan(run)
    [asked] = model.requests
    assert estimate_tokens(json.dumps([asked.messages, asked.body["tools"]])) <= 4000
    for told in ("45 s", "without network", "`true`", "`.git` is read-only"):
        assert told in asked.text


@pytest.mark.parametrize("last", [DONE, Raw(401)])
def test_what_the_user_writes_while_the_model_thinks_is_neither_taken_nor_undone(
    project, model, last
):
    replies = iter([MEND_ADD, MEND_NEG, last])

    def respond(_):
        (project / f"mine-{len(model.requests)}").write_text("mine\n")
        return next(replies)

    model.respond = respond
    with suppress(ModelError), opened(project) as run:
        make_plan(run)
        assert run.journal.planned.plan.nodes[0].files == ("add.py", "neg.py")
    assert git(project, "status", "--porcelain").split()[1::2] == ["mine-1", "mine-2", "mine-3"]


def test_a_request_that_was_too_long_does_not_make_a_resume_repeat_a_call(project, model):
    too_long = Raw(400, {"error": {"message": "This model's maximum context length is 4096"}})
    model.script(*[call("bash", command="seq 1500")] * 2, too_long, GENERATE)
    with pytest.raises(ModelError), opened(project, stored := []) as run:
        make_plan(run)
    model.script(DONE)
    with opened(project, stored) as run:
        make_plan(run)
        assert len(run.journal.planned.plan.nodes[0].files) == 1


def test_a_moved_file_is_no_litter_and_the_model_is_told_what_is(project, model):
    model.script(call("bash", command="mkdir build; mv add.py build; echo 1 > build/b.py"), DONE)
    with opened(project) as run:
        make_plan(run)
        assert run.journal.planned.plan.nodes[0].files == ("add.py", "build/add.py")
    assert "build products: build/b.py." in model.requests[1].text


def test_an_answer_commits_no_file_that_a_command_left_behind(project, model):
    model.script(call("bash", command="ls > out.log"), {"answer": "It subtracts."})
    with opened(project) as run:
        assert make_plan(run).text == "It subtracts."
    assert not git(project, "status", "--porcelain")


def test_a_name_that_is_not_utf_8_goes_back_to_the_model(project, model):
    model.script(call("bash", command=r"touch $'caf\351'"), DONE, call("bash", command="rm caf*"))
    model.script({"answer": "Nothing."})
    with opened(project) as run:
        assert make_plan(run).text == "Nothing."
    assert "is not UTF-8" in model.requests[2].text
