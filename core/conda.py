"""Install programs from conda-forge, into the user's cache."""

import base64
import json
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import platformdirs
from filelock import FileLock, Timeout

from prefect_gitea.digest import digest
from prefect_gitea.errors import StoppedError, UsageError
from prefect_gitea.settings import Settings

DOWNLOADS = platformdirs.user_cache_path("prefect-gitea")
_TICK_SECONDS = 0.2
# A process of its own can be stopped, and rattler's threads can crash an interpreter as it exits.
_INSTALL = """
import asyncio, json, os, sys
import rattler
from rattler.exceptions import SolverError

async def install(channel, headers, choices, prefix):
    client = rattler.Client(headers=headers)
    gateway, machine = rattler.Gateway(client=client), rattler.VirtualPackage.detect()
    for specs in choices:
        try:
            records = await rattler.solve([channel], specs, gateway, virtual_packages=machine)
            break
        except SolverError:
            if specs is choices[-1]:
                raise
    await rattler.install(
        records, prefix, client=client, execute_link_scripts=False, show_progress=False
    )

try:
    asyncio.run(install(*json.load(sys.stdin)))
except Exception as error:
    print(error, flush=True)
    os._exit(1)
os._exit(0)
"""


def install(*specs: str, under: Path | None = None) -> Path:
    """Install conda-forge packages, once. Returns the folder that holds their programs."""
    return install_first([specs], Settings.current(), threading.Event(), under=under) / "bin"


def install_first(
    choices: Sequence[Sequence[str]],
    settings: Settings,
    stop: threading.Event,
    notify: Callable[[str], None] = lambda _: None,
    under: Path | None = None,
) -> Path:
    """Install the first set of packages that conda-forge has, once. Returns its prefix."""
    wanted = " ".join(choices[0])
    name = re.sub(r"[^\w.]+", "-", choices[0][0])[:40]
    prefix = (under or DOWNLOADS) / "programs" / f"{name}-{digest(choices)[:8]}"
    try:
        with locked(prefix, stop):
            if not (prefix / "installed").exists():
                notify(f"Fetching {wanted} from conda-forge.")
                shutil.rmtree(prefix, ignore_errors=True)
                _install([*_channel(settings.conda_mirror), choices, str(prefix)], stop)
                (prefix / "installed").touch()
    except OSError as error:
        reason = " ".join(str(error).split())[:400]
        raise UsageError(f"Cannot install {wanted} from conda-forge: {reason}") from None
    return prefix


def version_in(prefix: Path, package: str) -> str:
    """Return the version of a package that is installed there."""
    records = (path.name.rsplit("-", 2) for path in prefix.glob("conda-meta/*.json"))
    return next(version for name, version, _ in records if name == package)


@contextmanager
def locked(folder: Path, stop: threading.Event) -> Iterator[None]:
    """Keep other processes from making this folder meanwhile."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{folder}.lock")
    while not lock.is_locked:
        _raise_if(stop)
        with suppress(Timeout):
            lock.acquire(timeout=_TICK_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _channel(mirror: str | None) -> tuple[str, dict[str, str]]:
    """Split a mirror's login from its address, which a prefix records and commands can read."""
    url = urlsplit(mirror or "conda-forge")
    login, _, host = url.netloc.rpartition("@")
    basic = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    return url._replace(netloc=host).geturl(), {"Authorization": basic} if login else {}


def _install(arguments: list[object], stop: threading.Event) -> None:
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _INSTALL],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        given: str | None = json.dumps(arguments)
        try:
            while process.returncode is None:
                _raise_if(stop)
                with suppress(subprocess.TimeoutExpired):
                    sent, given = given, None
                    output, _ = process.communicate(sent, _TICK_SECONDS)
        finally:
            process.kill()
    if process.returncode:
        raise OSError(output)


def _raise_if(stop: threading.Event) -> None:
    if stop.is_set():
        raise StoppedError("The run was stopped.")
