"""Several attempts in one workspace at once, each of which is kept whole or rolled back whole.

An attempt owns the changes inside its scope. A change inside nobody's scope is a stray: it stays
until the last attempt has left, so that whoever made it sees it, and is then removed.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from prefect_gitea.workspace.dependencies import names_dependencies
from prefect_gitea.workspace.patch import Change, Limits, Patch, size_of, version_of
from prefect_gitea.workspace.paths import Scope, folders_of
from prefect_gitea.workspace.sandbox import scratch
from prefect_gitea.workspace.snapshot import Snapshot

CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")


@dataclass(eq=False)
class Attempt:
    files: Sequence[str] | None
    """The files and folders that it may change. None stands for all."""
    crowded: bool = False
    """Another attempt was in the workspace at some time during this one."""
    suspect: bool = False
    """Something was written out of scope, perhaps by this attempt."""
    patch: Patch = ()
    folders: list[str] = field(default_factory=list)
    litter: set[str] = field(default_factory=set)
    """Files and folders whose changes are no part of its patch."""
    clean: bool = False
    """Nothing has run since the workspace was seen to hold no change but `patch`."""

    def __post_init__(self) -> None:
        self.scope = Scope(self.files)


class Attempts:
    def __init__(self, snapshot: Snapshot, state: Path, limits: Limits) -> None:
        self.snapshot = snapshot
        self.limits = limits
        self.by_products: set[str] = set()
        """The files that the check makes or changes in the unchanged tree, but for lock files."""
        self.kept: dict[str, int] = {}
        """The files that the run has changed so far, with their sizes."""
        self._root = snapshot.root
        self._state = state
        self._turn = threading.Condition()
        self._active: list[Attempt] = []
        self._waiting_to_be_alone = 0
        self._unchanged = True
        self._in_scratch = scratch.names(state / "tmp")
        """What the commands' /tmp held after the last attempt that went well."""

    @contextmanager
    def open(self, scope: Sequence[str] | None, checking: bool = False) -> Iterator[Attempt]:
        """Begin an attempt.

        An attempt with no scope runs alone. Whatever is not kept is rolled back at the end.
        """
        attempt = Attempt(scope)
        self._enter(attempt)
        litters = True
        try:
            yield attempt
            litters = checking
            if checking and self._unchanged and not self.kept:  # A resume fills `kept`.
                written = _files_among(self.snapshot.changed())
                self.by_products.update(path for path in written if not names_dependencies(path))
        finally:
            if litters and len(self._active) == 1:  # First, since a rollback needs room.
                scratch.remove_large(self._state / "tmp", self._in_scratch)
            elif not (litters or attempt.crowded):
                self._in_scratch = scratch.names(self._state / "tmp")
            self._leave(attempt)

    def changed_by(self, attempt: Attempt) -> list[str]:
        """List the changed files that are in no other attempt's scope."""
        with self._turn:
            others = [other for other in self._active if other is not attempt]
            files = _files_among(self.snapshot.changed())
            return [path for path in files if not self._owned(path, others)]

    def collect(self, attempt: Attempt) -> None:
        """Take the attempt's patch from the workspace."""
        with self._turn:
            changed = self.snapshot.changed()
            litter = Scope(attempt.litter)
            files = [path for path in _files_among(changed) if path not in litter]
            others = [other for other in self._active if other is not attempt]
            attempt.suspect |= any(map(self._overwritten, others))
            if any(not self._owned(path, self._active) for path in files):
                attempt.suspect = True
                if not attempt.crowded and len(self._active) == 1:
                    attempt.files, attempt.scope, attempt.suspect = None, Scope(None), False
            own = [path for path in files if path in attempt.scope]
            self.limits.require_room(self.kept | {path: size_of(self._root / path) for path in own})
            captured = (self.limits.capture(self._root, p, self.snapshot.version(p)) for p in own)
            attempt.patch = tuple(change for change in captured if change.after != change.before)
            needed, littered = folders_of(attempt.files or ()), folders_of(attempt.litter)
            attempt.folders = [
                path
                for path in changed
                if path.endswith("/") and not _is_cache(path)
                if (path in attempt.scope or path in needed) and path not in littered
            ]
            attempt.clean = not attempt.crowded and len(own) + len(attempt.folders) == len(changed)

    def keep(self, attempt: Attempt, record: Callable[[], None]) -> None:
        """Record the patch, then accept it: after a crash in between, the record replays it."""
        record()
        self._in_scratch = scratch.names(self._state / "tmp")
        self._unchanged = False
        with self._turn:
            if overwritten := self._overwritten(attempt):
                for other in self._active:
                    other.suspect = True
            for change in overwritten:
                change.apply(self._root)
            self.snapshot.accept([*attempt.folders, *(change.path for change in attempt.patch)])
            self.kept |= {c.path: size_of(self._root / c.path) for c in attempt.patch}
            attempt.patch = ()

    def _enter(self, attempt: Attempt) -> None:
        with self._turn:
            if attempt.files is None:
                self._waiting_to_be_alone += 1
                self._turn.wait_for(lambda: not self._active)
                self._waiting_to_be_alone -= 1
            else:
                self._turn.wait_for(lambda: self._has_room_for(attempt.files or ()))
            if not self._active:
                (self._state / "attempting").touch()
            for other in self._active:
                other.crowded = attempt.crowded = True
            self._active.append(attempt)

    def _has_room_for(self, scope: Sequence[str]) -> bool:
        return not self._waiting_to_be_alone and not any(
            other.files is None or any(path in other.scope for path in scope)
            for other in self._active
        )

    def _leave(self, attempt: Attempt) -> None:
        with self._turn:
            self._active.remove(attempt)
            self._turn.notify_all()
            if attempt.patch or attempt.crowded or not attempt.clean:
                self._roll_back(attempt.scope if self._active else Scope(None))
            if not self._active:
                (self._state / "attempting").unlink()

    def _roll_back(self, scope: Scope) -> None:
        for _ in range(2):  # A .gitignore that is put back may uncover more.
            paths = [path for path in self.snapshot.changed() if path in scope]
            self.snapshot.restore(paths)
            if not any(path.endswith(".gitignore") for path in paths):
                return

    def _overwritten(self, attempt: Attempt) -> list[Change]:
        return [c for c in attempt.patch if version_of(self._root / c.path) != c.after]

    @staticmethod
    def _owned(path: str, attempts: Sequence[Attempt]) -> bool:
        return any(path in attempt.scope for attempt in attempts)


def roll_back_crash(root: Path, state: Path) -> None:
    """Undo what the attempts of a dead process wrote."""
    marker = state / "attempting"
    snapshot = Snapshot.left_in(state / "snapshot") if marker.exists() else None
    if snapshot and snapshot.root == root:
        snapshot.restore(snapshot.changed())
    marker.unlink(missing_ok=True)


def _files_among(changed: list[str]) -> list[str]:
    return [path for path in changed if not path.endswith("/") and not _is_cache(path)]


def _is_cache(path: str) -> bool:
    return any(part in CACHES for part in path.split("/")[:-1])
