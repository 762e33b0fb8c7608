import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.errors import ArgumentError, PlanError
from prefect_gitea.runs.plan.graph import filled
from prefect_gitea.runs.plan.parse import plan_from, read_plan


def node(name, **fields):
    return {"id": name, "kind": "command", "command": "true", **fields}


@pytest.mark.parametrize(
    ("nodes", "named"),
    [
        ([node("a", depends_on=["b"]), node("b", depends_on=["a"])], "cycle: a -> b -> a"),
        ([node("a", depends_on=["a"])], "cycle: a -> a"),
        ([node("a", depends_on=["ghost"])], "unknown dependency 'ghost'"),
        ([node("a"), node("a")], "duplicate node id 'a'"),
        ([node("a", files=["x/../../up"])], "'x/../../up' is outside"),
        ([node("a", files=["/etc/passwd"])], "'/etc/passwd' is outside"),
        ([node("a", files=["sub/.GIT/config"])], "outside"),
        ([node("a", validaton="true")], "node 'a'.*validaton"),
        ([{"id": "a", "kind": "edit"}], "node 'a'.*instruction"),
        ([node(str(n)) for n in range(1001)], "limit is 1,000"),
    ],
)
def test_a_plan_that_cannot_run_is_refused_and_the_offender_named(nodes, named):
    with pytest.raises(PlanError, match=named):
        plan_from({"nodes": nodes})


def test_a_file_as_users_save_it_gives_the_same_plan(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"nodes": [node("1")]}))
    saved = "\ufeff\r\nNodes:\r\n\r\n  - {ID: 1, kind: Command, command: true}\r\n"
    (tmp_path / "b.YML").write_bytes(saved.encode())
    assert read_plan(tmp_path / "a.json") == read_plan(tmp_path / "b.YML")


def test_yaml_anchors_work(tmp_path):
    shared = ["src/"]
    (tmp_path / "p.yaml").write_text(yaml.dump({"nodes": [node(n, files=shared) for n in "ab"]}))
    assert [each.files for each in read_plan(tmp_path / "p.yaml").nodes] == [("src/",)] * 2


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("big.json", " " * 5_000_001, "5 MB"),
        ("deep.json", "[" * 100_000, "nested"),
        ("deep.yaml", "[" * 100_000, "nest"),
        ("bomb.yaml", BOMB, "too large"),
        ("twice.json", '{"nodes": [], "nodes": []}', "twice"),
        ("twice.yaml", "nodes: []\nnodes: []", "twice"),
        ("new.json", '{"version": 2, "nodes": []}', "version"),
        ("empty.yaml", "", "must be an object"),
        ("torn.json", '{"nodes": [', "line 1"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_gets_a_message(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(PlanError, match=cause):
        read_plan(tmp_path / name)


KEYS = st.sampled_from(["nodes", "id", "kind", "command", "files", "depends_on", "verify"])
LEAVES = st.none() | st.integers() | st.text(max_size=3) | st.sampled_from(["command", "edit"])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_any_data_is_a_plan_that_survives_printing_or_a_plan_error(data):
    try:
        plan = plan_from({"nodes": [data]} if isinstance(data, dict) else {"nodes": data})
    except PlanError:
        return
    assert plan_from(json.loads(plan.to_json())) == plan


def test_a_reference_keeps_its_type_and_other_dollars_stay_text():
    results = {"new": {"number": 7, "labels": [{"name": "bug"}]}}
    given = {"index": "${new.number}", "body": ["${new.labels.0.name} ${env.HOME} ${HOME}"]}
    assert filled(given, results) == {"index": 7, "body": ["bug ${env.HOME} ${HOME}"]}
    with pytest.raises(ArgumentError, match="no field 'id'"):
        filled("${new.id}", results)
