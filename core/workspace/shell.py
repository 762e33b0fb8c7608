"""Opening the shell that runs commands in a workspace."""

import hashlib
import os
import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prefect_gitea.errors import UsageError
from prefect_gitea.events import Emit, Notice
from prefect_gitea.frontend import wording
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.sandbox import scratch
from prefect_gitea.workspace.sandbox.bubblewrap import Bubblewrap, bubblewrap
from prefect_gitea.workspace.sandbox.environment import LOGIN_IN_URL, environment, prepare_home
from prefect_gitea.workspace.sandbox.mounts import Sandbox
from prefect_gitea.workspace.sandbox.namespace import Namespace
from prefect_gitea.workspace.sandbox.reaper import reap, reaper
from prefect_gitea.workspace.sandbox.shell import Shell
from prefect_gitea.workspace.sandbox.view import Access, Origin, View

_SUBMODULE = "160000 "


_LOGIN_LINE = re.compile(r"^[ \t]*(extraheader|password|helper)\b.*", re.MULTILINE | re.IGNORECASE)


def repository_view(folder: Path, state: Path) -> View:
    """Show what our git would obey for this folder read-only, and without its logins."""
    top = Git(folder).top_level()
    if not top or (top != folder and Path.home().resolve().is_relative_to(top)):
        return {folder / ".git": Access.READ}
    view: View = {top: Access.READ} if top != folder else {}
    for name in (top / ".git", folder / ".git", *_git_folders(top / ".git")):
        view[name] = Access.READ
        view |= _config_view(name / "config", state)
    for entry in Git(folder).paths("ls-files", "--stage"):
        if entry.startswith(_SUBMODULE):
            submodule = folder / entry.split("\t", 1)[1]
            if (submodule / ".git").exists() and submodule == submodule.resolve():
                view |= repository_view(submodule, state)
            else:
                view[submodule] = Access.READ
    return view


def without_logins(config: str) -> str:
    return _LOGIN_LINE.sub("", LOGIN_IN_URL.sub("", config))


def _git_folders(entry: Path) -> list[Path]:
    if entry.is_dir():
        return [entry.resolve()]
    own = (entry.parent / entry.read_text().removeprefix("gitdir:").strip()).resolve()
    common = own / "commondir"
    return [own, (own / common.read_text().strip()).resolve()] if common.is_file() else [own]


def _config_view(config: Path, state: Path) -> View:
    """Return a view of a git config without its logins.

    CI systems leave the job's token in a checkout's git config.
    """
    text = os.fsdecode(config.read_bytes()) if config.is_file() else ""
    clean = os.fsencode(without_logins(text))
    if clean == os.fsencode(text):
        return {}
    copy = state / f"git-config-{hashlib.sha256(clean).hexdigest()[:16]}"
    copy.write_bytes(clean)
    return {config: copy}


@contextmanager
def open_shell(
    root: Path,
    state: Path,
    settings: Settings,
    stop: threading.Event,
    emit: Emit,
    origin: Origin | None = None,
) -> Iterator[Shell]:
    """Open a shell for `root`, once nothing of an earlier owner of `state` still runs.

    `origin` says which checkout it is a private copy of.
    """
    root, state = root.resolve(), state.resolve()
    original = origin.in_checkout(root) if origin else root
    program = _required_program(original, settings, emit)
    prepare_home(state / "home", settings)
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
        namespace = Namespace(original, state, settings, lambda text: emit(Notice(text)))
        try:
            yield Shell(
                root, state, settings, stop, sandbox, namespace, guard, marker, emit, origin
            )
        finally:
            scratch.remove_large(state / "tmp")


def _required_program(root: Path, settings: Settings, emit: Emit) -> Bubblewrap | None:
    """Return the sandbox's program. Only `--sandbox off` lets commands run without one."""
    if settings.sandbox == "off":
        if settings.network is False:
            emit(Notice("With --sandbox off, commands have the network although it is turned off."))
        return None
    try:
        return bubblewrap(root)
    except UsageError as fix:
        off = wording().setting("sandbox", "off")
        raise UsageError(
            f"No command runs without the sandbox, unless you pass {off}. {fix}"
        ) from None
