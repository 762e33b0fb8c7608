"""A `serve` with its own Prefect server, a Gitea that calls it, and a scripted model."""

import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import psutil

from prefect_gitea.deployments.local.gitea import local_gitea
from prefect_gitea.deployments.local.prefect import NO_TELEMETRY
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.triggers.install import Place, install_label, install_webhook
from tests.support.forge import Talk, open_issue, serve_command
from tests.support.model import Received, ScriptedModel
from tests.support.runs import is_planning

SECRET = "benchmark-secret"
LATENCY = 1
ENDS = ("Completed", "Cancelled", "Failed", "GaveUp")


@dataclass(frozen=True)
class Job:
    """One labelled issue. Its name is in each prompt of its run."""

    name: str
    issue: Talk


@dataclass
class Site:
    repo: Gitea
    prefect: httpx.Client
    """It retries nothing, like the UI."""
    serve: psutil.Process
    folder: Path
    calls: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """For each job, the model calls that have arrived: `plan` and `edit`."""

    def label(self) -> Job:
        name = f"job-{uuid.uuid4().hex[:8]}"
        return Job(name, open_issue(self.repo, f"Renew for {name}", labels=["agent"]))

    def respond(self, request: Received) -> object:
        name = re.findall(r"job-\w{8}", request.text)[0]
        self.calls[name].append("plan" if is_planning(request) else "edit")
        node = {
            "id": "note",
            "kind": "edit",
            "instruction": f"Renew {name}",
            "files": ["README.md"],
        }
        return {"nodes": [node]} if is_planning(request) else f"```\n# {name}\n```"

    def states(self, job: Job) -> list[str]:
        where = {"flow_run_id": str(job.issue.run_id())}
        found = self.prefect.get("/flow_run_states/", params=where).raise_for_status().json()
        return [state["name"] for state in sorted(found, key=lambda state: state["timestamp"])]

    def has_ended(self, job: Job) -> bool:
        return " ended -->" in "".join(job.issue.statuses()) and self.states(job)[-1] in ENDS

    def pulls(self, job: Job) -> int:
        every: Any = self.repo.whole("repo_list_pull_requests", state="all")
        own = re.compile(rf"agent/issue-{job.issue.number}(-\d+)?")
        return sum(bool(own.fullmatch(pull["head"]["ref"])) for pull in every)

    def doubled(self, job: Job) -> int:
        return len(self.calls[job.name]) - len(set(self.calls[job.name]))


@contextmanager
def open_site() -> Iterator[Site]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        forge = stack.enter_context(local_gitea(folder / "gitea"))
        model = stack.enter_context(ScriptedModel(LATENCY))
        gitea, token = Gitea(forge.url, forge.token), forge.add_user("bot")
        name = gitea.call("create_current_user_repo", name="served", auto_init=True)["full_name"]
        gitea.repo(name).collaborators.add(collaborator="bot", permission="write")
        install_label(gitea, Place(name), "agent")
        env = {
            **{name: value for name, value in os.environ.items() if "PREFECT" not in name},
            **NO_TELEMETRY,
            **model.environment,
            "GITEA_URL": forge.url,
            "GITEA_ACCESS_TOKEN": token,
            "GITEA_WEBHOOK_SECRET": SECRET,
            "GITEA_AGENT_HOME": str(folder / "home"),
            "PREFECT_HOME": str(folder / "prefect"),
            "PYTHONDONTWRITEBYTECODE": "",  # An installed package has its bytecode.
        }
        log, flags = folder / "serve.log", ("--repo", name, "--prefect-port", "0", "--no-cache")
        process, url = stack.enter_context(serve_command(log, env, *flags))
        install_webhook(gitea, Place(name), f"{url}/webhook", SECRET)
        [(ui, user, password)] = re.findall(r"UI is at (\S+), .* (\S+):(\S+)", log.read_text())
        api = httpx.Client(base_url=f"{ui}/api", auth=(user, password), timeout=120)
        site = Site(gitea.repo(name), stack.enter_context(api), psutil.Process(process.pid), folder)
        model.respond = site.respond
        yield site


@contextmanager
def busy_loops(number: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(number):
            loop = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(loop.kill)
        yield


def until(look: Callable[[], object], pause: float = 2, seconds: float = 600) -> None:
    """Wait, but not for ever: what is measured afterwards shows that it never happened."""
    deadline = time.monotonic() + seconds
    while not look() and time.monotonic() < deadline:
        time.sleep(pause)
