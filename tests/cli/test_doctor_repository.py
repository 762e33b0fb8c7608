import pytest

from prefect_gitea.cli.doctor import try_repository
from prefect_gitea.errors import UsageError
from prefect_gitea.settings import Settings

pytestmark = pytest.mark.slow


def test_the_commands_that_worked_are_printed_and_a_failure_is_shown(gitea_env, make_repo, home):
    files = {"package.json": '{"scripts": {"test": "echo ran; test -f README.md"}}'}
    said = try_repository(Settings.load({"repo": make_repo(files | {"README.md": "Hello"})}))
    assert said.startswith("the check passes on main.") and '\nsetup = "npm install' in said
    assert said.endswith('verify = "npm test"')

    with pytest.raises(UsageError, match=r"^`npm test` fails: it ends with status 1: ran.\n`gitea"):
        try_repository(Settings.load({"repo": make_repo(files)}))
    with pytest.raises(UsageError, match=r"^no test command was found"):
        try_repository(Settings.load({"repo": make_repo()}))
    assert not list((home / "runs").iterdir())
