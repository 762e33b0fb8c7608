"""Prefect's process worker for the pool that is named, which also polls when a state changes."""

import asyncio
import os
import sys
from contextlib import suppress

import httpx
from prefect.utilities.processutils import setup_signal_handlers_worker
from prefect.workers.process import ProcessWorker

from prefect_gitea.deployments.wakeups import on_state_changes


async def work(pool: str) -> None:
    worker, changed = ProcessWorker(work_pool_name=pool), asyncio.Event()

    async def poll_when_woken() -> None:
        while await changed.wait():
            changed.clear()
            if worker.is_setup:
                with suppress(httpx.HTTPError):
                    await worker.get_and_submit_flow_runs()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(on_state_changes(changed.set))
        tasks.create_task(poll_when_woken())
        await worker.start(with_healthcheck=True)


if __name__ == "__main__":
    setup_signal_handlers_worker(os.getpid(), "the worker", print)
    with suppress(KeyboardInterrupt):
        asyncio.run(work(sys.argv[1]))
