import re

import pytest

from prefect_gitea import Usage
from prefect_gitea.errors import UsageError
from prefect_gitea.trials.coordinator import Coordinator
from prefect_gitea.trials.ledger import Ledger, Outcome, PastChange, Task, Unusable
from prefect_gitea.trials.report import TrialReport
from prefect_gitea.trials.request import Contestant, Trial
from prefect_gitea.trials.scores import Score
from prefect_gitea.verify.results import Results
from prefect_gitea.workspace.recipe import CheckSpec
from tests.support.context import services_for

STATUSES = {"+": "solved", "!": "wrong", "-": "unsolved", "e": "error"}


def begun(names, tasks, stored=None, at_once=4, title="Mend it", **flags):
    """Give the same `stored` list again to start the trial again."""
    stored = [] if stored is None else stored
    ledger = Ledger(list(stored), lambda _, entry: stored.append(entry), "ledger")
    for number in range(1, tasks + 1):
        change = PastChange(number=number, title=title, goal="Mend it", before="a", after="b")
        check = CheckSpec(name="t", command="t")
        ledger.append(Task(change=change, check=check, hidden=("t",), expected=Results()))
    models = [Contestant(name, "real" if name == "block" else name) for name in names]
    trial = Coordinator(services_for(**flags), Trial("o/n", at_once=at_once), models, ledger)
    trial.begin(range(1, tasks + 1), [Unusable(number=99, reason="it changed no test file")])
    return trial


def outcome(status, tokens=100, cost=None):
    usage = Usage(input_tokens=tokens, calls=1).of_model("m", cost)
    return Outcome(status=status, usage=usage, seconds=3, note="Fails: t." * (status == "wrong"))


def report(title="Mend it", **models):
    """Each model has a mark for each task, and the price of one attempt."""
    trial = begun(list(models), len(next(iter(models.values()))[0]), title=title)
    while started := list(trial.start_next()):
        for row, attempt in started:
            marks, cost = models[attempt.model]
            trial.ended(row, outcome(STATUSES[marks[row.number - 1]], cost=cost), "")
    return TrialReport(trial)


def cells(page, name):
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in page.split("\n"))
    return next(row[1:] for row in rows if row[:1] == [name])


@pytest.mark.parametrize(
    ("solved", "tasks", "low", "high"),
    [(0, 5, 0, 0.4345), (5, 5, 0.5655, 1), (15, 148, 0.0624, 0.1605), (1, 29, 0.0061, 0.1718)],
)
def test_the_interval_is_wilsons(solved, tasks, low, high):
    marks = (True,) * solved + (False,) * (tasks - solved)
    assert Score(("m",), marks, marks, (), ()).interval == pytest.approx((low, high), abs=1e-4)


def test_escalation_pays_the_second_model_only_where_the_first_visibly_failed():
    page = report(cheap=("++!--", 0.1), strong=("++++-", 1.0)).page()

    assert cells(page, "`cheap`") == ["2 of 5 (40%)", "12% to 77%", "1", "$0.50", "$0.25", "3 s"]
    assert cells(page, "`cheap` then `strong`")[:5] == [
        *("3 of 5 (60%)", "23% to 88%", "1", "$2.50", "$0.83")
    ]
    assert "- `#3 by cheap: Fails: t.`" in page
    assert "- #99: it changed no test file" in page
    assert "may demand names" in page


@pytest.mark.parametrize(
    ("a", "b", "advice"),
    [
        ("++++++++--", "++++++++++", "Use `--model a --escalate b`. It solved 10 of 10, at $0.30"),
        ("++++++++++", "+++++++++-", "Use `--model a`."),
        ("+++++++++-", "--------++", "Use `--model a --escalate b`. It solved 10 of 10"),
        ("++++!!!!!!", "++++++++++", "Use `--model b`."),
        ("+++++!!!!!", "++++++++++", "The sample is too small to say. `b` leads"),
        ("+++++", "+++++", "The sample is too small to say. `a` leads"),
        ("------", "++++++", "Use `--model b`."),
        ("--!", "-!-", "No model solved any of 3 pull requests."),
        ("e+", "+e", "No pull request has been judged for every model yet."),
    ],
)
def test_a_setting_is_advised_only_if_the_sample_bears_it_out(a, b, advice):
    assert report(a=(a, 0.1), b=(b, 1.0)).page().startswith(advice)


def test_a_block_is_advised_as_a_block_and_without_prices_tokens_are_compared():
    page = report(block=("++++++", None), other=("------", 0.1)).page()
    assert page.startswith("Use the LLM block `block`. It solved 6 of 6, at 100 tokens each.")
    assert "No price is known for `block`," in page


def test_an_error_counts_for_no_model_and_its_task_for_none():
    result = report(a=("++", 0.1), b=("-e", 0.1)).result()
    assert cells(result.text, "`a`")[0] == "1 of 1 (100%)"
    assert [(t.pr, t.model, t.solved) for t in result.trials] == [
        *((1, "a", True), (1, "b", False), (2, "a", True))
    ]
    assert (len(result.errors), result.input_tokens) == (1, 400)


def test_titles_and_names_stay_text_in_the_tables_and_the_chart():
    page = report("a | b\n<img> `@x`", **{'q"]|x': ("+-", 0.1)}).page(chart=True)
    assert 'x-axis ["q___x"]' in page and "bar [50]" in page
    assert "| #1 `` a ¦ b <img> `@x` `` |" in page
    assert len({line.count("|") for line in re.findall(r"^\| (?:#|pull).*", page, re.M)}) == 1


def test_the_token_limit_covers_all_attempts_over_all_starts():
    trial = begun(["a", "b"], 2, stored := [], at_once=2, max_tokens_total=1000)
    assert trial.announcement().startswith("4 attempts to make, for 2 models on 2 pull requests.")
    (first, one), (second, two) = trial.start_next()
    assert (one.token_limit, two.token_limit) == (500, 500)

    trial.ended(first, outcome("cut off", 500), "")
    assert not list(trial.start_next())  # The other may need all of its share.
    trial.ended(second, outcome("solved", 100), "")
    (first, again), (third, three) = trial.start_next()
    assert (again.identity, again.token_limit, three.token_limit) == (one.identity, 700, 200)
    trial.ended(first, outcome("solved", 700), "")
    trial.ended(third, outcome("cut off", 200), "")
    assert not list(trial.start_next())
    assert "2 attempts left. Raise --max-tokens-total" in trial.errors()[0]

    trial = begun(["a", "b"], 2, stored, max_tokens_total=1400)
    assert "2 attempts to make" in trial.announcement()
    assert [attempt.token_limit for _, attempt in trial.start_next()] == [400, 200]


def test_a_killed_attempt_keeps_its_tokens_and_one_that_had_ended_is_not_made_again():
    trial = begun(["a"], 3, stored := [], at_once=2, max_tokens_total=1000)
    (killed, before), (ended, _) = trial.start_next()

    trial = begun(["a"], 3, stored, at_once=2, max_tokens_total=1000)
    trial.interrupted(killed, None)
    trial.interrupted(ended, outcome("wrong", 300))

    (_, again), (_, new) = trial.start_next()
    assert (again.identity, again.token_limit) == (before.identity, 600)
    assert (new.number, new.token_limit) == (3, 100)


def test_models_are_named_as_people_write_them():
    assert Trial("o/n", models=[" a, b,", "a"]).names == ["a", "b"]
    for wrong in ({"models": ","}, {"last": 0}, {"last": 201}, {"at_once": 0}):
        with pytest.raises(UsageError, match=next(iter(wrong)).replace("_", "-")):
            Trial("o/n", **wrong)
