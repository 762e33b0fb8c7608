"""Opening the shell that runs commands in a workspace."""

import hashlib
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from prefect_gitea.errors import UsageError
from prefect_gitea.sandbox import scratch
from prefect_gitea.sandbox.bubblewrap import Bubblewrap, bubblewrap
from prefect_gitea.sandbox.environment import environment, furnish
from prefect_gitea.sandbox.mounts import Sandbox
from prefect_gitea.sandbox.namespace import Namespace
from prefect_gitea.sandbox.origin import Origin
from prefect_gitea.sandbox.reaper import reap, reaper
from prefect_gitea.sandbox.shell import Shell
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.git_view import repository_view


@contextmanager
def open_shell(
    root: Path,
    state: Path,
    settings: Settings,
    stop: threading.Event,
    notify: Callable[[str], None],
    origin: Origin | None = None,
) -> Iterator[Shell]:
    """A shell for the workspace `root`, once nothing of an earlier owner of `state` still runs.

    `origin` says which checkout it is a private copy of.
    """
    root, state = root.resolve(), state.resolve()
    original = origin.in_checkout(root) if origin else root
    program = _required_program(original, settings, notify)
    furnish(state / "home", settings)
    run = hashlib.sha256(bytes(state)).hexdigest()[:16]
    reap((), run)
    marker = f"{run}-{uuid.uuid4().hex[:8]}-"
    with reaper(marker) as guard:
        env = environment(original, state / "home", settings, setup=False)
        sandbox = (
            Sandbox(program, root, state, settings, env, repository_view, origin)
            if program
            else None
        )
        namespace = Namespace(original, state, settings, notify)
        try:
            yield Shell(root, state, settings, stop, sandbox, namespace, guard, marker, origin)
        finally:
            scratch.remove_large(state / "tmp")


def _required_program(
    root: Path, settings: Settings, notify: Callable[[str], None]
) -> Bubblewrap | None:
    """The sandbox's program. Only `--sandbox off` lets commands run without one."""
    if settings.sandbox == "off":
        if settings.network is False:
            notify("With --sandbox off, commands have the network although it is turned off.")
        return None
    try:
        return bubblewrap(root)
    except UsageError as fix:
        raise UsageError(
            f"No command runs without the sandbox, unless you pass --sandbox off. {fix}"
        ) from None
