import pytest

from prefect_gitea.errors import AgentError, DeniedError, EditError
from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.runs.plan.brief import Failure
from tests.support.edits import Editing
from tests.support.runs import whole

pytestmark = pytest.mark.commands

LONG = "".join(f"def step_{n}():\n    return {n}\n\n\n" for n in range(2500))
TWO = "def f():\n    return 1\n\n\ndef g():\n    return 2\n"


@pytest.mark.parametrize("scope", [["a.txt"], None])
@pytest.mark.parametrize(
    ("data", "where"),
    [
        ("é\n".encode("utf-16"), "0xFF in line 1"),
        ("é\n".encode("utf-32"), "0xFF in line 1"),
        ("a\né\n".encode("latin-1"), "0xE9 in line 2"),
        ("# coding: shift_jis\n日本\n".encode("shift_jis"), "0x93 in line 2"),
        (b"\x89PNG\0", "0x89 in line 1"),
    ],
)
def test_a_target_that_is_not_utf_8_fails_for_good_before_a_prompt(tmp_path, data, where, scope):
    with pytest.raises(AgentError, match=f"a.txt is not UTF-8 text .byte {where}") as raised:
        Editing(tmp_path, {"a.txt": data}, "Mend a.txt", scope=scope).prompt()
    assert not isinstance(raised.value, EditError)


def test_a_small_change_to_a_long_file_takes_at_most_8000_tokens_until_more_is_asked(tmp_path):
    words = "Some words. " * 9000
    files = {"long.py": f"import other\n{LONG}", "other.py": LONG}
    editing = Editing(tmp_path, files, "Make step_1500 return 0", summary=f"It is off. {words}")
    for failures in ([], [Failure("It failed", words, words)] * 3):
        prompt = editing.prompt(failures)
        assert estimate_tokens(prompt) <= 8000
        assert "def step_1500():\n    return 1500\n" in prompt and "It is off." in prompt
    assert "the one word MORE" in prompt and "return 700\n" not in prompt
    with pytest.raises(EditError) as raised:
        editing.attempt("MORE")
    assert estimate_tokens(editing.prompt([Failure(str(raised.value))], more=True)) > 8000


def test_a_file_that_was_shown_in_part_is_not_rewritten_unawares(tmp_path):
    editing = Editing(tmp_path, {"long.py": LONG}, "Make step_1500 return 0")
    with pytest.raises(EditError, match=r"(?s)not seen all of long\.py.*and 24\d\d more"):
        editing.attempt(whole("def step_1500():\n    return 0\n"))


def test_a_capable_models_reply_is_never_completed_and_its_prompt_has_no_coaching(tmp_path):
    editing, lone = Editing(tmp_path, {"a.py": TWO}), "def f():\n    return 3\n"
    assert editing.prompt(repeats=1).endswith("Task: Mend it\nYou may write a.py.")
    with pytest.raises(EditError, match=r"lacks `def g\(\)`"):
        editing.attempt(whole(lone))
    assert editing.attempt(whole(lone)) == {"a.py": lone}


def test_the_doubts_about_all_files_are_told_together(tmp_path):
    editing = Editing(tmp_path, {}, scope=["a.json", "b.json"])
    reply = whole("{\n", "a.json") + "\n" + whole("[\n", "b.json")
    with pytest.raises(EditError, match=r"(?s)a\.json.*b\.json.*send the same again"):
        editing.attempt(reply)
    assert editing.attempt(reply) == {"a.json": "{\n", "b.json": "[\n"}


def test_a_placeholder_that_cannot_be_restored_is_never_written(tmp_path):
    editing = Editing(tmp_path, {"a.txt": "a\n"})
    for _ in range(3):
        with pytest.raises(EditError, match="cannot be restored"):
            editing.attempt(whole("XREDACTED_EMAIL_0000000\n"))


@pytest.mark.parametrize(
    "path", ["../written", "door/secret", ".git/hooks/pre-commit", ".gitea/workflows/ci.yml", "b.c"]
)
def test_an_edit_of_a_file_out_of_bounds_is_refused(tmp_path, path):
    editing = Editing(tmp_path, {"notes.cfg": "a\n"})
    (editing.root / "door").symlink_to(tmp_path)
    with pytest.raises((DeniedError, EditError), match=path):
        editing.attempt(whole("x\n", "notes.cfg") + "\n\n" + whole("changed\n", path))
    assert (editing.root / "notes.cfg").read_text() == "a\n" and not (editing.root / path).exists()
