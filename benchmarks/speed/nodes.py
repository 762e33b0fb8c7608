"""The time from the first node's start to the last node's end, measured inside one process."""

import random
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prefect import flow, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.runtime import flow_run

from prefect_gitea.events import Event, NodeChanged
from prefect_gitea.flows.solve import solve
from prefect_gitea.frontend import Frontend
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.settings import Options

Graph = dict[str, list[str]]
SLOTS = 4


class Clock(Frontend):
    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    def show(self, event: Event) -> None:
        if isinstance(event, NodeChanged):
            self.times.append(time.perf_counter())


def repository(parent: Path, files: int = 1) -> Path:
    folder = Path(tempfile.mkdtemp(dir=parent))
    for number in range(files):
        file = folder / f"part{number // 100}" / f"file{number}.txt"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"{number}\n")
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
        subprocess.run(["git", *identity, *words], cwd=folder, check=True)
    return folder


def empty_nodes(count: int) -> list[dict[str, Any]]:
    return [
        {"id": f"n{n}", "kind": "command", "command": "true", "files": []} for n in range(count)
    ]


def span(folder: Path, nodes: list[dict[str, Any]], slots: int) -> float:
    plan, clock = Plan.model_validate({"nodes": nodes}), Clock()
    with clock.active():
        result = solve("Measure", directory=folder, plan=plan, options=Options(concurrency=slots))
    _let_the_server_catch_up(str(result.flow_run_id))
    return clock.times[-1] - clock.times[0]


def _let_the_server_catch_up(flow_run_id: str) -> None:
    """So that one measurement does not pay for the task states of the one before."""
    run = FlowRunFilter.model_validate({"id": {"any_": [flow_run_id]}})
    last = TaskRunFilter.model_validate({"name": {"any_": ["deliver"]}})
    with get_client(sync_client=True) as client:
        while not client.read_task_runs(flow_run_filter=run, task_run_filter=last):
            time.sleep(1)


def graphs() -> dict[str, Graph]:
    choose = random.Random(1)
    return {
        "wide, 64 nodes": {f"n{n}": [] for n in range(64)},
        "deep, 16 nodes": {f"n{n}": [f"n{n - 2}"] if n > 1 else [] for n in range(16)},
        "a chain of 8 listed after 16 leaves": {
            f"n{n}": [f"n{n - 1}"] if n > 16 else [] for n in range(24)
        },
        "uneven, 32 nodes": {
            f"n{n}": [f"n{p}" for p in choose.sample(range(n), min(n, choose.randrange(3)))]
            for n in range(32)
        },
    }


def schedule(parent: Path, concurrencies: list[int]) -> Iterator[str]:
    for name, graph in graphs().items():
        depth: dict[str, int] = {}
        for node, parents in graph.items():
            depth[node] = 1 + max((depth[each] for each in parents), default=0)
        nodes = [
            {"id": node, "kind": "command", "command": f"sleep 1; echo done > {node}"}
            | {"files": [node], "depends_on": parents}
            for node, parents in graph.items()
        ]
        for slots in concurrencies:
            bound = max(*depth.values(), len(graph) / slots)
            ratio = span(repository(parent), nodes, slots) / bound
            yield f"{name}, -c {slots}: {ratio:.2f} times the lower bound of {bound:g} s"


@task(cache_policy=NO_CACHE, persist_result=False)
def _true() -> None:
    subprocess.run(["true"], check=True)


@flow(persist_result=False)
def _bare_tasks(count: int) -> tuple[float, str]:
    """Submitted as nodes are: `SLOTS` at a time, and the next one as soon as one has ended."""
    free, started = threading.Semaphore(SLOTS), time.perf_counter()
    for _ in range(count):
        free.acquire()
        _true.submit().add_done_callback(lambda _: free.release())
    for _ in range(SLOTS):
        free.acquire()
    taken = time.perf_counter() - started
    _true.with_options(task_run_name="deliver")()
    return taken, flow_run.id or ""


def _bare_span(count: int) -> float:
    taken, run = _bare_tasks(count)
    _let_the_server_catch_up(run)
    return taken


def overhead(parent: Path, rounds: int) -> Iterator[str]:
    _bare_span(SLOTS)
    pairs = [
        (span(repository(parent), empty_nodes(100), SLOTS) / 100, _bare_span(100) / 100)
        for _ in range(rounds)
    ]
    ours, bare = map(statistics.median, zip(*pairs, strict=True))
    yield (
        f"each of 100 empty nodes: {ours * 1000:.0f} ms, of 100 bare tasks that run `true`: "
        f"{bare * 1000:.0f} ms, ratio {ours / bare:.2f}"
    )


def cost(parent: Path) -> Iterator[str]:
    few, many = (span(repository(parent), empty_nodes(n), SLOTS) / n for n in (100, 1000))
    yield f"{few * 1000:.0f} ms each of 100, {many * 1000:.0f} ms of 1,000, ratio {many / few:.2f}"
