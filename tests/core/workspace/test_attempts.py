import os

import pytest

from prefect_gitea.errors import DeniedError
from prefect_gitea.workspace.attempts import Attempts, roll_back_crash
from prefect_gitea.workspace.patch import Limits
from prefect_gitea.workspace.paths import writable
from prefect_gitea.workspace.snapshot import Snapshot
from tests.support.runs import checkout, git

pytestmark = pytest.mark.commands


@pytest.fixture
def root(tmp_path):
    files = {".gitignore": ".env\n", ".gitattributes": "* text=auto\n", "a": "a\r\n", "d/b": "b\n"}
    folder = checkout(tmp_path / "root", files | {".env": "key\n"})
    (folder / "empty").mkdir()
    return folder


@pytest.fixture
def attempts(root, tmp_path):
    return Attempts(Snapshot.take(root, tmp_path / "snapshot"), tmp_path, Limits())


def tree(root):
    inside = (path for path in root.rglob("*") if ".git" not in path.parts)
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in inside}


@pytest.mark.parametrize(
    "damage",
    [
        "echo z > a; chmod +x d/b; echo new > empty/new; mkdir -p x/y",
        "rm a; mkdir a; touch a/inner",
        "rm -r d; touch d",
        "mv d e; ln -sf e a",
        ": > .gitignore",
        "echo hidden >> .gitignore; touch hidden",
    ],
)
def test_an_attempt_that_is_not_kept_leaves_every_byte_as_it_was(root, attempts, damage):
    before = tree(root)
    with attempts.open(None):
        assert os.system(f"cd {root} && {damage}") == 0
    assert tree(root) == before


def test_a_private_file_stays_private_through_a_rollback_and_a_replay(root, attempts):
    (root / "a").chmod(0o600)
    with attempts.open(None) as attempt:
        (root / "a").write_text("changed")
        attempts.collect(attempt)
    assert (root / "a").stat().st_mode & 0o777 == 0o600
    attempt.patch[0].apply(root)
    assert tree(root)[root / "a"] == (0o100600, b"changed")


def test_a_rollback_spares_a_neighbour_and_a_stray_makes_both_suspect(root, attempts):
    with attempts.open(["a"]) as kept:
        (root / "a").write_text("kept")
        with attempts.open(["d/"]) as dropped:
            (root / "d/b").write_text("dropped")
            attempts.collect(dropped)
            assert not dropped.suspect
            (root / "stray").touch()
        attempts.collect(kept)
        assert kept.suspect and [change.path for change in kept.patch] == ["a"]
        attempts.keep(kept, lambda: None)
    assert git(root, "status", "--porcelain") == "M a"


def test_after_a_crash_the_attempts_writes_go(root, attempts, tmp_path):
    never_left = attempts.open(None)
    never_left.__enter__()
    (root / "a").write_text("half")

    roll_back_crash(root, tmp_path)

    assert (root / "a").read_bytes() == b"a\r\n"
    (tmp_path / "attempting").touch()


@pytest.mark.parametrize(
    "path",
    ["../x", "/tmp/x", "out/x", ".git/hooks/x", "d/../.GIT/x", "ci/Job.yml", "d/k.pem", "\0"],
)
def test_no_write_leaves_the_workspace_or_reaches_a_protected_file(root, path):
    (root / "out").symlink_to(root.parent)
    with pytest.raises(DeniedError):
        writable(root, path, ["ci/", "**/*.pem"])
