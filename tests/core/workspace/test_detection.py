import pytest

from prefect_gitea.workspace.dependencies import detect_setup
from prefect_gitea.workspace.tree import Tree
from tests.support.runs import checkout

PACKAGE = '\ufeff[project]\r\nname = "a"\r\n[build-system]\r\n'
EXTRAS = "[project.optional-dependencies]\ndocs = []\ndev = []\ntests = []\n"
GROUPS = "[dependency-groups]\ndev = []\nlint = []\n"
NODE = {"package.json": "{}"}


def detected(folder, files):
    return detect_setup(Tree(checkout(folder, files), "HEAD"))


@pytest.mark.parametrize(
    ("files", "ending"),
    [
        ({"pyproject.toml": PACKAGE + EXTRAS}, "pip install -q -e '.[tests]'"),
        ({"pyproject.toml": PACKAGE + GROUPS}, "pip install -q -e . --group dev"),
        ({"pyproject.toml": PACKAGE + EXTRAS, "uv.lock": ""}, "uv sync -q --extra tests"),
        ({"pyproject.toml": "[project]\n" + GROUPS}, "-r pyproject.toml --group dev"),
        ({"pyproject.toml": "[tool.poetry]\n"}, "poetry install --no-root"),
        ({"pyproject.toml": "[tool.ruff]\n", "test_a.py": ""}, "pip install -q pytest"),
        ({"setup.py": "setup(extras_require={'test': []})"}, "-e '.[test]'"),
        ({"requirements/test.txt": "", "requirements-dev.txt": ""}, "-r requirements/test.txt"),
        ({"requirements.txt": "", "docs/requirements.txt": ""}, "-q -r requirements.txt"),
        (NODE, "--no-fund --no-package-lock"),
        (NODE | {"package-lock.json": ""}, "--no-fund"),
        (NODE | {"yarn.lock": "# yarn lockfile v1"}, "yarn@1 && yarn install"),
        (NODE | {"yarn.lock": "__metadata:\r\n  version: 8"}, "@4 && yarn install --no-immutable"),
        ({"go.mod": "", "Cargo.toml": ""}, "go mod download && cargo fetch"),
    ],
)
def test_the_set_up_follows_the_manifests(tmp_path, files, ending):
    assert detected(tmp_path, files).endswith(ending)


@pytest.mark.parametrize(
    ("files", "version"),
    [
        (NODE | {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8 "),
        ({"package.json": '{"packageManager": "pnpm@9.1.0+sha512.ab; ls"}'}, "pnpm@9.1.0 &&"),
    ],
)
def test_a_package_manager_is_installed_in_the_projects_version(tmp_path, files, version):
    assert version in detected(tmp_path, files)


def test_without_a_manifest_there_is_no_set_up(tmp_path):
    assert detected(tmp_path, {"a.py": "", "test_a.py": "", "examples/package.json": ""}) is None
