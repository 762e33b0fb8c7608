"""Whole commands, from the start of the process to its end."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed.nodes import SLOTS, empty_nodes, repository, span
from tests.support.model import Received, ScriptedModel

AGENT = Path(sys.executable).with_name("gitea-agent")
BARE_FLOW = (
    "from prefect import flow, task\nt = task(lambda: 1, name='t')\nflow(lambda: t(), name='f')()"
)
EDITS, REPLY_SECONDS = 16, 2
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def seconds(command: Sequence[object], cwd: Path, env: Mapping[str, str] | None = None) -> float:
    start = time.perf_counter()
    words, variables = list(map(str, command)), {**os.environ, **(env or {})}
    subprocess.run(words, cwd=cwd, env=variables, check=True, capture_output=True, input=b"")
    return time.perf_counter() - start


def _plan_of(nodes: int, parent: Path) -> Path:
    (parent / "plan.json").write_text(json.dumps({"nodes": empty_nodes(nodes)}))
    return parent / "plan.json"


def start(parent: Path) -> Iterator[str]:
    folder = repository(parent)
    commands: list[list[object]] = [
        [AGENT, "run", "--plan", _plan_of(1, parent)],
        [sys.executable, "-c", BARE_FLOW],
        [AGENT, "--help"],
    ]
    rounds = [[seconds(command, folder) for command in commands] for _ in range(6)][1:]
    ours, bare, helped = map(statistics.median, zip(*rounds, strict=True))
    yield f"one empty node: {ours:.2f} s, a bare flow: {bare:.2f} s, ratio {ours / bare:.2f}"
    yield f"--help: {helped:.2f} s"


def repository_size(parent: Path) -> Iterator[str]:
    """After each node, git examines every file."""
    for files in (5_000, 50_000):
        folder = repository(parent, files)
        yield f"{files:,} files: peak memory {_peak(folder, _plan_of(4, parent)):.0f} MB"
        paths = [f"part{n}/file{n}00.txt" for n in range(1, 41)]
        nodes = [
            node | {"command": f"echo new >> {path}", "files": [path]}
            for node, path in zip(empty_nodes(40), paths, strict=True)
        ]
        yield f"a node that changes a file: {span(folder, nodes, SLOTS) / 40 * 1000:.0f} ms"


def large_file(parent: Path) -> Iterator[str]:
    """Peak memory of the largest process, the agent or git, for a file that does not compress."""
    for megabytes in (0, 49):
        node = {"id": "big", "kind": "command", "command": f"head -c {megabytes}MB /dev/urandom >f"}
        (plan := parent / "plan.json").write_text(json.dumps({"nodes": [node]}))
        yield f"a new file of {megabytes} MB: peak memory {_peak(repository(parent), plan):.0f} MB"


def _peak(folder: Path, plan: Path) -> float:
    command = [sys.executable, "-c", PEAK, str(AGENT), "run", "--plan", str(plan)]
    return int(subprocess.check_output(command, cwd=folder)) / 1024


def sixteen_edits(parent: Path, mini: Path | None) -> Iterator[str]:
    """The server takes 2 s for each edit that a reply holds, and 2 s for any other reply."""
    names = [f"part0/file{number}.txt" for number in range(EDITS)]
    nodes = [
        {"id": name, "kind": "edit", "instruction": "Renew", "files": [name]} for name in names
    ]

    def timed(command: Sequence[object], model: ScriptedModel, env: Mapping[str, str]) -> float:
        folder = repository(parent, EDITS)
        taken = seconds(command, folder, {**model.environment, **env})
        if any((folder / name).read_text() != "new\n" for name in names):
            raise RuntimeError(f"{command[0]} did not make the edits")
        return taken

    def respond(request: Received) -> Any:
        return {"nodes": nodes} if len(model.requests) == 1 else "```\nnew\n```"

    with ScriptedModel(REPLY_SECONDS) as model:
        model.respond = respond
        ours = timed([AGENT, "run", "Renew every file", "-c", "8", "--no-cache"], model, {})
    yield f"gitea-agent: {ours:.1f} s"
    for at_once in (1, EDITS) if mini else ():
        edits = [f"echo new > {name}" for name in names]
        turns = ["; ".join(edits[at : at + at_once]) for at in range(0, EDITS, at_once)]
        turns.append("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
        with ScriptedModel() as model:
            model.respond = partial(_slowly, turns)
            theirs = timed([mini, *MINI_FLAGS], model, _mini_environment(model, parent))
        yield f"mini-swe-agent, {at_once} a turn: {theirs:.1f} s, {theirs / ours:.2f} times ours"


MINI_FLAGS = (
    "--task=Renew every file",
    "--model=openai/scripted",
    "--config=mini_textbased.yaml",
    "--model-class=litellm_textbased",
    "--agent-class=default",
)


def _slowly(turns: list[str], _: Received) -> str:
    command = turns.pop(0)
    time.sleep(REPLY_SECONDS * command.count("echo"))
    return f"THOUGHT: next.\n\n```mswea_bash_command\n{command}\n```"


def _mini_environment(model: ScriptedModel, home: Path) -> dict[str, str]:
    return {
        "HOME": str(home),
        "OPENAI_API_BASE": model.url,
        "OPENAI_API_KEY": "unused",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "MSWEA_CONFIGURED": "true",
        "MSWEA_COST_TRACKING": "ignore_errors",
    }
