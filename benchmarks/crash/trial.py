"""One run of the real command, with one fault."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from benchmarks.crash.points import Point
from benchmarks.crash.relay import relay
from prefect_gitea.deployments.local.gitea import LocalGitea
from prefect_gitea.gitea.client import Gitea
from tests.support.gitea_proxy import DROP, LATE_502, gitea_proxy
from tests.support.model import Hangup, Raw, Received, ScriptedModel, call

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
        {"id": "hunt", "kind": "agent", "instruction": "Hunt it down", "depends_on": ["log"]},
        {"id": "c", "kind": "edit", "instruction": "Renew c.txt", "depends_on": ["hunt"]}
        | {"files": ["c.txt"], "validation": "sleep 0.1; grep new c.txt"},
        {"id": "say", "kind": "gitea", "action": "issue_create_issue", "depends_on": ["c"]}
        | {"arguments": {"title": "Renewed"}},
    ],
}
# Each command leaves another tree if it runs twice, or only in part.
TWICE = "echo {0} >> log.txt; sleep 0.2; echo {0} again >> log.txt"
REPLIES = {
    "plan/0": call("bash", command=TWICE.format("looked")),
    "plan/1": [call("read", path="a.txt"), call("bash", command="cp log.txt seen.txt")],
    "plan/2": PLAN,
    "hunt/0": call("bash", command=TWICE.format("hunted")),
    "hunt/1": call("edit", path="seen.txt", old="start", new="start over"),
    "hunt/2": "It is found.",
    **{f"{name}.txt/0": f"```\nnew {name}.txt\n```" for name in "abc"},
}
FAULTS = {
    "502": (502, {}),
    "502 after it has acted": LATE_502,
    "hangs up after it has acted": DROP,
    "429": Raw(429, {"error": {"message": "Slow down"}}),
    "503": Raw(503, "<html>Unavailable</html>"),
    "hangs up": Hangup(),
}
SPY = """#!/bin/sh
for word; do case $word in clone|commit|push) event=$word; break;; esac; done
[ -z "$event" ] && exec {git} "$@"
mkdir -p "{folder}/git $event"; {git} "$@"; status=$?
mkdir -p "{folder}/git $event done"; exit $status
"""
BY_HAND = ("kill", "restart", "stall", "cancel")
LATENCY = 0.1
DELIVERY_SECONDS = 0.25
"""A reply sent this shortly before a kill counts as in flight: it may not have been read."""


@dataclass(frozen=True)
class Outcome:
    tree: dict[str, str]
    branches: int
    pulls: int
    issues: int
    repeated: list[str]
    """Model calls that were answered, and then made again."""


class Disturbance:
    """A point in one run. An event is a folder, so that git's stand-in can make one too."""

    def __init__(self, point: Point | None, events: Path) -> None:
        self.began: float | None = None
        self._point = point
        self._events = events

    def happened(self, event: str) -> None:
        (self._events / event.replace("/", " ")).mkdir(exist_ok=True)

    def is_due(self) -> bool:
        assert self._point
        event = self._events / self._point.event.replace("/", " ")
        return event.exists() and time.time() >= event.stat().st_mtime + self._point.delay

    def cuts(self, service: str) -> bool:
        """Whether a request to this service is to fail now."""
        if not (self._point and self._point.fault == service and self.is_due()):
            return False
        self.began = self.began or time.monotonic()
        return time.monotonic() < self.began + self._point.seconds


def trial(
    forge: LocalGitea,
    environment: Mapping[str, str],
    folder: Path,
    point: Point | None,
    restart_prefect: Callable[[], None] | None = None,
) -> Outcome | None:
    """What the run delivers. Only after a kill or a cancel is its command given again.

    None if it had ended before the fault. Raises `RuntimeError` if it fails.
    """
    gitea = Gitea(forge.url, forge.token)
    name = gitea.call("create_current_user_repo", name=uuid.uuid4().hex)["full_name"]
    repo, answers = gitea.repo(name), list[tuple[str, float]]()
    files = [{"operation": "create", "path": p, "content": c} for p, c in FILES.items()]
    repo.call("repo_change_files", files=files, message="Start")
    (events := folder / "events").mkdir()
    (folder / "git").write_text(SPY.format(git=shutil.which("git"), folder=events))
    (folder / "git").chmod(0o755)
    disturbance, fault = Disturbance(point, events), point and point.fault

    def respond(request: Received) -> Any:
        disturbance.happened(asked := _call_of(request))
        if point and disturbance.cuts("model"):
            return FAULTS[point.how]
        answers.append((asked, time.monotonic() + LATENCY))
        return REPLIES[asked]

    def intercept(method: str, path: str) -> Any:
        if method == "POST":
            disturbance.happened(f"POST {path.rpartition('/')[2]}")
        return FAULTS[point.how] if point and disturbance.cuts("gitea") else None

    with ScriptedModel(LATENCY) as model, gitea_proxy(forge.url) as proxy, ExitStack() as stack:
        model.respond, proxy.intercept = respond, intercept
        command = [str(AGENT), "run", "Renew", "--repo", name, "--ci", "--no-cache"]
        env = {
            **environment,
            **model.environment,
            "GITEA_URL": proxy.url,
            "GITEA_ACCESS_TOKEN": forge.token,
            "GITEA_AGENT_HOME": str(folder / "home"),
            "PATH": f"{folder}{os.pathsep}{environment['PATH']}",
        }
        env.pop("GITEA_AGENT_PATIENCE", None)
        if fault == "prefect":
            relayed = relay(env["PREFECT_API_URL"], lambda: disturbance.cuts("prefect"))
            env["PREFECT_API_URL"] = stack.enter_context(relayed)
        process = stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
        while fault in BY_HAND and process.poll() is None and not disturbance.is_due():
            time.sleep(0.005)
        # A finished run removes its folder, and the command would then begin another.
        runs, interrupted = folder / "home/runs", None
        if fault == "restart" and process.poll() is None:
            assert restart_prefect
            disturbance.began = time.monotonic()
            restart_prefect()
        elif point and fault == "stall" and process.poll() is None:
            process.send_signal(signal.SIGSTOP)
            try:
                if any(runs.iterdir()):
                    disturbance.began = time.monotonic()
                    time.sleep(point.seconds)
                    rival = subprocess.run(command, env=env, stdout=subprocess.PIPE)
                    if b"already running" not in rival.stdout:
                        raise RuntimeError(f"A second process was let in: {rival.stdout!r}")
            finally:
                process.send_signal(signal.SIGCONT)
        elif fault == "cancel" and process.poll() is None:
            disturbance.began = time.monotonic()
            _cancel(process, env, runs, events / "POST pulls")
            if not any(runs.iterdir()):
                return None
            interrupted = answers[-1][1] if answers else None
            process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE)
        elif point and fault == "kill" and process.poll() is None:
            process.kill()
            disturbance.began = interrupted = time.monotonic()
            process.wait()
            if not any(runs.iterdir()):
                return None
            if point.new_home:  # It shares the lock files, which saves the wait for the lease.
                (other := folder / "another home").mkdir()
                (other / "owners").symlink_to(folder / "home/owners")
                env["GITEA_AGENT_HOME"] = str(other)
            process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE)
        result = json.loads(process.communicate()[0])
    if not result["success"]:
        raise RuntimeError(" ".join(result["errors"]))
    if point and not disturbance.began:
        return None
    head = repo.call("repo_get_contents_list", ref=result["branch"])
    return Outcome(
        tree={entry["path"]: entry["sha"] for entry in head},
        branches=len(repo.call("repo_list_branches")) - 1,
        pulls=len(repo.call("repo_list_pull_requests", state="all")),
        issues=len(repo.call("issue_list_issues", type="issues")),
        repeated=_repeated(answers, interrupted),
    )


def _cancel(
    process: subprocess.Popen[bytes], env: Mapping[str, str], runs: Path, delivered: Path
) -> None:
    """Cancel the flow run and wait for its process. It must end Cancelled, and deliver nothing."""
    user, password = env["PREFECT_API_AUTH_STRING"].split(":")
    with httpx.Client(base_url=env["PREFECT_API_URL"], auth=(user, password), timeout=60) as api:
        for run in [f"/flow_runs/{each.name}" for each in runs.iterdir()]:
            answer = api.post(f"{run}/set_state", json={"state": {"type": "CANCELLING"}}).json()
            asked = time.time()
            process.communicate()
            if answer["status"] == "ACCEPT":
                if delivered.exists() and delivered.stat().st_mtime > asked + DELIVERY_SECONDS:
                    raise RuntimeError("It opened a pull request after the cancel.")
                if (state := api.get(run).json()["state_name"]) != "Cancelled":
                    raise RuntimeError(f"After the cancel it ended as {state}.")


def _call_of(request: Received) -> str:
    """Who asks the model, and in which turn."""
    edited = request.text.partition("Task: Renew ")[2][:5]
    who = "plan" if request.text.startswith("You plan") else edited or "hunt"
    return f"{who}/{sum(message['role'] == 'assistant' for message in request.messages)}"


def _repeated(answers: list[tuple[str, float]], killed: float | None) -> list[str]:
    arrived = [
        asked
        for asked, sent in answers
        if not (killed and killed - DELIVERY_SECONDS <= sent <= killed + LATENCY + DELIVERY_SECONDS)
    ]
    return sorted({asked for asked in arrived if arrived.count(asked) > 1})
