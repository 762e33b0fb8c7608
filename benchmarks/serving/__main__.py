"""Load `serve`, stall it, lock its database and cancel its runs, beside busy loops."""

import argparse
import os
import sys

from benchmarks.serving import measurements
from benchmarks.serving.site import busy_loops, open_site

SIZES = {
    "idle": (120, "seconds to measure, with no busy loop"),
    "issues": (12, "issues to label at once"),
    "stall": (60, "seconds for which a run's process is stopped"),
    "lock": (30, "seconds for which the database is locked"),
    "cancels": (50, "runs to cancel"),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--busy-loops", type=int, default=4)
    for name, (size, meaning) in SIZES.items():
        parser.add_argument(f"--{name}", type=int, default=size, help=f"{meaning} ({size})")
    args, missed = parser.parse_args(), False
    with open_site() as site:
        for name in args.only:
            with busy_loops(0 if name == "idle" else args.busy_loops):
                for line, is_met in getattr(measurements, name)(site, getattr(args, name)):
                    print("met   " if is_met else "MISSED", line, flush=True)
                    missed |= not is_met
            print(f"       load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
