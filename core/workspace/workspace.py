"""One run's folder, with its shell and its snapshot."""

import fcntl
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, UsageError
from prefect_gitea.safety.network import Host
from prefect_gitea.workspace.attempts import Attempts, roll_back_crash
from prefect_gitea.workspace.base_cache import BaseCache
from prefect_gitea.workspace.codemap.languages import Sources
from prefect_gitea.workspace.config import RepositoryConfig
from prefect_gitea.workspace.declared import declared_dependencies
from prefect_gitea.workspace.dependencies import (
    is_manifest,
    names_dependencies,
    python_asked_for,
    remove_unfinished_venv,
    remove_venvs,
)
from prefect_gitea.workspace.git import exclude
from prefect_gitea.workspace.ignored import IgnoredFiles
from prefect_gitea.workspace.merge import merge
from prefect_gitea.workspace.patch import (
    Change,
    Limits,
    Patch,
    Version,
    combined,
    size_of,
    version_of,
)
from prefect_gitea.workspace.recipe import package_name
from prefect_gitea.workspace.sandbox.shell import Outcome, Shell
from prefect_gitea.workspace.snapshot import Snapshot

_INSTALLED_FOR = "installed-for"


class Workspace:
    def __init__(
        self,
        root: Path,
        state: Path,
        shell: Shell,
        config: RepositoryConfig,
        limits: Limits | None = None,
        cache: BaseCache | None = None,
        *,
        trusted: bool = False,
        base_hosts: Callable[[], Iterable[Host]] = tuple,
        restore_ignored: Callable[[Path], None] = lambda _: None,
    ) -> None:
        """`trusted` says that neither a model nor a pull request has shaped the files or `state`.

        `base_hosts` finds out which hosts the set-up uses where that is so.
        `restore_ignored` brings back an ignored file or folder from the user's checkout.
        """
        roll_back_crash(root, state)
        self.root = root
        self.shell = shell
        shell.use(config.recipe)
        self.config = config
        self.cache = cache
        self.restore_ignored = restore_ignored
        self.setup_failure: Outcome | None = None
        """How the detected set-up failed, if it did."""
        self.uncommitted: set[str] = set()
        """The files that hold work of the user's."""
        self.copied: dict[str, Version] | None = None
        """In a private copy: the user's files, as they were when this start copied them."""
        self.superseded: list[str] = []
        """The files whose finished change could not be merged with the user's on resume."""
        self._state = state
        self._limits = limits or Limits()
        self._was_set_up = False
        self._trusted = trusted
        self._base_hosts = tuple if trusted else base_hosts
        self._tried_for = ""
        self.take_snapshot()
        manifests = filter(is_manifest, self.snapshot.files() if config.setup_deferred else ())
        self._declared = {path: self._declared_in(path) for path in manifests}

    def take_snapshot(self) -> None:
        """Make the files as they are now the state that attempts start from."""
        self.snapshot = Snapshot.take(self.root, self._state / "snapshot")
        self.attempts = Attempts(self.snapshot, self._state, self._limits)
        self.ignored = IgnoredFiles(self.snapshot, self._state)

    def check(self, command: str) -> Outcome:
        """Run a command alone, and remove whatever it leaves behind."""
        with self.attempts.open(None, checking=True):
            return self.test(command)

    def test(self, command: str) -> Outcome:
        """Run a command inside an attempt. Its output is the same in any clone, for the cache."""
        outcome = self.shell.run(command)
        output = outcome.output.replace(f"{self.shell.root}/", "")
        return outcome.model_copy(update={"output": output})

    def set_up(self) -> None:
        """Run `setup`, or copy its result from the cache. What it writes is no part of any patch.

        A failure raises, unless the command was detected: then it is kept in `setup_failure`.
        """
        if not (command := self.config.setup):
            return
        # A later call follows a change, which must neither reach the cache nor be hidden by it.
        cache, self._was_set_up = None if self._was_set_up else self.cache, True
        trusted, self._trusted = self._trusted, False
        if cache:
            cache.missing_tools = self.shell.missing_tools
        with self.attempts.open(None) as attempt:
            restored = cache and cache.restore_installed(self.shell.network)
            if python := cache and cache.python:
                self._use_python(python)
            outcome = None if restored else self.run_setup(command, trusted)
            if outcome and (python := self._newer_python(outcome)):
                self._use_python(python)
                remove_venvs(self.root)
                outcome = self.run_setup(command, trusted)
                if cache:
                    cache.python = python
            self.setup_failure = failure = outcome if outcome and not outcome.ok else None
            if failure and not self.config.setup_detected:
                raise AgentError(f"setup failed: {command}\n{failure.output[-2000:]}")
            if failure:
                self.cache = None
                remove_unfinished_venv(self.root)
                return
            written = self.snapshot.changed()
            if self.config.setup_detected:
                # Such as a lock file that was rewritten: the check must see what is committed.
                self.snapshot.restore([path for path in written if self.snapshot.version(path)])
                written = self.snapshot.changed()
            self.snapshot.accept(written)
            attempt.clean = True
        if outcome and cache:
            cache.keep_installed(self.shell.network)
        if written and self.config.setup_detected:
            # Ignored, they stay out of the patch when a change to a manifest runs `setup` again.
            exclude(self.root, written)
            self.take_snapshot()

    def _newer_python(self, outcome: Outcome) -> str | None:
        """Return the Python for want of which a set-up failed, unless someone has chosen one."""
        tools = (*self.config.recipe.tools, *(self.config.given.tools or ()))
        chosen = self.config.given.tools == () or any(spec.startswith("python=") for spec in tools)
        may_choose = self.config.setup_detected and not (chosen or outcome.ok)
        return python_asked_for(outcome.output) if may_choose else None

    def _use_python(self, version: str) -> None:
        others = (spec for spec in self.config.recipe.tools if package_name(spec) != "python")
        recipe = self.config.recipe.model_copy(update={"tools": (f"python={version}", *others)})
        self.config = self.config.model_copy(update={"recipe": recipe})
        self.shell.use(recipe)

    def run_setup(self, command: str, trusted: bool = False) -> Outcome:
        """Run a set-up. If it is refused a host that the base's own uses, it runs again with it."""
        outcome, network = self.shell.run(command, setup=True, trusted=trusted), self.shell.network
        if refused := network.refused:
            ask, self._base_hosts = self._base_hosts, tuple
            network.learn(ask())
        return outcome if network.refused == refused else self.shell.run(command, setup=True)

    def needs_setup(self, paths: Iterable[str]) -> bool:
        """Tell whether `setup` must run after a change to these files."""
        return bool(self.config.setup) and any(map(self._is_followed, paths))

    def set_up_again(self) -> Outcome:
        """Run `setup` inside an attempt, for the manifests and lock files as they are now."""
        assert self.config.setup
        (self._state / _INSTALLED_FOR).unlink(missing_ok=True)
        if (outcome := self.run_setup(self.config.setup)).ok:
            self.note_installed()
        else:
            self.note_tried()
        return outcome

    def note_tried(self) -> None:
        """Remember that `setup` is of no use for the files as they are now."""
        self._tried_for = self._dependencies()

    @property
    def setup_is_due(self) -> bool:
        """Whether the dependencies have been edited since `setup` last ran, or failed."""
        record = self._state / _INSTALLED_FOR
        last = self._tried_for or (record.exists() and record.read_text())
        return bool(self.config.setup and last and last != self._dependencies())

    def note_installed(self) -> None:
        """Record that the dependencies are those of the files as they are now."""
        (self._state / _INSTALLED_FOR).write_text(self._dependencies())
        self._tried_for = ""

    @property
    def is_installed(self) -> bool:
        """Whether `setup` last ran for these files, and not for a change that was then undone."""
        record = self._state / _INSTALLED_FOR
        return not self.config.setup or (
            record.exists() and record.read_text() == self._dependencies()
        )

    def replay(self, patches: Sequence[Patch]) -> tuple[set[str], set[str]]:
        """Apply what is missing of the patches, and merge it where someone has changed a file.

        Returns the files that it wrote, and those that someone changed.
        """
        history: dict[str, list[Version]] = {}
        for change in (change for patch in patches for change in patch):
            history.setdefault(change.path, [change.before]).append(change.after)
        now = self.snapshot.version
        altered = {path for path, versions in history.items() if now(path) not in versions}
        latest = {change.path: change for patch in patches for change in patch}
        wanted = tuple(
            change.model_copy(update={"before": history[path][0] if path in altered else now(path)})
            for path, change in latest.items()
        )
        missing, self.superseded = merge(wanted, self.root, self.snapshot)
        if missing:
            with self.attempts.open(None):
                for change in missing:
                    change.apply(self.root)
                self.snapshot.accept([change.path for change in missing])
        self.attempts.kept |= {path: size_of(self.root / path) for path in latest}
        return {change.path for change in missing}, altered

    def net_change(self, patches: Iterable[Patch]) -> Patch:
        """Combine the patches, from each file's first state to the one that it has now."""
        return tuple(
            change
            if change.after == version_of(self.root / change.path)
            else Change.capture(self.root, change.path, change.before)
            for change in combined(patches)
        )

    def _is_followed(self, path: str) -> bool:
        """Tell whether `setup` follows this file. A user's own install is redone only for cause."""
        if not (self.config.setup_deferred and is_manifest(path)):
            return names_dependencies(path)
        return self._declared_in(path) != self._declared.get(path, "")

    def _declared_in(self, path: str) -> str:
        return declared_dependencies(path, Sources(self.root).text(path))

    def _dependencies(self) -> str:
        paths = filter(self._is_followed, {*self.snapshot.files(), *self.snapshot.changed()})
        versions = ((path, version_of(self.root / path)) for path in sorted(paths))
        return digest([(path, version) for path, version in versions if version])


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Lock a folder.

    The lock is on the folder itself, so that it leaves no file and dies with its holder.
    """
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise UsageError(f"Cannot work in {folder}: {error.strerror}.") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another run is already working in {folder}.") from None
        yield
    finally:
        os.close(descriptor)
