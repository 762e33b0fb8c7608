"""What commands and ended runs leave on the disk."""

import os
import time

import pytest
from filelock import FileLock

from prefect_gitea.runs.entries import PlanMade
from prefect_gitea.runs.expiry import DAY, expire_files
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.workspace import exclusive
from tests.support.context import opened, run_nodes
from tests.support.runs import checkout, command, plan

pytestmark = pytest.mark.commands


def test_junk_in_tmp_goes_with_a_failed_attempt_and_the_rest_with_the_process(tmp_path):
    with opened(checkout(tmp_path, {"a": "a"}), sandbox="off", attempts=1) as run:
        tmp = run.workspace.shell.scratch.on_host
        fill = f"cd {tmp}; mkdir {{0}}; head -c 25000000 /dev/urandom > {{0}}/data"
        nodes = (
            command("fetch", fill.format("download")),
            command("fail", f"{fill.format('junk')}; echo x > script; false", depends_on=["fetch"]),
        )
        run.journal.append(PlanMade(plan=plan(*nodes)))
        assert run_nodes(run)
        assert {path.name for path in tmp.iterdir()} == {"download", "script"}
    assert [path.name for path in tmp.iterdir()] == ["script"]


def test_what_is_old_and_not_in_use_expires(home):
    ages = {"runs/old/f": 8, "runs/new/f": 6, "runs/busy/f": 8, "runs/ancient/f": 15}
    ages |= {"worktrees/old/f": 8, "worktrees/edited/f": 8, "shells/crashed/f": 15}
    ages |= {f"conversations/{name}.json": 8 for name in ("old", "busy")}
    ages |= {"conversations/new.json": 6}
    for name, days in ages.items():
        (file := home / name).parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        for path in (file, file.parent):
            os.utime(path, (time.time() - days * DAY,) * 2)
    (home / "worktrees/edited/f").write_text("by hand")

    def gone(**flags):
        with exclusive(home / "runs/busy"), FileLock(home / "conversations/busy.lock"):
            expire_files(Settings.load(flags))
        return {name for name in ages if not (home / name).exists()}

    assert (always := gone()) == {"runs/ancient/f", "shells/crashed/f"}
    assert gone(keep_days=7) - always == {"runs/old/f", "worktrees/old/f", "conversations/old.json"}
