import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.errors import UsageError
from prefect_gitea.option_types import read_globs
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.config import PATH, RepositoryConfig
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.paths import is_protected, seen_from
from tests.support.runs import checkout

FILES = ("db/1.sql", "go.sum", "uv.lock", "app.py", ".github/workflows/ci.yml", PATH)


def protected(config, paths=FILES):
    return [path for path in paths if is_protected(path, config.protected)]


@pytest.mark.parametrize(
    ("written", "files"),
    [
        ('"db/, *.sum"', ["db/1.sql", "go.sum"]),
        ('"db/ "', ["db/1.sql"]),
        ('"*.{lock,sum}"', ["go.sum", "uv.lock"]),
        ('["{db, *.{lock,sum}}", ""]', ["db/1.sql", "go.sum", "uv.lock"]),
        ('"""\r\n  ./DB\r\n  *.sum\r\n"""', ["db/1.sql", "go.sum"]),
        (r"['db\*.sql']", ["db/1.sql"]),
        ('["/", "!*.py", "!.*"]', ["db/1.sql", "go.sum", "uv.lock"]),
    ],
)
def test_protected_is_understood_as_people_write_it(tmp_path, written, files):
    checkout(tmp_path, {PATH: f"protected = {written}"})
    assert protected(RepositoryConfig.load(tmp_path)) == [*files, PATH]


@pytest.mark.parametrize(
    "written", ['"db/ *.sum"', '"db;go.sum"', '"*.{lock,sum"', '"../db"', "1", f'"{"{a,b}" * 40}"']
)
def test_a_spelling_that_would_protect_nothing_is_refused(tmp_path, written):
    checkout(tmp_path, {PATH: f"protected = {written}"})
    with pytest.raises(UsageError, match="is wrong: protected"):
        RepositoryConfig.load(tmp_path)


@given(st.text("ab/*{}, \n.\\", max_size=12))
def test_globs_that_were_read_once_read_the_same_again(text):
    try:
        globs = read_globs(text)
    except ValueError:
        return
    assert all(glob == glob.strip() and glob for glob in globs)
    assert read_globs(globs) == globs


def test_the_operator_fills_in_commands_and_adds_protection_that_the_file_cannot_lift(tmp_path):
    checkout(tmp_path, {PATH: 'verify = "own"\nprotected = ["*.sum", "!db"]'})
    rules = [
        {"match": "other/*", "setup": "wrong", "protected": "app.py"},
        {"match": "Acme/*", "setup": "first", "verify": "theirs", "protected": "db/"},
        {"match": "*", "setup": "second", "protected": "*.lock"},
    ]
    config = RepositoryConfig.load(tmp_path, None, Settings(repository=rules), "acme/API")
    assert (config.given.setup, config.given.verify) == ("first", ("own",))
    assert protected(config) == ["db/1.sql", "go.sum", "uv.lock", PATH]


def test_a_protection_is_lifted_for_one_run_and_the_file_itself_only_by_name(tmp_path):
    checkout(tmp_path, {"a": ""})
    paths = (".github/workflows/ci.yml", ".github/workflows/release.yml", PATH)

    def left(lifted):
        return protected(RepositoryConfig.load(tmp_path, None, Settings(unprotect=lifted)), paths)

    assert left(paths[0]) == [paths[1], PATH]
    assert left(".github/workflows") == left("*") == [PATH]
    assert left(PATH) == list(paths[:2])


def test_a_folder_below_the_root_keeps_its_protection_and_names_its_check(tmp_path):
    rules = 'verify = "make all"\nprotected = ["api/db/", "*.lock", "app.py"]'
    checkout(tmp_path, {PATH: rules, "api/app.py": ""})
    notes = []
    config = RepositoryConfig.load(tmp_path / "api", notify=notes.append)
    assert protected(config, FILES[:4]) == ["db/1.sql", "uv.lock"]
    assert config.verify is None and "`make all`" in notes[0]


NAMES = st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=3).map("/".join)
GLOBS = st.lists(st.sampled_from(["a", "b", "ab", "*", "**", "a*", "?", "[ab]"]), min_size=1)


@given(NAMES, NAMES, GLOBS.map("/".join))
def test_a_glob_protects_the_same_files_from_any_folder(folder, path, glob):
    assert is_protected(path, seen_from(folder, glob)) == is_protected(f"{folder}/{path}", [glob])


def test_a_checkout_that_another_user_owns_is_refused_with_gits_reason(tmp_path, monkeypatch):
    checkout(tmp_path, {"a": ""})
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    if os.getuid() == 0:
        os.chown(tmp_path, 12345, 12345)
    else:
        monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    with pytest.raises(UsageError, match=r"safe\.directory"):
        Git(tmp_path).top_level()
