"""The tree that checks see: what will be committed, and how it differs from the base."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from prefect_gitea.verify.context import CheckContext
from prefect_gitea.verify.failure import CheckError, Failure
from prefect_gitea.verify.definitions import SuiteChange, holds_tests, suite_change
from prefect_gitea.verify.verdict import listed
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.patch import Change, Patch, version_of
from prefect_gitea.workspace.paths import Scope
from prefect_gitea.workspace.snapshot import TEXT_BYTES

SUBMODULE = "160000"
SHA1_DIGITS = 40

_ADVICE = (
    "If the change needs such a file, give it another path or add an exception to .gitignore. "
    "If it does not, remove the file with a `command` node"
)


def net_change(context: CheckContext) -> Patch:
    """Give the change that this run has made."""
    return context.workspace.net_change(context.patches)


def branch_change(context: CheckContext) -> Patch:
    """Give the change that the pull request shows: this run's, and that of the other commits."""
    own, base, git = net_change(context), context.base, Git(context.workspace.root)
    if not base or git.commit_id("HEAD") == base.commit:
        return own
    fork = base.commit
    if not base.merging:
        fork = git.run("merge-base", fork, "HEAD", check=False) or fork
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


def undoing(context: CheckContext, change: Change) -> Change:
    """Give the change that puts the file back as it was."""
    blob = change.before.split()[1] if change.before else ""
    if len(blob) <= SHA1_DIGITS:
        return context.workspace.snapshot.undoing(change)
    # The snapshot cannot borrow the objects of a SHA-256 repository.
    packed = zlib.compress(Git(context.workspace.root).output("cat-file", "blob", blob))
    return Change(path=change.path, before=change.after, after=change.before, packed=packed)


def code_of(change: Patch) -> Patch:
    """Give the part of a change that is not in test files."""
    return tuple(each for each in change if not holds_tests(each.path))


def changed_tests(context: CheckContext, change: Patch) -> SuiteChange:
    """Sort out what a change does to tests. Rust keeps some beside the code."""
    files = [each for each in change if holds_tests(each.path) or each.path.endswith(".rs")]
    text = context.workspace.snapshot.text
    return suite_change((each.path, _old_text(context, each), text(each.after)) for each in files)


def _old_text(context: CheckContext, change: Change) -> str | None:
    if not change.before:
        return None
    return zlib.decompress(undoing(context, change).packed)[:TEXT_BYTES].decode(errors="replace")


@contextmanager
def as_committed(context: CheckContext) -> Iterator[tuple[str, ...]]:
    """Remove the model's ignored files, and install the dependencies of the files as they are.

    Gives the older ignored files that the model edited. Raises `CheckError` for a new one that was
    written on purpose.
    """
    ignored, root, written = context.workspace.ignored, context.workspace.root, context.written
    installed = Scope(path for install in context.installs for path in install.files)
    made = [path for path in ignored.made() if path not in installed]
    if hidden := [path for path in made if path in written]:
        raise CheckError(
            Failure(f"Git ignores {listed(hidden)}, so it is not committed. {_ADVICE}")
        )
    edited = tuple(
        path
        for path in sorted(written)
        if not context.workspace.snapshot.version(path)
        and os.path.isfile(root / path)  # noqa: PTH113 (a model's path may be too long for `Path`)
        and (root / path).stat().st_mtime >= ignored.since
    )
    for path in made:
        (root / path).unlink()
    try:
        with ignored.settling():
            _install_again(context, after_removal=bool(made))
            yield edited
    except CheckError as error:
        if not made:
            raise
        gone = f"{listed(made, 5)}, which git ignores and which is now removed"
        what = f"{error.failure.what}. It ran without {gone}"
        raise CheckError(replace(error.failure, what=what)) from None


def _install_again(context: CheckContext, after_removal: bool) -> None:
    """Run the installs that are out of date, or that may have made some of the removed files."""
    workspace, step = context.workspace, context.step
    changed = (change.path for patch in context.patches for change in patch)
    outdated = not (workspace.setup_failure or workspace.is_installed)
    if outdated or (after_removal and workspace.needs_setup(changed)):
        step(f"Running {workspace.config.setup}")
        with workspace.attempts.open(None):
            outcome = workspace.set_up_again()
        if outcome.ok:
            workspace.note_installed()
        elif outdated:
            raise CheckError(
                Failure.of("For the manifests and lock files as they are, setup", outcome)
            )
    for install in context.installs if after_removal else ():
        if not install.files:
            step(f"Running {install.command}")
            with workspace.attempts.open(None):
                workspace.shell.run(install.command)  # If it fails, the check says what is missing.
