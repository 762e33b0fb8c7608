"""Planning with a small model: it is shown the files, gets no tools, and picks from a few paths."""

from pathlib import PurePosixPath
from typing import Any

from prefect_gitea.codemap.code_map import CodeMap, Excerpts
from prefect_gitea.codemap.failure import gist
from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.llm.messages import Message, estimate_tokens
from prefect_gitea.llm.prompts import render
from prefect_gitea.plan.graph import EditNode, Node, Plan
from prefect_gitea.plan.request import PlanRequest
from prefect_gitea.small_model.choices import choices, likely_files
from prefect_gitea.small_model.validations import joined, with_validations
from prefect_gitea.workspace.manifests import is_manifest

MOST_LINES = 40
EXAMPLE_TITLE = "pull request title"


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
            gist(brief.evidence, tokens // 10),
            code_map.conventions(tokens // 10),
        )
        rules = render("small_model/plan_rules", title=EXAMPLE_TITLE, failing=self._must_edit)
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
            "small_model/plan",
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
        node = record(id=text, kind={"enum": ["edit"]}, files=files, instruction=text)
        return record(title=text, nodes=_array(node, len(paths)))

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


def record(**fields: Any) -> dict[str, Any]:
    """The schema of an object that has exactly these fields."""
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


def _array(items: dict[str, Any], most: int) -> dict[str, Any]:
    return {"type": "array", "items": items, "minItems": 1, "maxItems": most}
