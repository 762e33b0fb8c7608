"""Each measurement gives lines of text, and whether each meets its target."""

import os
import random
import sqlite3
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial

import psutil

from benchmarks.serving.site import LATENCY, Site, until
from prefect_gitea.deployments.local.prefect import NO_TELEMETRY
from prefect_gitea.deployments.local.programs import free_port, running

Lines = Iterator[tuple[str, bool]]
SAVE_SECONDS = 0.5
CANCELS_AT_ONCE = 4
CANCEL_AFTER = {"the label": 4.0, "plan": LATENCY + 1.0, "edit": LATENCY + 4.0}
"""Each event, and the longest delay after it. The last reaches past the delivery."""
CALM_SECONDS = 20


def issues(site: Site, number: int) -> Lines:
    """Label them all at once, and save a block over and over until they have ended."""
    kind = site.prefect.get("/block_types/slug/secret").json()["id"]
    wanted = {"block_schemas": {"block_type_id": {"any_": [kind]}}}
    schema = site.prefect.post("/block_schemas/filter", json=wanted).json()[0]["id"]
    new = {"name": "saved", "data": {"value": ""}, "block_type_id": kind, "block_schema_id": schema}
    block = site.prefect.post("/block_documents/", json=new).raise_for_status().json()["id"]
    ended, began = threading.Event(), time.monotonic()

    def save() -> Counter[int]:
        answers = Counter[int]()
        while not ended.wait(SAVE_SECONDS):
            data = {"data": {"value": str(answers.total())}}
            answers[site.prefect.patch(f"/block_documents/{block}", json=data).status_code] += 1
        return answers

    with ThreadPoolExecutor(1) as saver:
        saves = saver.submit(save)
        try:
            jobs = [site.label() for _ in range(number)]
            for job in jobs:
                until(partial(site.has_ended, job))
        finally:
            ended.set()
    seconds, pulls = time.monotonic() - began, [site.pulls(job) for job in jobs]
    crashes = sum(site.states(job).count("Crashed") for job in jobs)
    doubled = sum(map(site.doubled, jobs))
    yield (
        f"{number} issues: {sum(pulls)} pull requests in {seconds:.0f} s, {crashes} crashes, "
        f"{doubled} model calls doubled",
        set(pulls) == {1} and not (crashes or doubled),
    )
    total = saves.result().total()
    failed = total - saves.result()[204]
    yield f"block saves meanwhile: {failed} of {total} failed", failed <= total / 100


def stall(site: Site, seconds: float) -> Lines:
    @contextmanager
    def stopped() -> Iterator[None]:
        runs = [run for each in site.serve.children() if _forks(each) for run in each.children()]
        assert runs, "The run has no process."
        for run in runs:
            run.suspend()
        yield
        for run in runs:
            run.resume()

    yield _disturbed(site, f"a run's process stopped for {seconds:g} s", stopped, seconds)


def lock(site: Site, seconds: float) -> Lines:
    @contextmanager
    def locked() -> Iterator[None]:
        with closing(sqlite3.connect(site.folder / "prefect/prefect.db", timeout=60)) as database:
            database.execute("BEGIN IMMEDIATE")
            yield

    yield _disturbed(site, f"the database locked for {seconds:g} s", locked, seconds)


def _disturbed(
    site: Site, name: str, fault: Callable[[], AbstractContextManager[None]], seconds: float
) -> tuple[str, bool]:
    job = site.label()
    until(lambda: site.calls[job.name], 0.05)
    with fault():
        time.sleep(seconds)
    until(partial(site.has_ended, job))
    states, pulls, doubled = site.states(job), site.pulls(job), site.doubled(job)
    return (
        f"{name}: {pulls} pull request, {doubled} model calls doubled; {', '.join(states)}",
        states[states.index("Running") :] == ["Running", "Completed"]
        and (pulls, doubled) == (1, 0),
    )


def cancels(site: Site, number: int) -> Lines:
    with ThreadPoolExecutor(CANCELS_AT_ONCE) as people:
        outcomes = list(people.map(partial(_cancel, site), range(number)))
    yield from ((detail, False) for outcome, detail in outcomes if outcome.isupper())
    tally = Counter(outcome for outcome, _ in outcomes)
    counts = ", ".join(f"{n} {outcome}" for outcome, n in tally.most_common())
    yield f"{number} cancels: {counts}", not any(outcome.isupper() for outcome in tally)


def _cancel(site: Site, seed: int) -> tuple[str, str]:
    """Cancel one run, and say what came of it. A fault is in capitals."""
    choose, job = random.Random(seed), site.label()
    event, run = choose.choice([*CANCEL_AFTER, "edit"]), job.issue.run_id()
    until(lambda: event == "the label" or event in site.calls[job.name], 0.02)
    time.sleep(delay := choose.uniform(0, CANCEL_AFTER[event]))
    asked = {"state": {"type": "CANCELLING", "name": "Cancelling"}, "force": bool(seed % 2)}
    answer = site.prefect.post(f"/flow_runs/{run}/set_state", json=asked).raise_for_status().json()
    had_delivered = site.pulls(job)
    until(partial(site.has_ended, job))
    time.sleep(5)  # for a supervisor that would bring it back
    states, status = site.states(job), job.issue.statuses()[0]
    if had_delivered:
        outcome = "came after the pull request"
    elif site.pulls(job):
        outcome = "DELIVERED AFTERWARDS"
    elif states[-1] != "Cancelled" or "**Stopped**" not in status:
        outcome = "NOT SHOWN AS STOPPED"
    else:
        outcome = "stopped"
    point = f"seed {seed}, {delay:.2f} s after {event}, {answer['status']}"
    return outcome, f"{point}: {outcome}; {', '.join(states)}; {status.splitlines()[1][:20]}"


def idle(site: Site, seconds: float) -> Lines:
    """Processor time of `serve` and all that it has started, beside `prefect server start`."""
    home, port = site.folder / "bare", free_port()
    with running(
        [sys.executable, "-m", "prefect", "server", "start", "--port", str(port)],
        env={**NO_TELEMETRY, "PREFECT_HOME": str(home)},
        log=home / "server.log",
        ready_url=f"http://127.0.0.1:{port}/api/health",
    ) as process:
        roots = (site.serve, psutil.Process(process.pid))
        time.sleep(CALM_SECONDS)
        before = list(map(_processor_seconds, roots))
        time.sleep(seconds)
        ours, bare = (_processor_seconds(r) - b for r, b in zip(roots, before, strict=True))
    yield (
        f"idle for {seconds:g} s at a load of {os.getloadavg()[0]:.1f}: serve {ours:.2f} CPU "
        f"seconds, a bare server {bare:.2f}, ratio {ours / bare:.2f}",
        ours <= 1.3 * bare,
    )


def _processor_seconds(root: psutil.Process) -> float:
    used = 0.0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            used += sum(process.cpu_times()[:4])
    return used


def _forks(process: psutil.Process) -> bool:
    return process.cmdline()[-1:] == ["prefect_gitea.deployments.fork_server"]
