"""Find a bubblewrap that starts on this machine, or say how to get one."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from prefect_gitea import conda
from prefect_gitea.errors import UsageError
from prefect_gitea.workspace.sandbox.environment import path_outside

# /proc is read-only because root may write the kernel's settings without any capability.
KERNEL = ("--dev", "/dev", "--proc", "/proc", "--remount-ro", "/proc")
# With this shell as process 1, bubblewrap returns only once all the others are gone.
INIT = ("/bin/sh", "-c", '"$@"; exit $?', "sandbox")
_ISOLATION = (
    *("--die-with-parent", "--unshare-pid", "--as-pid-1", "--unshare-ipc", "--unshare-uts"),
    *("--cap-drop", "ALL"),
)
_AS_USER = ("--unshare-user",)
# Enough for root to build in a checkout that another user owns, and to unpack an archive.
_AS_ROOT = ("--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_CHOWN", "--cap-add", "CAP_FOWNER")
_WITH_OVERLAYS = "bubblewrap>=0.11"


@dataclass(frozen=True)
class Bubblewrap:
    launcher: tuple[str, ...]
    """The program, and the options that isolate a command's processes."""
    overlays: bool
    """It has `--overlay-src`. The kernel and the file system may still refuse an overlay."""


def bubblewrap(workspace: Path | None = None) -> Bubblewrap:
    """Find the machine's bubblewrap, or fetch conda-forge's if that lacks overlays.

    A program inside `workspace` is passed over, since a command may have put it there.
    Raises `UsageError` with the fix if none starts.
    """
    if sys.platform != "linux":
        raise UsageError("bubblewrap needs Linux: run the agent in a Linux container or VM.")
    program = shutil.which("bwrap", path=path_outside(workspace))
    own = _started(program) if program else None
    if own and own.overlays:
        return own
    fetched = _fetched()
    if isinstance(fetched, Bubblewrap):
        return fetched
    if own:
        return own
    raise UsageError(f"{fetched} Install bubblewrap, for example with `apt install bubblewrap`.")


def probe() -> str | None:
    """Try the sandbox. Returns None if it works here, or else how to mend it."""
    try:
        bubblewrap()
    except UsageError as fix:
        return str(fix)
    return None


@cache
def _fetched() -> Bubblewrap | UsageError:
    """conda-forge's bubblewrap. A failure is kept too, so that a process waits for it once."""
    try:
        return _started(str(conda.install(_WITH_OVERLAYS) / "bwrap"))
    except UsageError as error:
        return error


def _started(program: str) -> Bubblewrap:
    for identity in (_AS_ROOT, _AS_USER) if os.getuid() == 0 else (_AS_USER,):
        launcher = (program, *_ISOLATION, *identity)
        trial = _run(*launcher, "--unshare-net", "--ro-bind", "/", "/", *KERNEL, *INIT)
        if trial.returncode == 0:
            return Bubblewrap(launcher, "--overlay-src" in _run(program, "--help").stdout)
    raise UsageError(f"bubblewrap cannot start ({' '.join(trial.stderr.split())}). {_fix(program)}")


def _run(*words: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
        )
    except OSError as error:
        raise UsageError(f"Cannot run {words[0]}: {error.strerror}.") from None


def _fix(program: str, root: Path = Path("/")) -> str:
    """Say what lets bubblewrap start on the system whose files are at `root`."""
    if (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        return (
            "Start the container with --security-opt for each of seccomp=unconfined, "
            "apparmor=unconfined and systempaths=unconfined. On an Ubuntu 24.04 host, also set "
            "the sysctl kernel.apparmor_restrict_unprivileged_userns=0."
        )
    with suppress(OSError):
        if (root / "proc/sys/kernel/apparmor_restrict_unprivileged_userns").read_text()[:1] == "1":
            profile = f'profile gitea-agent "{program}" flags=(unconfined) {{ userns, }}'
            return (
                f"AppArmor forbids it user namespaces. Allow them: echo 'abi <abi/4.0>, {profile}' "
                "| sudo tee /etc/apparmor.d/gitea-agent && sudo systemctl reload apparmor"
            )
    return (
        "It needs user namespaces: set the sysctl user.max_user_namespaces above 0, and "
        "kernel.unprivileged_userns_clone=1 where that exists. A container must not filter them "
        "with seccomp or AppArmor, nor mask /proc."
    )
