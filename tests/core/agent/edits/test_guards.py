"""The same guards stand before an edit node's reply and before the `write` and `edit` tools."""

import json
import re
import threading

import pytest

from prefect_gitea.agent.tools.coding import coding_tools
from prefect_gitea.errors import EditError
from prefect_gitea.markdown import fenced
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.shell import open_shell
from tests.support.edits import Editing

pytestmark = pytest.mark.commands

STEP = "def step{0}(a):\n    b = a + {0}\n    return b * {0}\n\n\n"
STEPS = [STEP.format(n) for n in range(6)]
CODE, HALF = "".join(STEPS), "".join(STEPS[:3])
ELIDED = "# ... existing code ...\n"
KEYS = [f"key{n}: {n}\n" for n in range(60)]
HELPED = (
    "def double(a):\n    b = a\n    b *= 2\n    return b\n\n\ndef f(a):\n    return double(a)\n"
)
NOTEBOOK = json.dumps({"cells": [], "nbformat": 4}, indent=1) + "\n"


@pytest.fixture
def shell(tmp_path, home):
    settings = Settings.load({"sandbox": "off"})
    with open_shell(tmp_path, home / "state", settings, threading.Event(), print) as opened:
        yield opened


@pytest.fixture(params=["node", "tool"])
def writer(request, tmp_path, shell):
    """Gives the file, and a function that sends a whole new text for it."""

    def writer(path, before):
        editing = Editing(tmp_path, {} if before is None else {path: before}, scope=[path])
        if request.param == "node":
            return editing.root / path, lambda text: editing.attempt(f"{path}\n{fenced(text)}")
        write = coding_tools(editing.root, shell)["write"].run
        return editing.root / path, lambda text: write({"path": path, "content": text})

    return writer


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        (
            "a.py",
            CODE,
            CODE.replace("    b = a + 2", "    # Wait for the remaining workers...\n    b = a"),
        ),
        ("a.py", None, "# ... existing code ...\n"),
        ("a.py", CODE, CODE.replace("step2", "second")),
        ("a.py", CODE, "".join(reversed(STEPS))),
        ("a.py", HELPED, "def f(a):\n    return a * 2\n"),
        ("a.js", "x = {\n  a: 1,\n  b: 2,\n};\n", "x = {\n  ...previous,\n};\n"),
        ("a.yaml", "".join(KEYS), "".join(KEYS[:-2])),
        ("a.ipynb", NOTEBOOK, NOTEBOOK.replace("4", "5")),
        ("a.rst", HALF + ">>> a = 1\n>>> b = 2\n>>> f(a, b)\n", HALF + ">>> f(1,\n...   2)\n"),
    ],
    ids=range(9),
)
def test_an_edit_that_loses_nothing_by_accident_is_written_at_once(writer, path, before, after):
    file, send = writer(path, before)
    send(after)
    assert file.read_text() == after


@pytest.mark.parametrize(
    ("path", "before", "after", "told"),
    [
        ("a.py", CODE, HALF, "lacks `def step3(a)`, `def step4(a)`"),
        ("a.py", CODE, STEPS[2], "lacks `def step0(a)`"),
        ("a.py", CODE, "".join(STEPS[:-1]), "lacks `def step5(a)`"),
        ("a.py", HELPED, "def f(a):\n    return double(a) + 1\n", "lacks `def double(a)`"),
        ("a.txt", "".join(KEYS), "".join(KEYS[:50]) + "Le reste.\n", "10 lines, from `key50: 50`"),
        ("a.rb", "".join(KEYS[:6]), "".join(KEYS[:3]), "to `key5: 5`, are gone"),
        ("tests/fixtures/invalid.json", None, "{,}\n", "does not parse"),
    ],
    ids=range(7),
)
def test_a_guard_says_why_and_yields_to_the_same_again(writer, path, before, after, told):
    file, send = writer(path, before)
    for text in (f"\n{after}", after):  # Another text is no insisting.
        with pytest.raises(EditError, match=re.escape(told)):
            send(text)
        assert (file.read_text() if file.exists() else None) == before
    send(after)
    assert file.read_text() == after


@pytest.mark.parametrize(
    ("path", "before", "after", "told"),
    [
        ("a.ipynb", NOTEBOOK, NOTEBOOK.replace("],", "]"), "must stay JSON"),
        ("a.txt", "a\nb\n", "a\n[… lines 2-2 not shown …]\n", "no part of the file"),
        ("a.py", CODE, f"{ELIDED}{STEPS[2]}{ELIDED}", "in place of code"),
        ("a.py", CODE, f"... existing code ...\n{STEPS[5]}", "in place of code"),
        ("a.py", CODE, f"{HALF}# Der Rest bleibt gleich\n", "in place of code"),
        ("a.py", CODE, "".join(STEPS[:5]) + ELIDED + "print(1)\n" * 9, "in place of code"),
        ("a.yaml", "".join(KEYS), "".join(KEYS[9:-2]) + "# 其余不变\n", "in place of code"),
    ],
    ids=range(7),
)
def test_what_nobody_can_mean_is_never_written(writer, path, before, after, told):
    file, send = writer(path, before)
    for _ in range(3):
        with pytest.raises(EditError, match=told):
            send(after)
    assert file.read_text() == before


def test_the_edit_tool_deletes_what_it_quotes_but_refuses_a_remark_in_its_place(tmp_path, shell):
    root = Editing(tmp_path, {"a.py": CODE}).root
    edit = coding_tools(root, shell)["edit"].run
    for _ in range(2):
        with pytest.raises(EditError, match="in place of code"):
            edit({"path": "a.py", "old": HALF, "new": "# … comme avant\n"})
    edit({"path": "a.py", "old": HALF, "new": ""})
    assert (root / "a.py").read_text() == "".join(STEPS[3:])
