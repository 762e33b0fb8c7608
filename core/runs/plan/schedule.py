"""Which node starts next, so that a parallel run ends with the tree of a serial one.

The serial order is fixed first: longest path below a node, then its place in the plan. Nodes
that may write the same file keep that order whatever the concurrency; all others are free.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from pathlib import PurePosixPath

from prefect_gitea.runs.plan.graph import Node, Plan


class Schedule:
    def __init__(self, plan: Plan) -> None:
        self.parents = plan.parents()
        depth = _depths(self.parents)
        serial = sorted(plan.nodes, key=lambda node: -depth[node.id])
        rivals = _earlier_rivals(serial)
        waits = {name: {*parents, *rivals[name]} for name, parents in self.parents.items()}
        urgency = _depths(waits)
        self._entries = {n.id: (-urgency[n.id], place, n) for place, n in enumerate(serial)}
        self._sorter = TopologicalSorter(waits)
        self._sorter.prepare()
        self._ready: list[tuple[int, int, Node]] = []

    def take(self) -> Node | None:
        """Return the most urgent node that may start now."""
        for name in self._sorter.get_ready():
            heapq.heappush(self._ready, self._entries[name])
        return heapq.heappop(self._ready)[2] if self._ready else None

    def finish(self, name: str) -> None:
        self._sorter.done(name)


def _depths(parents: Mapping[str, Iterable[str]]) -> dict[str, int]:
    depth = dict.fromkeys(parents, 1)
    for name in reversed(list(TopologicalSorter(parents).static_order())):
        for parent in parents[name]:
            depth[parent] = max(depth[parent], depth[name] + 1)
    return depth


def _earlier_rivals(serial: Sequence[Node]) -> dict[str, set[str]]:
    """Find, for each node, the latest earlier nodes that may write what it may write."""
    everything = PurePosixPath(".")
    writer: dict[PurePosixPath, str] = {}
    writers_below: dict[PurePosixPath, set[str]] = defaultdict(set)
    rivals: dict[str, set[str]] = {}
    for node in serial:
        paths = [everything] if node.files is None else [PurePosixPath(p) for p in node.files]
        # Even a node that writes nothing stays clear of one whose writes are unknown.
        found = {writer[everything]} if everything in writer else set()
        for path in paths:
            found |= writers_below.pop(path, set())
            found |= {writer[above] for above in (path, *path.parents) if above in writer}
        for path in paths:
            writer[path] = node.id
        for above in {everything, *(above for path in paths for above in path.parents)}:
            writers_below[above].add(node.id)
        rivals[node.id] = found
    return rivals
