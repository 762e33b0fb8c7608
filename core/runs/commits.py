"""Sorting the patches of a run's finished nodes into the commits that deliver them.

Nodes that name the same commit share it, and so do those that name none. A patch reaches an
earlier commit by moving back past the later ones. It stops in one whose lines it changes, so the
files at the end are the same however the patches are sorted.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from prefect_gitea.agent.entries import UserMessage
from prefect_gitea.runs.entries import CommitsPublished, NodeEnded, PlanMade
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.workspace.patch import Change, Patch, combined, version_of
from prefect_gitea.workspace.snapshot import TEXT_BYTES, Snapshot

MOST_LINES = 20_000
"""A longer file is not compared line by line."""


@dataclass(frozen=True)
class Commit:
    title: str
    """Empty for the commit that takes the plan's title and summary."""
    body: str
    patch: Patch

    @property
    def paths(self) -> set[str]:
        return {change.path for change in self.patch}


@dataclass(frozen=True)
class _Step:
    """What one node adds to a commit."""

    commit: Commit
    repairs: bool
    publication: int
    """How often the run had published commits before it."""


def commits_of(journal: Journal, snapshot: Snapshot) -> list[Commit]:
    """Return the run's commits in reading order. Those that it has published stay as they were."""
    steps = [step for step in _steps(journal) if step.commit.patch]
    if not any(step.commit.title or step.publication for step in steps):
        return [Commit("", "", combined(step.commit.patch for step in steps))]
    steps = _ending_as_on_disk(steps, snapshot)
    snapshot.hold(change for step in steps for change in step.commit.patch)
    order, commits = _titles(journal.planned.plan), list[Commit]()
    for publication in sorted({step.publication for step in steps}):
        batch = [step for step in steps if step.publication == publication]
        # A file that ends as it began, such as a script for debugging, is in no commit.
        changed = {change.path for change in combined(step.commit.patch for step in batch)}
        made: list[Commit] = []
        for step in batch:
            if patch := tuple(change for change in step.commit.patch if change.path in changed):
                made = add(made, replace(step.commit, patch=patch), step.repairs, order, snapshot)
        commits += [commit for commit in made if commit.patch]
    return commits


def add(
    commits: list[Commit], new: Commit, repairs: bool, order: Sequence[str], snapshot: Snapshot
) -> list[Commit]:
    """Put `new`, which was made after `commits`, where it belongs among them."""
    titles = [commit.title for commit in commits]
    touched = [n for n, commit in enumerate(commits) if commit.paths & new.paths]
    if repairs and not new.title and touched:
        return _repaired(commits, new.patch, touched[-1], snapshot)
    if new.title in titles:
        return _amended(commits, new, titles.index(new.title), snapshot)
    # Parallel nodes end in any order.
    later = order[order.index(new.title) :] if new.title in order else ()
    earlier = (n for n, title in enumerate(titles) if title not in later)
    place = max([*earlier, *touched], default=-1) + 1
    return [*commits[:place], new, *commits[place:]]


def _repaired(commits: list[Commit], patch: Patch, last: int, snapshot: Snapshot) -> list[Commit]:
    """Give each file's repair to the commit whose lines it changes, or else the last with the file.

    A file that none has goes to the commit at `last`.
    """
    paths, groups = [each.paths for each in commits], dict[tuple[int, ...], list[Change]]()
    for change in patch:
        owners = tuple(n for n, changed in enumerate(paths) if change.path in changed)
        groups.setdefault(owners or (last,), []).append(change)
    for owners, changes in groups.items():
        new = Commit("", "", tuple(changes))
        by_lines = _amended(commits, new, None, snapshot) if owners[1:] else []
        commits = by_lines or _amended(commits, new, owners[-1], snapshot)
    return commits


def _amended(
    commits: list[Commit], new: Commit, target: int | None, snapshot: Snapshot
) -> list[Commit]:
    """Fold `new` into the commit at `target`, or the last whose lines it changes. Empty if none."""
    patch, passed = new.patch, list[Commit]()
    for place, commit in reversed(list(enumerate(commits))):
        if place == target or not (swapped := _swapped(commit.patch, patch, snapshot)):
            body = new.body if new.body and new.title == commit.title else commit.body
            folded = Commit(commit.title, body, combined([commit.patch, patch]))
            return [*commits[:place], folded, *passed]
        patch, rest = swapped
        passed.insert(0, replace(commit, patch=rest))
    return []


def _swapped(first: Patch, second: Patch, snapshot: Snapshot) -> tuple[Patch, Patch] | None:
    """Return both patches in the other order, unless the second changes lines of the first."""
    early, late = ({change.path: change for change in patch} for patch in (second, first))
    for path in early.keys() & late.keys():
        if not (moved := _without(late[path], early[path], snapshot)):
            return None
        snapshot.hold([moved])
        late[path] = early[path].model_copy(update={"before": moved.after})
        early[path] = moved
    return combined([tuple(early.values())]), combined([tuple(late.values())])


def _without(first: Change, second: Change, snapshot: Snapshot) -> Change | None:
    """Make the second change to a text file as it was before the first."""
    modes = {(version or "").partition(" ")[0] for version in (first.before, first.after)}
    if not second.after or modes != {mode := second.after.partition(" ")[0]}:
        return None
    contents = [zlib.decompress(each.packed) for each in (snapshot.undoing(first), first, second)]
    if any(len(c) > TEXT_BYTES or c.count(b"\n") > MOST_LINES or b"\0" in c for c in contents):
        return None
    old, middle, new = (content.splitlines(keepends=True) for content in contents)
    kept = SequenceMatcher(None, middle, old).get_matching_blocks()[:-1]
    for kind, start, end, *added in reversed(SequenceMatcher(None, middle, new).get_opcodes()):
        if kind == "equal":
            continue
        # Lines that are added right below those of the first change go on from them.
        around = (b for b in kept if b.a <= start and end <= b.a + b.size and not end == b.a > 0)
        if not (block := next(around, None)):
            return None
        shift = block.b - block.a
        old[start + shift : end + shift] = new[added[0] : added[1]]
    return Change.of(first.path, first.before, mode, b"".join(old))


def _steps(journal: Journal) -> Iterator[_Step]:
    """Yield the finished nodes in the order in which they changed the files."""
    messages: dict[str, str] = {}
    finished: set[str] = set()
    repairs, asked, publication = False, False, 0
    for entry in journal.since():
        match entry:
            case UserMessage():
                asked |= entry.steers
            case CommitsPublished():
                publication += 1
            case PlanMade():
                # After a whole plan has run, only the check or a person calls for another.
                ran = bool(messages) and finished >= messages.keys()
                repairs = (repairs or ran) and not (asked or entry.by_user or entry.asked_for)
                messages, asked = {node.id: node.commit or "" for node in entry.plan.nodes}, False
                finished = set(entry.inherited)
            case NodeEnded(completed=True):
                finished.add(entry.id)
                commit = Commit(*title_and_body(messages.get(entry.id)), entry.patch)
                yield _Step(commit, repairs or entry.id not in messages, publication)


def title_and_body(message: str | None) -> tuple[str, str]:
    title, _, body = (message or "").strip().partition("\n")
    return " ".join(title.split()), body.strip()


def _titles(plan: Plan) -> list[str]:
    """List the commits' titles in the plan's order, but each after those that it depends on."""
    parents, waiting = plan.parents(), {node.id: node for node in plan.nodes}
    titles = []
    while waiting:
        ready = next(name for name in waiting if waiting.keys().isdisjoint(parents[name]))
        titles.append(title_and_body(waiting.pop(ready).commit)[0])
    return list(dict.fromkeys(titles))


def _ending_as_on_disk(steps: list[_Step], snapshot: Snapshot) -> list[_Step]:
    """Leave a file that someone else changed between two starts to the last step that has it.

    Its earlier versions lack their change, so a commit of one would undo it.
    """
    first: dict[str, Change] = {}
    last: dict[str, Change] = {}
    altered = set()
    for change in (change for step in steps for change in step.commit.patch):
        if change.path in last and last[change.path].after != change.before:
            altered.add(change.path)
        first.setdefault(change.path, change)
        last[change.path] = change
    altered.update(path for path in last if last[path].after != version_of(snapshot.root / path))

    def mended(patch: Patch) -> Patch:
        return tuple(
            Change.capture(snapshot.root, c.path, first[c.path].before) if c.path in altered else c
            for c in patch
            if c.path not in altered or c is last[c.path]
        )

    return [replace(s, commit=replace(s.commit, patch=mended(s.commit.patch))) for s in steps]
