"""Bring a change into a folder whose files someone may have changed too."""

import os
import tempfile
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

from prefect_gitea.errors import GitError
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.patch import (
    LINK,
    Change,
    Patch,
    keeping_permissions,
    remove_if_empty,
    version_of,
)
from prefect_gitea.workspace.snapshot import Snapshot
from prefect_gitea.workspace.store import files_below


def merge(patch: Patch, root: Path, snapshot: Snapshot) -> tuple[Patch, list[str]]:
    """Merge three ways. Returns what to write in `root`, and the paths in conflict.

    The patch starts from versions that `snapshot` has held. Nothing is written.
    """
    removed = {root / change.path for change in patch if not change.after}
    changes, conflicts = [], []
    for change in sorted(patch, key=lambda change: bool(change.after)):
        if (theirs := version_of(root / change.path)) == change.after:
            continue
        merged = change if theirs == change.before else _merged(change, root, snapshot)
        if merged and not _is_blocked(root, change.path, removed):
            changes.append(merged)
        else:
            conflicts.append(change.path)
    return tuple(changes), conflicts


def write(patch: Patch, root: Path) -> None:
    """Apply a merged patch. Each file is replaced in one step, as it may hold the user's work."""
    for change in patch:
        file = root / change.path
        if not change.after:
            change.apply(root)
            with suppress(OSError):  # as git does, for each folder that is now empty
                for folder in Path(change.path).parents[:-1]:
                    (root / folder).rmdir()
            continue
        draft = Path(change.path).with_name(f".gitea-agent-{uuid.uuid4().hex[:8]}")
        try:
            change.model_copy(update={"path": str(draft)}).apply(root)
            if file.is_dir() and not file.is_symlink():
                remove_if_empty(file)
            with keeping_permissions([file]):
                (root / draft).replace(file)
        finally:
            (root / draft).unlink(missing_ok=True)


def _merged(ours: Change, root: Path, snapshot: Snapshot) -> Change | None:
    """Our change on top of theirs, if both changed different lines of a text file."""
    versions = (ours.before, version_of(root / ours.path), ours.after)
    modes = [version.split()[0] for version in versions if version]
    if len(modes) < len(versions) or LINK in modes:
        return None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            (folder / "base").write_bytes(zlib.decompress(snapshot.undoing(ours).packed))
            (folder / "ours").write_bytes(zlib.decompress(ours.packed))
            Git(folder).run("merge-file", "ours", "base", str(root / ours.path))
        except GitError:
            return None
        base, theirs, mine = modes
        (folder / "ours").chmod(int(theirs if mine == base else mine, 8) & 0o777)
        return Change.capture(folder, "ours", versions[1]).model_copy(update={"path": ours.path})


def _is_blocked(root: Path, path: str, removed: set[Path]) -> bool:
    """Tell whether a file that stays is in the way: in the place of a folder above, or below."""
    for folder in (root / parent for parent in reversed(Path(path).parents[:-1])):
        if folder.is_symlink() or folder.is_file():
            return folder not in removed
    file = root / path
    is_folder = os.path.isdir(file) and not file.is_symlink()  # noqa: PTH112
    return is_folder and any(Path(name) not in removed for name, _ in files_below(file))
