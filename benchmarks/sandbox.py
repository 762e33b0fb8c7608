"""The time that the shell and the sandbox add to one command: python -m benchmarks.sandbox

Arguments such as `postgresql=16` also time a command with that service, from its start to its end.
"""

import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from prefect_gitea.events import discard
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.recipe import Service
from prefect_gitea.workspace.shell import open_shell

ROUNDS = 200
ROUNDS_WITH_SERVICES = 9
TARGET_MS = 30
SHELLS: dict[str, dict[str, object]] = {
    "no sandbox": {"sandbox": "off"},
    "sandbox": {"sandbox": "required"},
    "sandbox, network off": {"sandbox": "required", "network": False},
}


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        subprocess.run(["git", "init", "-q", root := folder / "work"], check=True)
        ways: dict[str, Callable[[], object]] = {
            "subprocess": partial(subprocess.run, ["bash", "-c", "true"], check=True)
        }
        for name, flags in SHELLS.items():
            settings = Settings.model_validate({"home": folder / "home", **flags})
            opened = open_shell(root, settings.home / name, settings, threading.Event(), discard)
            shell = stack.enter_context(opened)
            if not (trial := shell.run("true")).ok:
                raise SystemExit(trial.output)
            ways[name] = partial(shell.run, "true")
            if name == "sandbox":
                in_loop = stack.enter_context(shell.session())
                ways["sandbox, tool loop"] = partial(in_loop.run, "true")
                for spec in sys.argv[1:]:
                    ways[spec] = partial(shell.run, "true", services=[Service(spec=spec)])
                    ways[spec]()  # It fetches the server, and makes its template.
        times: dict[str, list[float]] = {name: [] for name in ways}
        rounds = ROUNDS_WITH_SERVICES if sys.argv[1:] else ROUNDS
        for _ in range(rounds):  # in turn, so that other load falls on all alike
            for name, way in ways.items():
                start = time.perf_counter()
                way()
                times[name].append((time.perf_counter() - start) * 1000)
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    print(f"Median of {rounds} runs of `true`. The sandbox may add {TARGET_MS} ms.")
    for name, median in medians.items():
        added = f"  adds {median - medians['no sandbox']:.1f} ms" * name.startswith("sandbox")
        print(f"{name:22}{median:6.1f} ms {median / medians['subprocess']:5.1f}x{added}")


if __name__ == "__main__":
    main()
