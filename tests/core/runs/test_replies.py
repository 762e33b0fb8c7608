"""Following a line through git's own diffs."""

import random
import subprocess

import pytest

from prefect_gitea.runs.replies import moved

pytestmark = pytest.mark.commands


@pytest.mark.parametrize("seed", range(30))
def test_a_kept_line_is_found_again_and_a_lost_one_stays_between_its_neighbours(seed, tmp_path):
    dice, old, new = random.Random(seed), [f"old {n}\n" for n in range(12)], []
    for row in old:
        new += [f"new {len(new)} {n}\n" for n in range(dice.choice((0, 0, 0, 1, 3)))]
        new += [row] * (dice.random() < 0.7)
    for name, rows in (("old", old), ("new", new)):
        (tmp_path / name).write_text("".join(rows))
    command = ["git", "diff", "--no-index", "--unified=0", "old", "new"]
    diff = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout

    now = [moved(number, diff) for number in range(1, len(old) + 1)]

    assert now == sorted(now) and now[0] >= 1 and now[-1] <= len(new)
    assert all(new[number - 1] == row for row, number in zip(old, now, strict=True) if row in new)
