import subprocess

import pytest

from prefect_gitea.verify.commands import is_affected, is_quick, typed
from prefect_gitea.workspace.recipe import CheckSpec


@pytest.mark.parametrize(
    ("paths", "changed", "affected"),
    [
        ((), "a", True),
        (("api/**",), "api/.hidden/a.py", True),
        (("api/*",), "api/deep/a.py", False),
        (("**.py",), "a/b/c.py", True),
        (("**/*.{js,ts}",), "a.ts", True),
        (("!docs/**",), "docs/a.md", False),
        (("!docs/**",), "a.py", True),
        (("**", "!**.md", "README.md"), "README.md", True),
        (("**", "!**.md", "README.md"), "docs/a.md", False),
    ],
)
def test_the_last_matching_glob_decides_whether_a_check_starts(paths, changed, affected):
    assert is_affected(CheckSpec(name="", command="", paths=paths), [changed]) == affected


@pytest.mark.parametrize(
    ("command", "quick"),
    [
        ("uv run ruff check src tests", True),
        ("mypy test/ hc", True),
        ("pnpm typecheck", True),
        ("make lint test", False),
        ("npm run lint && npm run test:unit", False),
        ("pytest tests/test_format.py", False),
        ("node --test format.js", False),
        ("./ci.sh", False),
    ],
)
def test_only_a_check_that_runs_no_tests_is_quick(command, quick):
    assert is_quick(CheckSpec(name="", command=command)) == quick


def test_a_typed_check_keeps_its_folder_and_variables_as_text(tmp_path):
    (tmp_path / "-a b").mkdir()
    script = 'false || echo "$A" # why\nbasename -- "$PWD"'
    spec = CheckSpec(name="", command=script, folder="-a b", env={"A": "$(id) 'x'"})
    ran = subprocess.run(["bash", "-c", typed(spec)], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout == "$(id) 'x'\n-a b\n"
