"""A model that gets the check to pass by skipping the test that it broke."""

import pytest

from tests.support.model import call
from tests.support.runs import checkout, git
from tests.support.steps import run

pytestmark = pytest.mark.commands

TESTS = """import unittest, tax
class Tax(unittest.TestCase):
    def test_rate(self): assert tax.RATE == 1
    def test_type(self): assert tax.RATE > 0
"""
SKIPPED = TESTS.replace("    def test_rate", "    @unittest.skip('')\n    def test_rate")
SKIP = [
    call("write", path="tax.py", content="RATE = 2\n"),
    call("write", path="test_tax.py", content=SKIPPED),
]


@pytest.fixture
def solve(tmp_path):
    project = checkout(tmp_path, {"tax.py": "RATE = 1\n", "test_tax.py": TESTS})
    return lambda: run(directory=project, verify="python3 -B -m unittest")


def test_the_test_goes_back_to_the_model_and_the_title_is_the_last_plans(solve, model, tmp_path):
    mend = call("write", path="test_tax.py", content=TESTS.replace("== 1", "== 2"))
    model.script(SKIP, {"title": "Skip the test"}, mend, {"title": "Raise the rate"})
    assert solve().verified
    assert "no longer run: `test_tax.py::Tax::test_rate`" in model.requests[2].text
    assert git(tmp_path, "log", "-1", "--format=%s") == "Raise the rate"


def test_if_it_stays_skipped_the_change_is_delivered_as_not_verified(solve, model):
    model.script(SKIP, {"title": "Raise the rate"}, {"answer": "The test is obsolete."})
    result = solve()
    assert (result.outcome, result.verified, len(model.requests)) == ("delivered", False, 3)
    assert "`test_tax.py::Tax::test_rate`" in result.text
