from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea import Plan
from prefect_gitea.runs.plan.schedule import Schedule
from prefect_gitea.workspace.paths import covers

FILES = st.none() | st.lists(st.sampled_from(["a", "b", "d/", "d/x", "d/y", "d/e/z"]), max_size=2)


@st.composite
def plans(draw):
    nodes = []
    for place in range(draw(st.integers(1, 12))):
        earlier = st.lists(st.sampled_from([n["id"] for n in nodes]), max_size=2)
        fields = {"files": draw(FILES), "depends_on": draw(earlier) if nodes else []}
        nodes.append({"id": f"n{place}", "kind": "command", "command": "true", **fields})
    return Plan(nodes=draw(st.permutations(nodes)))


def rivals(one, other):
    if one.files is None or other.files is None:
        return True
    return any(covers([a], b) or covers([b], a) for a in one.files for b in other.files)


def started(plan, slots, choose):
    schedule, running, order = Schedule(plan), [], []
    while True:
        while len(running) < slots and (node := schedule.take()):
            assert not any(rivals(node, other) for other in running)
            assert set(node.depends_on) <= {n.id for n in order} - {n.id for n in running}
            running.append(node)
            order.append(node)
        if not running:
            return order
        schedule.finish(running.pop(choose(len(running))).id)


@given(plans(), st.randoms(use_true_random=False))
def test_nodes_that_may_write_one_file_keep_their_order_at_any_concurrency(plan, random):
    serial, parallel = started(plan, 1, random.randrange), started(plan, 8, random.randrange)
    assert len(serial) == len(parallel) == len(plan.nodes)
    for place, one in enumerate(serial):
        for other in serial[place + 1 :]:
            assert not rivals(one, other) or parallel.index(one) < parallel.index(other)


def test_the_node_with_the_longest_path_below_it_starts_first():
    after = {"leaf": [], "root": [], "child": ["root"]}
    common = {"kind": "command", "command": "true", "files": []}
    schedule = Schedule(
        Plan(nodes=[{"id": n, "depends_on": p, **common} for n, p in after.items()])
    )
    assert [schedule.take().id, schedule.take().id, schedule.take()] == ["root", "leaf", None]
