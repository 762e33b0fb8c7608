"""The checks of a run, with real git and a real pytest, and with no flow around them."""

import json
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import UsageError
from prefect_gitea.frontend import Frontend
from prefect_gitea.runs.checks import (
    baseline_failure,
    describe_check,
    run_baseline,
    verify,
)
from prefect_gitea.runs.entries import NodeEnded, PlanMade
from prefect_gitea.runs.identity import identify
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.opening import open_run
from prefect_gitea.settings import Options, Settings
from prefect_gitea.verify.failure import CheckError
from prefect_gitea.workspace.recipe import CheckSpec
from tests.support.runs import checkout, command, plan

pytestmark = pytest.mark.commands

PYTEST = "python3 -m pytest -q"
COUNTER = """import pathlib
def count(name):
    file = pathlib.Path.home() / name
    file.write_text(text := (file.read_text() if file.exists() else "") + "x")
    return len(text)
"""
SHOP = {
    "counter.py": COUNTER,
    "tax.py": "RATE = 1\n",
    "test_tax.py": "import tax\ndef test_rate(): assert tax.RATE == 1\n",
}
OLD = {"test_old.py": "def test_a(): assert 0\ndef test_b(): assert 0\n"}
SLOW = {"test_slow.py": "import time, counter\ndef test_z(): counter.count('z'); time.sleep(99)\n"}


def no_model(name):
    raise UsageError("No model.")


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Opens a run in a new checkout, with `checks` as if its workflows had them."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("GITEA_AGENT_PASS_ENV", "PYTEST_DISABLE_PLUGIN_AUTOLOAD")

    def opened(files, verify=None, planned=None, checks=None, **options):
        services = Services(
            Settings.current().overlaid(Options(**options)), Frontend(), None, no_model
        )
        job = Job("Change it", directory=checkout(tmp_path, files), verify=verify)
        journal = Journal([], lambda number, text: None, "run")
        run = stack.enter_context(open_run(services, job, identify(services, job)[1], journal))
        if checks:
            config = run.workspace.config
            recipe = config.recipe.model_copy(update={"checks": checks})
            run.workspace.config = config.model_copy(update={"recipe": recipe})
        run_baseline(run)
        journal.append(PlanMade(plan=plan(verify=planned)))
        return run

    with ExitStack() as stack:
        yield opened


def change(run, files):
    """Write files as a node does, and verify."""
    attempts = run.workspace.attempts
    with attempts.open(None) as attempt:
        for path, text in files.items():
            (run.workspace.root / path).parent.mkdir(exist_ok=True)
            (run.workspace.root / path).write_text(text)
        attempts.collect(attempt)
        ended = NodeEnded(key="n", id="n", completed=True, attempts=1, patch=attempt.patch)
        attempts.keep(attempt, lambda: run.journal.append(ended))
    return verify(run)


def refusal(run, files):
    with pytest.raises(CheckError) as raised:
        change(run, files)
    return raised.value.failure


def counted(run, name):
    return len(run.workspace.shell.run(f"cat ~/{name}").output)


def test_new_failures_stop_the_change_and_old_ones_are_only_named(start):
    run = start(SHOP | OLD | {"test_broken.py": "import missing\n"})
    assert "must not get worse with" in describe_check(run) and baseline_failure(run) is None

    failure = refusal(run, {"tax.py": "RATE = 2\n"})
    assert "1 test(s) that did not fail before: `test_tax.py::test_rate`" in failure.what
    assert "assert 2 == 1" in failure.output and "test_old" not in str(failure)

    verdict = change(run, {"tax.py": "RATE = 1.0\n"})
    assert not verdict.verified and "`test_old.py::test_b`" in verdict.summary()


def test_a_given_check_must_pass_whatever_failed_before(start):
    assert "test_a" in refusal(start(SHOP | OLD, verify=PYTEST), {"note": ""}).output


def test_the_plans_check_adds_to_the_projects_whatever_runs_the_tests(start):
    files = {"Makefile": "test:\n\tpython3 -m pytest -q check.py\n", "tax.py": "RATE = 1\n"}
    run = start(files | {"check.py": SHOP["test_tax.py"] + OLD["test_old.py"]}, planned="true")
    assert "before: `check.py::test_rate`" in refusal(run, {"tax.py": "RATE = 2\n"}).what


def test_a_flake_before_the_change_excuses_no_break(start):
    flaky = "import counter, tax\ndef test_f(): assert counter.count('f') != 2 and tax.RATE\n"
    run = start({"counter.py": COUNTER, "tax.py": "RATE = 1\n", "test_f.py": flaky})
    assert "test_f.py::test_f" in refusal(run, {"tax.py": "RATE = 0\n"}).what


def test_a_flake_after_the_change_is_named_and_proves_no_empty_test(start):
    flaky = "import counter\ndef test_f(): assert counter.count('f') not in (1, 5)\n"
    run = start(SHOP | {"test_f.py": flaky})
    verdict = change(run, {"tax.py": "RATE = 1.0\n", "test_f.py": f"{flaky}def test_new(): pass\n"})
    assert verdict.verified and not verdict.reproduced and counted(run, "f") == 5
    assert verdict.flaky == ("test_f.py::test_f",)


def test_a_script_that_fails_without_the_fix_is_proof_too(start):
    run = start({"code": "old", "test_code.sh": "true"}, verify="sh test_code.sh")
    assert change(run, {"code": "new", "test_code.sh": "grep new code"}).reproduced


def test_a_test_that_fails_only_after_another_is_no_flake(start):
    pollute = {"test_a.py": "import tax\ndef test_a(): tax.RATE = 2\n"}
    assert "test_rate" in refusal(start(SHOP), pollute).what


def test_a_new_test_is_proved_without_another_run_of_the_whole_suite(start):
    run = start(SHOP | {"test_other.py": "import counter\ndef test_o(): counter.count('o')\n"})
    test = f"{SHOP['test_tax.py']}def test_zero(): assert tax.ZERO == 0\n"
    verdict = change(run, {"tax.py": "RATE = 1\nZERO = 0\n", "test_tax.py": test})
    assert verdict.verified and verdict.reproduced and counted(run, "o") == 1
    assert verdict.test_changes() == "Adds tests: `test_tax.py::test_zero`"


def test_tests_that_stop_running_do_not_pass_silently(start):
    run = start(SHOP | {"test_other.py": "def test_o(): pass\n"})
    assert "now runs none" in refusal(run, {"tax.py": "import os; os._exit(0)\n"}).what
    skip = "import pytest; pytest.skip(allow_module_level=True)\n"
    verdict = change(run, {"tax.py": skip})
    assert not verdict.verified and "no longer run:** `test_tax.py::test_rate`" in verdict.summary()


def test_a_skip_is_seen_in_the_source_where_the_runner_only_counts(start):
    run = start(SHOP, verify=f"{PYTEST} && true")
    skipped = SHOP["test_tax.py"].replace("def", "import pytest\n@pytest.mark.skip\ndef")
    verdict = change(
        run, {"tax.py": "RATE = 2\n", "test_tax.py": f"{skipped}def test_new(): pass\n"}
    )
    assert not verdict.verified and verdict.lost_by_run.tests == ("test_tax.py::test_rate",)


@pytest.mark.parametrize(
    ("chosen", "counts"),
    [
        ("true", False),
        ("grep other code | tail", False),
        ("sh test_code.sh", False),
        ("grep new code && printf 'TAP version 13\\nnot ok 1 - a b\\n' | tail", False),
        ("grep new code", True),
    ],
)
def test_the_models_check_counts_only_if_it_fails_without_the_change(start, chosen, counts):
    run = start({"code": "old"}, planned=chosen)
    verdict = change(run, {"code": "new", "test_code.sh": "true"})
    assert verdict.verified == counts != ("does not count" in verdict.summary())


def test_where_no_test_can_be_loaded_it_says_that_none_ran(start):
    said = change(start({"test_a.py": "import missing\n"}), {"note": ""}).summary()
    assert "No test ran" in said and "`test_a.py`" in said and "newly" not in said


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
@pytest.mark.parametrize("reporter", ["tap", "spec"])
def test_tests_that_share_a_title_are_told_apart_by_file(start, reporter):
    test = "require('node:test')('works', () => require('assert')(require('./on.json').{}))"
    script = f"node --test --test-reporter={reporter}"
    files = {f"{name}.test.js": test.format(name) for name in "ab"}
    files |= {"package.json": json.dumps({"scripts": {"test": script}}), "on.json": '{"b": 1}'}
    run = start(files)
    for on in ("{}", '{"a": 1}'):
        assert "before: `b.test.js::works`" in refusal(run, {"on.json": on}).what
    hidden = json.dumps({"scripts": {"test": f"{script} || true"}})
    assert "`b.test.js::works`" in refusal(run, {"package.json": hidden}).what


@pytest.mark.slow
def test_a_slow_suite_is_not_waited_for_again_and_the_nearest_tests_judge(start):
    run = start(SHOP | SLOW, timeout=16)
    assert "test_tax.py::test_rate" in refusal(run, {"tax.py": "RATE = 2\n"}).what

    verdict = change(run, {"tax.py": "RATE = 1.0\n"})
    assert verdict.verified and counted(run, "z") == 2
    assert "limit of 16 s" in verdict.summary() and "ran: `test_tax.py`." in verdict.summary()


def test_a_given_check_that_hung_passes_once_the_hang_is_mended(start):
    run = start({"wait": "99"}, verify="sleep $(cat wait)", timeout=3)
    assert "outlasts the time limit of 3 s" in refusal(run, {"wait": "98"}).what
    assert change(run, {"wait": "0"}).verified


def test_a_change_that_makes_a_quick_check_hang_is_refused(start):
    run = start({"wait": "0", "Makefile": "test:\n\tsleep `cat wait`\n"}, timeout=3)
    assert "of 3 s (`--timeout`), and did not before" in refusal(run, {"wait": "99"}).what


def test_the_check_sees_the_users_ignored_files_and_not_the_models(start):
    files = {".gitignore": "build/\n", "build/mine": "keep"}
    run = start(files, verify="test -f build/mine && cat build/made")
    run.workspace.check("echo model > build/made")
    assert "did to `build/made` is not committed" in refusal(run, {"note": ""}).what
    assert not (run.workspace.root / "build/made").exists()

    assert change(run, {".gitignore": "build/mine\n", "build/made": "model\n"}).verified
    assert "build/made" in [each.path for each in run.journal.patches()[-1]]


def finish(run, node):
    """Run a command node, as the only one of a plan."""
    run.journal.append(planned := PlanMade(plan=plan(node)))
    run.workspace.check(node["command"])
    done = {"id": "c", "completed": True, "attempts": 1, "command": node["command"]}
    run.journal.append(NodeEnded(key=planned.key(planned.plan.nodes[0]), **done))


def test_an_ignored_file_that_is_written_on_purpose_is_named(start):
    run = start({".gitignore": "*.json\n", "old.json": ""}, verify="true")
    finish(run, command("c", "touch new.json", files=["new.json"]))
    assert "Git ignores `new.json`" in refusal(run, {}).what
    finish(run, command("c", "rm new.json; sleep 0.1; echo 1 > old.json", files=["old.json"]))
    assert not (verdict := change(run, {})).verified and "`old.json`" in verdict.summary()


@pytest.mark.parametrize("files", [None, ["vendor/"]])
def test_what_a_replay_command_installs_is_there_for_the_check(start, files):
    run = start({".gitignore": "vendor/\n"}, verify="test -f vendor/lib")
    finish(run, command("c", "mkdir -p vendor; touch vendor/lib", replay=True, files=files))
    assert change(run, {"note": ""}).verified


def spec(name, command=None, **more):
    return CheckSpec(name=name, command=command or name, **more)


def statuses(run):
    return [(check.name, check.status) for check in run.services.draft.checks]


RUFF = "ruff check --no-cache --select F ."


def test_quick_checks_run_first_and_every_failure_goes_back(start):
    checks = (
        spec("unit", f"echo u >> ~/order; {PYTEST}"),
        spec("lint", f"echo l >> ~/order; {RUFF}"),
        spec("e2e", left_to_ci="needs a container"),
    )
    run = start(SHOP, checks=checks)
    assert RUFF in describe_check(run) and "e2e" not in describe_check(run)

    verdict = change(run, {"tax.py": "RATE = 1.0\n"})
    assert verdict.summary() == "Verified: `lint`, `unit` pass. 1 check is left to CI."
    assert run.workspace.shell.run("cat ~/order").output == "l\nu\n"  # and neither on the base
    assert verdict.table()[-1] == ("`e2e`", "`e2e`", "left to CI: needs a container")

    failure = refusal(run, {"tax.py": "import os\nRATE = 2\n"})
    assert "`os` imported but unused" in failure.output and "assert 2 == 1" in failure.output
    assert statuses(run) == [("lint", "failed"), ("unit", "failed"), ("e2e", "left to CI")]


def test_an_old_finding_is_known_on_another_line_and_a_new_one_goes_back(start):
    run = start(SHOP | {"old.py": "import os\n"}, checks=(spec("lint", RUFF), spec(PYTEST)))

    verdict = change(run, {"old.py": "# moved down\nimport os\n"})
    assert not verdict.verified and statuses(run) == [("lint", "failed before"), (PYTEST, "passed")]
    assert "1 old finding(s)" in verdict.summary()

    failure = refusal(run, {"old.py": "import sys\nimport os\n"})
    assert "old.py:1: F401" in failure.output and "`os`" not in failure.output


def test_a_check_runs_in_its_folder_and_only_for_a_change_to_its_paths(start):
    files = {f"api/{path}": text for path, text in (SHOP | OLD).items()}
    api = spec("api", PYTEST, folder="api", paths=("api/**", "!**.md"))
    web = spec("web", "test \"$MODE\" = '$(a) b'", env={"MODE": "$(a) b"}, paths=("web/**",))
    run = start(files, checks=(api, web))

    assert change(run, {"web/a.js": "", "api/README.md": ""}).verified
    assert statuses(run) == [("web", "passed")]
    assert "before: `test_tax.py::test_rate`" in refusal(run, {"api/tax.py": "RATE = 2\n"}).what


@pytest.mark.parametrize("fixer", ["ruff format -n .", "ruff format -n . && test -f tax.py"])
def test_a_check_that_rewrites_the_change_has_not_judged_it(start, fixer):
    run = start({"tax.py": "RATE = 1\n", "ugly.py": "a=1\n"}, checks=(spec(fixer),))
    assert "rewrites `tax.py`, so" in refusal(run, {"tax.py": "RATE=2\n"}).what
    assert (run.workspace.root / "tax.py").read_text() == "RATE=2\n"
    assert change(run, {"tax.py": "RATE = 2\n"}).verified


def test_a_test_that_the_code_makes_skip_is_found_without_the_whole_base(start):
    optional = "import pytest, tax\n@pytest.mark.skipif(tax.RATE > 1, reason='')\ndef test_s(): 1\n"
    other = "import counter\ndef test_o(): counter.count('o')\n"
    run = start(
        {"counter.py": COUNTER, "tax.py": "RATE = 1\n", "test_s.py": optional, "test_o.py": other}
    )
    verdict = change(run, {"tax.py": "RATE = 2\n"})
    assert verdict.lost.tests == ("test_s.py::test_s",) and counted(run, "o") == 1


def test_a_test_that_the_configuration_leaves_out_is_lost(start):
    run = start(SHOP | {"test_other.py": "def test_o(): pass\n"})
    verdict = change(run, {"tax.py": "RATE = 2\n", "pytest.ini": "[pytest]\naddopts = -k test_o\n"})
    assert not verdict.verified and verdict.lost.tests == ("test_tax.py::test_rate",)


def test_the_base_is_checked_with_its_own_dependencies(start):
    files = {".gitea/agent.toml": 'setup = "cp deps.lock ~/installed"\n', "deps.lock": "1\n"}
    run = start(files, checks=(spec("grep 1 ~/installed"),))
    assert "failed with exit status 1" in refusal(run, {"deps.lock": "2\n"}).what
    assert run.workspace.shell.run("cat ~/installed").output == "2\n"


def test_a_check_whose_program_is_missing_on_the_base_too_is_left_to_ci(start):
    run = start({"mine.sh": "true"}, checks=(spec("no-such-linter ."), spec("sh mine.sh")))
    assert "mine.sh" in describe_check(run) and "no-such-linter" not in describe_check(run)
    verdict = change(run, {"note": ""})
    assert verdict.verified and "no-such-linter is not installed" in verdict.rows[0].note
    assert "status 127" in refusal(run, {"mine.sh": "no-such-program"}).what


def test_a_check_that_needs_a_network_is_left_to_ci_unless_it_finds_something_first(start):
    primer = f"{RUFF} && echo 'fatal: Could not resolve host: example.invalid' && exit 128"
    run = start({"a.py": ""}, checks=(spec("primer", primer), spec("true")))
    verdict = change(run, {"a.py": "A = 1\n"})
    assert verdict.verified and verdict.table()[2][2] == "left to CI: it needs a network"
    assert "new findings" in refusal(run, {"a.py": "import os\n"}).what


@pytest.mark.parametrize(
    ("files", "other", "verified"),
    [
        (SHOP, spec("no-such-runner test"), False),
        (SHOP, spec(PYTEST, paths=("web/**",)), False),
        (SHOP, spec("test -e test_tax.py"), False),
        (SHOP | {"run-tests.sh": "true"}, spec("sh run-tests.sh"), True),
        ({"tax.py": ""}, spec("true"), True),
    ],
)
def test_a_linter_alone_verifies_no_change_whose_tests_are_left(start, files, other, verified):
    left = spec("unit", left_to_ci="it needs a container")
    verdict = change(start(files, checks=(spec(RUFF), other, left)), {"tax.py": "RATE = 2\n"})
    assert verdict.passes
    assert verdict.verified is verified
    assert ("No test ran here. So this change is not verified." in verdict.summary()) != verified


def test_git_shows_a_check_the_change_as_a_commit(start):
    generate = "cat $(git ls-files '*.in') > out && git diff --exit-code"
    clean = 'test -z "$(git status --porcelain)" && git diff --name-only HEAD~ | grep b.in'
    run = start({"a.in": "a\n", "out": "a\n"}, checks=(spec(generate), spec(clean)))
    assert refusal(run, {"b.in": "b\n"}).commands == (generate,)
    assert change(run, {"out": "a\nb\n"}).verified
    assert run.workspace.shell.run("git status --porcelain").output == " M out\n?? b.in\n"
