import pytest

from prefect_gitea.verify.results import Case, Loss, Results, compare
from prefect_gitea.verify.runners import read_output


def results(passed="", failed="", skipped=""):
    named = {"passed": passed, "failed": failed, "skipped": skipped}
    return Results.of(Case(n, status) for status, names in named.items() for n in names.split())


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [
        (results("a::x a::y"), results("a::x a::z", skipped="a::y"), Loss(("a::y",))),
        (results("a::x b::x"), results("a::x a::z"), Loss(("b::x",))),
        (results("a::x"), results("b::x"), Loss()),
        (results("a::x[1] a::x[2]"), results("a::x[1] a::z", skipped="a::x[2]"), Loss(("a::x",))),
        (results("a::x[1]", skipped="a::x[2]"), results("a::x[3]", skipped="a::x[4]"), Loss()),
        (results("a::x", failed="a::y"), results("a::x", skipped="a::y"), Loss()),
        (Results(passes=3), Results(passes=2), Loss(fewer=1)),
    ],
)
def test_a_test_is_lost_if_it_passed_and_runs_nowhere_now(before, after, lost):
    assert compare(before, after).lost == lost


def test_a_failure_that_was_stored_without_its_file_excuses_one_test():
    found = compare(results(failed="works"), results(failed="a.js::works b.js::works"))
    assert (found.old_failures, found.new_failures) == (("a.js::works",), ("b.js::works",))


@pytest.mark.parametrize(
    ("output", "none_ran"),
    [
        ("2 skipped in 0.01s", True),
        ("Ran 0 tests in 0.000s\n\nOK", True),
        ("TAP version 13\n1..0\n# pass 0", True),
        ("No tests found, exiting with code 0", True),
        ("Tests:       1 skipped, 2 passed, 3 total", False),
        ("All is well.", False),
    ],
)
def test_only_the_runners_own_word_shows_that_no_test_ran(output, none_ran):
    assert read_output(output).none_ran == none_ran
