"""What is kept of a base commit: its set-up's files and hosts, and how its check ended."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from prefect_gitea.digest import digest
from prefect_gitea.safety.network import Host, Network
from prefect_gitea.settings import Settings
from prefect_gitea.workspace import relocation
from prefect_gitea.workspace.dependencies import is_lock_file, is_manifest
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.recipe import Recipe
from prefect_gitea.workspace.sandbox.environment import environment
from prefect_gitea.workspace.store import Store, files_below

DAY = 86_400
INSTALLED_DAYS = 7
"""Dependencies without a lock file have new releases."""
CHECK_DAYS = 1
"""A check can also depend on the date, or on a service."""
_TOOLCHAINS = ("python3", "uv", "node", "go", "cargo")
_DOWNLOADS = (
    *(Path("home/.cache", tool) for tool in ("pip", "uv", "pypoetry", "yarn", "pnpm")),
    *map(Path, ("home/.npm/_cacache", "home/.npm/_logs", "home/.local/share/pnpm/store")),
    Path("home/.bun/install/cache"),
    Path("tmp/.yarn-cache-0"),  # Yarn's choice when it runs as root
    Path("tmp/node-compile-cache"),
)
"""Second copies of what is installed."""
_DEPENDENCY_FOLDERS = {".venv", "venv", "node_modules"}


class BaseCache:
    def __init__(
        self,
        store: Store,
        root: Path,
        recipe: Recipe,
        settings: Settings,
        base_commit: str | None,
        notify: Callable[[str], None],
    ) -> None:
        """Unless `base_commit` is checked out, it writes nothing and reads only dependencies."""
        self._store = store
        self._git = Git(root)
        self._state = root.parent
        self._setup = (recipe.setup, recipe.tools, sorted(recipe.env.items()))
        self.missing_tools: Sequence[str] = ()
        """What was built without these must not serve a run that has them."""
        self.python: str | None = None
        """The version that the set-up turned out to need, though the recipe does not name it."""
        self._settings = settings
        self._commit = base_commit
        self._notify = notify

    def restore_installed(self, network: Network) -> bool:
        """Copy in what `setup` made for these lock files, and allow the hosts that it used.

        Returns True if it need not run. It may have built something from the source, so another
        commit gets only the dependencies, and `setup` has to run over them.
        """
        if self._untracked():  # the clone is not new
            return False
        with self._store.locked():
            if not (entry := self._find(self._installed, INSTALLED_DAYS)):
                return False
            kept = json.loads((entry / "installed.json").read_text())
            self.python = kept.get("python")
            network.learn(map(Host.parse, kept["hosts"]))
            whole = self._at_base and kept["commit"] == self._commit
            parts = [part for part in kept["parts"] if whole or _is_dependency(Path(part))]
            try:
                relocation.copy_in(entry / "files", self._state, parts, kept["mentions"])
            except OSError as error:
                self._notify(f"The kept dependencies cannot be used: {error}")
                return False
        return whole

    def keep_installed(self, network: Network) -> None:
        """Keep what `setup` has just made. A failure to do so costs only the next run's time."""
        if not self._at_base:
            return
        state, root = self._state, self._git.root
        made = [root / path for path in self._untracked()]
        made += [part for name in ("home", "tmp") for part in self._worth_keeping(state / name)]
        parts = [str(path.relative_to(state)) for path in made]
        # A change to a tracked file, or inside a submodule, is not among the parts.
        changed = self._git.run("diff", "--name-only", "HEAD", "--", check=False)
        commit = None if changed or (root / ".gitmodules").exists() else self._commit
        try:
            if sum(s.st_size for path in made for _, s in files_below(path)) > self._store.limit:
                return
            with self._store.locked():
                born = self._born(self._find(self._installed, INSTALLED_DAYS))
                with self._store.writing(self._installed) as entry:
                    mentions = relocation.copy_out(state, entry / "files", parts)
                    kept = {
                        "commit": commit,
                        "parts": parts,
                        "mentions": mentions,
                        "python": self.python,
                    }
                    hosts = {"hosts": sorted(map(str, network.learned))}
                    (entry / "installed.json").write_text(json.dumps(kept | hosts))
                    (entry / "born").write_text(str(born))
            self._store.trim()
        except OSError as error:
            self._notify(f"The dependencies are not kept for the next run: {error}")

    def check_result(self, command: str) -> str | None:
        """Return what `keep_check_result` was given for this command on this commit."""
        if not self._at_base:
            return None
        with self._store.locked():
            entry = self._find(self._check(command), CHECK_DAYS)
            return (entry / "result").read_text("utf-8") if entry else None

    def keep_check_result(self, command: str, result: str) -> None:
        """Keep how the check ended. Call it only before anything but `setup` has run."""
        if not self._at_base:
            return
        with self._store.locked(), self._store.writing(self._check(command)) as entry:
            (entry / "result").write_text(result, "utf-8")
            (entry / "born").write_text(str(time.time()))
        self._store.trim()

    @property
    def _at_base(self) -> bool:
        return bool(self._commit) and self._commit == self._git.commit_id("HEAD")

    @cached_property
    def _installed(self) -> str:
        """The entry's name, which covers all that decides what `setup` installs."""
        listed = (entry.split("\t", 1) for entry in self._git.paths("ls-files", "--stage"))
        files = [(blob, path) for blob, path in listed if is_manifest(path) or is_lock_file(path)]
        settings, nowhere = self._settings, Path("/nowhere")
        variables = environment(nowhere / "clone", nowhere / "home", settings, setup=True)
        programs = [Path(found) for name in _TOOLCHAINS if (found := shutil.which(name))]
        toolchains = [(program.resolve(), program.stat().st_size) for program in programs]
        proxied = not settings.network  # Only then are the hosts recorded.
        confinement = (settings.sandbox, proxied, settings.mounts, settings.setup_mounts)
        recipe = (self._setup, self.missing_tools)
        key = digest(recipe, files, sorted(variables.items()), toolchains, confinement)
        return f"installed-{key}"

    def _check(self, command: str) -> str:
        """Name the check's entry. Dependencies that were installed anew get a new one."""
        born = self._born(entry) if (entry := self._store.find(self._installed)) else None
        limits = (self._settings.timeout, self._settings.network, self._settings.allow_host)
        return f"check-{digest(self._commit, command, self._installed, born, limits)}"

    def _find(self, name: str, days: int) -> Path | None:
        entry = None if self._settings.fresh else self._store.find(name)
        return entry if entry and time.time() - self._born(entry) < days * DAY else None

    @staticmethod
    def _born(entry: Path | None) -> float:
        """Return when the entry was first made. A set-up over a copy does not renew it."""
        return float((entry / "born").read_text()) if entry else time.time()

    def _untracked(self) -> list[str]:
        return [path.rstrip("/") for path in self._git.paths("ls-files", "-o", "--directory")]

    def _worth_keeping(self, folder: Path) -> Iterator[Path]:
        for path in folder.iterdir() if os.path.lexists(folder) else ():
            relative = path.relative_to(self._state)
            if any(relative in each.parents for each in _DOWNLOADS) and not path.is_symlink():
                yield from self._worth_keeping(path) if path.is_dir() else ()
            elif relative not in _DOWNLOADS:
                yield path


def _is_dependency(part: Path) -> bool:
    return part.parts[0] == "home" or part.name in _DEPENDENCY_FOLDERS
