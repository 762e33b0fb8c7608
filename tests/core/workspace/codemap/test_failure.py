import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.workspace.codemap.failure import summarize_failure

SAMPLES = Path(__file__).with_name("outputs")


def test_two_runs_of_pytest_give_the_same_few_lines(root, write):
    test = "def test_a():\n    unrelated = 1\n    assert object() == 2\ndef test_b(): pass\n"
    write({"test_a.py": test})
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    for colour in ("yes", "no"):
        argv = [sys.executable, "-m", "pytest", f"--color={colour}"]
        output = subprocess.run(argv, cwd=root, env=env, capture_output=True, text=True).stdout
        assert summarize_failure(output, 500).split("\n") == [
            "__ test_a",
            "> assert object() == 2",
            "E assert <object object at 0x…> == 2",
            "E +  where <object object at 0x…> = object()",
            "test_a.py:3: AssertionError",
            "== 1 failed, 1 passed",
        ]


@pytest.mark.parametrize(
    ("tool", "kept", "dropped"),
    [
        ("unittest", ['calc.py", line 5', "AssertionError: -1 != 3"], ["decoder.py", "Ran 2"]),
        ("node-tap", ["not ok 1 - adds", "2 !== 3", "a.test.js:2:45"], ["duration", "node:"]),
        ("node-spec", ["✖ adds\n", "2 !== 3", "a.test.js:2:45"], ["ms)", "node:", "✔"]),
        ("jest", ["● adds", "Expected: 3", "Received: 2"], ["Time:", "\x1b", "✓"]),
        ("go", ["got 1, want 2", "index out of range", "a.go:2"], ["0x", "testing.go", "0.00"]),
        ("cargo", ["src/lib.rs:2:8", "left: 2", "right: 3"], ["Compiling", "/rustc/", " in 0."]),
        ("gcc", ["a.c:2:16: error", "return x;"], ["reported only once"]),
    ],
)
def test_each_tools_cause_stays_and_its_noise_goes(tool, kept, dropped):
    output = (SAMPLES / f"{tool}.txt").read_text()
    short = summarize_failure(output, 500)
    assert [part for part in kept if part not in short] == []
    assert [part for part in dropped if part in short or part not in output] == []


def test_an_error_is_found_in_the_middle_of_a_long_log():
    chatter = [f"building part {n}" for n in range(2000)]
    short = summarize_failure(
        "\n".join([*chatter[:900], "a.c:3: error: no such thing", *chatter[900:]]), 60
    )
    assert "a.c:3: error: no such thing" in short
    assert short.endswith("building part 1999")


def test_a_recursion_is_shown_once():
    frames = '  File "a.py", line 2, in f\n    g()\n  File "a.py", line 4, in g\n    f()\n' * 400
    assert len(summarize_failure(f"{frames}RecursionError", 5000).split("\n")) <= 6


LINES = st.sampled_from(["E  assert é", "a.py:1: in f", "__ t", "FAIL"]) | st.text(max_size=60)


@pytest.mark.slow
@given(st.lists(LINES, max_size=40), st.integers(1, 80))
def test_any_output_fits_the_budget(lines, tokens):
    assert estimate_tokens(summarize_failure("\n".join(lines), tokens)) <= tokens
