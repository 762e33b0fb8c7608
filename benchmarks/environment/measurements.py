"""What is measured of each application. Each function yields lines to print."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from statistics import median

from benchmarks.environment.site import Site, Stopwatch
from prefect_gitea.result import Result
from prefect_gitea.runs.workflow import work
from prefect_gitea.workspace.config import PATH
from tests.support.model import Received
from tests.support.runs import AGENT
from tests.support.steps import InlineSteps

SHOWN_LINES = 12
STARTS = 3


def by_hand(site: Site) -> Iterator[str]:
    """Run the set-up, and then each check's bare command on the base."""
    total, began = Stopwatch(), time.monotonic()
    with site.open("Look") as run:
        workspace = run.workspace
        yield f"set up in {time.monotonic() - began:.0f} s, with {workspace.config.recipe.tools}"
        if failure := workspace.setup_failure:
            yield from ("THE SET-UP FAILED", *_ending(failure.output))
        for check in workspace.config.recipe.checks:
            if check.left_to_ci:
                yield f"left to CI  {check.name}: {check.left_to_ci}"
                continue
            folder, watch = workspace.root / check.folder, Stopwatch()
            with workspace.attempts.open(None, checking=True), total.running(), watch.running():
                outcome = workspace.shell.run(
                    check.command, cwd=folder, env=check.env, services=check.services, offline=True
                )
            yield f"{'passes' if outcome.ok else 'FAILS':10}  {check.name}, {watch}"
            yield from () if outcome.ok else _ending(outcome.output)
    yield f"by hand: {total}"


def harmless(site: Site) -> Iterator[str]:
    """Have the model make a change that CI would accept, and time the checks."""
    if edit := site.application.harmless:
        result, watch = site.solve(edit)
        yield from (f"{row.status:13}  {row.name}" for row in result.checks)
        yield f"verified: {result.verified}, the checks: {watch}"
        yield from result.errors


def start(site: Site) -> Iterator[str]:
    """Time a warm run up to its first model call, and one in an empty repository."""
    waits: dict[str, list[float]] = {site.repo: [], site.empty_repo: []}
    calls = []

    def answer(_: Received) -> dict[str, str]:
        calls.append(time.monotonic())
        return {"answer": "An application."}

    site.model.respond = answer
    for _ in range(STARTS):
        for repo, seconds in waits.items():
            began = time.monotonic()
            with site.open(f"What is this, at {began}?", repo=repo) as run:
                work(InlineSteps(), run)
            seconds.append(calls[-1] - began)
    own, empty = map(median, waits.values())
    yield f"to the first model call: {own:.1f} s, and {empty:.1f} s in an empty repository"


def seeds(site: Site) -> Iterator[str]:
    """Have the model make each change that CI would refuse.

    To save time a job has only the check that should refuse it. More checks could not verify it.
    """
    for seed in site.application.seeds:
        if re.search(site.checks, seed.check):
            result, _ = site.solve(seed, seed.check)
            rows = ", ".join(f"{row.name}: {row.status}" for row in result.checks)
            verdict = "VERIFIED" if result.verified else "not verified"
            yield f"{verdict}  {seed.kind} in {seed.path} ({rows or result.errors})"


def onboard(site: Site) -> Iterator[str]:
    """Run the command as a user does, with the model of `--model`, and show the proposed file."""
    assert site.real_model, "onboard needs --model"
    env = os.environ | dict(zip(("OPENAI_BASE_URL", "OPENAI_MODEL"), site.real_model, strict=True))
    command = [AGENT, "onboard", "--repo", site.repo, "--replans", "3", "--ci"]
    began = time.monotonic()
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=False)
    result = Result.model_validate_json(done.stdout)
    yield f"onboard: {result.outcome}, {result.model_calls} calls, {time.monotonic() - began:.0f} s"
    yield from (f"{row.status:13}  {row.name}" for row in result.checks)
    yield from (result.text, *result.errors)
    if result.pull_request_url:
        yield site.gitea.repo(site.repo).call("repo_get_raw_file", filepath=PATH, ref=result.branch)


def _ending(output: str) -> list[str]:
    return [f"    | {line[:200]}" for line in output.splitlines()[-SHOWN_LINES:]]


MEASURES: dict[str, Callable[[Site], Iterator[str]]] = {
    "by-hand": by_hand,
    "harmless": harmless,
    "start": start,
    "seeds": seeds,
    "onboard": onboard,
}
