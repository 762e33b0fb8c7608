"""A run's log is redacted and bounded."""

import pytest

from prefect_gitea.events import CommandFinished, ErrorRaised
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings
from prefect_gitea.tasks.logs import ENTRY_BYTES, LOG_BYTES, RunLog

KEY = "ghp_" + "a1B2c3D4e5F6" * 3


def logged(*events):
    entries = []
    log = RunLog(lambda _, text: entries.append(text), Screen.of(Settings.load()).mask, print)
    for event in events:
        log(event)
    return entries


def ran(command, output):
    return CommandFinished(command, 0, 1.0, output)


@pytest.mark.parametrize("before", range(ENTRY_BYTES // 2 - 70, ENTRY_BYTES // 2, 8))
def test_a_secret_at_the_cut_leaves_no_piece(before):
    [entry] = logged(ran("env", f"{'.' * before} {KEY} {'.' * ENTRY_BYTES}the end"))
    assert "ghp_" not in entry and entry.endswith("the end")
    assert len(entry) < ENTRY_BYTES + 50


def test_an_entry_holds_nothing_that_a_terminal_or_postgresql_would_act_on():
    entries = logged(ran("ls", "\x1b[31mred\x1b[0m\0\x07 \udcff"))
    assert entries == ["$ ls  (exit status 0, 1.0 s)\nred ?"]


def test_a_full_log_keeps_first_lines_and_errors():
    filling = [ran("yes", "y\n" * ENTRY_BYTES)] * (LOG_BYTES // ENTRY_BYTES + 1)
    assert logged(*filling, ErrorRaised("It failed.\nThis is why."))[-2:] == [
        "$ yes  (exit status 0, 1.0 s) [the log is full]",
        "It failed.\nThis is why.",
    ]
