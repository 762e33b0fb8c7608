"""Between a variable and an edit of its block, the later change wins in served runs."""

import json
from contextlib import suppress

import pytest
from prefect import get_client
from prefect.blocks.system import Secret
from prefect.client.schemas.actions import BlockDocumentUpdate

from prefect_gitea import LLM, GiteaCredentials, Options
from prefect_gitea.cli.app import main
from prefect_gitea.settings import Settings
from prefect_gitea.tasks.served import HANDED, served_settings

OWN, OTHER = "http://127.0.0.1:8000/v1", "http://127.0.0.1:8001/v1"
SHELL = {"OPENAI_BASE_URL": OWN, "OPENAI_MODEL": "first", "OPENAI_API_KEY": "first-key"}


@pytest.fixture(autouse=True)
def after_setup(prefect, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for name, value in SHELL.items():
        monkeypatch.setenv(name, value)
    assert main(["setup"]) == 0
    yield
    for kind in (LLM, GiteaCredentials):
        with suppress(ValueError):
            kind.delete("default")
        with suppress(ValueError):
            Secret.delete(f"{kind.get_block_type_slug()}-at-setup")


def edit(kind=LLM, **fields):
    with get_client(sync_client=True) as client:
        block = kind.load("default")._block_document_id
        client.update_block_document(block, BlockDocumentUpdate(data=fields))


def served(options=None):
    block = LLM.resolve(served_settings().overlaid(options))
    return block.url, block.model_name, *block.secrets()


def test_each_field_follows_its_own_later_change(monkeypatch):
    monkeypatch.setenv(HANDED, json.dumps({"base_url": OWN, "model": "first"}))
    edit(model="edited", api_key="edited-key", temperature=0)
    assert served() == (OWN, "edited", "edited-key")
    assert LLM.resolve(served_settings()).temperature == 0

    monkeypatch.setenv("OPENAI_API_KEY", "later-key")
    assert served() == (OWN, "edited", "later-key")


def test_one_runs_own_model_and_the_command_line_beat_an_edit():
    edit(model="edited")
    assert served(Options(model="first"))[1] == "first"
    assert LLM.resolve(Settings.load()).model == "first"


def test_a_key_never_goes_to_an_address_from_the_other_side(monkeypatch):
    edit(base_url=OTHER, api_key="edited-key")
    monkeypatch.setenv("OPENAI_API_KEY", "later-key")
    assert served() == (OTHER, "first", "edited-key")

    monkeypatch.setenv("OPENAI_BASE_URL", third := "http://127.0.0.1:8002/v1")
    assert served() == (third, "first", "later-key")

    monkeypatch.delenv("OPENAI_BASE_URL")  # The key is now OpenAI's own.
    monkeypatch.delenv("OPENAI_MODEL")
    edit(base_url=OWN)
    assert served() == (OWN, "first", "edited-key")


def test_another_setup_keeps_an_edit_until_a_flag_replaces_it(monkeypatch, capsys):
    edit(model="edited")
    with monkeypatch.context() as other_shell:
        for name in SHELL:
            other_shell.delenv(name)
        assert main(["setup"]) == 0
    assert main(["setup"]) == 0
    assert "keeps what was edited in Prefect: model." in capsys.readouterr().out
    assert (LLM.load("default").model, served()[1]) == ("edited", "edited")

    assert main(["setup", "--model", "first"]) == 0
    assert (LLM.load("default").model, served()[1]) == ("first", "first")


def test_a_block_that_an_earlier_release_saved_stays_behind_the_variables():
    Secret.delete("gitea-agent-llm-at-setup")
    edit(model="edited")
    assert served()[1] == "first"


def test_an_edited_token_is_used(gitea_env):
    assert main(["setup"]) == 0
    edit(GiteaCredentials, token="edited-token")
    assert GiteaCredentials.resolve(served_settings()).secrets() == ["edited-token"]
