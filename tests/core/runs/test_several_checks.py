"""From a repository's workflow to the rows of a pull request."""

import pytest

from tests.support.model import call
from tests.support.runs import checkout
from tests.support.steps import run

pytestmark = pytest.mark.commands

WORKFLOW = """\
on: pull_request
jobs:
  unit:
    runs-on: ubuntu-latest
    steps:
      - run: python3 -m unittest
  lint:
    runs-on: ubuntu-latest
    steps:
      - run: sh lint.sh
  image:
    runs-on: ubuntu-latest
    steps:
      - uses: acme/scan@v1
"""
FILES = {
    ".gitea/workflows/ci.yml": WORKFLOW,
    "lint.sh": "! grep -nH TODO tax.py | sed 's/:/: /2' | grep .\n",
    "tax.py": "RATE = 1\n",
    "test_tax.py": "import tax, unittest\nclass T(unittest.TestCase):\n"
    "    def test_rate(self): self.assertEqual(tax.RATE, 1)\n",
}


def test_both_failures_go_back_at_once_and_each_check_gets_a_row(
    gitea, gitea_env, make_repo, model
):
    model.script(
        call("write", path="tax.py", content="RATE = 2  # TODO\n"),
        {"title": "Change the rate"},
        call("write", path="tax.py", content="RATE = 1.0\n"),
        {"title": "Change the rate"},
    )
    result = run(repo=(name := make_repo(FILES)))

    assert "`sh lint.sh`" in model.requests[0].text
    again = model.requests[2].messages[-1]["content"]
    assert "test_rate" in again and "tax.py:1: RATE = 2  # TODO" in again
    assert [each.status for each in result.checks] == ["passed", "passed", "left to CI"]
    body = gitea.repo(name).call("repo_get_pull_request", index=1)["body"]
    assert result.verified and "Verified:" in body and "1 check is left to CI." in body
    assert "| `sh lint.sh` | passed |" in body and "| left to CI: " in body


@pytest.mark.parametrize("mended", [{"verify": "grep 1.0 tax.py"}, {"summary": "Why"}])
def test_beside_the_projects_tests_the_model_may_mend_its_own_check(tmp_path, model, mended):
    model.script(
        call("write", path="tax.py", content="RATE = 1.0\n"),
        {"title": "Change the rate", "verify": "no-such-python -m unittest"},
        mended,
    )
    result = run(directory=checkout(tmp_path, FILES))

    assert '"verify"' not in model.requests[0].text
    assert result.verified and result.text.startswith("Change the rate")
