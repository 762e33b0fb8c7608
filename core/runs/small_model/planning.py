"""Planning with a small model: it is shown the files, gets no tools, and picks from a few paths."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.llm.json_reply import object_schema
from prefect_gitea.llm.messages import Message, estimate_tokens
from prefect_gitea.llm.prompts import render
from prefect_gitea.runs.plan.brief import Brief, PlanRequest
from prefect_gitea.runs.plan.graph import EditNode, Node, Plan
from prefect_gitea.verify.failure import Failure
from prefect_gitea.workspace.codemap.code_map import CodeMap, Excerpts
from prefect_gitea.workspace.codemap.failure import summarize_failure
from prefect_gitea.workspace.codemap.mentions import is_test
from prefect_gitea.workspace.dependencies import is_manifest
from prefect_gitea.workspace.workspace import Workspace

MOST_CHOICES = 8
_NEW_PATH = re.compile(r"(?<![\w/.-])(?:[\w-]+/)*[\w-]+\.(?:py|[jt]sx?|mjs|go|rs|java|[ch]|md)\b")

_TAKES_TEST_FILES = re.compile(
    r"(?:\S*python[\d.]* -m (?:unittest|pytest)|\S*pytest|node --test)(?: -[qvxb]+)*"
)

MOST_LINES = 40
EXAMPLE_TITLE = "pull request title"


def likely_files(
    brief: Brief, code_map: CodeMap, suspects: list[str], tried: Collection[str]
) -> list[str]:
    """The files that the fault is likely in.

    `tried` has the files of the nodes that failed. After those, look one import further.
    """
    named = [path for path in code_map.named(brief.goal) if path in suspects]
    if tried:
        wider = code_map.editable(_with_imports(suspects, code_map))
        return [path for path in wider if path in named or path not in tried] or suspects
    tests = code_map.named_tests(brief.evidence)
    reached = (_with_imports(code_map.imports(test), code_map) for test in tests)
    explained = tests and all(set(named).intersection(files) for files in reached)
    return named if explained else suspects


def choices(goal: str, likely: list[str], ranked: list[str]) -> list[str]:
    """The likely files, and the new ones that the goal asks for. No existing test is one."""
    names = {PurePosixPath(path).name for path in ranked}
    new = [path for path in _NEW_PATH.findall(goal) if PurePosixPath(path).name not in names]
    likely = likely or [path for path in ranked[:MOST_CHOICES] if not is_test(path)]
    return list(dict.fromkeys([*likely[:MOST_CHOICES], *new[:MOST_CHOICES]]))


def _with_imports(paths: list[str], code_map: CodeMap) -> Iterable[str]:
    yield from paths
    for path in paths[:MOST_CHOICES]:
        yield from code_map.imports(path)


def joined(nodes: Sequence[Node]) -> list[Node]:
    """The nodes, with edits of the same file made one, since no test could judge either alone."""
    edits = [node for node in nodes if isinstance(node, EditNode) and node.files]
    if len(edits) < len(nodes) or any(node.depends_on or node.validation for node in edits):
        return list(nodes)
    by_files: dict[tuple[str, ...] | None, EditNode] = {}
    for node in edits:
        first = by_files.setdefault(node.files, node)
        if node.instruction not in first.instruction:
            both = f"{first.instruction}\n{node.instruction}"
            by_files[node.files] = first.model_copy(update={"instruction": both})
    return list(by_files.values())


def with_validations(
    nodes: Sequence[Node], earlier: set[str], check: str, brief: Brief, code_map: CodeMap
) -> list[Node]:
    """Hold each edit to the failing tests that use its files and no other node's.

    A small model writes no usable validation. Without one, a wrong edit would stay, and cost a
    new plan in place of a retry. A file that the goal names, and that neither these nodes nor
    `earlier` ones had, counts as another node's. Or a right edit would be undone for lack of it.
    """
    tests = {test: set(code_map.imports(test)) for test in code_map.named_tests(brief.evidence)}
    tested = {path for used in tests.values() for path in used}
    planned = earlier.union(*(node.files or () for node in nodes))
    left_out = tested.intersection(code_map.editable(code_map.named(brief.goal))) - planned

    def validation(node: Node) -> str | None:
        if node.validation or not isinstance(node, EditNode):
            return node.validation
        if len(nodes) == 1 and not left_out:
            return check
        others = {path for other in nodes if other is not node for path in other.files or ()}
        own = [
            test
            for test, used in tests.items()
            if used & set(node.files or ()) and not used & (others | left_out)
        ]
        return f"{check} {shlex.join(own)}" if own and _TAKES_TEST_FILES.fullmatch(check) else None

    return [_validated(node, validation(node)) for node in nodes]


def _validated(node: Node, validation: str | None) -> Node:
    return node.model_copy(update={"validation": validation})


def narrowed(brief: Brief, node: Node, workspace: Workspace) -> Brief:
    """The brief with only this node's failure. Those of other nodes lead a small model astray."""
    if not (node.validation and brief.failure) or node.validation in brief.failure.commands:
        return brief
    outcome = workspace.check(node.validation)
    return brief if outcome.ok else replace(brief, failure=Failure.of("The validation", outcome))


class SmallPlanner:
    def __init__(self, request: PlanRequest, code_map: CodeMap) -> None:
        brief = request.brief
        self._request = request
        self._code_map = code_map
        self._must_edit = bool(brief.failure) and not request.may_want_nothing
        self._ranked = code_map.ranked(brief.goal, brief.evidence)
        self._likely = code_map.suspects(brief.goal, brief.evidence)
        if brief.failure:
            self._likely = likely_files(brief, code_map, self._likely, request.tried)

    def opening(self, tokens: int) -> list[Message]:
        request, brief, code_map = self._request, self._request.brief, self._code_map
        goal = clip_tokens(f"{brief.goal}\n{request.objection}".strip(), tokens // 4)
        evidence, conventions = (
            summarize_failure(brief.evidence, tokens // 10),
            code_map.conventions(tokens // 10),
        )
        rules = render("runs/small_model/plan_rules", title=EXAMPLE_TITLE, failing=self._must_edit)
        tokens -= estimate_tokens(rules + goal + evidence + conventions)
        about = f"{goal}\n{evidence}"
        page = Excerpts(code_map, about, tokens * 3 // 4)
        page.add([*code_map.named(brief.goal), *self._likely], tokens // 3)
        others = []
        # A small model that knows where to look is only slowed and misled by more.
        if not (self._likely and brief.failure):
            top = [path for path in self._ranked if "/" not in path]
            page.add((p for p in top if PurePosixPath(p).stem.lower() == "readme"), tokens // 12)
            page.add(filter(is_manifest, top), tokens // 20)
            page.add([*code_map.named(brief.evidence), *self._ranked[:3]], tokens // 8)
            shown = {file.path for file in page.files}
            others = [path for path in self._ranked if path not in shown]
        asked = render(
            "runs/small_model/plan",
            conventions=conventions,
            outline=code_map.outline(others, min(tokens // 8, 4000), about),
            page=page,
            done=request.done(),
            failure=brief.failure,
            evidence=evidence,
            check=request.check,
            goal=goal,
            replanning=request.replanning,
            replans=request.replans,
        )
        return [Message(role="system", content=rules), Message(role="user", content=asked)]

    def schema(self) -> dict[str, Any] | None:
        """With a failing check, the only replies that it may give: edits of the likely files."""
        brief = self._request.brief
        if not (self._must_edit and (paths := choices(brief.goal, self._likely, self._ranked))):
            return None
        text = {"type": "string"}
        files = _array({"enum": paths}, 1)
        node = object_schema(id=text, kind={"enum": ["edit"]}, files=files, instruction=text)
        return object_schema(title=text, nodes=_array(node, len(paths)))

    def mended(self, nodes: list[Node], check: str) -> list[Node]:
        """Its new nodes, each with the failing tests that judge it."""
        request = self._request
        earlier = set(request.tried).union(*(node.files or () for node in request.finished))
        nodes = with_validations(joined(nodes), earlier, check, request.brief, self._code_map)
        return [self._in_the_users_words(node) for node in nodes]

    def _in_the_users_words(self, node: Node) -> Node:
        """The node with the goal's own lines. Its summary is often wrong, and it follows that."""
        files = set(node.files or ())
        said = [
            line.strip("-* ")
            for line in self._request.brief.goal.split("\n")[:MOST_LINES]
            if (named := self._code_map.named(line)) and files.issuperset(named)
        ]
        if not said or not isinstance(node, EditNode):
            return node
        return node.model_copy(update={"instruction": clip_tokens(" ".join(said), 200)})


def without_copied_title(plan: Plan) -> Plan:
    """A small model may repeat the title of the rules' example. The goal's own is better."""
    copied = (plan.title or "").strip(" .").lower() == EXAMPLE_TITLE
    return plan.model_copy(update={"title": None}) if copied else plan


def _array(items: dict[str, Any], most: int) -> dict[str, Any]:
    return {"type": "array", "items": items, "minItems": 1, "maxItems": most}
