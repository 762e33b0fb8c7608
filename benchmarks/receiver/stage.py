"""The servers that the measurements share, and what those cost."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil

from prefect_gitea.deployments.local.gitea import local_gitea
from prefect_gitea.deployments.local.prefect import LocalPrefect, local_prefect
from prefect_gitea.deployments.local.programs import free_port, running
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.triggers.install import Place, install_label
from tests.support.model import Received, ScriptedModel

AGENT = Path(sys.executable).with_name("gitea-agent")
SECRET = "benchmark-secret"
PLAN = {"nodes": [{"id": "note", "kind": "edit", "instruction": "Renew", "files": ["README.md"]}]}


@dataclass(frozen=True)
class Stage:
    gitea: Gitea
    prefect: LocalPrefect
    model: ScriptedModel
    env: dict[str, str]
    folder: Path
    add_user: Callable[[str], str]
    """Makes a user, and returns their token."""

    def repository(self, name: str) -> tuple[str, Gitea]:
        made = self.gitea.call("create_current_user_repo", name=name, auto_init=True)
        repo = self.gitea.repo(full_name := made["full_name"])
        repo.collaborators.add(collaborator="bot", permission="write")
        install_label(self.gitea, Place(full_name), "agent")
        return full_name, repo

    @contextmanager
    def serve(self, *flags: str, env: Mapping[str, str] | None = None) -> Iterator[tuple[str, int]]:
        """Unless a flag says so, it sweeps only at the start: a lost delivery then stays lost."""
        url = f"http://127.0.0.1:{(port := free_port())}"
        argv = [str(AGENT), "serve", "--port", str(port), "--sweep-seconds", "86400", *flags]
        variables, log = {**self.env, **(env or {})}, self.folder / "serve.log"
        with running(argv, env=variables, log=log, ready_url=f"{url}/health") as process:
            time.sleep(3)
            yield url, process.pid

    def runs(self, repo: str) -> list[Any]:
        found: list[Any] = []
        user, password = self.prefect.login.split(":")
        url = f"{self.prefect.url}/api/flow_runs/filter"
        while page := httpx.post(
            url, json={"offset": len(found)}, auth=(user, password), timeout=60
        ).json():
            found += page
        return [run for run in found if run["parameters"]["repo"] == repo]


@contextmanager
def open_stage() -> Iterator[Stage]:
    """The pool `idle` has the deployments and no worker."""
    with (
        tempfile.TemporaryDirectory() as temporary,
        local_gitea((folder := Path(temporary)) / "gitea") as server,
        local_prefect(folder / "prefect") as prefect,
        ScriptedModel() as model,
    ):
        model.respond = _respond
        env = {
            **prefect.environment,
            **model.environment,
            "GITEA_URL": server.url,
            "GITEA_ACCESS_TOKEN": server.add_user("bot"),
            "GITEA_WEBHOOK_SECRET": SECRET,
            "GITEA_AGENT_HOME": str(folder / "home"),
            "PREFECT_HOME": str(folder / "client"),
            "PYTHONDONTWRITEBYTECODE": "",  # An installed package has its bytecode.
        }
        deploy = [str(AGENT), "deploy", "--pool", "idle"]
        subprocess.run(deploy, env=os.environ | env, check=True, stdout=subprocess.DEVNULL)
        yield Stage(Gitea(server.url, server.token), prefect, model, env, folder, server.add_user)


def until(look: Callable[[], object], pause: float, seconds: float = 900) -> float:
    started = time.monotonic()
    while not look() and time.monotonic() - started < seconds:
        time.sleep(pause)
    return time.monotonic() - started


def processor_seconds(serve: int) -> Counter[str]:
    """The processor time so far of each server, with all that it has started."""
    used = Counter[str]()
    for server in psutil.Process().children():
        words = server.cmdline()
        name = "Gitea" if "web" in words else "Prefect" if "server" in words else ""
        if name := "serve" if server.pid == serve else name:
            for process in (server, *server.children(recursive=True)):
                with suppress(psutil.Error):
                    used[name] += sum(process.cpu_times()[:4])  # type: ignore[assignment]
    return used


def shares(used: Counter[str]) -> str:
    return ", ".join(f"{name} {seconds:.1f} s" for name, seconds in used.most_common())


def memory(pid: int) -> float:
    """Megabytes of a process and all below it, with shared pages counted once."""
    total = 0
    for process in (root := psutil.Process(pid), *root.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def _respond(request: Received) -> object:
    return PLAN if request.text.startswith("You plan") else "```\n# Renewed\n```"
