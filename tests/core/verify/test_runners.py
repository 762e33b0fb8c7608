import json

import pytest

from prefect_gitea.verify.runners import recognise


@pytest.fixture
def root(tmp_path):
    for folder in ("tests/unit", "src"):
        (tmp_path / folder).mkdir(parents=True)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "file", "part"),
    [
        ("python3 -m pytest -q", "tests/test a.py", "python3 -m pytest 'tests/test a.py' -q"),
        ("A=1 .venv/bin/pytest -x tests/", "tests/t.py", "A=1 .venv/bin/pytest tests/t.py -x"),
        ("uv run pytest --cov src -k 'a b'", "t.py", "uv run pytest t.py --cov src -k 'a b'"),
        ("python -m unittest -v", "tests/t.py", "python -m unittest tests/t.py -v"),
        ("python -m unittest discover -s tests", "tests/t.py", None),
        ("go test -race ./...", "a/b_test.go", "go test ./a -race"),
        ("cargo test", "tests/api.rs", "cargo test --test=api"),
        ("npx vitest run", "a.test.ts", "npx vitest run a.test.ts"),
    ],
)
def test_a_plain_command_is_cut_down_to_a_file_and_keeps_its_options(root, command, file, part):
    assert recognise(command, root).for_files([file]) == part


@pytest.mark.parametrize(
    "command",
    ["make test", "pytest && ruff check", "pytest | tail", "pytest $X", "pytest\nls", "pytest '"],
)
def test_a_command_that_does_more_is_left_as_it_is(root, command):
    assert recognise(command, root) is None


def test_only_the_agents_own_choice_of_command_goes_on_after_a_failure(root):
    runner = recognise("pytest -x", root)
    assert runner.reporting("/r", thorough=False) == "pytest -x --junitxml=/r"
    assert "--maxfail=0" in runner.reporting("/r", thorough=True)
    assert recognise("pytest --junitxml=a", root).reporting("/r", False) == "pytest --junitxml=a"


def test_a_part_stays_within_the_folders_of_the_command(root):
    runner = recognise("pytest tests/unit", root)
    assert runner.runs("tests/unit/test_a.py") and not runner.runs("tests/units/test_a.py")


@pytest.mark.parametrize(
    ("script", "part"),
    [("jest --ci", "npm test -- a.js"), ("tsc && jest", None), ("mocha tests", None)],
)
def test_npm_passes_files_on_to_a_script_that_names_none(root, script, part):
    (root / "package.json").write_text(json.dumps({"scripts": {"test": script}}))
    runner = recognise("npm test", root)
    assert (runner and runner.for_files(["a.js"])) == part
