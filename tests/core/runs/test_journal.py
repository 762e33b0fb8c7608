import json
from typing import get_args

import pytest

from prefect_gitea.journal import Entry
from prefect_gitea.runs.journal import Journal, _Stored

KINDS = [
    kind
    for kind in Entry.__subclasses__()
    if kind.__module__.startswith("prefect_gitea.") and kind.__module__.endswith(".entries")
]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_entry_can_be_read_back(kind):
    assert kind in get_args(_Stored)


@pytest.mark.parametrize(
    "gap", ["", "[… 9 characters are left out here. Read them with read_thread"]
)
def test_an_entry_of_the_release_tells_whether_its_thread_was_shortened(gap):
    stored = {"version": 1, "kind": "opened", "goal": f"Fix it {gap}", "title": "", "read_until": 3}
    [opened] = Journal([json.dumps(stored)], print).since()
    assert opened.shortened is bool(gap)
