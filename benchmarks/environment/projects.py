"""Whether a project's tests run with the served defaults: after its set-up, and from the cache."""

import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from prefect_gitea.events import discard
from prefect_gitea.runs.delivery import project_check
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.clone import Clone, Remote
from prefect_gitea.workspace.git import Git

SHOWN_LINES = 14


def measure(checkout: Path) -> Iterator[str]:
    branch, commit = "main", Git(checkout).with_config("safe.bareRepository=all").commit_id("HEAD")
    assert commit, f"{checkout} is no git repository"
    yield f"== {checkout} at {commit[:7]}"
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(home=Path(home), sandbox="required", network=False)
        remote = Remote("http://gitea.invalid", 1, "bench/project", str(checkout), branch)
        for name in ("first", "second"):
            clone = Clone(remote, settings.home / name, settings, threading.Event(), discard)
            clone.make()
            clone.check_out(branch, commit)
            with clone.open(commit, untouched=True) as workspace:
                start = time.monotonic()
                workspace.set_up()
                yield f"-- {name}: {time.monotonic() - start:.1f} s for {workspace.config.setup}"
                if failure := workspace.setup_failure:
                    yield from failure.output.splitlines()[-SHOWN_LINES:]
                if not (check := project_check(workspace)):
                    yield "no test command"
                    return
                outcome = workspace.check(check)
                yield f"`{check}` ended with status {outcome.exit_code}"
                if name == "first" or not outcome.ok:
                    yield from outcome.output.splitlines()[-SHOWN_LINES:]
                if failure:
                    return
