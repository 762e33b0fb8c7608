"""Git LFS, for a git whose hooks are off and whose user may never have run `git lfs install`."""

from collections.abc import Collection
from urllib.parse import urlsplit

from prefect_gitea.errors import UsageError
from prefect_gitea.workspace.git import Git

PROGRAM = "git-lfs"
_HEADER = "Authorization: token "
_HELPER = '!f() { echo username=token; echo "password=$LFS_TOKEN"; }; f'


def filters(git: Git) -> tuple[str, ...]:
    """Return the settings that turn LFS on, if it is installed and the user has none."""
    if not git.can_start(PROGRAM):
        return ()
    if git.root.is_dir() and git.run("config", "filter.lfs.process", check=False):
        return ()
    return (f"filter.lfs.process={PROGRAM} filter-process", "filter.lfs.required=true")


def with_login(online: Git) -> Git:
    """Give git its token as a password from a credential helper, and not as a header.

    Gitea's LFS routes take no other, and git-lfs writes each `GIT_` variable into its error logs.
    """
    for name, value in online.env.items() if online.can_start(PROGRAM) else ():
        if name.startswith("GIT_CONFIG_VALUE_") and value.startswith(_HEADER):
            url = urlsplit(online.env[name.replace("VALUE", "KEY")].removeprefix("http."))
            key = f"credential.{url.scheme}://{url.netloc}.helper"
            online = online.with_env({name: "", "LFS_TOKEN": value.removeprefix(_HEADER)})
            # The empty value drops the user's own helpers, which would store the token.
            online = online.with_config(f"{key}=", f"{key}={_HELPER}")
    return online


def is_used(git: Git) -> bool:
    """Tell whether a tracked file is stored in LFS."""
    magic = git.with_env({"GIT_LITERAL_PATHSPECS": "0"})
    return bool(magic.paths("ls-files", "--", ":(top,attr:filter=lfs)"))


def require_for(git: Git, paths: Collection[str]) -> None:
    """Refuse to store these files without git-lfs, if one of them belongs in LFS."""
    if git.can_start(PROGRAM):
        return
    fields = git.run("check-attr", "-z", "--stdin", "filter", stdin=paths).split("\0")
    for path, value in zip(fields[::3], fields[2::3], strict=False):
        if value == "lfs":
            raise UsageError(
                f"{path} belongs in Git LFS, and {PROGRAM} is not installed, so nothing was "
                "committed. Install it where the agent runs, and try again."
            )


def upload(online: Git) -> None:
    """Send origin the files of HEAD that it lacks, as git-lfs's own hook would before a push."""
    if online.can_start(PROGRAM) and is_used(online):
        online.run("lfs", "push", "origin", online.run("rev-parse", "HEAD"))
