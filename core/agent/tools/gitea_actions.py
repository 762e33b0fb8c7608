"""Gitea's actions as tools, which the model finds by searching."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from prefect_gitea.agent.tools.toolbox import Tool, Toolbox, built_in, tools_of
from prefect_gitea.gitea.arguments import fillable
from prefect_gitea.gitea.catalogue import Action
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.safety.policy import Tier

COMMON = (
    "issue_get_issue",
    "issue_create_comment",
    "issue_get_comments",
    "issue_create_issue",
    "issue_edit_issue",
    "issue_list_issues",
    "repo_get_pull_request",
    "repo_list_pull_requests",
    "issue_add_label",
    "repo_get_raw_file",
    "repo_create_branch",
)
"""The actions that a model starts with, the most useful first."""

LONGEST_QUERY = 2000

# Each line is one meaning, named by its first word. A word may have several.
_VERBS = """
create: add new make open start set post file write define register generate publish submit report
 upload attach put give grant invite import
get: list show see read view fetch find search look download display check what which who detail
edit: update change modify rename set fix close reopen assign reset archive replace make move
delete: remove drop destroy revoke kick clear off rid erase cancel
"""
_NOUNS = """
repo: repository project
org: organization organisation company
issue: ticket bug problem
pull: pr mr
comment: say reply discussion
user: person people someone account
member: user person belong join
collaborator: contributor access
current: my me i mine authenticated
protection: protect unprotect force rule
content: folder directory file
status: ci build check result
workflow: ci pipeline
dispatch: trigger
migrate: import
transfer: ownership
hook: webhook
attachment: attach upload asset screenshot
reaction: react emoji thumb
review: approve
latest: newest last
time: hour minute
archive: zip tarball
search: find look
wiki: documentation
color: colour
key: ssh
"""
_FILLERS = "a an the of to in on for from with by as is are this that it and or there about up does"

MOST_TOKENS = 3000
MOST_LOADED = 30


def toolbox(client: Gitea) -> Toolbox:
    """Every action, in toolboxes named after the groups: `repo`, `repo.issues` and so on."""
    client, actions = client.raising(), client._known

    def box(group: str) -> Toolbox:
        below = actions.in_group(group)
        depth = group.count(".") + 1 if group else 0
        groups = {".".join(action.group.split(".")[: depth + 1]) for action in below} - {group}
        tools = (_tool(client, action) for action in below if action.group == group)
        return Toolbox(group or "gitea", *tools, *map(box, sorted(groups)))

    return box("")


def _tool(client: Gitea, action: Action) -> Tool:
    schema = action.parameters
    filled = fillable(action, client.active)
    hidden = ("owner", "repo") if client.confined and filled else ()
    properties = {
        name: kind | {"description": f"Default: {filled[name]}"} if name in filled else kind
        for name, kind in schema["properties"].items()
        if name not in hidden
    }
    required = [name for name in schema["required"] if name not in filled]
    parameters = {"type": "object", "properties": properties, "required": required}
    run = partial(_run, client, action.name)
    return Tool(action.name, action.description, parameters, action.tier, run, action.group)


def _run(client: Gitea, name: str, arguments: dict[str, Any]) -> Any:
    return client.call(name, **arguments)


def search(query: str, tools: Iterable[Tool], limit: int = 5) -> list[Tool]:
    """Rank the tools for a request, leaving out those that share no word with it."""
    entries = [(tool, _weights(tool)) for tool in tools]
    counts = Counter(word for _, weights in entries for word, w in weights.items() if w >= 0.5)
    asked = [_meanings(word) for word in dict.fromkeys(_words(query[:LONGEST_QUERY]))]
    mentioned = {meaning for meanings in asked for meaning in meanings}

    def rarity(word: str) -> float:
        return math.log(1 + len(entries) / (counts[word] + 5))

    def score(tool: Tool, weights: dict[str, float]) -> float:
        if tool.name == query.strip():
            return math.inf
        matched = sum(
            max(share * weights.get(word, 0) * rarity(word) for word, share in meanings.items())
            for meanings in asked
        )
        # Of `issue_create_comment` and `issue_create_issue`, "create an issue" means the plainer.
        unasked = sum(rarity(word) for word in set(_words(tool.name)) - mentioned)
        return matched / (1 + unasked / 12) / (2 if "deprecated" in tool.name else 1)

    scored = [(score(tool, weights), tool) for tool, weights in entries]
    return [tool for found, tool in sorted(scored, key=lambda pair: -pair[0])[:limit] if found]


def _weights(tool: Tool) -> dict[str, float]:
    """Return the weight of each word of an action.

    A word counts for most in the name, and for least in an argument.
    """
    arguments = " ".join(
        f"{name} {' '.join(map(str, kind.get('enum', ())))}"
        for name, kind in tool.parameters.get("properties", {}).items()
    )
    fields = ((arguments, 0.4), (f"{tool.description} {tool.group}", 0.7), (tool.name, 1.0))
    weights = {word: weight for text, weight in fields for word in _words(text)}
    return {_plain().get(word, word): weight for word, weight in weights.items()} | weights


def _meanings(word: str) -> dict[str, float]:
    return dict.fromkeys(_synonyms().get(word, ()), 0.9) | {word: 1}


@cache
def _synonyms() -> dict[str, list[str]]:
    meanings: dict[str, list[str]] = {}
    for line in f"{_VERBS}{_NOUNS}".replace("\n ", " ").splitlines():
        for word in _words(line):
            meanings.setdefault(word, []).append(_words(line)[0])
    return meanings


@cache
def _plain() -> dict[str, str]:
    """Map Gitea's several names for one thing, such as `list` and `get`, onto one."""
    pairs = "list:get download:get add:create post:create update:edit remove:delete"
    return {_stem(a): _stem(b) for a, b in (pair.split(":") for pair in pairs.split())}


@lru_cache(maxsize=4096)
def _words(text: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).lower()
    words = re.findall(r"[^\W\d_]+", re.sub(r"['\u2019]s\b|(?<=pull)[ _]requests?", "", spaced))
    return tuple(_stem(word) for word in words if word not in _FILLERS.split())


def _stem(word: str) -> str:
    stem = re.sub(r"(?<=\w\w)(ies|y|(?<![su])s|ses)$", "", word)
    stem = re.sub(r"(?<=\w\w\w)(ing|ed|e)$", "", stem)
    return {"repositor": "repo", "organization": "org"}.get(stem, stem)


class LazyTools:
    def __init__(
        self,
        tools: Sequence[Tool],
        common: Sequence[str],
        search: Callable[[str, Sequence[Tool]], list[Tool]],
        context_tokens: int,
    ) -> None:
        self._tools = tools
        by_name = {tool.name: tool for tool in tools}
        self._common = [by_name[name] for name in common if name in by_name]
        self._search = search
        self._budget = min(MOST_TOKENS, context_tokens // 3)
        self._loading_budget = context_tokens // 5
        self._loaded: list[Tool] = []
        (self.finder,) = tools_of(self)

    @built_in(Tier.SAFE, alone=True)
    def find_actions(self, query: str) -> str:
        """Find and load more Gitea actions, by what you want to do: "create a milestone"."""
        found = self._search(query, self._tools)
        self._loaded = [*found, *(t for t in self._loaded if t not in found)][:MOST_LOADED]
        lines = (
            f"{t.name}({', '.join(t.parameters['properties'])}): {t.description}" for t in found
        )
        return "\n".join(lines) or "No permitted action matches. Try other words."

    def beside(self, fixed: Sequence[Tool]) -> list[Tool]:
        """Offer the fixed tools, the common ones that still fit, and those loaded last."""
        common = _fitting(self._common, self._budget - _tokens(fixed))
        loaded = [tool for tool in self._loaded if tool not in common]
        return [*fixed, *common, *_fitting(loaded, self._loading_budget)]


def _fitting(tools: Iterable[Tool], budget: int) -> list[Tool]:
    kept = []
    for tool in tools:
        if (size := _tokens([tool])) <= budget:
            kept.append(tool)
            budget -= size
    return kept


def _tokens(tools: Iterable[Tool]) -> int:
    return estimate_tokens(json.dumps(Toolbox("", *tools).tools))
