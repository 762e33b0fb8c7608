"""Following what each call of a tool loop changes, so that a resumed loop gets its files back."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from prefect_gitea.errors import DeniedError, EditError
from prefect_gitea.workspace.attempts import Attempt, Attempts
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.ignored import heaps_among, leftovers_among
from prefect_gitea.workspace.patch import MAX_BYTES, Limits, Patch, Version, size_of, version_of
from prefect_gitea.workspace.paths import Scope, resolve
from prefect_gitea.workspace.snapshot import Snapshot

LARGEST_KEPT = 5_000_000
KEEP = ".keep"
"""The model writes a file of this name in a folder to keep all that its commands left there."""


class Tracker(Protocol):
    def before_call(self) -> None: ...

    def after_call(self, written: str | None) -> tuple[Patch, str]:
        """Return the call's changes, and a note for the model. It named the path `written`."""

    def restore(self, patch: Patch) -> list[str]:
        """Make an earlier call's changes again. Returns the files that have since changed."""


class Untracked:
    """The tracker of a checkout that is thrown away."""

    def before_call(self) -> None:
        pass

    def after_call(self, written: str | None) -> tuple[Patch, str]:
        return (), ""

    def restore(self, patch: Patch) -> list[str]:
        return []


class AttemptTracker:
    """Follows a loop inside an attempt, which is rolled back whole if it is interrupted."""

    def __init__(self, attempts: Attempts, attempt: Attempt) -> None:
        self._attempts = attempts
        self._attempt = attempt
        self._snapshot = attempts.snapshot
        self._seen: dict[str, Version] = {}
        self._heaps: dict[str, set[str]] = {}

    def before_call(self) -> None:
        """Nobody else writes in an attempt's scope."""

    def after_call(self, written: str | None) -> tuple[Patch, str]:
        snapshot, litter = self._snapshot, self._attempt.litter
        files = self._attempts.changed_by(self._attempt)
        fresh = set(files) - self._seen.keys() - litter
        with suppress(DeniedError):
            if written:
                fresh.discard(
                    path := os.path.relpath(resolve(snapshot.root, written), snapshot.root)
                )
                self._keep(path)
        note = self._sort_out(fresh, files)
        paths = {*files, *self._seen} - litter
        patch = _captured(snapshot.root, paths, self._version, self._attempts.limits)
        self._seen |= {change.path: change.after for change in patch}
        return patch, note

    def restore(self, patch: Patch) -> list[str]:
        altered = _reapplied(self._snapshot.root, patch)
        self._seen |= {change.path: change.after for change in patch if change.path not in altered}
        return altered

    def _keep(self, path: str) -> None:
        """Put a file that the model wrote on purpose into the change, or a heap for its `KEEP`."""
        self._attempt.litter.discard(path)
        if Path(path).name == KEEP and (heap := self._heaps.pop(f"{Path(path).parent}/", None)):
            self._attempt.litter -= heap
            self._attempt.litter.add(path)

    def _sort_out(self, fresh: set[str], changed: list[str]) -> str:
        """Leave the litter among what a command has just written out of the change, and say so."""
        snapshot, known = self._snapshot, self._snapshot.files()
        listed = Scope(self._attempt.files or ())
        new = {path for path in fresh if not snapshot.version(path)}
        if new and (before := set(filter(None, map(snapshot.version, changed)))):
            new = {path for path in new if version_of(snapshot.root / path) not in before}  # moved
        dropped = leftovers_among(new, known) | (fresh & self._attempts.by_products)
        heaps = heaps_among((path for path in new - dropped if path not in listed), known)
        for folder, heap in heaps.items():
            self._heaps[folder] = self._heaps.get(folder, set()) | heap
        self._attempt.litter.update(dropped, *heaps.values())
        notes = [
            f"Left out of the change: {len(heap):,} new files in {folder}. "
            f"To keep them, `write` an empty {folder}{KEEP}."
            for folder, heap in heaps.items()
        ]
        if dropped:
            notes.append(
                f"Left out of the change as build products: {_named(dropped)}. "
                "To keep one, `write` it."
            )
        if added := new - self._attempt.litter:
            notes.append(f"New, and now part of the change: {_named(added)}.")
        return "".join(f"\n[{note}]" for note in notes)

    def _version(self, path: str) -> Version:
        return self._seen.get(path, self._snapshot.version(path))


class FolderTracker:
    """Follows a loop that leaves its changes where they are.

    It follows only a git checkout.

    Any other folder may be a whole home directory, which would take too long to read.
    """

    def __init__(self, root: Callable[[], Path], state: Path, limits: Limits) -> None:
        self._root = root
        self._limits = limits
        self._state = state
        self._snapshot: Snapshot | None = None

    def before_call(self) -> None:
        if self._snapshot and self._snapshot.root == self._root():
            self._snapshot.accept(self._snapshot.changed())
        elif Git(self._root()).top_level():
            self._snapshot = Snapshot.take(self._root(), self._state / "snapshot")

    def after_call(self, written: str | None) -> tuple[Patch, str]:
        if not (snapshot := self._snapshot) or snapshot.root != self._root():
            return (), ""
        files = [path for path in snapshot.changed() if not path.endswith("/")]
        litter = leftovers_among((p for p in files if not snapshot.version(p)), snapshot.files())
        patch = _captured(snapshot.root, set(files) - litter, snapshot.version, self._limits)
        # The files stay where they are, so only another machine would miss what is left out.
        return patch if sum(len(change.packed) for change in patch) <= LARGEST_KEPT else (), ""

    def restore(self, patch: Patch) -> list[str]:
        _reapplied(self._root(), patch)
        return []  # On the same machine, later calls have changed them.


def _captured(
    root: Path, paths: Iterable[str], before: Callable[[str], Version], limits: Limits
) -> Patch:
    """Capture the changes that may be stored. The others are refused on collection."""
    changes, sizes = [], {path: size_of(root / path) for path in paths}
    with suppress(EditError):
        limits.require_room({path: size for path, size in sizes.items() if size <= MAX_BYTES})
        for path in sorted(sizes):
            with suppress(EditError):
                if version_of(root / path) != before(path):
                    changes.append(limits.capture(root, path, before(path)))
    return tuple(changes)


def _named(paths: Collection[str]) -> str:
    # A name that is not UTF-8 cannot be sent.
    names = ", ".join(sorted(paths)[:3]).encode(errors="replace").decode()
    return f"{names} and {len(paths) - 3:,} more" if len(paths) > 3 else names


def _reapplied(root: Path, patch: Patch) -> list[str]:
    """Apply each change whose file is as it was before. Returns those in some third state."""
    now = {change.path: version_of(root / change.path) for change in patch}
    for change in sorted(patch, key=lambda change: bool(change.after)):
        if now[change.path] == change.before:
            change.apply(root)
    return [
        change.path for change in patch if now[change.path] not in (change.before, change.after)
    ]
