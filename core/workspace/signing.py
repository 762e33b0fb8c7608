"""Signed commits. Git's own configuration says whether they are signed, and with which key."""

import os
import tempfile
from pathlib import Path

from prefect_gitea.workspace.git import Git

REMEDY = (
    "Where the agent runs, set gpg.format=ssh, user.signingKey=KEY_FILE and commit.gpgSign=true "
    "with `git config --global`. Then add the public key to the committer's Gitea account, and "
    "verify it there, under Settings, SSH / GPG Keys."
)


def signs(git: Git) -> bool:
    return git.run("config", "--type=bool", "--default=false", "commit.gpgSign") == "true"


def try_signing() -> bool:
    """Tell whether a new clone's commits are signed. Raises `GitError` if the key does not work."""
    with tempfile.TemporaryDirectory() as folder:
        git = Git(Path(folder))
        git.run("init", "-q", "--template=")
        if not signs(git):
            return False
        git = git.with_config("user.name=gitea-agent", "user.email=gitea-agent@noreply.localhost")
        git.run("commit-tree", "--gpg-sign", "-m", "Trial", git.run("write-tree"))
        return True


def private_keys(root: Path) -> list[Path]:
    """List where the keys are that git may sign with in this folder, to hide them from commands."""
    asked = ("config", "--type=path", "--get-all", "user.signingKey")
    names = Git(root).run(*asked, check=False).splitlines()
    # Given a public key, ssh-keygen looks for the private one beside it.
    files = (root / name.removesuffix(".pub") for name in names)
    keyring = os.getenv("GNUPGHOME")
    return [*filter(os.path.isfile, files), *([Path(keyring)] if keyring else [])]
