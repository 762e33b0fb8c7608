import pytest

from prefect_gitea.errors import EditError
from prefect_gitea.verify.failure import Failure
from tests.support.edits import SMALL, Editing
from tests.support.runs import whole

pytestmark = pytest.mark.commands

OLD = "def f():\n    a = 1\n    return a\n"
NEW = "def f():\n    a = 2\n    return a\n"
TAX = "def tax(net):\n    return net // {}\n"
RATE = "def rate():\n    return 1\n"
BILL = "from tax import tax\ndef bill(net):\n    return net + tax(net)\n"


@pytest.fixture
def small(tmp_path):
    return lambda files, goal="Mend it", **more: Editing(tmp_path, files, goal, SMALL, **more)


@pytest.mark.parametrize(
    "reply",
    [
        f"```python\n# f.py\n{NEW}```",
        f"```python\nf.py\n```\n\n```python\n{NEW}```",
        "```\nf.py\n```\n```\n<<<<<<< SEARCH\n    a = 1\n=======\n    a = 2\n>>>>>>> REPLACE\n```",
        f"The bug:\n```python\n{OLD}```\nFixed:\n```python\n{NEW}```\nRun:\n```sh\npytest\n```",
        f"```python\n{NEW}```\nIt prints\n```\n2\n```",
        f"f.py\n```python\n{OLD}```\nf.py\n```python\n{NEW}```",
    ],
)
def test_the_fence_that_is_meant_is_found(small, reply):
    assert small({"f.py": OLD}).attempt(reply) == {"f.py": NEW}


@pytest.mark.parametrize("remark", ["To check g.py, run:\n```sh", "Then g.py prints:\n```"])
def test_a_sentence_may_name_the_file(small, remark):
    reply = f"f.py\n```\n{NEW}```\nThe new g.py is this:\n```\n{NEW}```\n{remark}\npytest\n```"
    editing = small({"f.py": OLD, "g.py": OLD}, scope=["f.py", "g.py"])
    assert editing.attempt(reply) == {"f.py": NEW, "g.py": NEW}


def test_another_files_code_is_not_written_to_the_expected_one(small):
    other = "def g():\n    b = 1\n    return b\n"
    editing = small({"f.py": OLD, "g.py": other})
    stray = f"And here is the corrected `g.py`:\n```\n{other}print(g())\n```"
    assert editing.attempt(f"Unchanged:\n```\n{OLD}```\n{stray}") == {}
    with pytest.raises(EditError, match="holds no file"):
        editing.attempt(stray)
    assert editing.attempt(f"This one suits g.py:\n```\n{NEW}```") == {"f.py": NEW}


def test_a_fence_with_only_a_path_is_an_empty_file_if_the_next_has_a_path_of_its_own(small):
    editing = small({"f.py": OLD}, scope=["f.py", "g.py"])
    assert editing.attempt(f"```\n# g.py\n```\n```\n# f.py\n{NEW}```") == {"g.py": "", "f.py": NEW}


def test_one_function_does_not_replace_the_file_unless_the_goal_may_mean_that(small):
    fee = "def fee():\n    return 1\n"
    assert small({"bill.py": BILL}, "Rename it to fee").attempt(whole(fee)) == {"bill.py": fee}
    editing = small({"bill.py": BILL}, "Add a fee")
    for _ in range(2):
        with pytest.raises(EditError, match=r"lacks `def bill\(net\)`"):
            editing.attempt(whole(fee))
    assert editing.attempt(whole(BILL + fee)) == {"bill.py": BILL + fee}


@pytest.mark.parametrize(
    ("goal", "kept"),
    [
        ("The rate is wrong", True),
        ("Replace the 5 with 10", True),
        ("Mend tax, remove rate", False),
    ],
)
def test_a_changed_function_alone_costs_the_file_no_other_unless_the_goal_asks(small, goal, kept):
    editing = small({"tax.py": TAX.format(5) + RATE}, goal)
    assert editing.attempt(whole(TAX.format(10))) == {"tax.py": TAX.format(10) + RATE * kept}


@pytest.mark.parametrize("goal", ["The rate is wrong", "It drops a digit", "Replace the 5"])
def test_a_function_that_cannot_be_spliced_in_is_asked_for_again(small, goal):
    editing = small({"tax.py": TAX.format(5) + RATE}, goal)
    with pytest.raises(EditError, match=r"lacks `def rate\(\)`"):
        editing.attempt(whole(f"import math\n{TAX.format(10)}"))


@pytest.mark.parametrize("goal", ["Inline the helper and delete it", "Helfer einbetten"])
def test_a_helper_that_was_inlined_is_not_spliced_back_in(small, goal):
    editing = small({"tax.py": RATE + TAX.format("rate()")}, goal)
    assert editing.attempt(whole(TAX.format(1))) == {"tax.py": TAX.format(1)}


def test_a_cut_off_reply_is_not_told_to_use_a_format_that_it_was_never_shown(small):
    editing = small({"f.py": OLD})
    with pytest.raises(EditError, match="cut off") as raised:
        editing.attempt(whole(NEW), truncated=True)
    assert "SEARCH" not in editing.prompt([Failure(str(raised.value))])


def test_a_copy_of_the_failing_test_after_the_code_is_cut_off(small):
    test = "class BillTest(unittest.TestCase): ...\nunittest.main()\n"
    failure = Failure("The check failed", 'File "test_bill.py", line 1')
    editing = small({"tax.py": TAX.format(5), "test_bill.py": test}, failure=failure)
    assert editing.attempt(whole(f"{TAX.format(10)}\n\n{test}")) == {"tax.py": TAX.format(10)}


def test_each_repeat_is_coached_in_another_way(small):
    editing = small({"f.py": OLD})
    assert editing.prompt().endswith("Task: Mend it\nWrite the new f.py.")
    assert len({editing.prompt(repeats=n).split("\n")[-1] for n in range(4)}) == 4
