import pytest

from tests.support.runs import BUGS, checkout, edit, fixing, git, is_planning, whole
from tests.support.steps import run

pytestmark = [pytest.mark.commands, pytest.mark.usefixtures("small_context")]

UNITTEST = "python3 -m unittest"
TAX = "def tax(net):\n    return net // {}\n"
BILL = "from tax import tax\ndef bill(net):\n    return net + tax(net)\n"
CASE = "import unittest, {0}\nclass T(unittest.TestCase):\n  def test(_): assert {0}.{1}\n"
SHOP = {
    "tax.py": TAX.format(5),
    "bill.py": BILL,
    "test_bill.py": CASE.format("bill", "bill(100) == 110"),
}


@pytest.fixture
def small_context(monkeypatch):
    monkeypatch.setenv("GITEA_AGENT_CONTEXT_TOKENS", "4096")
    monkeypatch.setenv("GITEA_AGENT_MODEL_PROFILE", "small")


def offered(asked):
    nodes = asked.body["response_format"]["json_schema"]["schema"]["properties"]["nodes"]
    return nodes["items"]["properties"]["files"]["items"]["enum"]


def takes_the_first_choice(asked):
    if is_planning(asked):
        return {"nodes": [edit(offered(asked)[0])]}
    return whole(TAX.format(10) if "corrected tax.py" in asked.text else BILL)


def test_a_small_model_picks_from_the_sources_and_each_edit_gets_its_tests(tmp_path, model):
    tests = {"test_add.py": CASE.format("add", "add(1, 2) == 3")}
    tests["test_neg.py"] = CASE.format("neg", "neg(1) == -1")
    wrong_once = [whole("def neg(a):\n    return 0\n")]
    model.respond = lambda r: wrong_once.pop() if wrong_once and "Mend neg" in r.text else fixing(r)
    project = checkout(tmp_path, BUGS | tests | {"README.md": "words " * 9000})

    result = run(directory=project, verify=UNITTEST)

    assert result.verified and [node.attempts for node in result.nodes] == [1, 2]
    planning = model.requests[0]
    assert "'enum': ['add.py', 'neg.py']" in str(planning.body["response_format"])
    assert not planning.tools and "words" not in planning.text


@pytest.mark.parametrize(
    ("goal", "plans"),
    [("Mend the rate in tax.py", [["tax.py"]]), ("Totals are too high", [["bill.py"], ["tax.py"]])],
)
def test_a_fault_behind_the_file_that_the_test_imports_is_reached(tmp_path, model, goal, plans):
    model.respond = takes_the_first_choice
    assert run(goal, directory=checkout(tmp_path, SHOP), verify=UNITTEST).verified
    assert [offered(asked) for asked in model.requests if is_planning(asked)] == plans


def test_a_failing_test_that_the_named_file_cannot_explain_keeps_the_other_choices(tmp_path, model):
    files = SHOP | BUGS | {"test_neg.py": CASE.format("neg", "neg(1) == -1")}
    model.respond = takes_the_first_choice
    run("Mend tax.py", directory=checkout(tmp_path, files), verify=UNITTEST, replans=0, attempts=1)
    assert set(offered(model.requests[0])) == {"tax.py", "bill.py", "neg.py"}


def test_two_edits_of_one_file_become_one_that_is_checked(tmp_path, model):
    again = edit("tax.py") | {"id": "round", "instruction": "Round down"}
    model.script({"nodes": [edit("tax.py"), again]}, whole(TAX.format(2)), whole(TAX.format(10)))
    result = run(directory=checkout(tmp_path, SHOP), verify=UNITTEST)
    assert result.verified and [node.attempts for node in result.nodes] == [2]
    assert "Mend tax.py\nRound down" in model.requests[1].text


def test_an_edit_stays_when_its_plan_left_out_another_file_that_the_goal_names(tmp_path, model):
    files = {
        "tax.py": TAX.format(5),
        "bill.py": "def bill(net):\n    return net\n",
        "test_bill.py": "import tax\n" + SHOP["test_bill.py"],
    }
    model.script(
        {"nodes": [edit("tax.py")]},
        whole(TAX.format(10)),
        {"nodes": [edit("bill.py")]},
        whole(BILL.replace("+", "-")),
        whole(BILL),
    )
    goal = "Halve the rate in tax.py, and add the tax in bill.py"
    result = run(goal, directory=checkout(tmp_path, files), verify=UNITTEST)
    assert result.verified and [node.attempts for node in result.nodes] == [1, 2]


def test_a_named_file_that_was_tried_in_vain_costs_the_next_edit_no_validation(tmp_path, model):
    model.script(
        {"nodes": [edit("bill.py")]},
        whole(BILL.replace("+", "-")),
        whole(BILL.replace("+", "*")),
        {"nodes": [edit("tax.py")]},
        whole(TAX.format(2)),
        whole(TAX.format(10)),
    )
    project = checkout(tmp_path, SHOP)
    result = run("bill.py is too high", directory=project, verify=UNITTEST, attempts=2)
    assert result.verified and result.nodes[-1].attempts == 2


@pytest.mark.parametrize(
    ("title", "subject"), [("Pull request title", "Halve the tax"), ("Use a tenth", "Use a tenth")]
)
def test_a_title_copied_from_the_example_gives_way_to_the_goal(tmp_path, model, title, subject):
    model.script({"title": title, "nodes": [edit("tax.py")]}, whole(TAX.format(10)))

    assert run("Halve the tax", directory=checkout(tmp_path, SHOP), verify=UNITTEST).success

    assert git(tmp_path, "log", "-1", "--format=%s") == subject
