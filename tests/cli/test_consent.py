"""Only a person's yes turns a sandbox that cannot start into none."""

import pytest

from prefect_gitea.cli.session import ask_about_sandbox
from prefect_gitea.frontend import Frontend
from prefect_gitea.settings import Settings


class Person(Frontend):
    def __init__(self, answer):
        super().__init__()
        self.interactive, self.answer, self.heard = answer is not None, answer, []

    def show(self, event):
        self.heard.append(event.text)

    def confirm(self, question):
        return self.answer


@pytest.mark.parametrize(
    ("command", "given", "answer", "result"),
    [
        ("run", None, True, "off"),
        ("prompt", "auto", True, "off"),
        ("run", None, False, None),
        ("run", None, None, None),
        ("run", "required", True, "required"),
        ("serve", None, True, None),
    ],
)
def test_a_sandbox_that_cannot_start(tmp_path, monkeypatch, command, given, answer, result):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    settings = ask_about_sandbox(
        Settings.load({"sandbox": given}), person := Person(answer), command
    )
    assert settings.sandbox == result
    assert result != "off" or "no namespaces" in person.heard[0]


def test_nobody_is_asked_about_a_sandbox_that_works():
    assert ask_about_sandbox(Settings.load(), Person(True), "run").sandbox is None
