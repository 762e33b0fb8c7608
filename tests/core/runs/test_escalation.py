"""A stuck model hands over to another. A name with a dot is no block's, so no Prefect is asked."""

import pytest

from prefect_gitea.errors import BudgetError, ModelError
from prefect_gitea.runs.job import Job
from tests.support.model import Raw, call
from tests.support.runs import BUGS, CHECK, FIXES, checkout, git
from tests.support.steps import solved

pytestmark = pytest.mark.commands

BIG, DONE = "big.1", {"title": "Mend it", "summary": "The signs were wrong."}
ADD, NEG = (call("write", path=path, content=text) for path, text in FIXES.items())
WRONG = call("write", path="neg.py", content="def neg(a):\n    return +a\n")
NOTES = call("write", path="notes.py", content="x = 1\n")
FAILS_TWICE = [ADD, DONE, [WRONG, NOTES], DONE]


@pytest.fixture
def job(tmp_path):
    return Job("Fix it", directory=checkout(tmp_path / "project", BUGS), verify=CHECK)


def turns(model):
    """Who was asked, in order: `b` for the big model, and `.` for the first."""
    return "".join("b" if each.body["model"] == BIG else "." for each in model.requests)


def changed(job):
    return git(job.directory, "diff", "--name-only", "main", "HEAD").split()


def test_a_model_that_succeeds_after_one_repair_needs_no_other(job, model):
    model.script(ADD, DONE, NEG, DONE)
    assert solved(job, escalate=BIG).verified and turns(model) == "...."
    assert "discard_edits" not in model.requests[-1].tools


@pytest.mark.parametrize(
    ("first", "flags", "why"),
    [
        (FAILS_TWICE, {}, "did not get its change to pass"),
        ([ADD, DONE], {"replans": 0}, "did not get its change to pass"),
        ([ADD, DONE, {"answer": "I cannot."}], {}, "gave up"),
        ([ADD, {"blocked": "No idea."}], {}, "gave up"),
        ([ADD, "What?", "What?", "What?"], {}, "gave no valid plan"),
        ([ADD, *[call("read", path="neg.py")] * 9], {}, "repeated itself"),
        ([ADD, *[call("read", path="neg.py")] * 2], {"max_tokens_total": 900}, "used its share"),
    ],
)
def test_the_named_model_goes_on_from_the_edits_of_one_that_is_stuck(job, model, first, flags, why):
    model.script(*first, NEG, DONE)
    result = solved(job, escalate=BIG, **flags)
    assert result.verified and turns(model) == "." * len(first) + "bb"
    _, opening = model.requests[-2].messages
    assert f"which {why}" in opening["content"] and "edits to `add.py`" in opening["content"]
    assert [each.calls for each in result.models] == [len(first), 2]


@pytest.mark.parametrize("first", [FAILS_TWICE, [[WRONG, NOTES], {"blocked": "No idea."}]])
def test_it_may_discard_those_edits_and_the_users_own_stay(job, model, first):
    (job.directory / "neg.py").write_text(BUGS["neg.py"] + "# mine\n")
    mend = call("edit", path="neg.py", old="return a", new="return -a")
    model.script(*first, [call("discard_edits"), ADD, mend], DONE)
    assert solved(job, escalate=BIG).verified
    assert (job.directory / "neg.py").read_text() == FIXES["neg.py"] + "# mine\n"
    assert not (job.directory / "notes.py").exists()


def test_discarding_keeps_what_the_user_wrote_between_two_starts(job, model):
    stored, mend = [], call("edit", path="neg.py", old="return a", new="return -a")
    model.script(WRONG, DONE, [call("discard_edits"), ADD, mend], DONE)
    assert not solved(job, stored, replans=0).success
    (job.directory / "neg.py").write_text("# mine\n" + BUGS["neg.py"])
    assert solved(job, stored, replans=0, model=BIG).verified
    assert (job.directory / "neg.py").read_text() == "# mine\n" + FIXES["neg.py"]


def test_an_agent_node_that_runs_out_of_steps_is_handed_over(job, model):
    node = {"id": "a", "kind": "agent", "instruction": "Mend both"}
    model.script({"nodes": [node]}, NOTES, WRONG, [ADD, NEG], DONE)
    assert solved(job, escalate=BIG, max_steps=2).verified and turns(model) == "...bb"
    assert changed(job) == ["add.py", "neg.py"]


@pytest.mark.slow
@pytest.mark.parametrize("first", [[ADD, DONE], [ADD, {"blocked": "No idea."}]])
def test_a_run_that_dies_after_any_entry_pays_for_no_reply_twice(job, model, first):
    class Dying(list):
        def append(self, entry):
            super().append(entry)
            if any(f'"kind":"{kind}"' in entry for kind in ("handed_over", "called", "planned")):
                raise SystemExit

    model.script(*first, NEG, DONE)
    stored, result = Dying(), None
    for _ in range(8):
        try:
            result = solved(job, stored, escalate=BIG, replans=0, no_cache=True)
            break
        except SystemExit:
            continue
    assert result.verified and turns(model) == "..bb"
    assert sum("handed_over" in entry for entry in stored) == 1


@pytest.mark.slow
def test_each_model_has_one_turn_however_often_the_run_is_started(job, model):
    stored = []
    model.script(ADD, DONE)
    assert not solved(job, stored, replans=0).success
    assert not solved(job, stored, replans=0).success and turns(model) == ".."
    model.script(WRONG, DONE)
    assert not solved(job, stored, replans=0, model=BIG).success and turns(model) == "..bb"
    assert not solved(job, stored, replans=0, escalate=BIG).success and turns(model) == "..bb"
    model.script(NEG, DONE)
    assert solved(job, stored, replans=0, escalate="bigger.1").verified


def test_a_misspelt_model_is_asked_once_and_the_right_one_gets_its_turn(job, model):
    stored = []
    model.script(ADD, {"blocked": "No idea."}, Raw(404, "{}"), NEG, DONE)
    with pytest.raises(ModelError, match=r"bgi\.1"):
        solved(job, stored, escalate="bgi.1")
    assert solved(job, stored, escalate=BIG).verified and turns(model) == "...bb"


def test_the_token_limit_holds_for_both_models_together(job, model):
    model.respond = lambda _: call("bash", command=f"echo {len(model.requests)}")
    with pytest.raises(BudgetError, match="its limit is 600"):
        solved(job, escalate=BIG, max_tokens_total=600)
    assert turns(model) == "..bbbb"


@pytest.mark.slow
def test_the_pull_request_says_who_did_what_and_its_follow_ups_go_to_the_stronger(
    gitea, gitea_env, make_repo, model
):
    name = make_repo(BUGS)
    model.script(ADD, {"blocked": "No idea."}, NEG, DONE)
    assert solved(Job("Fix it", name, verify=CHECK), escalate=BIG).verified
    for number in (1, 2):
        model.script(call("write", path=f"{number}.txt", content="x"), DONE)
        assert solved(Job("More", name, verify=CHECK, pull_request=1), escalate=BIG).verified
    body = gitea.repo(name).call("repo_get_pull_request", index=1)["body"]
    assert body.count(f"gave up, so `{BIG}` took over.") == 1 and turns(model) == "..bbbbbb"
    assert "take over" not in model.requests[-1].text
