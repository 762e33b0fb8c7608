"""Calling git: hooks off, no prompts, and paths taken literally."""

import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import git
import psutil

from prefect_gitea.errors import GitError, StoppedError, UsageError, full_disk
from prefect_gitea.retry import with_retries
from prefect_gitea.workspace.sandbox.reaper import MARKER

# Found before any command runs: PATH may lead into the workspace, as with an active .venv.
_PROGRAM = shutil.which("git") or "git"
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.ext.allow=never",
    "safe.bareRepository=explicit",  # a command can lay out the workspace as a git directory
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
)
_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    MARKER: "",  # the reaper spares git: killed, it would leave a lock in the user's repository
}
_NO_WORK_TREE = re.compile("not a git repository|must be run in a work tree|use bare repository")
_ONLINE = ("checkout", "clone", "fetch", "lfs", "ls-remote", "push", "submodule")
"""The commands that may reach a server, and can be repeated. `checkout` does so for LFS."""
_AWAY = re.compile(
    r"(returned error:|HTTP|HTTP code =) (429|50[234])\b|Could not resolve host|Failed to connect"
    r"|connection (refused|reset|timed out)|Empty reply from server|transfer closed|early EOF"
    r"|(Recv|Send) failure|Operation too slow|while reading sideband packet",
    re.IGNORECASE,
)
_FULL = re.compile("No space left on device|Disk quota exceeded|Out of diskspace")
_REFUSED = re.compile(r"(returned error:|HTTP) 4(?!29)\d\d\b|hook declined")


@dataclass(frozen=True)
class Git:
    root: Path
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    stop: threading.Event | None = None
    config: tuple[str, ...] = ()
    """Settings, as NAME=VALUE."""

    def with_env(self, env: Mapping[str, str]) -> "Git":
        return replace(self, env={**self.env, **env})

    def with_config(self, *settings: str) -> "Git":
        return replace(self, config=(*self.config, *settings))

    def can_start(self, program: str) -> bool:
        return bool(shutil.which(program, path=self._trusted_path()))

    def run(self, *args: str, check: bool = True, stdin: Iterable[str] = ()) -> str:
        """Run git, and return its output. `stdin` is sent as NUL-ended records."""
        return os.fsdecode(self.output(*args, check=check, stdin=stdin)).removesuffix("\n")

    def paths(self, command: str, *args: str) -> list[str]:
        return self.run(command, "-z", *args).split("\0")[:-1]

    def commit_id(self, ref: str) -> str | None:
        name = f"{ref}^{{commit}}"
        return (
            self.run("rev-parse", "-q", "--verify", "--end-of-options", name, check=False) or None
        )

    def top_level(self) -> Path | None:
        """Find the root of the repository that holds this folder and does not ignore it."""
        try:
            top = self.run("rev-parse", "--show-toplevel")
        except GitError as error:
            if _NO_WORK_TREE.search(str(error)):
                return None
            raise UsageError(f"Git refuses to work in {self.root}. {error}") from None
        if Path(top) == self.root.resolve():
            return Path(top)
        globbing = self.with_env({"GIT_LITERAL_PATHSPECS": "0"})
        return None if globbing.run("check-ignore", ".", check=False) else Path(top)

    def output(self, *args: str, check: bool = True, stdin: Iterable[str] = ()) -> bytes:
        return with_retries(lambda: self._once(args, check, stdin))

    def _once(self, args: Sequence[str], check: bool, stdin: Iterable[str]) -> bytes:
        with tempfile.TemporaryFile() as records:
            records.writelines(os.fsencode(record) + b"\0" for record in stdin)
            records.seek(0)
            settings = (*_SETTINGS, *self.config)
            started = git.Git(self.root).execute(
                [_PROGRAM, *(word for setting in settings for word in ("-c", setting)), *args],
                istream=records,
                as_process=True,
                env={**_ENVIRONMENT, "PATH": self._trusted_path(), **self.env},
            )
            assert started.proc
            output, errors = self._wait(started.proc)
        if started.proc.returncode == 0:
            return output
        if check:
            lines = (errors or output).decode(errors="replace").splitlines()
            cause = " ".join(line.strip() for line in lines if not line.startswith("hint:"))
            if (found := _FULL.search(cause)) and "remote:" not in cause:
                raise full_disk(f"git {args[0]}: {found[0]}")
            away = args[0] in _ONLINE and _AWAY.search(cause) and not _REFUSED.search(cause)
            error = GitError(f"git {args[0]} failed: {cause[-1000:]}", silent=not cause.strip())
            raise error.as_passing(bool(away))
        return b""

    def _trusted_path(self) -> str:
        """Return the PATH for the programs that git starts, such as ssh and git-lfs."""
        inside = f"{self.root}/"
        return ":".join(f for f in os.get_exec_path() if f[:1] == "/" and not f.startswith(inside))

    def _wait(self, process: "subprocess.Popen[bytes]") -> tuple[bytes, bytes]:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.communicate(timeout=0.5)
                if self.stop and self.stop.is_set():
                    raise StoppedError("The run was stopped.")
        except BaseException:
            with suppress(psutil.NoSuchProcess):
                for helper in psutil.Process(process.pid).children(recursive=True):
                    helper.terminate()
            process.terminate()
            raise


def list_files(root: Path) -> list[str]:
    """List every file that .gitignore does not hide, also outside a repository."""
    listed = _ls_files(root, "--cached")
    return sorted(path for path in set(listed) if os.path.isfile(f"{root}/{path}"))  # noqa: PTH113


def list_ignored(root: Path) -> list[str]:
    """List what .gitignore hides: files, and whole folders, which end in a slash."""
    return _ls_files(root, "--ignored", "--directory")


def exclude(root: Path, paths: Iterable[str]) -> None:
    """Have git ignore these paths of a clone of ours."""
    literal = (re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in paths if "\n" not in path)
    with (root / ".git/info/exclude").open("ab") as file:
        file.writelines(os.fsencode(f"/{path}\n") for path in literal)


def _ls_files(root: Path, *options: str) -> list[str]:
    repository = Git(root)
    with tempfile.TemporaryDirectory() as empty:
        if not repository.top_level():
            repository.run("init", "-q", "--bare", "--template=", empty)
            repository = repository.with_env({"GIT_DIR": empty, "GIT_WORK_TREE": str(root)})
        return repository.paths("ls-files", "--others", "--exclude-standard", *options)
