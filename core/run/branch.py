"""What a run changes, and what its whole branch changes against the base."""

import zlib

from prefect_gitea.checks.definitions import SuiteChange, holds_tests, suite_change
from prefect_gitea.run.context import Run
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.patch import Change, Patch, version_of
from prefect_gitea.workspace.snapshot import TEXT_BYTES

SUBMODULE = "160000"
SHA1_DIGITS = 40


def net_change(run: Run) -> Patch:
    """Give the change that this run has made."""
    return run.workspace.net_change(run.journal.patches())


def branch_change(run: Run) -> Patch:
    """Give the change that the pull request shows: this run's, and that of the other commits."""
    own, base, git = net_change(run), run.opened.base_commit, Git(run.workspace.root)
    if not (run.job.repo and base) or git.commit_id("HEAD") == base:
        return own
    fork = base if run.job.merge_base else git.run("merge-base", base, "HEAD", check=False) or base
    before = {}
    for entry in git.paths("ls-tree", "-r", fork):
        about, path = entry.split("\t", 1)
        before[path] = about.replace(" blob ", " ")
    paths = {*git.paths("diff-index", "--cached", "--name-only", fork), *(c.path for c in own)}
    changes = (
        Change(path=path, before=before.get(path), after=version_of(git.root / path))
        for path in sorted(paths)
        if not before.get(path, "").startswith(SUBMODULE)
    )
    return tuple(change for change in changes if change.before != change.after)


def undoing(run: Run, change: Change) -> Change:
    """Give the change that puts the file back as it was."""
    blob = change.before.split()[1] if change.before else ""
    if len(blob) <= SHA1_DIGITS:
        return run.workspace.snapshot.undoing(change)
    # The snapshot cannot borrow the objects of a SHA-256 repository.
    packed = zlib.compress(Git(run.workspace.root).output("cat-file", "blob", blob))
    return Change(path=change.path, before=change.after, after=change.before, packed=packed)


def code_of(change: Patch) -> Patch:
    """Give the part of a change that is not in test files."""
    return tuple(each for each in change if not holds_tests(each.path))


def changed_tests(run: Run, change: Patch) -> SuiteChange:
    """Sort out what a change does to tests. Rust keeps some beside the code."""
    files = [each for each in change if holds_tests(each.path) or each.path.endswith(".rs")]
    text = run.workspace.snapshot.text
    return suite_change((each.path, _old_text(run, each), text(each.after)) for each in files)


def _old_text(run: Run, change: Change) -> str | None:
    if not change.before:
        return None
    return zlib.decompress(undoing(run, change).packed)[:TEXT_BYTES].decode(errors="replace")
