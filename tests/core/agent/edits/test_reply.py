from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.agent.edits.reply import ReplyReader, edited_files
from prefect_gitea.errors import EditError
from prefect_gitea.markdown import fenced

OLD = "def f():\n    a = 1\n    return a\n"
NEW = "def f():\n    a = 2\n    return a\n"
HUNK = "@@ -1,2 +1,2 @@\n def f():\n-    a = 1\n+    a = 2\n"
DIFF = f"diff --git a/f.py b/f.py\nindex 1..2 100644\n--- a/f.py\n+++ b/f.py\n{HUNK}"
PAGE = "# Use\n\n```{}\nmake\n```\n\nThe end.\n"


def read(reply, expected=("f.py",), **files):
    files = {"f.py": OLD} | {name.replace("_", "."): text for name, text in files.items()}
    blocks = ReplyReader(reply, expected, files, files.get).blocks()
    return {p: text for p, (text, _) in edited_files(blocks, expected, files, files.get).items()}


def pair(search, replace):
    return f"<<<<<<< SEARCH\n{search}=======\n{replace}>>>>>>> REPLACE\n"


@pytest.mark.parametrize(
    "reply",
    [
        f"f.py\n```python\n{NEW}```",
        f"```\n{NEW}```",
        f"Here is the fixed code.\n```python\n{NEW}```\nIt works now.",
        f"I changed the value in config.py\n```python\n{NEW}```",
        f"### **File: `./f.py`**:\n\n```python\n{NEW}```".replace("\n", "\r\n"),
        f"```f.py\n{NEW}```",
        f"```python\n{NEW}```\nRun:\n```sh\npytest\n```",
        f"f.py\n```python\n{NEW}```\nIt prints\n```\n2\n```",
        f"```diff\n{DIFF}```",
        f"f.py\n```\n{HUNK}```",
        f"Like this:\n\n{DIFF}\nThat is all.",
        "f.py\n```python\n" + pair("    a = 1\n", "    a = 2\n") + "```",
        "```\nf.py\n" + pair("    a = 1  \n", "    a = 2\n") + "```",
        pair("a = 1\nreturn a\n", "a = 2\nreturn a\n"),
        "f.py\n```\n" + pair("a = 1\n", "a = 3\n") + "\n" + pair("= 3\n", "= 2\n") + "```",
    ],
)
def test_each_way_of_writing_one_edit_gives_the_same_file(reply):
    assert read(reply) == {"f.py": NEW}


@pytest.mark.parametrize(("mark", "inner"), [("```", "sh"), ("````", "")])
@pytest.mark.parametrize("chat", ["", "Check it with:\n```sh\nmake\n```\n"])
def test_a_page_that_holds_fences_arrives_whole_and_without_the_chat(mark, inner, chat):
    page = PAGE.format(inner)
    reply = f"README.md\n{mark}markdown\n{page}{mark}\n{chat}\nf.py\n```\n{NEW}```"
    assert read(reply, ("README.md", "f.py")) == {"README.md": page, "f.py": NEW}


@pytest.mark.parametrize(
    "reply",
    [
        "README.md\n```markdown\n# Use\n```\nCheck it with:\n```\nmake\n```",
        f"README.md\n```markdown\n{PAGE.format('')}```",
        PAGE.format(""),
        PAGE.format("python"),
        "README.md\n```sh\nmake\n```\nThat builds it.",
    ],
)
def test_a_page_whose_start_or_end_is_in_doubt_is_asked_for_again(reply):
    with pytest.raises(EditError, match="use ```` if the file holds ```"):
        read(reply, ("README.md",))


def test_a_diff_is_applied_to_any_file_but_is_the_text_of_a_patch_file():
    reply = "```diff\n-FROM a\n+FROM b\n RUN c\n```"
    assert read(reply, ("Dockerfile",), Dockerfile="FROM a\nRUN c\n") == {
        "Dockerfile": "FROM b\nRUN c\n"
    }
    assert read(f"```diff\n{DIFF}```", ("fix.patch",)) == {"fix.patch": DIFF}


def test_one_diff_may_change_and_create_files():
    created = (
        "diff --git a/g b/g\nnew file mode 100644\n--- /dev/null\n+++ b/g\n@@ -0,0 +1 @@\n+g\n"
    )
    assert read(f"```diff\n{DIFF}{created}```", ()) == {"f.py": NEW, "g": "g\n"}


@pytest.mark.parametrize("remark", ["To check g.py, run:\n```sh", "Then g.py prints:\n```"])
def test_a_snippet_after_a_sentence_about_a_file_does_not_replace_it(remark):
    reply = f"f.py\n```\n{NEW}```\ng.py\n```\n{NEW}```\n{remark}\npytest\n```"
    assert read(reply, ("f.py", "g.py"), g_py=OLD) == {"f.py": NEW, "g.py": NEW}


@pytest.mark.parametrize("expected", [("f.py", "g.py"), ()])
def test_a_file_without_a_path_is_not_dropped_in_silence(expected):
    with pytest.raises(EditError, match="unclear which file"):
        read(f"f.py\n```\n{NEW}```\nThe new g.py is this:\n```\n{NEW}```", expected)


def test_advice_after_a_text_file_is_no_part_of_it():
    reply = "needs.txt\n```\nflask\n```\nThen run:\n```\npip install -r needs.txt\n```"
    assert read(reply, ("needs.txt",)) == {"needs.txt": "flask\n"}


def test_a_merge_conflict_can_be_replaced():
    conflict = "<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> main\n"
    reply = "c.txt\n" + pair(conflict, "both\n")
    assert read(reply, c_txt=f"top\n{conflict}") == {"c.txt": "top\nboth\n"}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("I would change a to 2.", "no file"),
        ("Run this:\n```sh\npytest\n```", "no file"),
        (f"```\n{NEW}", "never closed"),
        ("<<<<<<< SEARCH\na = 1\n=======\na = 2\n", "lacks"),
        (pair("b = 1\n", "b = 2\n"), "not in the file"),
        (pair("f\n", "b\n"), "more than once"),
        (f"The bug:\n```python\n{OLD}```\nFixed:\n```python\n{NEW}```", "unclear which file"),
        (f"Here is the corrected `g.py`:\n```\n{NEW}```", "unclear which file"),
        (f"f.py\n```\n{OLD}```\nf.py\n```\n{NEW}```", "twice"),
        (f"{DIFF}and also\n+    b = 3\n", "where the diff ends"),
    ],
)
def test_a_reply_that_cannot_be_applied_says_why(reply, cause):
    with pytest.raises(EditError, match=cause):
        read(reply, g_py=OLD)


PIECES = ["```", "```py", "````", "f.py", "x = 1", "", "  y", "=======", "\f", "a\u2028b"]


@given(st.lists(st.sampled_from(PIECES), min_size=1))
def test_any_text_in_a_long_enough_fence_arrives_unchanged(lines):
    text = "".join(f"{line}\n" for line in lines)
    assert read(f"f.py\n{fenced(text)}") == {"f.py": text}


@given(st.lists(st.sampled_from([*PIECES, "<<<<<<< SEARCH", ">>>>>>> REPLACE", *HUNK.split("\n")])))
def test_any_reply_gives_files_or_an_edit_error(lines):
    with suppress(EditError):
        assert set(read("\n".join(lines))) == {"f.py"}
