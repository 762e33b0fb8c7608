"""Checkouts, plans and a scripted planner for the tests of whole runs."""

import subprocess
import sys
from pathlib import Path

from prefect_gitea import Options, Plan, RunError

AGENT = str(Path(sys.executable).with_name("gitea-agent"))
BUGS = {
    "add.py": "def add(a, b):\n    return a - b\n",
    "neg.py": "def neg(a):\n    return a\n",
    "check.py": "import add, neg\nassert add.add(1, 2) == 3\nassert neg.neg(1) == -1\n",
}
FIXES = {"add.py": "def add(a, b):\n    return a + b\n", "neg.py": "def neg(a):\n    return -a\n"}
CHECK = "python3 check.py"


def git(folder, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *identity, *args], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode().strip()


def checkout(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Start")
    return folder


def edit(path, **fields):
    return {"id": path, "kind": "edit", "instruction": f"Mend {path}", "files": [path], **fields}


def command(name, text, **fields):
    return {"id": name, "kind": "command", "command": text, **fields}


def plan(*nodes, **fields):
    return Plan.model_validate({"nodes": nodes, **fields})


def whole(text, path=""):
    return f"{path}\n```\n{text}```"


def is_planning(request):
    return request.text.startswith("You plan")


def fixing(request):
    """A model that plans one edit for each of BUGS, and gets both right."""
    if is_planning(request):
        return {"title": "Fix both helpers", "nodes": [edit(path) for path in FIXES]}
    return whole(next(text for path, text in FIXES.items() if f"Mend {path}" in request.text))


def run(goal="Fix it", **given):
    """The result of `solve`, whether it failed or not. Options go in beside its parameters."""
    from prefect_gitea import solve  # It loads Prefect, which most users of this file do not need.

    options = {name: given.pop(name) for name in list(given) if name in Options.model_fields}
    try:
        return solve(goal, options=Options(**options), **given)
    except RunError as error:
        return error.result


def statuses(result):
    return {node.id: "cached" if node.cached else node.status for node in result.nodes}
