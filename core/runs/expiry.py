"""Removing from the agent's home what ended runs have left there."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from prefect_gitea.errors import UsageError
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.store import files_below, remove
from prefect_gitea.workspace.workspace import exclusive

FOLDER_DAYS = 14
"""The longest stay of an unfinished run's folder. On resume, its workspace is rebuilt."""
DAY = 86_400
LASTING_LOGS = ("worker", "prefect")


def expire_files(settings: Settings) -> None:
    """Remove old runs' folders, and with `keep_days`, old logs, conversations and worktrees."""
    home, days = settings.home, settings.keep_days
    # A conversation's shell is left only by a crash, and is not locked while it waits for a person.
    for kind, kept in {
        "runs": min(days or FOLDER_DAYS, FOLDER_DAYS),
        "shells": FOLDER_DAYS,
    }.items():
        for folder in home.glob(f"{kind}/*"):
            with suppress(OSError, UsageError):
                if _is_older([folder], kept):
                    with exclusive(folder):
                        remove(folder)
    if not days:
        return
    _expire_logs(home / "logs", days)
    for file in home.glob("conversations/*.json"):
        with suppress(OSError):  # The lock's `Timeout` is one too.
            if _is_older([file], days):
                with FileLock(file.with_suffix(".lock"), timeout=0):
                    file.unlink()
    for tree in home.glob("worktrees/*"):
        with suppress(OSError):
            # Its owner may be finishing the work by hand.
            if _is_older([tree], days) and _is_older([Path(n) for n, _ in files_below(tree)], days):
                remove(tree)


def _expire_logs(folder: Path, days: int) -> None:
    """Copy and empty the log daily, since a process that runs for months keeps it open."""
    for name in LASTING_LOGS:
        log, dated = folder / f"{name}.log", folder / f"{name}-{time.strftime('%Y-%m-%d')}.log"
        with suppress(OSError):
            if not dated.exists():
                shutil.copy2(log, dated)
                os.truncate(log, 0)
    for log in folder.glob("*-*.log"):
        with suppress(OSError):
            if _is_older([log], days):
                log.unlink()


def _is_older(paths: list[Path], days: float) -> bool:
    return all(time.time() - path.lstat().st_mtime > days * DAY for path in paths)
