import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from benchmarks.evaluation.__main__ import main
from benchmarks.evaluation.deepswe import deep_swe_tasks
from benchmarks.evaluation.swebench import Instance, ProjectTask, passed_tests
from benchmarks.evaluation.task import write

pytestmark = pytest.mark.slow

BROKEN = "def double(n):\n    return n * n\n"
MENDED = "def double(n):\n    return n + n\n"
OLD_TESTS = """\
from double import double
def test_two(): assert double(2) == 4
def test_elsewhere(): import a_module_of_another_machine
"""
NEW_TESTS = OLD_TESTS + "def test_three(): assert double(3) == 6\n"


@dataclass(frozen=True)
class OwnPython:
    """A recipe that downloads nothing."""

    def build(self, environment, *_):
        write(environment, {"bin/python": f'#!/bin/sh\nexec "{sys.executable}" "$@"\n'})
        (environment / "bin/python").chmod(0o755)


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    """A project whose later history holds the fix, and its line of the data set."""
    folder = tmp_path_factory.mktemp("upstream")
    git(folder, "init")
    for files in (
        {"double.py": BROKEN, "test_double.py": OLD_TESTS},
        {"double.py": MENDED, "test_double.py": NEW_TESTS},
    ):
        write(folder, files)
        git(folder, "add", ".")
        git(folder, "commit", "--message", "Work")
    git(folder, "tag", "v2")
    return folder, {
        "instance_id": "acme__double-1",
        "repo": "acme/double",
        "version": "1.0",
        "base_commit": git(folder, "rev-parse", "HEAD~").strip(),
        "problem_statement": "Three doubled is not nine.",
        "patch": git(folder, "diff", "HEAD~", "--", "double.py"),
        "test_patch": git(folder, "diff", "HEAD~", "--", "test_double.py"),
        "FAIL_TO_PASS": '["test_double.py::test_three"]',
        "PASS_TO_PASS": '["test_two", "test_elsewhere"]',
    }


@pytest.fixture(scope="module")
def task(upstream, tmp_path_factory):
    folder, line = upstream
    return ProjectTask(Instance(**line), OwnPython(), str(folder), tmp_path_factory.mktemp("cache"))


def test_a_checkout_holds_no_trace_of_the_fix_or_of_where_it_is(task, tmp_path):
    task.create(checkout := tmp_path / "repository")
    everything = subprocess.check_output(
        ["git", "cat-file", "--batch-all-objects", "--batch"], cwd=checkout
    )
    assert BROKEN.encode() in everything
    assert MENDED.encode() not in everything
    assert b"test_three" not in everything
    files = filter(Path.is_file, checkout.rglob("*"))
    assert [path for path in files if task.source.encode() in path.read_bytes()] == []


def test_a_test_that_fails_even_with_the_reference_is_left_out(task):
    assert (task.faults(), task.left_out()) == ([], {"test_elsewhere"})


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        ({"double.py": "from twice import double", "twice.py": MENDED}, (True, True)),
        ({"double.py": "def double(n): return 6"}, (False, True)),
        ({"test_double.py": "def test_two(): pass\ndef test_three(): pass\n"}, (True, False)),
    ],
    ids=["a fix in a new file", "a regression", "rewritten tests"],
)
def test_the_hidden_tests_judge_the_change_in_the_tree(task, tmp_path, files, verdict):
    task.create(checkout := tmp_path / "repository")
    write(checkout, files)
    assert task.judge(checkout, tmp_path) == verdict


VERIFIER = r"""
cd /app && git apply --allow-empty /logs/artifacts/model.patch && mkdir /logs/verifier
grep -q 'n + n' double.py && new=passed
echo '{"results": {"tests": [{"name": "[p2p] old [a b]", "status": "passed"},
    {"name": "[f2p] new", "status": "'$new'"}]}}' > /logs/verifier/ctrf.json
"""


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bwrap on PATH")
def test_a_task_of_deep_swe_is_judged_by_its_own_verifier(upstream, tmp_path):
    folder, line = upstream
    files = {
        "task.toml": '[metadata]\nrepository_url = "https://github.com/encode/httpx.git"\n'
        f'base_commit_hash = "{line["base_commit"]}"',
        "instruction.md": "Double it.\n\nIMPORTANT: Please work on this in a new branch from main.",
        "solution/solution.patch": line["patch"],
        "tests/test.patch": "",
        "tests/config.json": '{"f2p_node_ids": ["new"], "p2p_node_ids": ["old [a b]"]}',
        "tests/test.sh": VERIFIER,
    }
    write(tmp_path / "tasks/double", files)
    [task] = deep_swe_tasks(tmp_path / "tasks", bool, None, tmp_path / "cache")
    task = replace(task, recipe=OwnPython(), source=str(folder))
    assert (task.prompt, task.faults(), task.left_out()) == ("Double it.", [], set())
    task.create(checkout := tmp_path / "repository")
    write(checkout, {"double.py": MENDED})
    assert task.judge(checkout, tmp_path) == (True, True)


def test_a_name_that_several_tests_share_passes_only_if_all_do():
    report = "PASSED a.py::one[x y]\nFAILED a.py::one[x z] - no\nXFAIL a.py::two\nSKIPPED [1] a.py"
    assert passed_tests(report) == {"a.py::two", "two"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "no environment for acme/double 1.0"),
        ({"base_commit": "main"}, "line 2"),
        ({"instance_id": "acme__double-2"}, "No task matches double-1"),
        ({"repo": "sympy/sympy", "version": "1.8"}, "no mirror of sympy/sympy"),
    ],
)
def test_an_instance_that_cannot_run_is_refused_with_the_cause(
    upstream, tmp_path, capsys, change, message
):
    data = tmp_path / "data.jsonl"
    data.write_text(f"\r\n{json.dumps(upstream[1] | change)}\r\n", encoding="utf-8-sig")
    options = ["--swe-bench", str(data), "--mirrors", str(tmp_path), "--only", "double-1"]
    assert main(["check", *options]) == 2
    assert message in capsys.readouterr().err
