"""Kill a run with SIGKILL at seeded points, resume it, and compare it with an undisturbed one.

A point is a delay after an event that can be seen from outside: a model call, or a git call.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect_gitea.deployments.local.gitea import LocalGitea, local_gitea
from prefect_gitea.deployments.local.prefect import local_prefect
from prefect_gitea.gitea.client import Gitea
from tests.support.model import Received, ScriptedModel

AGENT = Path(sys.executable).with_name("gitea-agent")
FILES = {"a.txt": "old\n", "b.txt": "old\n", "log.txt": "start\n"}
PLAN = {
    "title": "Renew both",
    "nodes": [
        {"id": "a", "kind": "edit", "instruction": "Renew a.txt", "files": ["a.txt"]},
        {"id": "b", "kind": "edit", "instruction": "Renew b.txt", "files": ["b.txt"]},
        {
            "id": "log",
            "kind": "command",
            "command": "echo one >> log.txt; sleep 0.2; cat a.txt b.txt >> log.txt",
            "depends_on": ["a", "b"],
        },
        {"id": "c", "kind": "edit", "instruction": "Renew c.txt", "depends_on": ["log"]}
        | {"files": ["c.txt"], "validation": "sleep 0.1; grep new c.txt"},
        {"id": "say", "kind": "gitea", "action": "issue_create_issue", "depends_on": ["c"]}
        | {"arguments": {"title": "Renewed"}},
    ],
}
# Each event, and the longest delay after it, in seconds.
EVENTS = {
    "git clone": 0.4,
    "plan": 0.3,
    "a.txt": 0.6,
    "c.txt": 0.6,
    "git commit": 0.1,
    "git push": 0.3,
    "git push done": 0.2,
}
SPY = """#!/bin/sh
for word; do case $word in clone|commit|push) event=$word; break;; esac; done
[ -z "$event" ] && exec {git} "$@"
touch "{folder}/git $event"; {git} "$@"; status=$?
touch "{folder}/git $event done"; exit $status
"""
LATENCY = 0.1
DELIVERY_SECONDS = 0.25
"""A reply sent this shortly before the kill counts as in flight: it may not have been read."""


@dataclass(frozen=True)
class Point:
    event: str
    delay: float
    new_home: bool = False


@dataclass(frozen=True)
class Outcome:
    tree: dict[str, str]
    branches: int
    pulls: int
    issues: int
    repeated: list[str]
    """Model calls that were answered before the kill and made again after it."""


def seeded(seed: int) -> Point:
    choose, event = random.Random(seed), list(EVENTS)[seed % len(EVENTS)]
    return Point(event, choose.uniform(0, EVENTS[event]), new_home=seed % 3 == 0)


def trial(
    forge: LocalGitea, environment: Mapping[str, str], folder: Path, point: Point | None
) -> Outcome | None:
    """None if the run ended before the kill."""
    gitea = Gitea(forge.url, forge.token)
    name = gitea.call("create_current_user_repo", name=uuid.uuid4().hex)["full_name"]
    repo, calls = gitea.repo(name), list[tuple[str, float]]()
    files = [{"operation": "create", "path": p, "content": c} for p, c in FILES.items()]
    repo.call("repo_change_files", files=files, message="Start")
    (folder / "git").write_text(SPY.format(git=shutil.which("git"), folder=folder))
    (folder / "git").chmod(0o755)

    def respond(request: Received) -> Any:
        asked = request.text.partition("Task: Renew ")[2][:5] or "plan"
        (folder / asked).touch()
        calls.append((asked, time.monotonic() + LATENCY))
        return PLAN if asked == "plan" else f"```\nnew {asked}\n```"

    with ScriptedModel(LATENCY) as model:
        model.respond = respond
        command = [str(AGENT), "run", "Renew", "--repo", name, "--ci", "--no-cache"]
        env = {
            **environment,
            **model.environment,
            "GITEA_URL": forge.url,
            "GITEA_ACCESS_TOKEN": forge.token,
            "GITEA_AGENT_HOME": str(folder / "home"),
            "PATH": f"{folder}{os.pathsep}{environment['PATH']}",
        }
        killed = _kill_at(point, command, env, folder) if point else 0.0
        if killed is None:
            return None
        if point and point.new_home:
            env["GITEA_AGENT_HOME"] = str(folder / "another home")
        done = subprocess.run(command, env=env, capture_output=True, check=False)
    result = json.loads(done.stdout)
    if not result["success"]:
        raise RuntimeError(f"{point}: {result['errors']}")
    answered = {asked for asked, at in calls if at < killed - DELIVERY_SECONDS}
    head = repo.call("repo_get_contents_list", ref=result["branch"])
    return Outcome(
        tree={entry["path"]: entry["sha"] for entry in head},
        branches=len(repo.call("repo_list_branches")) - 1,
        pulls=len(repo.call("repo_list_pull_requests", state="all")),
        issues=len(repo.call("issue_list_issues", type="issues")),
        repeated=[asked for asked, at in calls if at - LATENCY > killed and asked in answered],
    )


def _kill_at(point: Point, command: list[str], env: dict[str, str], folder: Path) -> float | None:
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        while not (folder / point.event).exists() and process.poll() is None:
            time.sleep(0.005)
        time.sleep(point.delay)
        process.kill()
        killed = time.monotonic()
    # A finished run removes its folder. The same command would then be a new run.
    return killed if any((folder / "home/runs").iterdir()) else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=50)
    wanted, tally = parser.parse_args().points, Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        with local_gitea(top / "gitea") as forge, local_prefect(top / "prefect") as prefect:
            environment = {**os.environ, **prefect.environment}

            def run(point: Point | None) -> Outcome | None:
                return trial(forge, environment, Path(tempfile.mkdtemp(dir=top)), point)

            expected, seed = run(None), 0
            while tally["same"] + tally["DIFFERENT"] < wanted:
                outcome = run(point := seeded(seed))
                verdict = (
                    "too late" if not outcome else "same" if outcome == expected else "DIFFERENT"
                )
                tally.update(
                    [verdict, *(["from an empty home"] if outcome and point.new_home else [])]
                )
                print(seed, point, verdict, outcome if verdict == "DIFFERENT" else "", flush=True)
                seed += 1
    print(f"Undisturbed: {expected}\n{dict(tally)}")
    return 1 if tally["DIFFERENT"] else 0


if __name__ == "__main__":
    sys.exit(main())
