"""What ignored files add to opening a checkout, and what a change of many files costs.

python -m benchmarks.private_copy
"""

import os
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prefect_gitea import LLM, GiteaCredentials, Plan
from prefect_gitea.agent.services import Services
from prefect_gitea.frontend import Frontend
from prefect_gitea.runs.checks import verify
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.delivery import deliver
from prefect_gitea.runs.identity import identify
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.node_run import NodeRun
from prefect_gitea.runs.opening import open_run
from prefect_gitea.runs.plans import make_plan
from prefect_gitea.settings import Settings
from prefect_gitea.verify.failure import AttemptError

ROUNDS = 3
IGNORED = {"node_modules": (40_000, 10_000), "data": (10, 50_000_000), "build": (1000, 100_000)}
"""For each folder, its files and the bytes of each: 1 GB in all."""


def checkout(parent: Path, ignored: bool = False) -> Path:
    folder = Path(tempfile.mkdtemp(dir=parent))
    (folder / ".gitignore").write_text("\n".join(IGNORED))
    for name, (count, size) in ({"src": (500, 2000)} | (IGNORED if ignored else {})).items():
        for number in range(count):
            (file := folder / name / str(number // 50) / str(number)).parent.mkdir(
                parents=True, exist_ok=True
            )
            file.write_bytes(os.urandom(size))
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
        subprocess.run(["git", *identity, *words], cwd=folder, check=True)
    os.sync()
    return folder


@contextmanager
def opened(job: Job, home: Path, sandbox: str = "required") -> Iterator[Run]:
    settings = Settings.load({"home": home, "sandbox": sandbox, "attempts": 1})
    services = Services(
        settings,
        Frontend(),
        lambda: GiteaCredentials.resolve(settings),
        lambda _: LLM.resolve(settings),
    )
    journal = Journal([], lambda number, text: None, uuid.uuid4().hex)
    with open_run(services, job, identify(services, job)[1], journal) as run:
        yield run


def opening(folder: Path, home: Path, sandbox: str) -> float:
    """Seconds until a first command has ended."""
    started = time.perf_counter()
    with opened(Job("Look", directory=folder, plan_only=True), home, sandbox) as run:
        assert run.workspace.shell.run("true").ok
        return time.perf_counter() - started


def changing(folder: Path, home: Path, count: int) -> tuple[float, bool]:
    """Seconds from a node that lists and writes so many files to the commit, or to its refusal."""
    script = f"mkdir new; cd new; for n in $(seq {count}); do echo $n > $n; done"
    files = [f"new/{number + 1}" for number in range(count)]
    node = {"id": "write", "kind": "command", "command": script, "files": files}
    plan = Plan.model_validate({"nodes": [node]})
    with opened(Job("Write", directory=folder, plan=plan, verify="true"), home) as run:
        make_plan(run)
        started, delivered = time.perf_counter(), False
        with suppress(AttemptError):
            NodeRun(run, plan.nodes[0], []).attempt()
            delivered = deliver(run, verify(run), lambda page: None).success
        return time.perf_counter() - started, delivered


def main() -> None:
    print(f"load average {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as name:
        top, home = Path(name), Path(name, "home")
        folders = checkout(top), checkout(top, ignored=True)
        for sandbox, rounds in (("required", ROUNDS), ("off", 1)):
            times = [[opening(each, home, sandbox) for each in folders] for _ in range(rounds)]
            bare, full = map(statistics.median, zip(*times, strict=True))
            print(
                f"opening, --sandbox {sandbox}: {bare:.2f} s, "
                f"and {full:.2f} s with 1 GB of ignored files",
                flush=True,
            )
        for count in (1000, 10_000, 10_001):
            seconds, delivered = changing(checkout(top), home, count)
            ending = "committed" if delivered else "refused"
            print(f"a change of {count:,} files: {ending} in {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    main()
