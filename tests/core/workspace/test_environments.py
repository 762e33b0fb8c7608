"""Detected set-ups and checks, run for real with each package manager."""

import json
import threading
import uuid
from contextlib import contextmanager

import pytest

from prefect_gitea.events import discard
from prefect_gitea.settings import Settings
from prefect_gitea.verify.check import Check
from prefect_gitea.workspace.clone import Clone, Remote
from tests.support.runs import checkout, git

pytestmark = [pytest.mark.commands, pytest.mark.slow]

IMPORTS_SIX = "def test_it():\n    import six\n"
PROJECT = '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.9"\n'
POETRY = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.9"\n'
NODE_TEST = "require('node:test')('it', () => require('ms'))\n"
NODE = {"scripts": {"test": "node --test"}, "dependencies": {"ms": "2"}}
DJANGO = {
    "requirements.txt": "django<5.3\n",
    "Makefile": "test:\n\tpython manage.py test shop\n",
    "manage.py": "import os, django.core.management as m\n"
    "os.environ['DJANGO_SETTINGS_MODULE'] = 'shop'\nm.execute_from_command_line()\n",
    "shop/__init__.py": "SECRET_KEY = 'a'\n",
    "shop/tests.py": "from django.test import SimpleTestCase\n"
    "class A(SimpleTestCase):\n    def test_it(self): pass\n",
}


@pytest.fixture
def set_up(tmp_path, home):
    @contextmanager
    def open_clone(files):
        origin = checkout(tmp_path / "origin", files) if files else tmp_path / "origin"
        settings = Settings.load({"sandbox": "required", "network": False})
        remote = Remote("http://gitea.invalid", 1, "acme/api", str(origin), "main")
        clone = Clone(remote, home / uuid.uuid4().hex, settings, threading.Event(), discard)
        clone.make()
        clone.check_out("work", commit := clone.checkout.tip("main"))
        with clone.open(commit, untouched=True) as workspace:
            workspace.set_up()
            assert not workspace.setup_failure, workspace.setup_failure.output
            yield workspace

    return open_clone


def passing(workspace):
    runs = {spec.name: Check(workspace, spec).once() for spec in workspace.config.recipe.checks}
    for run in runs.values():
        assert run.outcome.ok and run.results.passes == 1, run.outcome.output
    return list(runs)


@pytest.mark.parametrize(
    ("files", "checks"),
    [
        (DJANGO, ["make test"]),
        (
            {
                "backend/requirements.txt": "six\n",
                "backend/test_a.py": IMPORTS_SIX,
                "frontend/package.json": '{"private": true}',
                "frontend/pnpm-workspace.yaml": "packages: ['*']\n",
                "frontend/ui/package.json": json.dumps(NODE),
                "frontend/ui/a.test.js": NODE_TEST,
            },
            ["backend: pytest", "frontend/ui: pnpm test"],
        ),
        (
            {
                "pyproject.toml": f'{PROJECT}[tool.uv.workspace]\nmembers = ["lib"]\n',
                "lib/pyproject.toml": PROJECT.replace('"a"', '"b"') + 'dependencies = ["six"]',
                "lib/test_a.py": IMPORTS_SIX,
            },
            ["lib: pytest"],
        ),
        ({"Pipfile": '[dev-packages]\nsix = "*"\n', "test_a.py": IMPORTS_SIX}, ["pytest"]),
        (
            {
                "pyproject.toml": f'{PROJECT}[tool.pdm.dev-dependencies]\ntest = ["six"]\n',
                "pdm.lock": "",
                "test_a.py": IMPORTS_SIX,
            },
            ["pytest"],
        ),
        (
            {
                "package.json": json.dumps(NODE | {"packageManager": "bun@1"}),
                "a.test.js": NODE_TEST,
            },
            ["bun run test"],
        ),
    ],
    ids=["django", "two languages", "uv workspace", "pipenv", "pdm", "bun"],
)
def test_all_that_the_tests_need_is_installed(set_up, files, checks):
    with set_up(files) as workspace:
        assert passing(workspace) == checks


def test_poetrys_lock_file_follows_a_new_dependency_and_keeps_its_other_versions(set_up):
    with set_up({"pyproject.toml": f'{POETRY}idna = "3.6"\n', "test_a.py": IMPORTS_SIX}) as first:
        lock = (first.root / "poetry.lock").read_text()
    with set_up({"pyproject.toml": f'{POETRY}idna = "^3.6"\n', "poetry.lock": lock}) as workspace:
        (workspace.root / "pyproject.toml").write_text(f'{POETRY}idna = "^3.6"\nsix = "*"\n')
        with workspace.attempts.open(None):
            assert (outcome := workspace.set_up_again()).ok, outcome.output
            lost = set(lock.split("\n")) - set(
                (workspace.root / "poetry.lock").read_text().split("\n")
            )
            assert workspace.shell.run("python -c 'import six'").ok
    assert [line.split()[0] for line in lost] == ["content-hash"]


def test_a_set_up_may_install_hooks_and_they_are_not_kept(set_up):
    prepare = (
        "git config core.hooksPath .husky && echo exit 1 > .git/hooks/pre-commit && git log -1"
    )
    with set_up({"package.json": json.dumps({"scripts": {"prepare": prepare}})}) as workspace:
        assert "hookspath" not in git(workspace.root, "config", "--local", "--list")
        assert not (workspace.root / ".git/hooks/pre-commit").exists()
        assert not workspace.shell.run("git config core.hooksPath .husky").ok


def test_a_dependency_that_needs_a_newer_python_gets_it_also_from_the_cache(set_up):
    test = "import django, sys\ndef test_it():\n    assert sys.version_info >= (3, 12)\n"
    for files in ({"requirements.txt": "Django==6.0\n", "test_a.py": test}, {}):
        with set_up(files) as workspace:
            assert passing(workspace) == ["pytest"]
