"""The time and memory that the map of a repository takes, beside only reading its files.

    python -m benchmarks.codemap [--files 50000]

The files are pieces of Python's standard library, each with names of its own. Every measurement
is a new process, as a run is.
"""

import argparse
import itertools
import multiprocessing
import random
import re
import resource
import sysconfig
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from prefect_gitea.workspace.codemap.outline import outline
from prefect_gitea.workspace.codemap.ranking import rank_files

GOAL = "Reading a header from a closed socket raises the wrong error in `refund_invoice_total`"
NEEDLE = "billing/ledger.py"


def generate(root: Path, count: int) -> list[str]:
    dice = random.Random(0)
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = "".join(file.read_text(errors="replace") for file in library)
    starts = [found.start() for found in re.finditer(r"^(?:def|class) ", code, re.MULTILINE)]
    words = sorted(set(re.findall(r"\b[a-z]{4,9}\b", code)))
    folders = ["/".join(dice.sample(words, 3)) for _ in range(count // 12 + 1)]
    files = itertools.chain(
        [(NEEDLE, "def refund_invoice_total(socket):\n    return socket.read_header()\n")],
        (
            (
                f"{dice.choice(folders)}/{dice.choice(words)}_{number}.py",
                code[start : start + int(dice.lognormvariate(8.2, 1))].replace(
                    "def ", f"def {dice.choice(words)}_"
                ),
            )
            for number, start in enumerate(dice.choices(starts, k=count - 1))
        ),
    )
    paths = []
    for path, text in files:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
        paths.append(path)
    return sorted(paths)


def read(root: Path, paths: list[str]) -> str:
    return f"{sum(len((root / path).read_bytes()) for path in paths) / 1e6:.1f} MB read"


def draw(root: Path, paths: list[str]) -> str:
    ranked = rank_files(root, paths, GOAL, "")
    outline(root, ranked, 2000, GOAL)
    return f"the wanted file is number {ranked.index(NEEDLE) + 1}"


def timed(job: Callable[[Path, list[str]], str], root: Path, paths: list[str]) -> str:
    wall, cpu = time.perf_counter(), time.process_time()
    result = job(root, paths)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{wall:6.3f} s wall {cpu:6.3f} s CPU {peak:4.0f} MB peak; {result}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    count, spawn = parser.parse_args().files, multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes,
    ):
        root = Path(scratch, "repository")
        paths = generate(root, count)

        def report(title: str, job: Callable[[Path, list[str]], str]) -> None:
            print(f"{title:22}{processes.submit(timed, job, root, paths).result()}", flush=True)

        report("only read the files", read)
        report("rank and outline", draw)


if __name__ == "__main__":
    main()
