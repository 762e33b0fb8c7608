"""Run real applications' own CI, with a real Gitea and sandbox and a scripted model."""

import argparse
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.environment.applications import load
from benchmarks.environment.measurements import MEASURES
from benchmarks.environment.site import hosted

applications = load()
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=[*applications], help=", ".join(applications))
scripted = [name for name in MEASURES if name != "onboard"]
parser.add_argument("--only", nargs="+", choices=MEASURES, default=scripted)
parser.add_argument("--model", nargs=2, metavar=("BASE_URL", "NAME"), help="The one for onboard.")
parser.add_argument("--checks", default="", help="Take only checks and seeds that match this.")
parser.add_argument(
    "--source",
    default="https://github.com/{repository}",
    help="Where to clone from. For a folder of checkouts, give FOLDER/{name}.",
)
parser.add_argument("--home", type=Path, help="Keep the agent's caches here, for the next time.")
parser.add_argument("--port", type=int, help="Gitea's port, which the caches are kept under.")
args = parser.parse_args()

with ExitStack() as stack:
    home = args.home or stack.enter_context(tempfile.TemporaryDirectory())
    os.environ["GITEA_AGENT_HOME"] = str(home)
    for application in (applications[name] for name in args.names):
        print(f"== {application.repository} ({application.group})", flush=True)
        with hosted(application, args.source, args.port, args.checks, args.model) as site:
            for name in args.only:
                for line in MEASURES[name](site):
                    print(line, flush=True)
