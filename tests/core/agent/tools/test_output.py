import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefect_gitea.agent.tools.coding import Writer, coding_tools, shortened
from prefect_gitea.errors import ArgumentError, EditError
from prefect_gitea.workspace.sandbox.shell import SHOWN_BYTES


def test_repeated_lines_and_blocks_are_folded():
    output = "start\n" + "warning\n" * 90 + "File a\n  f()\n" * 1000 + "end\n"
    assert shortened(output, "").split("\n") == [
        *("start", "warning", "[The line above, 89 more times]"),
        *("File a", "  f()", "[The 2 lines above, 999 more times]", "end"),
    ]


def test_a_few_repeats_stay_and_colours_and_progress_go():
    assert shortened("}\n" * 6, "") == "}\n}\n}\n}\n}\n}"
    assert shortened("1%\r50%\r\x1b[32m100%\x1b[0m\r\nok\r\n", "") == "100%\nok"


def test_the_gap_names_the_lines_and_the_file_that_has_them():
    output = "same\n" * 100 + "\n".join(map(str, range(101, 9001)))
    found = re.search(
        r"(\d+)\n\[Lines (\d+)-(\d+) left .* in log\]\n(\d+)", shortened(output, "log")
    )
    before, first, last, after = map(int, found.groups())
    assert (before + 1, last + 1) == (first, after)


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.tuples(st.sampled_from("aé𝄞\n"), st.integers(1, 9000)), max_size=12))
def test_any_output_is_short_and_keeps_its_last_line(runs):
    shown = shortened("".join(letter * count for letter, count in runs) + "\nend", "log")
    assert len(shown.encode()) < SHOWN_BYTES + 100 and "end" in shown.split("\n")[-2:]


def test_the_model_is_told_where_output_is_cut():
    assert f"cut at {SHOWN_BYTES // 1000} kB" in Writer.bash.__doc__


def test_one_edit_makes_the_replacements_that_fit_and_names_the_others(tmp_path):
    (file := tmp_path / "a.py").write_text("a = 1\nb = 2\n")
    shell = SimpleNamespace(scratch=SimpleNamespace(holds=lambda _: False), keeps_background=False)
    tool = coding_tools(tmp_path, shell)["edit"]

    def edit(old, new, *more):
        return tool.run({"path": "a.py", "old": old, "new": new, "more": more}).text

    assert edit("a = 1", "a = [", ["b = 2", "2]"]) == "Edited a.py."  # Only the end must parse.
    with pytest.raises(EditError, match=r"(?s)^Replacement 2: .*absent.*other replacements are"):
        edit("a =", "c =", ["absent", "x"], ["2]", "3]"])
    with pytest.raises(EditError, match=r"Replacement 2: .*\nnor$"):
        edit("neither", "x", ["nor", "y"])
    with pytest.raises(ArgumentError, match="at least 2"):
        edit("c =", "d =", ["3"])
    assert file.read_text() == "c = [\n3]\n"
    assert "$ref" not in str(tool.definition)  # Some endpoints refuse it.
