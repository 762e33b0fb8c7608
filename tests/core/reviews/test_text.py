import re

from hypothesis import example, given, settings
from hypothesis import strategies as st

from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.markdown import inert
from prefect_gitea.reviews.diff import in_parts, read_diff
from tests.support.runs import checkout, git

PIECES = [
    *("@root", "fixes #1", "![x](http://127.0.0.1/x.png)", "![x](/x.png)", "<img src=/x.png>"),
    *("<!-- gitea-agent:review -->", "&#64;root", "[a]: /b", "[a]", "www.example.com", "|"),
    *("`", "``", "```", "\n```\n", "~~~", "\\", "\n", "\n\n", "\r", " ", "    ", "- ", "1. ", "> "),
    *("\n-|-\n", "\n:-:\n", "\n---\n", "$$", "a", "\u200b"),
]
LINES = ["a", "", "-- a/x", "++ b/x", "@@ -1 +1 @@", "diff --git a/x b/x", "\\ No", "x\fy", "é\r"]
NAMES = ["a.py", "naïve.py", "app/[id]/page name.tsx", 'a "b" b/c', "tab\t日本", "a b/a b"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
@example("`a`@root ``@root`` \\`@root\\`")
def test_gitea_renders_any_text_of_the_model_without_a_link_image_or_marker(gitea, text):
    safe = inert(text)
    page = gitea.call("render_markdown", Text=f"Said:\n\n{safe}\n\nEnd", Mode="comment")
    assert not re.search("<(a|img)[ >]", page)
    assert "<!-- gitea-agent" not in safe
    assert page.rstrip().endswith(">End</p>")


def test_a_sentence_keeps_its_punctuation_outside_the_code():
    assert inert("Ask @root, then close #1.") == "Ask `@root`, then close `#1`."


def test_code_and_lists_stay_readable():
    text = "Use `a[0] < b` (see `f`), twice:\n- one\n- two\n\n```python\n@cache\ndef f(): ...\n```"
    assert inert(text) == text


@settings(max_examples=15)
@given(st.sampled_from(NAMES), *[st.lists(st.sampled_from(LINES), min_size=1, max_size=30)] * 2)
def test_each_numbered_line_of_a_real_diff_is_that_line_of_the_new_file(
    tmp_path_factory, name, old, new
):
    folder = checkout(tmp_path_factory.mktemp("diff"), {name: "\n".join(old)})
    (folder / name).write_bytes("\n".join([*new, "end"]).encode())
    git(folder, "diff", f"--output={folder}/.git/out")
    [file] = read_diff((folder / ".git/out").read_bytes().decode())

    assert file.path == name
    assert file.lines()[len(new) + 1] == "end"
    assert all([*new, "end"][n - 1].removesuffix("\r") == t for n, t in file.lines().items())
    parts = in_parts([file], 50)
    assert tuple(row for part in parts for piece in part for row in piece.rows) == file.rows
    assert all(sum(estimate_tokens(piece.shown()) for piece in part) <= 50 for part in parts)
