"""Showing the check what will be committed, and none of the ignored files that the model made."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from prefect_gitea.checks.verdict import listed
from prefect_gitea.plan.brief import CheckError, Failure
from prefect_gitea.plan.graph import CommandNode
from prefect_gitea.run.context import Run
from prefect_gitea.run.entries import Replied
from prefect_gitea.workspace.paths import Scope

_ADVICE = (
    "If the change needs such a file, give it another path or add an exception to .gitignore. "
    "If it does not, remove the file with a `command` node"
)


@contextmanager
def as_committed(run: Run) -> Iterator[tuple[str, ...]]:
    """Remove the model's ignored files, and install the dependencies of the files as they are.

    Gives the older ignored files that the model edited. Raises `CheckError` for a new one that was
    written on purpose.
    """
    ignored, root, written = run.workspace.ignored, run.workspace.root, _written_on_purpose(run)
    installed = Scope(path for node, _ in _installs(run) for path in node.files or ())
    made = [path for path in ignored.made() if path not in installed]
    if hidden := [path for path in made if path in written]:
        raise CheckError(
            Failure(f"Git ignores {listed(hidden)}, so it is not committed. {_ADVICE}")
        )
    edited = tuple(
        path
        for path in sorted(written)
        if not run.workspace.snapshot.version(path)
        and os.path.isfile(root / path)  # noqa: PTH113 (a model's path may be too long for `Path`)
        and (root / path).stat().st_mtime >= ignored.since
    )
    for path in made:
        (root / path).unlink()
    try:
        with ignored.settling():
            _install_again(run, after_removal=bool(made))
            yield edited
    except CheckError as error:
        if not made:
            raise
        gone = f"{listed(made, 5)}, which git ignores and which is now removed"
        what = f"{error.failure.what}. It ran without {gone}"
        raise CheckError(replace(error.failure, what=what)) from None


def _written_on_purpose(run: Run) -> set[str]:
    """The paths that a finished node lists, or that the model gave to a file tool."""
    nodes = run.journal.finished_nodes()
    listing = [node for node in nodes if not (isinstance(node, CommandNode) and node.replay)]
    calls = [call for each in run.journal.all(Replied) for call in each.reply.tool_calls]
    paths = [
        *(path for node in listing for path in node.files or ()),
        *(str(call.arguments.get("path")) for call in calls if call.name in ("write", "edit")),
    ]
    relative = (
        os.path.normpath(path).removeprefix(f"{run.workspace.shell.root}/") for path in paths
    )
    return {path for path in relative if not path.startswith(("/", "../"))}


def _installs(run: Run) -> list[tuple[CommandNode, str]]:
    """The finished nodes marked `replay`, each with the command that worked."""
    journal = run.journal
    return [
        (node, ended.command)
        for node in journal.finished_nodes()
        if isinstance(node, CommandNode) and node.replay
        if (ended := journal.finished(journal.planned.key(node))) and ended.command
    ]


def _install_again(run: Run, after_removal: bool) -> None:
    """Run the installs that are out of date, or that may have made some of the removed files."""
    workspace, step = run.workspace, run.services.frontend.step
    changed = (change.path for patch in run.journal.patches() for change in patch)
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
    for node, command in _installs(run) if after_removal else ():
        if not node.files:
            step(f"Running {command}")
            with workspace.attempts.open(None):
                workspace.shell.run(command)  # If it fails, the check says what is missing.
