import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from prefect_gitea.agent.edits.replace import replace_lines, replace_once
from prefect_gitea.errors import EditError

OLD = "def f():\n    a = 1\n    return a\n"
TEXT = st.text("ab[ \t\n\\", max_size=8)


@given(TEXT, TEXT.filter(bool), TEXT, TEXT)
@example("", "x = [\n", "]\n", "x = [")
@example("a", "\n\n\n\n", "b\n", "\n\n")
def test_a_unique_exact_match_gives_what_str_replace_gives(head, old, tail, new):
    text = head + old + tail
    assume(text.count(old) == 1)
    assert replace_once(text, old, new) == text.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new", "body"),
    [
        ("    return a\n", "    return a\n\nB = 2\n", "    a = 1\n    return a\n\nB = 2\n"),
        ("    a = 1  \n", "", "    return a\n"),
        ("  return a\n", "  return a\n", "    a = 1\n    return a\n"),
        ("a = 1\n    return a\n", "a = 2\n    return a\n", "    a = 2\n    return a\n"),
        ("return a\n", "a += 1\nreturn a\n", "    a = 1\n    a += 1\n    return a\n"),
        ("return a\n", "if a:\n    return a\n", "    a = 1\n    if a:\n        return a\n"),
        ("a =\n", "a +=\n", "    a += 1\n    return a\n"),
    ],
)
def test_lines_are_replaced_at_the_files_own_margin(old, new, body):
    assert replace_lines(OLD, old, new) == f"def f():\n{body}"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("", "x", "empty"),
        ("a", "b", "more than once"),
        ("def f():\na = 1\n", "def f():\na = 2\n", "not in the file"),
        ("        return a\n", "        return a\n    B = 2\n", "not in the file"),
    ],
)
def test_a_place_or_a_margin_that_is_in_doubt_is_not_guessed(old, new, cause):
    with pytest.raises(EditError, match=cause):
        replace_once(OLD, old, new)
