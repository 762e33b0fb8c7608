"""What the model puts into a manifest is there for its next command."""

import json

import pytest

from prefect_gitea.workspace.declared import declared_dependencies
from tests.support.model import call
from tests.support.runs import checkout, git
from tests.support.steps import run

DONE = {"title": "Change it"}
INSTALL = "echo >> ~/setups; ! grep unknown requirements.txt && cp requirements.txt deps.lock"
FILES = {"requirements.txt": "one\n", "deps.lock": "one\n"}


def project(folder, more=""):
    return checkout(folder, FILES | {".gitea/agent.toml": f"setup = '{INSTALL}'\n{more}"})


def answers(model):
    return [each["content"] for each in model.requests[-1].messages if each["role"] == "tool"]


@pytest.mark.commands
def test_each_edit_is_installed_once_and_a_failure_is_shown(tmp_path, model):
    look = call("bash", command="cat deps.lock; wc -l < ~/setups")
    model.script(
        call("write", path="requirements.txt", content="unknown\n"),
        look,
        call("bash", command="wc -l < ~/setups; echo two > requirements.txt"),
        look,
        DONE,
    )
    assert run(directory=project(tmp_path), verify="test -f deps.lock").verified

    _, failed, unrepeated, installed = answers(model)
    assert "failed with exit status 1" in failed and "one\n2\n" in failed
    assert unrepeated.startswith("2\n") and "installed first.]\ntwo\n3\n" in installed
    assert git(tmp_path, "show", "HEAD:deps.lock") == "two"


@pytest.mark.commands
def test_the_install_may_not_rewrite_a_protected_lock_file(tmp_path, model):
    write = call("write", path="requirements.txt", content="two\n")
    model.script(write, call("bash", command="cat deps.lock"), DONE)
    result = run(directory=project(tmp_path, "protected = ['*.lock']"), attempts=1, replans=0)

    assert "deps.lock was undone" in answers(model)[1] and "]\none\n" in answers(model)[1]
    assert "rewrite deps.lock" in result.errors[0]


@pytest.mark.slow
@pytest.mark.commands
def test_a_new_dependency_is_installed_over_a_copy_of_the_users_own(tmp_path, model):
    library = {"lib/package.json": '{"name": "lib", "version": "1.0.0"}', "lib/index.js": ""}
    folder = checkout(tmp_path, library | {"package.json": "{}", ".gitignore": "node_modules\n"})
    (folder / "node_modules").mkdir()
    manifest = json.dumps({"dependencies": {"lib": "file:lib"}})
    check = "test -f node_modules/lib/index.js"
    model.script(
        call("write", path="package.json", content='{"version": "2.0.0"}'),
        call("bash", command="true"),
        call("write", path="package.json", content=manifest),
        call("bash", command=check),
        DONE,
    )
    assert run(directory=folder, verify=check).verified

    assert "installed" not in answers(model)[1] and "[exit status 0]" in answers(model)[3]
    assert not list((folder / "node_modules").iterdir())


@pytest.mark.parametrize(
    ("edit", "counts"),
    [
        ('[project]\ndependencies = ["a"]\n[tool.ruff]\nline-length = 9', False),
        ('\ufeff[project]\r\ndependencies = [\r\n  "a",\r\n]', False),
        ('[project]\ndependencies = ["a", "b"]', True),
        ('[project]\ndependencies = ["a"]\n[tool.poetry.group.dev.dependencies]\nb = "*"', True),
        ("[project", True),
    ],
)
def test_only_a_manifests_dependencies_count(edit, counts):
    before = declared_dependencies("pyproject.toml", '[project]\ndependencies = ["a"]')
    assert (declared_dependencies("pyproject.toml", edit) != before) == counts
