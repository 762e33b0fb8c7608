"""What a sandboxed command sees of a repository's `.git`."""

import hashlib
import os
import re
from pathlib import Path

from prefect_gitea.sandbox.environment import LOGIN_IN_URL
from prefect_gitea.sandbox.view import Access, View
from prefect_gitea.workspace.git import Git

_SUBMODULE = "160000 "


_LOGIN_LINE = re.compile(r"^[ \t]*(extraheader|password|helper)\b.*", re.MULTILINE | re.IGNORECASE)


def repository_view(folder: Path, state: Path) -> View:
    """What our git would obey for this folder: read-only, and without its logins."""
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
    """A view of a git config without its logins.

    CI systems leave the job's token in a checkout's git config.
    """
    text = os.fsdecode(config.read_bytes()) if config.is_file() else ""
    clean = os.fsencode(without_logins(text))
    if clean == os.fsencode(text):
        return {}
    copy = state / f"git-config-{hashlib.sha256(clean).hexdigest()[:16]}"
    copy.write_bytes(clean)
    return {config: copy}
