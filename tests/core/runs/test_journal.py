from typing import get_args

import pytest

from prefect_gitea.journal import Entry
from prefect_gitea.runs.journal import _Stored

KINDS = [
    kind
    for kind in Entry.__subclasses__()
    if kind.__module__.startswith("prefect_gitea.") and kind.__module__.endswith(".entries")
]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_entry_can_be_read_back(kind):
    assert kind in get_args(_Stored)
