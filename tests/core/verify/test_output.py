"""The files in outputs/ are what the real runners made of one small suite."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.verify.output import read_go_events, read_junit
from prefect_gitea.verify.runners import read_output

OUTPUTS = Path(__file__).with_name("outputs")
PYTEST = {
    "tests/test_cart.py::test_rounds": "assert 2 == 3",
    "tests/test_cart.py::TestTax::test_rate[a - b]": "'a - b' == 'c.d'",
    "tests/test_broken.py": "No module named 'missing'",
}
UNITTEST = {"test_cart.Cart::test_rounds": "2 != 3", "test_cart.Cart::test_rate[(n=1)]": "by zero"}
SCRIPT = {"cart::rounds": "2 == 3", "cart::tax::rate": "no rate"}
GO = {
    "shop/broken": "",
    "shop/cart::TestRounds": "got 2, want 3",
    "shop/cart::TestTax": "",
    "shop/cart::TestTax/rate": "no rate",
}
JEST = {
    "j/cart.test.js::cart::rounds": "Received",
    "j/cart.test.js::cart::tax::rate": "no rate",
    "j/broken.test.js": "Cannot find module",
}


def within(file):
    return {f"{file}::{name}": said for name, said in SCRIPT.items()}


EXPECTED = {
    "pytest": (PYTEST, 2, []),
    "pytest-verbose": (PYTEST, 2, ["tests/test_cart.py::test_later"]),
    "unittest": (UNITTEST, 1, []),
    "unittest-verbose": (UNITTEST, 1, ["test_cart.Cart::test_later"]),
    "jest": (JEST, 1, []),
    "vitest": (within("cart.test.mjs") | {"broken.test.mjs": "Failed to load"}, 1, []),
    "mocha": (within("m/cart.js"), 1, ["later"]),
    "node-tap": (within("/shop/n/cart.test.js"), 1, ["cart::later"]),
    "node-spec": (within("cart.test.js"), 1, ["cart::later"]),
    "go": (GO, 0, []),
    "cargo": ({"shop::cart::rounds": "left: 2"}, 2, ["shop::cart::later"]),
}


def holds(results, failures):
    assert set(results.failed) == set(failures)
    assert [name for name, said in failures.items() if said not in results.failed[name]] == []


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\x1b[0m\n\x1b[1;31m"])
@pytest.mark.parametrize("runner", EXPECTED)
def test_a_runners_output_gives_each_failing_test_with_its_reason(runner, ending):
    failures, passes, skipped = EXPECTED[runner]
    results = read_output((OUTPUTS / f"{runner}.txt").read_text().replace("\n", ending))
    holds(results, failures)
    assert (results.passes, sorted(results.skipped)) == (passes, skipped)


def test_a_junit_report_gives_the_names_that_pytest_prints():
    report = (OUTPUTS / "pytest.xml").read_bytes()
    results = read_junit(report, ["tests/test_cart.py", "tests/test_broken.py"])
    holds(results, PYTEST)
    assert results.passed == read_output((OUTPUTS / "pytest-verbose.txt").read_text()).passed
    assert results.skipped == {"tests/test_cart.py::test_later"}
    assert not read_junit(report[:-30], [])


def test_the_events_of_go_give_its_tests_and_readable_text():
    results, text = read_go_events((OUTPUTS / "go.jsonl").read_text())
    holds(results, GO)
    assert (results.passed, results.skipped) == ({"shop/cart::TestAdds"}, {"shop/cart::TestLater"})
    assert "undefined: missing" in text and "want 3" in text and '"Action"' not in text


def test_mochas_timeouts_are_told_apart_by_the_file_in_their_message():
    failure = "  {0}) s\n       slow:\n     Error: Timeout of 5ms exceeded. For async. (t/{0}.js)\n"
    output = "  0 passing (9ms)\n" + "".join(failure.format(n) for n in (1, 2))
    assert list(read_output(output).failed) == ["t/1.js::s::slow", "t/2.js::s::slow"]


def test_the_output_of_no_runner_names_no_test():
    assert not read_output("ERROR: no such file\nFAILED to connect\nmake: *** [test] Error 1\n")


LINES = [line for file in sorted(OUTPUTS.iterdir()) for line in file.read_text().splitlines()]


@given(st.lists(st.sampled_from(LINES) | st.text(max_size=20), max_size=40))
def test_no_mixture_of_outputs_makes_a_test_both_pass_and_be_skipped(lines):
    text = "\n".join(lines)
    for results in (read_output(text), read_go_events(text)[0], read_junit(text.encode(), [])):
        assert not results.passed & results.skipped
