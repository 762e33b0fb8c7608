"""Kill, stall or cancel a run, cut off a service, or restart Prefect, at seeded points."""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from benchmarks.crash.points import Point, seeded
from benchmarks.crash.trial import Outcome, trial
from prefect_gitea.deployments.local.gitea import local_gitea
from prefect_gitea.deployments.local.prefect import local_prefect


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=120)
    parser.add_argument("--seeds", type=int, nargs="+", help="try these points alone")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="begin none after this")
    args, tally = parser.parse_args(), Counter[tuple[str, str]]()
    deadline = time.monotonic() + 60 * args.minutes
    with (
        tempfile.TemporaryDirectory() as scratch,
        local_gitea((top := Path(scratch)) / "gitea") as forge,
        ExitStack() as server,
    ):
        prefect = server.enter_context(local_prefect(top / "prefect"))

        def restart() -> None:
            server.close()
            server.enter_context(prefect.start(top / "prefect", top / "prefect/server.log"))

        def run(point: Point | None) -> Outcome | str | None:
            folder, environment = Path(tempfile.mkdtemp(dir=top)), os.environ | prefect.environment
            try:
                return trial(forge, environment, folder, point, restart)
            except RuntimeError as error:
                return f"It failed: {error}"

        print(f"Undisturbed: {(expected := run(None))}", flush=True)
        if not isinstance(expected, Outcome):
            return 1
        for seed in args.seeds or count():
            if tally.total() >= args.points or time.monotonic() > deadline:
                break
            outcome = run(point := seeded(seed))
            verdict = "too late" if not outcome else "same" if outcome == expected else "DIFFERENT"
            tally.update([(point.fault, verdict)] if outcome else [])
            print(seed, point, verdict, outcome if verdict == "DIFFERENT" else "", flush=True)
    print(
        f"{tally.total()} points:",
        *(f"{f} {v}: {n}" for (f, v), n in sorted(tally.items())),
        sep="\n",
    )
    return int(any(verdict == "DIFFERENT" for _, verdict in tally))


if __name__ == "__main__":
    sys.exit(main())
