import pytest

from prefect_gitea.frontend import Frontend
from prefect_gitea.runs.job import Job
from tests.support.model import call
from tests.support.runs import BUGS, CHECK, FIXES, checkout, command
from tests.support.steps import InlineSteps, solved

pytestmark = pytest.mark.commands

MEND_ADD = call("write", path="add.py", content=FIXES["add.py"])
MEND_NEG = call("write", path="neg.py", content=FIXES["neg.py"])
DONE = {"title": "Mend the helpers"}


@pytest.fixture
def job(tmp_path):
    return Job("Fix it", directory=checkout(tmp_path / "project", BUGS), verify=CHECK)


def test_a_failed_check_goes_back_to_the_model_and_its_repair_is_delivered(job, model):
    model.script(MEND_ADD, DONE, MEND_NEG, DONE)
    result = solved(job, steps=(steps := InlineSteps()))
    assert steps.names == ["plan", "patch", "verify", "re-plan", "patch-2", "verify", "deliver"]
    assert "AssertionError" in model.requests[2].messages[-1]["content"]
    assert result.verified and (job.directory / "neg.py").read_text() == FIXES["neg.py"]


def test_with_no_replans_left_the_run_fails_with_the_check_and_can_be_resumed(job, model):
    model.script(MEND_ADD, DONE, MEND_NEG, DONE)
    result = solved(job, stored := [], steps=(steps := InlineSteps()), replans=0)
    assert steps.names == ["plan", "patch", "verify"] and CHECK in result.errors[0]
    assert solved(job, stored).verified and len(model.requests) == 4


def test_a_model_that_only_answers_a_failure_ends_the_run_with_both(job, model):
    model.script({"nodes": [command("a", "true")]}, {"answer": "It cannot be mended."})
    result = solved(job)
    assert CHECK in result.errors[0] and result.text.startswith("It cannot be mended.")


def test_a_question_after_a_failure_is_asked(job, model):
    model.script({"nodes": [command("a", "true")]}, {"question": "Which sign?"})
    result = solved(job, steps=(steps := InlineSteps()))
    assert steps.names[-3:] == ["re-plan", "ask", "await answer"]
    assert result.errors == ["The model asks: Which sign?"]


def test_an_objection_changes_the_plan_before_any_node_runs_and_costs_no_replan(job, model):
    class User(Frontend):
        interactive = True

        def confirm(self, question):
            return True

        def discuss(self, question):
            return len(model.requests) > 2 or "Mend neg too"

    model.script(MEND_ADD, DONE, MEND_NEG, DONE)
    result = solved(job, frontend=User(), steps=(steps := InlineSteps()), replans=0)
    assert steps.names == ["plan", "re-plan", "patch", "verify", "deliver"] and result.verified
