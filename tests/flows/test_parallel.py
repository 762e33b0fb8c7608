import random
import threading
import time

import pytest
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter

from tests.support.runs import BUGS, checkout, command, edit, fixing, git, plan, run, whole

pytestmark = pytest.mark.usefixtures("prefect")


def random_plan(seed):
    """Appends do not commute, so any change of order shows in the tree."""
    choose, nodes = random.Random(seed), []
    for place in range(10):
        name, path = f"n{place}", choose.choice(["a", "b", "c", "d/x", "d/y"])
        text = f"sleep 0.0{choose.randrange(9)}; echo {name} >> {path}"
        files = choose.choice([[path], [path], [path, "d/"], None])
        if choose.random() < 0.15:
            text += f"; echo {name} >> stray-{name}"
        parents = choose.sample([node["id"] for node in nodes], min(place, choose.randrange(3)))
        nodes.append(
            command(name, text, files=files, depends_on=parents, validation="touch litter")
        )
    choose.shuffle(nodes)
    return plan(*nodes)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_random_plan_gives_the_same_tree_at_any_concurrency(tmp_path, seed):
    trees = set()
    for slots in (1, 8):
        project = checkout(tmp_path / str(slots), {"d/keep": ""})
        assert run(directory=project, plan=random_plan(seed), concurrency=slots).success
        assert not git(project, "status", "--porcelain") and not (project / "litter").exists()
        trees.add(git(project, "rev-parse", "HEAD^{tree}"))
    assert len(trees) == 1


def test_independent_nodes_run_at_once_and_the_graph_has_its_edges(tmp_path, model):
    both_asked = threading.Barrier(2, timeout=60)
    model.respond = lambda request: (both_asked.wait(), fixing(request))[1]
    last = command("join {x}", "true", depends_on=["add.py", "neg.py"])

    result = run(
        directory=checkout(tmp_path, BUGS), plan=plan(edit("add.py"), edit("neg.py"), last)
    )

    assert result.success
    only, tasks, deadline = FlowRunFilter(id={"any_": [result.flow_run_id]}), {}, time.time() + 90
    with get_client(sync_client=True) as client:
        while not {"deliver", "join {x}"} <= tasks.keys() and time.time() < deadline:
            time.sleep(0.3)
            tasks = {task.name: task for task in client.read_task_runs(flow_run_filter=only)}
    parents = {parent.id for parent in tasks["join {x}"].task_inputs["wait_for"]}
    assert parents == {tasks["add.py"].id, tasks["neg.py"].id}


@pytest.mark.slow
def test_a_validation_that_a_neighbour_broke_is_tried_alone_before_the_model(tmp_path, model):
    model.script(whole("new\n"))
    wait = "for _ in $(seq 50); do test -f {} && break; sleep 0.1; done"
    steps = plan(
        edit("a", validation=f"test -f done || {{ {wait.format('busy')}; touch seen; false; }}"),
        command("slow", f"touch busy; {wait.format('seen')}; mv busy done", files=["busy", "done"]),
        command("after", "test -f seen", depends_on=["a", "slow"]),
    )
    project = checkout(tmp_path, {"a": "old\n", ".gitignore": "seen\n"})
    result = run(directory=project, plan=steps)
    assert result.success
    assert (result.nodes[0].attempts, len(model.requests)) == (1, 1)
