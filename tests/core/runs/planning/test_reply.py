import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea import Plan
from prefect_gitea.errors import PlanError
from prefect_gitea.runs.planning.reply import Answer, read_reply

NODE = {"id": "a", "kind": "command", "command": "echo {x}"}
TEXT = json.dumps({"nodes": [NODE]})


@pytest.mark.parametrize(
    "reply",
    [
        TEXT,
        f'With {{braces}} and {{"a": 1}} first:\n```json\n{TEXT}\n```\nDone {{}}.',
        TEXT.replace("}]", "},]"),
        '{"nodes": [{"id": "a", "command": "echo {x}", "why": "because", "validation": ""}]}',
    ],
)
def test_a_plan_is_found_in_a_reply(reply):
    assert read_reply(reply) == Plan(nodes=[NODE])


def test_a_question_gets_an_answer():
    assert read_reply('{"answer": "Yes."}') == Answer("Yes.")


def read(*nodes, finished=(), **fields):
    return read_reply(json.dumps({"nodes": nodes, **fields}), Plan(nodes=finished).nodes)


@pytest.mark.parametrize("key", ["dependsOn", "depends-on", "DependsOn", "depends on"])
def test_a_field_is_understood_in_any_spelling(key):
    assert read(NODE, NODE | {"id": "z", key: "a"}).parents() == {"a": (), "z": ("a",)}


@pytest.mark.parametrize("key", ["validate", "needs", "instruction"])
def test_an_unknown_field_goes_back_with_the_known_ones(key):
    with pytest.raises(PlanError, match=f"node 'a' has the unknown field '{key}'.* validation"):
        read(NODE | {key: "pytest"})
    with pytest.raises(PlanError, match=f"plan has the unknown field '{key}'.* verify"):
        read(NODE, **{key: "pytest"})


def test_a_field_in_two_spellings_goes_back():
    with pytest.raises(PlanError, match="'depends_on' twice"):
        read(NODE | {"dependsOn": ["b"], "depends_on": ["c"]})


def test_duplicate_ids_are_told_apart_unless_a_node_refers_to_them():
    assert read(NODE, NODE).parents() == {"a": (), "a-2": ()}
    for other in (NODE | {"depends_on": "a"}, {"action": "x", "arguments": {"n": "${a.number}"}}):
        with pytest.raises(PlanError, match="Several nodes have the id 'a'"):
            read(NODE, NODE, other | {"id": "z"})


def test_a_node_may_take_the_id_of_a_finished_one():
    again = NODE | {"command": "true", "depends_on": ["a"]}
    plan = read(again, again | {"id": "z"}, finished=[NODE])
    assert plan.parents() == {"a": (), "a-2": ("a",), "z": ("a-2",)}


def test_a_finished_command_is_not_planned_twice():
    finished = Plan(nodes=[NODE]).nodes
    again = {"nodes": [NODE, NODE | {"id": "b", "depends_on": ["a"]}]}
    assert read_reply(json.dumps(again), finished).parents() == {"a": (), "b": ("a",)}


@given(st.integers(0, len(TEXT)), st.integers(0, 5), st.text('{}[]",:a1 ', max_size=5))
def test_a_damaged_reply_is_a_plan_or_a_plan_error(start, length, noise):
    with suppress(PlanError):
        assert isinstance(read_reply(TEXT[:start] + noise + TEXT[start + length :]), Plan)
