import argparse

import pytest

from prefect_gitea.cli import doctor
from prefect_gitea.settings import Settings
from tests.support.model import Raw, call

REFUSED = Raw(400, {"error": {"message": "The role tool is unknown"}})


@pytest.mark.parametrize(
    ("version", "warned"),
    [
        ("1.25.5", True),
        ("1.27.0+dev-12-gabc", True),
        ("1.27.1", False),
        ("1.100.0", False),
        ("development", False),
    ],
)
def test_a_gitea_with_the_known_fault_is_warned_of(version, warned):
    assert ("CVE-2026-60004" in (doctor.gitea_warning(version) or "")) == warned


@pytest.mark.parametrize(
    ("replies", "line"),
    [
        ([call("clock"), "Noon"], "✓ model: scripted (openai-compatible, chat API) answers and"),
        (["I have no clock"], "! model: scripted"),
        ([call("clock"), REFUSED], "✗ model: The model scripted"),
    ],
)
def test_the_model_must_take_a_tools_result(prefect, model, capsys, replies, line):
    model.script(*replies)
    doctor.main(argparse.Namespace(), Settings.load())
    assert line in capsys.readouterr().out
    assert len(model.requests) == len(replies)


def test_the_model_to_escalate_to_is_tried_too(prefect, model, capsys):
    model.script(call("clock"), "Noon", REFUSED)
    doctor.main(argparse.Namespace(), Settings.load({"escalate": "bgi.1"}))
    assert "✗ escalate: The model bgi.1" in capsys.readouterr().out
