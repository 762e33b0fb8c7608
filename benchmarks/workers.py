"""Kill one of two workers in mid-run, with PostgreSQL behind Prefect, and count the model calls.

The workers have separate homes, no reply cache and no credentials but the saved blocks.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.receiver.stage import AGENT, until
from prefect_gitea.conda import DOWNLOADS, install
from prefect_gitea.deployments.local import programs
from prefect_gitea.deployments.local.gitea import local_gitea
from prefect_gitea.deployments.local.prefect import local_prefect
from prefect_gitea.gitea.client import Gitea
from tests.support.model import Received, ScriptedModel

PLAN = {
    "verify": "test -f a.txt -a -f b.txt",
    "nodes": [
        {"id": "a", "kind": "edit", "instruction": "Write a.txt", "files": ["a.txt"]},
        {"id": "nap", "kind": "command", "command": "sleep 8", "files": [], "depends_on": ["a"]},
        {
            "id": "b",
            "kind": "edit",
            "instruction": "Write b.txt",
            "files": ["b.txt"],
            "depends_on": ["nap"],
        },
    ],
}


@contextmanager
def postgres() -> Iterator[str]:
    """PostgreSQL refuses root, and nobody else can read root's downloads."""
    user: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}
    port = str(programs.free_port())
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "nobody")
        found = install("postgresql=17", under=Path(folder) if user else DOWNLOADS)
        quiet: dict[str, Any] = user | {
            "cwd": folder,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        options = ["-D", "data", "-U", "prefect", "-A", "trust", "-E", "UTF8", "--no-locale"]
        subprocess.run([found / "initdb", *options], check=True, **quiet)
        with subprocess.Popen(
            [found / "postgres", "-D", "data", "-k", "", "-p", port], **quiet
        ) as server:
            try:
                ready = [str(found / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", port]
                until(lambda: not subprocess.run(ready).returncode, 0.2, 60)
                yield f"postgresql+asyncpg://prefect@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)


@contextmanager
def worker(home: Path, env: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    port = programs.free_port()
    own = {
        "GITEA_AGENT_HOME": str(home),
        "PREFECT_HOME": str(home / "prefect"),
        "PREFECT_WORKER_QUERY_SECONDS": "1",
        "PREFECT_WORKER_WEBSERVER_HOST": "127.0.0.1",
        "PREFECT_WORKER_WEBSERVER_PORT": str(port),
    }
    start = ["worker", "start", "--pool", "agents", "--with-healthcheck"]
    with programs.running(
        [sys.executable, "-m", "prefect", *start],
        env=env | own,
        log=home / "worker.log",
        ready_url=f"http://127.0.0.1:{port}/health",
    ) as process:
        yield process


def kill_with_children(pid: int) -> None:
    """As when its machine loses power: nothing is left to tell the server."""
    for process in (root := psutil.Process(pid), *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def subject(request: Received) -> str:
    if request.text.startswith("You plan"):
        return "plan"
    return "b.txt" if "Write b.txt" in request.text else "a.txt"


def main() -> int:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = {"PREFECT_SERVER_DATABASE_CONNECTION_URL": stack.enter_context(postgres())}
        prefect = stack.enter_context(local_prefect(folder / "prefect", env=database))
        server = stack.enter_context(local_gitea(folder / "gitea"))
        model = stack.enter_context(ScriptedModel())
        model.respond = lambda request: PLAN if subject(request) == "plan" else "```\ntext\n```"
        gitea, token = Gitea(server.url, server.token), server.add_user("bot")
        name = gitea.call("create_current_user_repo", name="api", auto_init=True)["full_name"]
        (repo := gitea.repo(name)).collaborators.add(collaborator="bot", permission="write")

        env = prefect.environment | {"GITEA_AGENT_HOME": str(folder), "PREFECT_HOME": str(folder)}
        secrets = model.environment | {"GITEA_URL": server.url, "GITEA_ACCESS_TOKEN": token}
        url = f"http://127.0.0.1:{(port := programs.free_port())}"
        setup = ["setup", "--repo", name, "--webhook-url", url, "--admin-token", server.token]
        subprocess.run([AGENT, *setup], env=os.environ | env | secrets, check=True)
        deploy = ["deploy", "--pool", "agents", "--no-cache"]
        subprocess.run([AGENT, *deploy], env=os.environ | env, check=True)
        homes = [folder / "first", folder / "second"]
        workers = {home: stack.enter_context(worker(home, env)) for home in homes}
        serve = [str(AGENT), "serve", "--pool", "agents", "--port", str(port)]
        log = folder / "serve.log"
        stack.enter_context(programs.running(serve, env=env, log=log, ready_url=f"{url}/health"))

        def status() -> str:
            return "".join(comment["body"] for comment in repo.call("issue_get_comments", index=1))

        repo.call("issue_create_issue", title="Write two files", labels=["agent"])
        until(lambda: "⏳ `nap`" in status() or " ended " in status(), 0.3, 180)
        (victim,) = [home for home in homes if (home / "runs").exists()]
        kill_with_children(workers[victim].pid)
        before, killed = len(model.requests), time.monotonic()
        until(lambda: " ended " in status(), 1, 300)

        calls, pulls = Counter(map(subject, model.requests)), repo.call("repo_list_pull_requests")
        took_over = all((home / "runs").exists() for home in homes)
        print(
            f"\nKilled the {victim.name} worker after {before} model calls. The run ended "
            f"{time.monotonic() - killed:.0f} s later, on {'the other' if took_over else 'no'} "
            f"worker, with {len(pulls)} pull request(s).\nModel calls: {dict(calls)}\n"
            f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores\n\n{status()}"
        )
        return 0 if took_over and len(pulls) == 1 and set(calls.values()) == {1} else 1


if __name__ == "__main__":
    sys.exit(main())
