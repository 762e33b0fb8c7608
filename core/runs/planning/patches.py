"""The tool `commit`, and the `patch` nodes that the model's own changes become."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from prefect_gitea.agent.tools.toolbox import built_in
from prefect_gitea.errors import ArgumentError, PlanError
from prefect_gitea.markdown import LONGEST_PAGE, LONGEST_TEXT, line
from prefect_gitea.runs.entries import Committed
from prefect_gitea.runs.nodes.context import RunContext
from prefect_gitea.runs.plan.graph import Node, PatchNode
from prefect_gitea.runs.plan.parse import MAX_BYTES
from prefect_gitea.safety.policy import Tier
from prefect_gitea.workspace.attempts import Attempt
from prefect_gitea.workspace.checkout import branch_name, first_free
from prefect_gitea.workspace.patch import Change, Patch, combined
from prefect_gitea.workspace.snapshot import as_diff


@dataclass(frozen=True)
class Patches:
    """The changes of one round of planning, which the journal's calls divide into commits."""

    run: RunContext
    attempt: Attempt
    finished: Sequence[Node]

    @built_in(Tier.SAFE, alone=True)
    def commit(self, title: str, body: str = "") -> str:
        """Commit the changes so far. Only if the goal has several parts: after each, when it
        passes the checks alone. An earlier title amends that commit."""
        if not (title := line(title, LONGEST_TEXT)):
            raise ArgumentError("A commit needs a title.")
        self.run.workspace.attempts.collect(self.attempt)
        *earlier, (_, patch) = self._parts()
        marks = [mark for mark, _ in earlier if mark]
        message = f"{title}\n\n{body[:LONGEST_PAGE]}".strip().encode(errors="replace").decode()
        if patch:
            taken = {each.id for each in self.finished} | {mark.id for mark in marks}
            name = first_free(branch_name(title), taken.__contains__)
            self.run.journal.append(Committed(id=name, message=message))
        elif not (marks and marks[-1].message == message):  # A crash can repeat the call.
            raise ArgumentError("There is nothing new to commit.")
        return "Committed. Git shows it only after delivery."

    def commit_ids(self) -> set[str]:
        return {each.id for each in self.run.journal.pending() if isinstance(each, Committed)}

    def nodes(self, taken: Collection[str]) -> list[PatchNode]:
        """Make a node of each commit and of what follows the last. Each waits for the one before.

        The attempt's patch must be collected. The last node's id is none of those `taken`.
        """
        parts = [(mark, patch) for mark, patch in self._parts() if patch and self.attempt.patch]
        changes, snapshot = [c for _, patch in parts for c in patch], self.run.workspace.snapshot
        fits = sum(len(c.packed) for c in changes if not c.before) <= MAX_BYTES // 2
        if fits:
            snapshot.hold(change for _, patch in parts[:-1] for change in patch)
        diffs = [as_diff(patch, snapshot) for _, patch in parts if fits]
        if not fits or sum(map(len, diffs)) > MAX_BYTES // 2:
            largest = max(changes, key=lambda change: len(change.packed)).path
            raise PlanError(
                f"Your changes are too large for a plan; the largest is {largest}. Undo what a "
                'command made, and leave that to "nodes": [{"command": "..."}].'
            )
        rest = first_free("patch", {*taken, *self.commit_ids()}.__contains__)
        nodes: list[PatchNode] = []
        for (mark, patch), diff in zip(parts, diffs, strict=True):
            node = PatchNode(
                id=mark.id if mark else rest,
                diff=diff,
                files=tuple(sorted(change.path for change in patch)),
                depends_on=tuple(before.id for before in nodes[-1:]),
                commit=mark.message if mark else None,
            )
            nodes.append(node)
        return nodes

    def _parts(self) -> Iterator[tuple[Committed | None, Patch]]:
        """Yield each commit with its patch, and last what leads from there to the attempt's patch.

        A file that is as it was again by now is in none.
        """
        final, version = (
            {c.path: c for c in self.attempt.patch},
            self.run.workspace.snapshot.version,
        )
        now: dict[str, str | None] = {path: version(path) for path in final}
        committed, changes = dict(now), list[Change]()
        for entry in self.run.journal.pending():
            if isinstance(entry, Committed):
                yield entry, combined([tuple(changes)])
                committed, changes = dict(now), []
                continue
            for change in entry.patch:
                if change.path in now and now[change.path] == change.before:
                    now[change.path] = change.after
                    changes.append(change)
        rest = (c.model_copy(update={"before": committed[path]}) for path, c in final.items())
        yield None, combined([tuple(rest)])
