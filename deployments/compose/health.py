"""The worker's health check: it fails, and says why, if served runs could not use the sandbox."""

import sys

from prefect_gitea.settings import Settings
from prefect_gitea.workspace.sandbox.bubblewrap import probe

if __name__ == "__main__":
    sys.exit(probe() if Settings.load().sandbox in (None, "required") else None)
