"""Large files in a change: the journal's pieces, the limit, and the search for secrets."""

import random
from contextlib import nullcontext

import pytest

from prefect_gitea.errors import BlockedError
from prefect_gitea.runs.delivery import refuse_added_secrets
from prefect_gitea.runs.entries import NodeEnded, PlanMade
from prefect_gitea.runs.journal import PIECE_BYTES, Journal
from prefect_gitea.workspace.patch import BLOCK_BYTES, Change, version_of
from tests.support.context import opened, run_nodes
from tests.support.runs import checkout, command, plan

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("sizes", [(2.5,), (0.4, 0, 0.7, 1.2), (0.001,) * 1200])
def test_a_large_patch_is_stored_in_pieces_and_comes_back_whole_after_a_crash(tmp_path, sizes):
    (source := tmp_path / "source").mkdir()
    for number, size in enumerate(sizes):
        (source / str(number)).write_bytes(random.Random(number).randbytes(int(size * PIECE_BYTES)))
    patch = tuple(Change.capture(source, file.name, None) for file in source.iterdir())
    entry, stored = NodeEnded(key="k", id="n", completed=True, attempts=1, patch=patch), {}

    def journal():
        return Journal(list(stored.values()), stored.setdefault)

    journal().append(entry)
    stored.popitem()
    assert journal().patches() == []
    journal().append(entry)

    assert max(map(len, stored.values())) < 1.4 * PIECE_BYTES
    assert journal().all(NodeEnded) == [entry]
    for change in journal().patches()[0]:
        change.apply(tmp_path)
        assert version_of(tmp_path / change.path) == change.after


def test_the_limit_holds_for_all_nodes_together(tmp_path):
    nodes = [command("first", "truncate -s 40MB a"), command("more", "truncate -s 31MB b c")]
    with opened(checkout(tmp_path, {"note": "\n"}), attempts=1) as run:
        run.journal.append(PlanMade(plan=plan(*nodes)))
        failure = run_nodes(run)
    assert "hold 102 MB, over the limit of 100 MB for a whole change" in failure.what
    assert [(run.workspace.root / name).exists() for name in "abc"] == [True, False, False]


@pytest.mark.parametrize("was_there", [False, True])
def test_a_secret_is_found_in_a_file_that_is_too_large_for_the_diff(tmp_path, was_there):
    key, padding = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6", " " * (BLOCK_BYTES + 9_990)
    project = checkout(tmp_path, {"big": padding + key * was_there})
    write = command("w", f"truncate -s {len(padding)} big; echo {key} >> big; truncate -s 10MB big")
    with opened(project) as run:
        run.journal.append(PlanMade(plan=plan(write)))
        assert not run_nodes(run)
        diff = run.workspace.snapshot.diff(change := run.journal.patches()[0], "--patch", "--text")
        assert diff == "Too large to show: 'big'"
        with nullcontext() if was_there else pytest.raises(BlockedError, match="adds a secret"):
            refuse_added_secrets(run, change, diff)
