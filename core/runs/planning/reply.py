"""Turning what a model wrote into a plan, mending the slips that have only one reading."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from prefect_gitea.errors import PlanError
from prefect_gitea.llm.json_reply import json_object
from prefect_gitea.runs.plan.graph import Node, Plan, referenced
from prefect_gitea.runs.plan.parse import plan_from
from prefect_gitea.workspace.checkout import first_free

KINDS: dict[str, type[Node]] = {
    kind.model_fields["kind"].default: kind for kind in get_args(get_args(Node)[0])
}
KEYS = ("nodes", "answer", "summary", "title", "verify", "question", "blocked", "replies", "intent")
"""A reply has one of these."""
REMARKS = ("answer", "comment", "description", "name", "notes", "reason", "summary", "title", "why")
"""Fields that only explain. Leaving one out cannot change what a plan does."""


@dataclass(frozen=True)
class Answer:
    """The goal was only a question, or nothing should change."""

    text: str
    replies: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Blocked:
    """The environment lacks something that the work needs, and the model has stopped."""

    text: str


@dataclass(frozen=True)
class Question:
    """The goal is too vague to go on, and the model asks back. Its changes so far are kept."""

    text: str


Words = Answer | Blocked | Question
"""A reply that is no plan."""


def read_reply(
    text: str, finished: Sequence[Node] = (), changed: bool = False, taken: Collection[str] = ()
) -> Plan | Words:
    """Read the plan or the answer in a reply. Raise PlanError, for the model, if in doubt.

    `finished` are the nodes of earlier plans, which a new one may name or repeat. If the model has
    `changed` files itself, that is a plan whatever else it says. No node gets an id that is
    `taken`.
    """
    data = json_object(text, *KEYS)
    if data is None and not (changed and text.strip() == "{}"):
        raise PlanError("The reply holds no JSON object of the form that was asked for.")
    data = data or {}
    data.pop("lessons", None)  # `runs/lessons.py` reads it.
    if data.get("intent") or data == {"answer": ""}:  # The run's listener carries an intent out.
        return Answer(str(data.get("answer") or ""))
    if isinstance(data.get("blocked"), str) and data["blocked"].strip():
        return Blocked(data["blocked"])
    listed, question = data.get("nodes") or [], data.get("question")
    if isinstance(question, str) and question.strip() and not (listed or data.get("answer")):
        return Question(question)
    if not (listed or changed):
        said = plan_from({key: data.get(key) for key in ("answer", "replies")} | {"nodes": []})
        if (said.answer or "").strip() or said.replies:
            return Answer(said.answer or "", said.replies or {})
        if "nodes" not in data and not finished:
            raise PlanError('No file is changed, and the reply has no "nodes" and no "answer".')
    if not isinstance(listed, list) or not all(isinstance(node, dict) for node in listed):
        raise PlanError('"nodes" must be a list of objects.')
    nodes = [_node(node) for node in listed]
    nodes = [node for node in nodes if not any(_repeats(node, done) for done in finished)]
    _make_ids_unique(nodes, {*taken, *(node.id for node in finished)})
    earlier = [node.model_dump(mode="json") for node in finished]
    fields = _fields(data, Plan.model_fields, "The plan")
    fields.pop("goal", None)  # The goal is the user's to state.
    return plan_from(fields | {"nodes": earlier + nodes})


def _node(given: dict[str, Any]) -> dict[str, Any]:
    implied = "command" if "command" in given else "gitea" if "action" in given else "edit"
    kind = str(given.get("kind") or implied).strip().lower()
    name = " ".join(str(given.get("id") or kind).split())[:80]
    if kind not in KINDS:
        raise PlanError(f"Node {name!r} has the unknown kind {kind!r}. Use {', '.join(KINDS)}.")
    node = _fields(given, KINDS[kind].model_fields, f"The {kind} node {name!r}")
    for key in ("files", "depends_on"):
        if isinstance(node.get(key), str):
            node[key] = [node[key]]
    return node | {"kind": kind, "id": name}


def _fields(given: dict[str, Any], known: Collection[str], owner: str) -> dict[str, Any]:
    """Read the known fields in any spelling, such as `dependsOn`. Refuse unknown ones."""
    names = {name.replace("_", ""): name for name in known}
    fields: dict[str, Any] = {}
    for key, value in given.items():
        name = names.get(letters := re.sub(r"[-_ ]", "", key.lower()))
        if value in (None, "") or (not name and (letters in REMARKS or not value)):
            continue
        if not name:
            raise PlanError(f"{owner} has the unknown field {key!r}. Use {', '.join(known)}.")
        if fields.setdefault(name, value) != value:
            raise PlanError(f"{owner} has the field {name!r} twice.")
    return fields


def _repeats(node: dict[str, Any], done: Node) -> bool:
    """Tell whether a node repeats a finished command or action. An edit may be repeated."""
    same = ("id", "kind", "command", "action", "arguments")
    return done.kind in ("command", "gitea") and all(
        node.get(key, {}) == getattr(done, key, {}) for key in same
    )


def _make_ids_unique(nodes: list[dict[str, Any]], finished: set[str]) -> None:
    """Rename each node whose id is taken, unless it is then unclear which one another means."""
    taken = set(finished)
    renamed: dict[str, list[str]] = {}
    for node in nodes:
        name, node["id"] = node["id"], first_free(node["id"], taken.__contains__)
        taken.add(node["id"])
        renamed.setdefault(name, []).append(node["id"])
    shared = {name for name, ids in renamed.items() if len(ids) + (name in finished) > 1}
    for node in nodes:
        parents = node.get("depends_on")
        named = [str(parent) for parent in parents] if isinstance(parents, list) else []
        unclear = [name for name in named if len(renamed.get(name, ())) > 1]
        if unclear := unclear or [*referenced(node.get("arguments", {}), shared)]:
            raise PlanError(f"Several nodes have the id {unclear[0]!r}. Give each its own.")
        if named:  # To wait for a finished node's namesake is to wait for both.
            now = [renamed.get(name, [name])[0] for name in named]
            node["depends_on"] = [
                old if new == node["id"] else new for old, new in zip(named, now, strict=True)
            ]
