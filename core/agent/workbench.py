"""Where a conversation works: in the user's folder, or for a while in a scratch worktree."""

import tempfile
import threading
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Self

from prefect_gitea.agent.tools.coding import coding_tools
from prefect_gitea.agent.tools.reading import FolderRules
from prefect_gitea.agent.tools.toolbox import Toolbox, built_in, tools_of
from prefect_gitea.errors import ArgumentError, UsageError
from prefect_gitea.events import Emit, Notice
from prefect_gitea.safety.policy import Tier
from prefect_gitea.safety.web import Browser
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.config import RepositoryConfig
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.sandbox.shell import Outcome
from prefect_gitea.workspace.shell import open_shell
from prefect_gitea.workspace.worktree import Worktree


class Workbench:
    """The folder that a conversation's `tools` act on, which may be a scratch worktree."""

    def __init__(
        self,
        directory: Path,
        settings: Settings,
        stop: threading.Event,
        emit: Emit,
    ) -> None:
        self.root = self._checkout = directory.expanduser().resolve()
        if not self.root.is_dir():
            raise UsageError(f"{directory} is not a folder.")
        self.tools = Toolbox("workbench")
        self.written: list[str] = []
        """What the user has written. `web_fetch` takes the addresses in it."""
        self._protected = RepositoryConfig.load(self.root, settings=settings).protected
        self._settings = settings
        self._stop = stop
        self._emit = emit
        self._worktree: Worktree | None = None
        self._shell = ExitStack()

    def __enter__(self) -> Self:
        parent = self._settings.home / "shells"
        parent.mkdir(parents=True, exist_ok=True)
        self._state = tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)
        self._move_to(self._checkout)
        for tool in tools_of(self):
            self.tools.register(tool)
        return self

    def __exit__(self, *_: object) -> None:
        self._shell.close()
        self._state.cleanup()
        if self._worktree and self._worktree.changed():
            self._emit(Notice(f"Unfinished work stays in the worktree {self._worktree.path}"))
        elif self._worktree:
            self._worktree.remove()

    @cached_property
    def has_commit(self) -> bool:
        git = Git(self._checkout)
        return bool(git.top_level() and git.commit_id("HEAD"))

    @built_in(Tier.MODERATE, when=lambda bench: bench.has_commit)
    def enter_worktree(self) -> str:
        """Move to a scratch copy of the workspace."""
        if self._worktree:
            raise ArgumentError("You are in a worktree already.")
        self._worktree = Worktree(self._checkout, self._settings.home / "worktrees")
        self._move_to(self._worktree.root)
        return "The tools now act on a scratch copy, without ignored files. End with exit_worktree."

    @built_in(Tier.MODERATE, when=lambda bench: bench.has_commit)
    def exit_worktree(self, keep: bool = True) -> str:
        """Leave the scratch copy, and keep or drop its changes."""
        if not self._worktree:
            raise ArgumentError("You are not in a worktree.")
        changed = self._worktree.bring_back(self._protected) if keep else []
        self._move_to(self._checkout)
        self._worktree.remove()
        self._worktree = None
        return f"Back in the workspace. Kept: {', '.join(changed) or 'nothing'}."

    def check(self, command: str) -> Outcome:
        """Run a command in the user's folder, even if the model stayed in a worktree."""
        if self._worktree:
            self._move_to(self._checkout)
        return self._current.run(command)

    def _move_to(self, root: Path) -> None:
        settings, stop = self._settings, self._stop
        self._shell.close()
        opening = open_shell(root, Path(self._state.name), settings, stop, self._emit)
        self._current = self._shell.enter_context(opening)
        browser = Browser(settings, self._current.network, lambda: self.written)
        tools = coding_tools(
            root,
            self._current,
            self._protected,
            rules=FolderRules(root, say=lambda text: self._emit(Notice(text))),
            browser=browser,
            stop=stop,
        )
        if "read" in self.tools:
            self.tools.remove(tools.name)
        self.tools.register(tools)
        self.root = root
