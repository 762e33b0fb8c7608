"""The tree that checks see: what will be committed, and how it differs from the base."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from prefect_gitea.verify.context import CheckContext
from prefect_gitea.verify.definitions import SuiteChange, holds_tests, suite_change
from prefect_gitea.verify.failure import CheckError, Failure
from prefect_gitea.verify.verdict import listed
from prefect_gitea.workspace.dependencies import remove_unfinished_venv
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.ignored import Drift
from prefect_gitea.workspace.patch import Change, Patch, version_of
from prefect_gitea.workspace.paths import Scope
from prefect_gitea.workspace.snapshot import TEXT_BYTES
from prefect_gitea.workspace.workspace import Workspace

SUBMODULE = "160000"
SHA1_DIGITS = 40

_ADVICE = (
    "If the change needs such a file, give it another path or add an exception to .gitignore. "
    "If it does not, remove the file with a `command` node"
)


def net_change(context: CheckContext) -> Patch:
    """Return the change that this run has made."""
    return context.workspace.net_change(context.patches)


def branch_change(context: CheckContext) -> Patch:
    """Return the change that the pull request shows: this run's, and that of the other commits."""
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


def undo(workspace: Workspace, patch: Patch) -> None:
    """Put these files back as they were, inside an attempt."""
    for change in sorted(patch, key=lambda change: bool(change.before)):
        _undoing(workspace, change).apply(workspace.root)


def _undoing(workspace: Workspace, change: Change) -> Change:
    """Return the change that puts the file back as it was."""
    blob = change.before.split()[1] if change.before else ""
    if len(blob) <= SHA1_DIGITS:
        return workspace.snapshot.undoing(change)
    # The snapshot cannot borrow the objects of a SHA-256 repository.
    packed = zlib.compress(Git(workspace.root).output("cat-file", "blob", blob))
    return Change(path=change.path, before=change.after, after=change.before, packed=packed)


def code_of(change: Patch) -> Patch:
    """Return the part of a change that is not in test files."""
    return tuple(each for each in change if not holds_tests(each.path))


def changed_tests(context: CheckContext, change: Patch) -> SuiteChange:
    """Sort out what a change does to tests. Rust keeps some beside the code."""
    files = [each for each in change if holds_tests(each.path) or each.path.endswith(".rs")]
    text = context.workspace.snapshot.text
    return suite_change((each.path, old_text(context, each), text(each.after)) for each in files)


def old_text(context: CheckContext, change: Change) -> str | None:
    if not change.before:
        return None
    packed = _undoing(context.workspace, change).packed
    return zlib.decompress(packed)[:TEXT_BYTES].decode(errors="replace")


@contextmanager
def as_committed(context: CheckContext) -> Iterator[tuple[str, ...]]:
    """Undo what the model's commands did to ignored files, and install what the tree asks for.

    Yields the older ignored files that the model edited on purpose. Raises `CheckError` for a new
    one that it wrote on purpose.
    """
    workspace, written = context.workspace, context.written
    drift = workspace.ignored.drift()
    if hidden := [entry for entry in drift.made if entry in written]:
        raise CheckError(
            Failure(f"Git ignores {listed(hidden)}, so it is not committed. {_ADVICE}")
        )
    altered = Scope(drift.altered)
    edited = tuple(sorted(p for p in written if p in altered and f"{p}/" not in drift.altered))
    try:
        _reinstall(context, drift)
        with workspace.ignored.settling():
            yield edited
    except CheckError as error:
        if not drift.entries:
            raise
        what = (
            f"{error.failure.what}. What your commands did to {listed(drift.entries, 5)} is not "
            "committed, and was undone first. A dependency belongs in the project's manifest"
        )
        raise CheckError(replace(error.failure, what=what), error.checks) from None


@contextmanager
def installed_without(context: CheckContext, change: Patch) -> Iterator[None]:
    """Install the dependencies that the tree has without `change`, until the block ends."""
    workspace = context.workspace
    if workspace.setup_failure or not workspace.needs_setup(each.path for each in change):
        yield
        return
    with workspace.attempts.open(None):
        undo(workspace, change)
        workspace.set_up_again()
    yield
    _set_up(context)


def _reinstall(context: CheckContext, drift: Drift) -> None:
    """Make the drifted entries anew, from the user's checkout, `setup` and the plan's installs."""
    workspace, config = context.workspace, context.workspace.config
    changed = (change.path for patch in context.patches for change in patch)
    outdated = not (workspace.setup_failure or workspace.is_installed)
    lost = drift.needs_setup and config.setup and not config.setup_deferred
    needs_setup = outdated or lost or (drift.entries and workspace.needs_setup(changed))
    if not (needs_setup or drift.entries):
        return
    with workspace.ignored.settling(installing=True):
        workspace.ignored.remove(drift.entries)
        for entry in drift.altered:
            workspace.restore_ignored(workspace.root / entry)
        if needs_setup:
            _set_up(context)
        for command in context.installs if drift.entries else ():
            context.step(f"Running {command}")
            with workspace.attempts.open(None):
                workspace.shell.run(command)  # If it fails, the check says what is missing.


def _set_up(context: CheckContext) -> None:
    workspace = context.workspace
    context.step(f"Running {workspace.config.setup}")
    with workspace.attempts.open(None):
        outcome = workspace.set_up_again()
    if outcome.ok:
        workspace.note_installed()
    elif workspace.setup_failure:  # It failed before the change too.
        remove_unfinished_venv(workspace.root)
    else:
        raise CheckError(Failure.of("For the manifests and lock files as they are, setup", outcome))
