"""Errors as they are read on a terminal, and in Gitea or the Prefect UI."""

import re
from pathlib import Path

import pytest

from prefect_gitea.errors import AgentError
from prefect_gitea.frontend import Frontend, Wording
from prefect_gitea.gitea.connection import base_url
from prefect_gitea.safety.policy import Policy, Tier
from prefect_gitea.settings import Settings
from prefect_gitea.tasks.wording import ServedWording

ROOT = Path(__file__).parents[2]
HOME = "/srv/agent (1)"
SERVED = ServedWording(Settings(home=HOME), "forge", "big")


@pytest.mark.parametrize(
    ("fail", "on_a_terminal", "served"),
    [
        (
            lambda: base_url("https://me:secret@git.example.com"),
            "set GITEA_ACCESS_TOKEN.",
            "set the token in the Gitea Credentials block `forge`.",
        ),
        (
            lambda: Policy("plan").require("edit", Tier.MODERATE),
            "--allow edit permits it.",
            "the operator's option `allow` set to edit permits it.",
        ),
    ],
)
def test_an_error_names_what_its_reader_can_change(fail, on_a_terminal, served):
    for wording, ending in ((Wording(), on_a_terminal), (SERVED, served)):
        with Frontend(wording).active(), pytest.raises(AgentError) as raised:
            fail()
        assert str(raised.value).endswith(ending)


@pytest.mark.parametrize(
    ("said", "read"),
    [
        (f"It is kept in {HOME}/runs/1f-2e/clone.", "It is kept in the worker's clone."),
        (f"It failed:\n{HOME}/runs/1f-2e/clone/a.py:3", "It failed:\na.py:3"),
    ],
)
def test_a_served_run_shows_no_path_of_its_worker(said, read):
    assert SERVED.without_paths(said) == read


def test_a_block_is_not_blamed_for_what_the_worker_overrides():
    wording = ServedWording(Settings(gitea_access_token="t", base_url="http://m"), "default", "big")
    assert "worker" in wording.setting("gitea_url")
    assert "block `big`" in wording.setting("base_url")


def test_each_setting_that_a_message_names_exists():
    files = [file for top in ("core", "blocks", "tasks") for file in (ROOT / top).rglob("*.py")]
    source = "".join(file.read_text() for file in files)
    named = set(re.findall(r"\bsetting\(\s*[\"'](\w+)", source))
    assert len(named) > 10 and named <= set(Settings.model_fields)
