import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from rattler import Version, VersionSpec

from prefect_gitea.workspace.detection.projects import detect
from prefect_gitea.workspace.detection.versions import conda_range
from prefect_gitea.workspace.tree import Tree

PACKAGE = '\ufeff[project]\r\nname = "a"\r\n[build-system]\r\n'
EXTRAS = "[project.optional-dependencies]\ndocs = []\ndev = []\ntests = []\n"
GROUPS = "[dependency-groups]\ndev = []\nlint = []\n"
NODE = {"package.json": "{}"}


class Files(Tree):
    def __init__(self, files):
        self.paths, self._texts = frozenset(files), {}
        for path, text in files.items():
            self._texts[path] = text.removeprefix("\ufeff").replace("\r\n", "\n")


def detected(files, notify=pytest.fail):
    return detect(Files(files), notify)


def package(scripts=None, **more):
    return json.dumps({"scripts": scripts or {}, **more})


@pytest.mark.parametrize(
    ("files", "ending"),
    [
        ({"pyproject.toml": PACKAGE + EXTRAS}, "pip install -q -e '.[tests]'"),
        ({"pyproject.toml": PACKAGE + GROUPS}, "pip install -q -e . --group dev"),
        ({"pyproject.toml": PACKAGE + EXTRAS, "uv.lock": ""}, "uv sync -q --extra tests"),
        ({"pyproject.toml": "[project]\n" + GROUPS}, "-r pyproject.toml --group dev"),
        ({"pyproject.toml": "[tool.poetry]\n"}, "poetry install --no-root"),
        ({"pyproject.toml": "[tool.other]\n", "test_a.py": ""}, "pip install -q pytest"),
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
def test_the_set_up_follows_the_manifests(files, ending):
    assert detected(files).setup.endswith(ending)


@pytest.mark.parametrize(
    ("files", "version"),
    [
        (NODE | {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8 "),
        ({"package.json": '{"packageManager": "pnpm@9.1.0+sha512.ab; ls"}'}, "pnpm@9.1.0 &&"),
    ],
)
def test_a_package_manager_is_installed_in_the_projects_version(files, version):
    assert version in detected(files).setup


def test_without_a_manifest_there_is_no_set_up():
    assert detected({"a.py": "", "test_a.py": "", "examples/package.json": ""}).setup is None


TESTED = {"requirements.txt": "", "tests/test_a.py": ""}
DJANGO = {"requirements.txt": "django", "manage.py": "import django", "shop/tests.py": ""}
NPM = {"package.json": package({"test": "node --test"})}
PYTEST = "python3 -m pytest -q"


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({"tests/test_a.py": ""}, [PYTEST]),
        ({"examples/test_a.py": "", "a.py": ""}, []),
        (DJANGO, ["python3 manage.py test"]),
        (
            DJANGO | {"Makefile": "PY := python\r\ntest:\r\n\t$(PY) manage.py test\r\n"},
            ["make test"],
        ),
        (DJANGO | {"pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = a"}, [PYTEST]),
        (
            DJANGO | {"shop/migrations/0001_initial.py": ""},
            ["python3 manage.py makemigrations --check --dry-run", "python3 manage.py test"],
        ),
        (TESTED | {"Makefile": "up:\n\tdocker compose up\ntest: up\n\tpytest"}, [PYTEST]),
        (TESTED | {"Makefile": "test:\n\t$(MAKE) a\n\tpytest\na:\n\tpip install ."}, [PYTEST]),
        (TESTED | NPM | {"Makefile": "test:\n\tnpm test"}, [PYTEST, "npm test"]),
        (
            TESTED | {"tox.ini": "[testenv]\ncommands = pytest -x {posargs:tests}"},
            ["pytest -x tests"],
        ),
        (TESTED | {"tox.ini": "[testenv]\ncommands = pytest {envtmpdir}"}, [PYTEST]),
        (
            TESTED | {"pyproject.toml": "[tool.ruff.format]\n[tool.mypy]\nfiles = ['a']"},
            ["ruff check .", "ruff format --check .", "mypy", PYTEST],
        ),
        (
            TESTED | {"ruff.toml": "", "mypy.ini": "", "Makefile": "lint:\n\truff check a"},
            ["make lint", "mypy .", PYTEST],
        ),
        (
            TESTED | {"ruff.toml": "", "Makefile": "lint:\n\truff check --fix"},
            ["ruff check .", PYTEST],
        ),
        (NPM | {"pnpm-lock.yaml": ""}, ["pnpm test"]),
        (NPM | {"bun.lock": ""}, ["bun run test"]),
        (
            {"package.json": package({"test": "jest --watch", "test:ci": "jest", "lint": "a"})},
            ["npm run lint", "npm run test:ci"],
        ),
        (
            {"package.json": package(devDependencies={"typescript": "5"}), "tsconfig.json": "{}"},
            ["npx --no-install tsc --noEmit"],
        ),
        ({"package.json": package({"test": "echo Error: no test specified"})}, []),
        ({"go.mod": "", "a/a_test.go": ""}, ["go test ./..."]),
        ({"Cargo.toml": "", "src/lib.rs": "#[test]\nfn a() {}"}, ["cargo test"]),
        ({"go.mod": "", "a.go": "", "Cargo.toml": "", "src/lib.rs": ""}, []),
        ({"Makefile": "all:\r\ntest: all\r\n\t./run\r\n"}, ["make test"]),
        ({"Makefile": "test := 1\ncheck:\n"}, ["make check"]),
        ({"a.py": "", "pyproject.toml": "[tool.pytest]", "Makefile": ".PHONY: test"}, []),
    ],
)
def test_the_checks_are_the_projects_own_commands_and_its_configured_linters(files, commands):
    assert [check.command for check in detected(files).checks] == commands


def test_each_manifests_folder_is_set_up_and_checked():
    files = {f"back end/{path}": text for path, text in TESTED.items()}
    files |= {"web/package.json": NPM["package.json"], "docs/package.json": NPM["package.json"]}
    recipe = detected(files | {"test_root.py": ""})
    assert [(check.folder, check.command) for check in recipe.checks] == [
        (".", f"{PYTEST} '--ignore=back end'"),
        ("back end", f".venv/bin/{PYTEST}"),
        ("web", "npm test"),
    ]
    assert recipe.setup.startswith("(cd './back end' && ") and "(cd ./web && npm" in recipe.setup


def test_a_workspace_is_installed_once_and_a_member_is_checked_for_what_it_depends_on():
    test = {"test": "vitest"}
    recipe = detected(
        {
            "package.json": package({"test": "pnpm -r test"}),
            "pnpm-workspace.yaml": "packages:\n  - './packages/*'\n  - '!packages/old'",
            "packages/app/package.json": package(test, name="app", dependencies={"lib": "*"}),
            "packages/lib/package.json": package(test, name="lib", dependencies={"core": "*"}),
            "packages/core/package.json": package({"test": "playwright test"}, name="core"),
        }
    )
    assert recipe.setup.count("pnpm install") == 1
    assert {check.folder: (check.paths, check.left_to_ci) for check in recipe.checks} == {
        "packages/app": ((), None),
        "packages/lib": (("**", "!packages/app/**"), None),
        "packages/core": (("**", "!packages/app/**", "!packages/lib/**"), "it needs a browser"),
    }


def test_a_linter_is_installed_in_the_projects_version():
    lists = "[dependency-groups]\ntest = []\nstatic = ['Ruff==0.5']\n[tool.ruff]\n[tool.black]"
    hooks = "repos:\n- repo: https://example.com/psf/black\n  rev: 24.1.0"
    files = {"pyproject.toml": lists, "uv.lock": "", "a.py": "", ".pre-commit-config.yaml": hooks}
    setup = detected(files).setup
    assert "uv sync -q --group test --group static" in setup and "black==24.1.0" in setup


@pytest.mark.parametrize(
    ("files", "tools"),
    [
        ({".python-version": "# ours\r\n3.12\r\n3.11\r\n"}, ["python=3.12"]),
        ({".python-version": "pypy3.10", ".nvmrc": "lts/Jod"}, ["nodejs=22"]),
        (
            {"runtime.txt": "python-3.12.4", ".ruby-version": "ruby-3.3"},
            ["python=3.12.4", "ruby=3.3"],
        ),
        (
            {".tool-versions": "golang 1.22\njava temurin-21.0.2+13\nterraform 1.5"},
            ["go=1.22", "openjdk=21"],
        ),
        ({"mise.toml": "[tools]\nnode = {version = '20'}\npython = 'latest'"}, ["nodejs=20"]),
        ({"pyproject.toml": "[project]\nrequires-python = '>= 3.12, <4'"}, ["python>=3.12,<4"]),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '~3.9'"}, ["python>=3.9,<3.10"]),
        ({"package.json": package(engines={"node": "18.x || >20"})}, ["nodejs>=18,<19|>=21"]),
        ({"package.json": package(engines={"node": "18 - 20"})}, ["nodejs>=18,<21"]),
        ({"package.json": package(engines={"node": "*"})}, ["nodejs"]),
        ({"package.json": package(engines={"node": ">=18"}), ".nvmrc": "v22.1"}, ["nodejs=22.1"]),
        ({"api/go.mod": "module a\n\ngo 1.23.0\n"}, ["go>=1.23.0"]),
        ({"Cargo.toml": "", "rust-toolchain.toml": "[toolchain]\nchannel = 'stable'"}, ["rust"]),
        ({"pom.xml": "<java.version>17</java.version>"}, ["openjdk>=17"]),
        ({"Gemfile": "ruby '~> 3.2.0'"}, ["ruby>=3.2.0,<3.3"]),
        ({"requirements.txt": "", "Dockerfile": "FROM python:3.13-slim AS a"}, ["python>=3.13"]),
    ],
)
def test_a_toolchains_version_comes_from_a_version_file_or_else_a_manifest(files, tools):
    assert list(detected(files).tools) == tools


BOUNDS = st.builds(
    "{}3.{}".format, st.sampled_from([">=", ">", "<", "<=", "~="]), st.integers(8, 14)
)
SERIES = st.builds("{}3.{}.*".format, st.sampled_from(["==", "!="]), st.integers(8, 14))


@given(st.lists(BOUNDS | SERIES, min_size=1, max_size=3).map(", ".join), st.integers(7, 15))
def test_a_range_of_pythons_admits_what_pip_admits(written, minor):
    version = f"3.{minor}.2"
    admitted = VersionSpec(conda_range(written)).matches(Version(version))
    assert admitted == (version in SpecifierSet(written))


@pytest.mark.parametrize(
    ("path", "text", "line"),
    [
        ("pyproject.toml", "[project]\nname = 'a'\nversion = \n", 3),
        ("api/pyproject.toml", "[project]\ndependencies = [\n", 2),
        ("web/package.json", '{\r\n"name": "a",\r\n}', 3),
        ("pnpm-workspace.yaml", "packages:\n  - a\n b: [", 3),
        ("tox.ini", "[testenv]\ncommands = a\noops\n", 3),
    ],
)
def test_a_manifest_that_cannot_be_read_is_named_once_with_its_line(path, text, line):
    recipe = detected(TESTED | NPM | {path: text}, (notes := []).append)
    [note] = notes
    assert note.startswith(f"{path}:{line}: ")
    assert any(check.command.endswith("npm test") for check in recipe.checks)


KEYS = st.sampled_from(["scripts", "test", "workspaces", "packages", "engines", "node", "name"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text("a*[{!/.^1 ", max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(VALUES)
def test_a_manifest_of_any_shape_leaves_the_rest_detected(value):
    files = {"package.json": json.dumps(value), "a/package.json": json.dumps(value)}
    assert detected(TESTED | files).checks[0].command == PYTEST


def test_projects_past_the_limit_are_named_as_left_to_ci():
    *run, last = detected({f"p{n:03}/package.json": NPM["package.json"] for n in range(102)}).checks
    assert len(run) == 100 and last.name == "p100: this and later projects" and last.left_to_ci
