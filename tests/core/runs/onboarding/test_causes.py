import pytest

from prefect_gitea.runs.onboarding.causes import cause_of
from prefect_gitea.verify.check import CheckRun
from prefect_gitea.verify.results import Results
from prefect_gitea.workspace.sandbox.shell import Outcome

VERSIONS = ", ".join(f"5.2.{n}" for n in range(400))
TOO_OLD = f"""\
ERROR: Ignored the following versions that require a different python version: 6.0 \
Requires-Python >=3.12; 7.0 Requires-Python >=3.14
ERROR: Could not find a version that satisfies the requirement Django==6.0 \
(from versions: {VERSIONS})
ERROR: No matching distribution found for Django==6.0
"""


def failed(output, **results):
    return CheckRun(Outcome(command="check", exit_code=1, output=output), Results(**results))


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (TOO_OLD, 'it needs Python 3.12. Add "python=3.12" to `tools`'),
        (TOO_OLD.replace("==6.0", "==9"), "no release of Django==9 fits"),
        (
            "ERROR: Package 'a' requires a different Python: 3.11.7 not in '<4,>=3.13'",
            "it needs Python 3.13",
        ),
        ("bash: line 1: pnpm: command not found\n", "pnpm is not installed"),
        ("sh: 1: vitest: not found\n", "vitest is not installed"),
        ("make: uv: No such file or directory\nmake: *** [test] Error 127", "uv is not installed"),
        (
            "a.c:1:10: fatal error: lber.h: No such file or directory",
            "a package is compiled, and the header lber.h",
        ),
        (
            'connection to server at "127.0.0.1", port 5432 failed: Connection refused',
            'it needs a server. Add "postgresql"',
        ),
        (
            "\x1b[31mError: connect ECONNREFUSED 127.0.0.1:6379\x1b[0m",
            'it needs a server. Add "redis"',
        ),
        ("ModuleNotFoundError: No module named 'yaml'", "yaml cannot be imported"),
        ("KeyError: 'SECRET_KEY'", "the variable SECRET_KEY is not set"),
        (
            "npm error Missing script\nnpm error A complete log is in",
            "it ends with status 1: npm error Missing script",
        ),
        ("x" * 100_000, "it ends with status 1: xxx"),
    ],
    ids=lambda text: text[:30],
)
def test_the_cause_of_a_failure_is_one_short_line(output, cause):
    said = cause_of(failed(output))
    assert said.startswith(cause) and "\n" not in said and len(said) < 250


def test_failing_tests_are_counted_with_the_cause_of_the_first():
    tests = {"a.py::one": "KeyError: 'API_URL'", "a.py::two": ""}
    assert cause_of(failed("2 failed", failed=tests, passes=5)) == (
        "2 test(s) fail, such as a.py::one: the variable API_URL is not set. Set it in `verify`"
    )
