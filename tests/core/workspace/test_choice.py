import pytest

from prefect_gitea.errors import UsageError
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.choice import configure
from prefect_gitea.workspace.config import PATH
from tests.support.context import opened
from tests.support.runs import checkout

WORKFLOW = """\
on: pull_request
jobs:
  test:
    runs-on: ubuntu-latest
    services:
      db: {image: "postgres:15", env: {POSTGRES_PASSWORD: word}}
    steps:
      - uses: actions/setup-node@v4
        with: {node-version: 20}
      - run: npm ci
      - run: npm run everything
"""
DETECTED = {"package.json": '{"scripts": {"test": "a"}}', ".nvmrc": "22", ".python-version": "3.12"}
CI = DETECTED | {".gitea/workflows/ci.yml": WORKFLOW}


def chosen(folder, files, verify=None, notify=pytest.fail, **more):
    return configure(checkout(folder, files), "HEAD", Settings(), None, notify, verify, **more)


@pytest.mark.parametrize(
    ("files", "verify", "checks"),
    [
        (DETECTED, None, [("npm test", False)]),
        (CI, None, [("npm run everything", False)]),
        (CI | {PATH: '\ufeffVerify = ["a", "b", ""]\r\n'}, None, [("a", True), ("b", True)]),
        (CI | {PATH: 'verify = ["a", "b"]'}, "mine", [("mine", True)]),
    ],
)
def test_the_user_beats_the_file_the_workflows_and_detection(tmp_path, files, verify, checks):
    recipe = chosen(tmp_path, files, verify).recipe
    assert [(check.command, check.required) for check in recipe.checks] == checks


def test_each_tool_comes_from_the_first_that_names_it(tmp_path):
    assert chosen(tmp_path, CI).recipe.tools == ("nodejs=20", "python=3.12")
    given = {PATH: 'tools = ["Python 3.13", "go>=1.22,<2"]'}
    assert chosen(tmp_path, given).recipe.tools == ("python=3.13", "go>=1.22,<2", "nodejs=20")


def test_a_given_service_keeps_the_workflows_login(tmp_path):
    recipe = chosen(tmp_path, CI | {PATH: 'services = ["postgresql=16", "redis"]'}).recipe
    assert recipe.checks[0].services == recipe.services
    assert [(service.spec, service.password) for service in recipe.services] == [
        ("postgresql=16", "word"),
        ("redis", None),
    ]


@pytest.mark.parametrize(
    "text",
    [
        'tools = ["other::python"]',
        'tools = "https://a/b.conda"',
        "verify = [1]",
        'services = ["mongodb"]',
    ],
)
def test_a_wrong_entry_is_refused_by_its_key(tmp_path, text):
    with pytest.raises(UsageError, match=f"is wrong: {text.split()[0]}"):
        chosen(tmp_path, {PATH: text})


def test_an_unreadable_workflow_is_named_and_detection_takes_over(tmp_path):
    files = DETECTED | {".gitea/workflows/ci.yml": "on: pull_request\njobs: [\n"}
    [check] = chosen(tmp_path, files, notify=(notes := []).append).recipe.checks
    assert check.command == "npm test" and ".gitea/workflows/ci.yml:" in notes[0]


def test_in_a_checkout_the_users_own_installation_and_toolchains_serve(tmp_path):
    config = chosen(tmp_path, DETECTED, in_checkout=True)
    assert (config.setup, config.recipe.tools) == (None, ())
    config = chosen(tmp_path, CI, in_checkout=True)
    assert config.setup and config.recipe.tools and not config.setup_deferred
    (tmp_path / "node_modules").mkdir()
    config = chosen(tmp_path, CI, in_checkout=True)
    assert (config.setup_deferred, config.recipe.tools) == (True, ())


@pytest.mark.commands
def test_the_programs_in_a_checkouts_own_venv_come_first(tmp_path):
    checkout(tmp_path, {".gitignore": ".venv", ".venv/bin/python3": "#!/bin/sh\necho own\n"})
    (tmp_path / ".venv/bin/python3").chmod(0o755)
    with opened(tmp_path) as run:
        assert run.workspace.shell.run("python3").output == "own\n"
