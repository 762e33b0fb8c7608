"""A clone of a repository on Gitea, copied from the mirror that the store keeps of it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, GiteaError, GitError, UsageError
from prefect_gitea.events import Emit, Notice
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.option_types import Rules
from prefect_gitea.safety.network import Host
from prefect_gitea.settings import Settings
from prefect_gitea.workspace import lfs
from prefect_gitea.workspace.base_cache import BaseCache
from prefect_gitea.workspace.checkout import Checkout
from prefect_gitea.workspace.choice import configure
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.patch import Limits
from prefect_gitea.workspace.shell import open_shell
from prefect_gitea.workspace.snapshot import INSTALLED
from prefect_gitea.workspace.store import Store, remove
from prefect_gitea.workspace.workspace import Workspace

MIRROR = "mirror"
_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
# Each fetch leaves a pack or loose objects. Git's own thresholds say when to gather them.
_TIDYING = ("gc.auto=6700", "gc.autoDetach=false")


@dataclass(frozen=True)
class Remote:
    """A repository on Gitea. Its id tells it from a deleted one that had the same name."""

    server: str
    id: int
    name: str
    url: str
    default_branch: str
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    ssh_url: str = ""
    is_gitea: Callable[[], bool] = field(default=bool, compare=False, repr=False)
    """Asks whether the server is Gitea itself, and not Forgejo."""


class Clone:
    """The folder `clone` in `state`. Call `make`, then `check_out`, then `open`."""

    def __init__(
        self,
        remote: Remote,
        state: Path,
        settings: Settings,
        stop: threading.Event,
        emit: Emit,
    ) -> None:
        self.remote = remote
        self.root = state.resolve() / "clone"
        self._settings = settings
        self._stop = stop
        self._emit = emit
        self._store = Store(settings, digest(remote.server, remote.id, remote.name), stop)
        self._installs = self._store
        self._git = Git(self.root, stop=stop)
        self._online = self._git.with_env(remote.credentials)
        self.checkout = Checkout(self._git, self._online)

    def _notify(self, text: str) -> None:
        self._emit(Notice(text))

    def make(self, until: str | None = None) -> None:
        """Make the clone anew, with origin's branches as they are now and nothing checked out.

        With `until`, it has only that commit, its ancestors and their tags, and shares what `setup`
        installs with no other commit: that may hold a later build of the project.
        """
        if until:
            self._installs = Store(
                self._settings, digest(self._store.folder.name, until), self._stop
            )
        with self._store.locked():
            if not self._copy_updated_mirror(until):
                with self._store.writing(MIRROR) as mirror:
                    git = Git(mirror, self.remote.credentials, self._stop)
                    git.run("clone", "-q", "--bare", "--template=", "--", self.remote.url, ".")
                self._copy(mirror, until)
        self._git.run("remote", "set-url", "origin", self.remote.url)
        # This beats a `.lfsconfig`, which could name a host that the user did not.
        for key in ("lfs.url", "lfs.pushurl"):
            self._git.run("config", key, f"{self.remote.url}/info/lfs")
        (self.root / ".git/info").mkdir(exist_ok=True)
        (self.root / ".git/info/exclude").write_text(INSTALLED)

    def check_out(self, branch: str, commit: str) -> None:
        """Put `commit` on the local `branch`, with its submodules and its files from LFS."""
        with self._store.locked():
            mirror = self._store.find(MIRROR)
            shared = [f"lfs.storage={mirror}/lfs"] if mirror else []
            Checkout(self._git, self._online.with_config(*shared)).start(branch, commit)
            if mirror:
                self._store.measure(MIRROR)
        self._store.trim()
        if not self._git.can_start(lfs.PROGRAM) and lfs.is_used(self._git):
            self._notify(f"{lfs.PROGRAM} is not installed, so files in Git LFS are only pointers.")
        for note in self.checkout.fetch_submodules(self.remote.server, self.remote.ssh_url):
            self._notify(note)

    @contextmanager
    def open(
        self,
        base_commit: str,
        untouched: bool,
        limits: Limits | None = None,
        verify: str | None = None,
        branch: str | None = None,
        proposed: Rules | None = None,
    ) -> Iterator[Workspace]:
        """Open the workspace under the base commit's rules. The caller runs its `set_up`.

        `untouched` promises that no command has run in `state`, and that no file was changed. Only
        then, and while the base commit is checked out, is anything written to the cache, and may
        `setup` reach any public host. The last three parameters are those of `configure`.
        """
        root, state, settings = self.root, self.root.parent, self._settings
        name, branch = self.remote.name, branch or self.remote.default_branch
        config = configure(
            root,
            base_commit,
            settings,
            name,
            self._notify,
            verify,
            branch=branch,
            proposed=proposed,
            is_gitea=self.remote.is_gitea,
        )
        trusted = base_commit if untouched else None
        cache = BaseCache(self._installs, root, config.recipe, settings, trusted, self._notify)
        with open_shell(root, state, settings, self._stop, self._emit) as shell:
            yield Workspace(
                root,
                state,
                shell,
                config,
                limits,
                cache,
                trusted=untouched and self._git.commit_id("HEAD") == base_commit,
                base_hosts=lambda: self._hosts_of(base_commit),
            )

    def _hosts_of(self, base_commit: str) -> frozenset[Host]:
        """Return the hosts that the base's set-up uses, found in a clone of its own."""
        self._notify("Setting up the base branch, to learn which hosts it needs.")
        state = self.root.parent / "base"
        clone = Clone(self.remote, state, self._settings, self._stop, self._emit)
        remove(state)
        try:
            clone.make()
            clone.check_out("base", base_commit)
            with clone.open(base_commit, untouched=True) as workspace:
                with suppress(AgentError):  # Those that it reached before it failed still count.
                    workspace.set_up()
                return workspace.shell.network.learned
        finally:
            remove(state)

    def _copy_updated_mirror(self, until: str | None) -> bool:
        """Fetch what is new, and copy the mirror. False if there is none, or it is damaged."""
        if not (mirror := self._store.find(MIRROR)):
            return False
        git = Git(mirror, {**self.remote.credentials, "GIT_DIR": str(mirror)}, self._stop, _TIDYING)
        try:
            git.run("fetch", "-q", "--prune", "--", self.remote.url, *_REFS)
            git.run("symbolic-ref", "HEAD", f"refs/heads/{self.remote.default_branch}")
            git.run("gc", "-q", "--auto")
            self._copy(mirror, until)
        except GitError as error:
            if error.passing:
                raise
            # If Gitea is the cause this raises, and the mirror is kept.
            outside = Git(self._store.folder, self.remote.credentials, self._stop)
            outside.run("ls-remote", "--", self.remote.url, "HEAD")
            return False
        return True

    def _copy(self, mirror: Path, until: str | None) -> None:
        remove(self.root)
        self.root.mkdir(parents=True)
        if until:  # A fetch brings only what it reaches, while a local clone copies every object.
            hashing = Git(mirror, {"GIT_DIR": str(mirror)}).run("rev-parse", "--show-object-format")
            self._git.run("init", "-q", "--template=", f"--object-format={hashing}")
            self._git.run("remote", "add", "origin", str(mirror))
            past = f"{until}:refs/remotes/origin/{self.remote.default_branch}"
            self._git.with_config("protocol.version=2").run("fetch", "-q", "origin", past)
            return
        flags = ("-q", "--no-checkout", "--no-hardlinks", "--template=", "--origin=origin")
        self._git.run("clone", *flags, "--", str(mirror), ".")


def describe_repository(gitea: Gitea, name: str) -> dict[str, Any]:
    try:
        found = gitea.repo(name).call("repo_get")
    except GiteaError as error:
        raise UsageError(str(error)).caused_by(error) from None
    if found["empty"]:
        raise UsageError(f"{name} is empty. Push a first commit, and try again.")
    return {key: found[key] for key in ("id", "full_name", "default_branch", "ssh_url")}


def remote_of(gitea: Gitea, name: str) -> Remote:
    found = describe_repository(gitea, name)
    return Remote(
        server=gitea.url,
        id=found["id"],
        name=found["full_name"],
        url=gitea.clone_url(found["full_name"]),
        default_branch=found["default_branch"],
        credentials=gitea.git_environment(),
        ssh_url=found["ssh_url"],
        # Forgejo's version names the Gitea that it is compatible with, as in 11.0.1+gitea-1.22.0.
        is_gitea=lambda: "+gitea-" not in gitea.call("get_version")["version"],
    )
