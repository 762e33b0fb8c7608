import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.runs.small_model.edits import is_fragment, spliced

# A file's head, and a definition with a name and a value.
SHAPES = {
    "a.py": ("import os\n", "@cached\ndef {}():\n    return {}\n"),
    "a.js": ("import os from 'os';\n", "export function {}() {{\n  return {};\n}}\n"),
    "a.ts": ("// Head.\n", "export const {} = (): number => {};\n"),
    "a.go": ("package a\n", "func {}() int {{\n\treturn {}\n}}\n"),
    "a.rs": ("use std::fs;\n", "pub fn {}() -> u8 {{\n    {}\n}}\n"),
    "a.java": ("package a;\n", "class {} {{\n    int n = {};\n}}\n"),
    "a.c": ("#include <stdio.h>\n", "int {}(void) {{\n    return {};\n}}\n"),
}
NAMES = ["one", "two", "three", "four"]
F, G, NEW_F = "def f():\n    return 1\n", "def g():\n    return 2\n", "def f():\n    return 3\n"


@given(
    st.sampled_from(sorted(SHAPES)),
    st.lists(st.sampled_from(NAMES), min_size=1, max_size=3, unique=True),
    st.booleans(),
)
def test_some_definitions_in_any_order_give_what_the_whole_file_would(path, changed, with_head):
    head, shape = SHAPES[path]
    before = head + "\n".join(shape.format(name, 0) for name in NAMES)
    whole = head + "\n".join(shape.format(name, int(name in changed)) for name in NAMES)
    fragment = head * with_head + "".join(shape.format(name, 1) for name in changed)
    assert is_fragment(path, before, fragment) and not is_fragment(path, before, whole)
    assert spliced(path, before, fragment) == whole


@pytest.mark.parametrize("after", [F, NEW_F.replace("f()", "renamed()")])
def test_a_deletion_or_a_new_name_is_no_fragment(after):
    assert not is_fragment("a.py", F + G, after)


@pytest.mark.parametrize(
    ("before", "fragment"),
    [(F + G, ""), (F + G, f"import math\n{NEW_F}"), (F + G + F, NEW_F), (F + G, NEW_F + NEW_F)],
)
def test_a_fragment_that_has_no_one_place_is_not_spliced(before, fragment):
    assert is_fragment("a.py", before, fragment) and spliced("a.py", before, fragment) is None


def test_what_shares_a_line_with_the_old_definition_stays():
    before = "say('né'); function f() {} function g() {}\n"
    assert spliced("a.js", before, "function f(a) {}\n") == before.replace("f()", "f(a)")
