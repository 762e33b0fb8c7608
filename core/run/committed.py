"""Showing the check what will be committed, and none of the ignored files that the model made."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from prefect_gitea.checks.verdict import listed
from prefect_gitea.digest import digest
from prefect_gitea.plan.brief import CheckError, Failure
from prefect_gitea.plan.graph import CommandNode
from prefect_gitea.run.context import Run
from prefect_gitea.run.entries import Replied
from prefect_gitea.workspace.ignored import IgnoredFiles
from prefect_gitea.workspace.manifests import is_manifest
from prefect_gitea.workspace.paths import covers

_ADVICE = (
    "If the change needs such a file, give it another path or add an exception to .gitignore. "
    "If it does not, remove the file with a `command` node"
)


def ignored_files(run: Run) -> IgnoredFiles:
    """The workspace's ignored files, with any that a killed run had set aside put back."""
    workspace, home = run.workspace, run.services.settings.home
    state = home / "runs" / run.journal.id
    aside = state / "aside" if run.job.repo else home / "aside" / digest(workspace.root)
    ignored = IgnoredFiles(workspace.snapshot, state, aside, is_clone=bool(run.job.repo))
    if left := ignored.recover():
        run.services.say(f"Ignored files were set aside, and their place is taken. See {left}.")
    return ignored


@contextmanager
def as_committed(run: Run) -> Iterator[tuple[str, ...]]:
    """The workspace without the model's ignored files. Gives older ones that the model edited.

    Raises `CheckError` for a new one that was written on purpose.
    """
    ignored, root, written = ignored_files(run), run.workspace.root, _written_on_purpose(run)
    installed = [path for node, _ in _installs(run) for path in node.files or ()]
    made = [path for path in ignored.made() if not covers(installed, path)]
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
    try:
        with ignored.set_aside(made):
            if made:
                _install_again(run, setup_too=not ignored.knows_the_setup)
            yield edited
    except CheckError as error:
        if not made:
            raise
        what = f"{error.failure.what}. It ran without {listed(made, 5)}, which git ignores"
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
    relative = (os.path.normpath(path).removeprefix(f"{run.workspace.root}/") for path in paths)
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


def _install_again(run: Run, setup_too: bool) -> None:
    """Run the installs that may have made some of the files that are now set aside."""
    workspace = run.workspace
    changed = (change.path for patch in run.journal.patches() for change in patch)
    commands = [(command, False) for node, command in _installs(run) if not node.files]
    if workspace.config.setup and (setup_too or any(map(is_manifest, changed))):
        commands.insert(0, (workspace.config.setup, True))
    for command, setup in commands:
        run.services.frontend.step(f"Running {command}")
        with workspace.attempts.open(None):
            workspace.shell.run(
                command, setup=setup
            )  # If it fails, the check says what is missing.
