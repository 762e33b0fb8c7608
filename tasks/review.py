"""The parts of a diff and the proofs of its findings, as parallel tasks."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from prefect_gitea.agent.services import Services
from prefect_gitea.reviews.diff import Part
from prefect_gitea.reviews.findings import Assessment, Finding, NoReviewError
from prefect_gitea.reviews.reviewer import Reviewer
from prefect_gitea.reviews.trees import MOST_PROOFS
from prefect_gitea.tasks.steps import task_named

T = TypeVar("T")


def read_parts(
    services: Services, reviewer: Reviewer, parts: Sequence[Part]
) -> list[Assessment | None]:
    """Assess each part. One with no valid reply gives None, unless no part got one."""
    work = [partial(reviewer.read, part) for part in parts]
    futures = _side_by_side(services, "review-part", "Reviewing", "part", work)
    found = [
        None if isinstance(future.exception(), NoReviewError) else future.result()
        for future in futures
    ]
    return found if any(found) else [future.result() for future in futures]


def run_proofs(
    services: Services, findings: Sequence[Finding], run: Callable[[Finding], T]
) -> dict[Finding, T]:
    """Call `run` on the first findings that have a proof."""
    provable = [finding for finding in findings if finding.proof][:MOST_PROOFS]
    work = [partial(run, finding) for finding in provable]
    futures = _side_by_side(services, "proof", "Running", "proof", work)
    return {finding: future.result() for finding, future in zip(provable, futures, strict=True)}


def _side_by_side(
    services: Services, task: str, verb: str, noun: str, work: Sequence[Callable[[], T]]
) -> list[Future[T]]:
    """Run all as tasks, and wait. The pool is our own, so that `concurrency` holds in any flow."""

    def one(place: int) -> T:
        name = f"{noun} {place + 1} of {len(work)}"
        services.raise_if_stopped()
        services.step(f"{verb} {name}")
        result: T = task_named(task, name)(services, lambda: work[place]())
        return result

    pool = ThreadPoolExecutor(services.settings.concurrency)
    try:
        futures = [pool.submit(copy_context().run, partial(one, n)) for n in range(len(work))]
        wait(futures)
        return futures
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
