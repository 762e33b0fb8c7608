"""What git knows of a change beyond its diff: what is new since a review, and who uses it."""

import re
from collections.abc import Iterator

from prefect_gitea.reviews.diff import FileDiff, Part, Row, read_diff
from prefect_gitea.reviews.pull import Pull
from prefect_gitea.workspace.codemap.mentions import is_test
from prefect_gitea.workspace.codemap.symbols import Symbol, symbols
from prefect_gitea.workspace.git import Git

MOST_NAMES = 20
MOST_USES = 8
LONGEST_USE = 160
LARGEST_PARSED = 1_000_000
_IMPLICIT = re.compile(r"__\w+__|constructor|new|init")
"""Callers of these name the class."""


def changed_since(git: Git, pull: Pull, reviewed: str) -> list[FileDiff] | None:
    """Return the diff from a reviewed commit.

    None after a rebase or a merge, which bring others' work.
    """
    if git.run("merge-base", "--end-of-options", reviewed, pull.head, check=False) != reviewed:
        return None
    if git.run("rev-list", "--merges", f"{reviewed}..{pull.head}"):
        return None
    if git.run("merge-base", reviewed, pull.base, check=False) != pull.merge_base:
        return None
    plain = ("--no-ext-diff", "--no-textconv", "--no-color", "--src-prefix=a/", "--dst-prefix=b/")
    diff = git.output("diff", *plain, "-M", reviewed, pull.head, "--")
    return read_diff(diff.decode(errors="replace"))


def uses(git: Git, pull: Pull, part: Part) -> str:
    """Return the lines outside the diff that name a definition which it changes or removes."""
    shown = {(file.path, number) for file in part for number in file.lines()}
    names = dict.fromkeys(name for file in part for name in _changed_names(git, pull, file))
    blocks = []
    for name in list(names)[:MOST_NAMES]:
        found = [use for use in _naming(git, pull.head, name) if use[:2] not in shown]
        found.sort(key=lambda use: is_test(use[0]))
        rows = [
            Row(None, f"{path}:{number}: {text.strip()[:LONGEST_USE]}").shown().strip()
            for path, number, text in found[:MOST_USES]
        ]
        more = [f"and {len(found) - MOST_USES} more"] * (len(found) > MOST_USES)
        blocks += ["\n".join([f"{name}:", *rows, *more])] if rows else []
    return "\n\n".join(blocks)


def _changed_names(git: Git, pull: Pull, file: FileDiff) -> Iterator[str]:
    if is_test(file.path):
        return
    before, after = (_symbols(git, commit, file.path) for commit in (pull.merge_base, pull.head))
    yield from sorted({each.name for each in before} - {each.name for each in after})
    named = [each for each in after if not _IMPLICIT.fullmatch(each.name)]
    number = 0
    for row in file.rows:
        number = row.number or number
        if row.text.startswith(("+", "-")):
            around = [each for each in named if each.first < number <= each.last + 1]
            yield from (each.name for each in around[-1:])


def _symbols(git: Git, commit: str, path: str) -> list[Symbol]:
    source = git.output("cat-file", "blob", f"{commit}:{path}", check=False)
    return symbols(path, source) if len(source) <= LARGEST_PARSED else []


def _naming(git: Git, commit: str, name: str) -> Iterator[tuple[str, int, str]]:
    search = ("grep", "-znIwF", "--no-color", "--no-column", "-e", name, commit, "--")
    output = git.output(*search, check=False).decode(errors="replace")
    for path, number, text in re.findall(rf"(?m)^{commit}:([^\0]+)\0(\d+)\0(.*)", output):
        yield path, int(number), text
