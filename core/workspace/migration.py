"""Tidy up after a run that was killed in a release which worked in the checkout itself."""

import os
import shutil
from pathlib import Path

from prefect_gitea.workspace.patch import remove_if_empty
from prefect_gitea.workspace.snapshot import Snapshot
from prefect_gitea.workspace.store import files_below


def undo_unfinished_attempt(checkout: Path, state: Path) -> None:
    """Undo what the dead process half wrote, and nothing that the user wrote since."""
    marker, stamp = state / "attempting", state / "last-write"
    snapshot = Snapshot.left_in(state / "snapshot") if marker.exists() and stamp.exists() else None
    if snapshot and snapshot.root == checkout:
        died = stamp.stat().st_mtime_ns
        snapshot.restore([path for path in snapshot.changed() if _touched(checkout / path) <= died])
    marker.unlink(missing_ok=True)


def put_back(aside: Path, root: Path) -> bool:
    """Move back the ignored files that it set aside for a check. False if a place is taken."""
    for folder in sorted(aside.glob("*")):
        for name, _ in list(files_below(folder)):
            path = Path(name).relative_to(folder)
            above = (root / parent for parent in path.parents[:-1])
            if not os.path.lexists(root / path) and not any(
                each.is_symlink() or each.is_file() for each in above
            ):
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(name, root / path)
    remove_if_empty(aside)
    return not aside.exists()


def _touched(file: Path) -> int:
    """Return when a file last changed, or if it is deleted, its nearest remaining folder."""
    return next(path for path in (file, *file.parents) if os.path.lexists(path)).lstat().st_ctime_ns
