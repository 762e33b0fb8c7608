"""Install programs from conda-forge, into the user's cache."""

import asyncio
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs
from filelock import FileLock

from prefect_gitea.errors import UsageError

DOWNLOADS = platformdirs.user_cache_path("prefect-gitea")


def install(*specs: str, under: Path = DOWNLOADS) -> Path:
    """Install conda-forge packages, once. Returns the folder that holds their programs."""
    prefix = under / "programs" / re.sub(r"[^\w.]+", "-", " ".join(specs)).strip("-")
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        # A thread of its own, since the caller's may be running an event loop.
        with FileLock(f"{prefix}.lock"), ThreadPoolExecutor(1) as thread:
            if not (prefix / "installed").exists():
                thread.submit(asyncio.run, _install(specs, prefix)).result()
                (prefix / "installed").touch()
    except Exception as error:  # rattler's errors share no base class
        raise UsageError(f"Cannot install {', '.join(specs)} from conda-forge: {error}") from error
    return prefix / "bin"


async def _install(specs: Sequence[str], prefix: Path) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)
