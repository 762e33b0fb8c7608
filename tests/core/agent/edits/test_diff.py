import difflib
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from prefect_gitea.agent.edits.replace import file_diffs, patched
from prefect_gitea.errors import EditError

LINES = st.lists(st.sampled_from(["a\n", "b\n", "\n", "  a\n", "-- x\n", "@@\n", "```\n"]))


@given(LINES, LINES, st.integers(1, 3))
def test_the_diff_of_two_texts_turns_one_into_the_other(old, new, context):
    assume(old != new)
    [(path, hunks)] = file_diffs("".join(difflib.unified_diff(old, new, "a/f", "b/f", n=context)))
    assert (path, patched("".join(old), hunks)) == ("f", "".join(new))


@pytest.mark.parametrize(
    ("text", "hunks", "after"),
    [
        ("a\nb\nc\n", "@@ -70,9 +70,1 @@\n a\n-b\n+B\n\n", "a\nB\nc\n"),
        ("a\n\nb\n", "@@ ... @@\n a\n\n-b\n+B\n", "a\n\nB\n"),
        ("a \nb\n", " a\n-b\n+B\n", "a \nB\n"),
        ("a\nb\n", "@@ -1,0 +2 @@\n+x\n", "a\nx\nb\n"),
        ("a\nb", "@@ -2 +2 @@\n-b\n\\ No newline at end of file\n+b\n", "a\nb\n"),
        ("a\n", "@@ -1 +1 @@\n-a\n+b\n\\ No newline at end of file\n", "b"),
    ],
)
def test_a_hunk_is_found_by_its_text(text, hunks, after):
    assert patched(text, hunks) == after


@pytest.mark.parametrize(
    ("diff", "cause"),
    [
        ("@@ -9 +9 @@\n-a\n+b\n", "more than once"),
        ("@@ -1 +1 @@\n-c\n+b\n", "not in the file"),
        ("@@\n+b\n", "where it belongs"),
        ("--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+b\n", "where it belongs"),
        ("@@ -1 +1 @@\n-a\nb\n", "starts with a space, + or -"),
        ("--- a/f\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-a\n-a\n", "cannot delete or rename f"),
    ],
)
def test_a_diff_that_is_in_doubt_says_why(diff, cause):
    with pytest.raises(EditError, match=re.escape(cause)):
        patched("a\na\n", file_diffs(diff)[0][1])
