"""Put the cases of cases.toml to a real `serve`, on a copy of one small project in a local Gitea.

    python -m benchmarks.teammate BASE_URL MODEL [--only ROW...]    # and OPENAI_API_KEY, if needed

Each line that starts with `ok` or `MISSED` is graded by program. The rest is there to be read.
"""

import argparse
import subprocess

from benchmarks.receiver.stage import open_stage
from benchmarks.teammate import commits, lessons, triage
from benchmarks.teammate.project import CASES, Project

ROWS = {"commits": commits.measure, "lessons": lessons.measure, "triage": triage.measure}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_url")
    parser.add_argument("model")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--project", default=CASES["project"], help="where to clone it from")
    parser.add_argument("--max-runs", default="2")
    args = parser.parse_args()
    endpoint = {"OPENAI_BASE_URL": args.base_url, "OPENAI_MODEL": args.model}
    flags = ["--sweep-seconds", "5", "--model-timeout", "3000", "--no-cache"]
    with open_stage() as stage:
        source = stage.folder / "project"
        subprocess.run(["git", "clone", "-q", "--", args.project, str(source)], check=True)
        with stage.serve(*flags, "--triage", "--max-runs", args.max_runs, env=endpoint):
            for row in args.only:
                print(f"\n# {row}", flush=True)
                grades = ROWS[row](Project.pushed(stage, source, row))
                print(f"{row}: {sum(grades)} of {len(grades)} met.", flush=True)


main()
