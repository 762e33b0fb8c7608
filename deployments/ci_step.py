"""The step of action.yml: install the agent, give it the prompt, and publish its result.

It runs before the package is installed, on the runner's Python, so it imports only what that has.
"""

from __future__ import annotations

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

FLAGS = {
    "ACTION_PROMPT": "--prompt",
    "ACTION_MODEL": "--model",
    "ACTION_SESSION": "--session",
    "ACTION_DIRECTORY": "--directory",
    "ACTION_SANDBOX": "--sandbox",
}


def main() -> int:
    try:
        result = run(shutil.which("gitea-agent") or install(Path(os.environ["ACTION_FOLDER"])))
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        result = {
            "success": False,
            "text": "",
            "errors": [str(error)],
            "input_tokens": 0,
            "output_tokens": 0,
            "tool_calls": [],
            "flow_run_id": None,
            "branch": None,
            "pull_request_url": None,
            "nodes": [],
        }
    publish(result)
    return 0 if result["success"] else 1


def install(source: Path) -> str:
    """Install the agent in an environment off PATH, so that the project keeps its own Python."""
    if sys.version_info < (3, 11):  # noqa: UP036
        raise RuntimeError("The agent needs Python 3.11 or later. Run actions/setup-python first.")
    folder = Path(os.getenv("RUNNER_TEMP") or tempfile.mkdtemp(), "prefect-gitea")
    agent = folder / "bin" / "gitea-agent"
    if not agent.exists():
        subprocess.run([sys.executable, "-I", "-m", "venv", folder], check=True)
        with tempfile.TemporaryDirectory() as scratch:
            # pip builds in the folder that it is given, which may lie in the user's checkout.
            litter = shutil.ignore_patterns(".*", "build", "*.egg-info")
            copy = shutil.copytree(source, Path(scratch, "source"), ignore=litter)
            subprocess.run([folder / "bin" / "pip", "install", "--quiet", copy], check=True)
    return str(agent)


def run(agent: str) -> dict[str, Any]:
    flags = [f"{flag}={os.environ[name]}" for name, flag in FLAGS.items() if os.getenv(name)]
    with subprocess.Popen([agent, "--ci", "prompt", *flags], stdout=subprocess.PIPE) as process:
        for cancel in (signal.SIGINT, signal.SIGTERM):
            signal.signal(cancel, lambda *_: process.terminate())
        printed, _ = process.communicate()
    try:
        return dict(json.loads(printed))
    except ValueError:
        raise RuntimeError(
            f"The agent ended with status {process.returncode} and no result."
        ) from None


def publish(result: dict[str, Any]) -> None:
    outputs = {
        "success": json.dumps(result["success"]),
        "output": result["text"].replace("\0", ""),  # no variable can hold that character
        "json": json.dumps(result),
    }
    end = secrets.token_hex(16)  # unguessable, so no text can end its output and begin another
    with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8", errors="replace") as file:
        file.writelines(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items())
    # A runner obeys a line that starts with "::", and one that holds "##[" anywhere.
    for text in (result["text"], *(f"Error: {error}" for error in result["errors"])):
        for line in text.replace("##[", "## [").splitlines():
            sys.stdout.buffer.write(f"| {line}\n".encode(errors="replace"))


if __name__ == "__main__":
    sys.exit(main())
