"""Which workflows a pull request starts, and what they know of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from prefect_gitea.workspace.workflows.document import Table, WorkflowError
from prefect_gitea.workspace.workflows.expressions import (
    Partial,
    Scope,
    Unknown,
    as_text,
    unknown_in,
)

WORKSPACE = "${GITHUB_WORKSPACE}"
HEAD_BRANCH = "agent/change"
"""It stands for the pull request's branch, whose real name comes from a person's words."""
MAX_MATRIX = 256
_PLAIN = re.compile(r"\w[\w./-]*", re.ASCII)
_WILDCARDS = {"**": ".*", "*": "[^/]*", "?": "?", "+": "+"}
_REPEATABLE = re.compile(r"(\\.|\[[\w-]+\]|[^*?+!{},])([?+](?![?+]))?")


@dataclass(frozen=True)
class Event:
    name: str
    scope: Scope
    paths: tuple[str, ...]


def events(workflow: Table, branch: str, repo: str | None) -> Iterator[Event]:
    """Yield the events that start it: the pull request against `branch`, its push, its target."""
    on = workflow.get("on")
    filters = on if isinstance(on, Table) else Table.fromkeys(workflow.texts("on"))
    assert isinstance(filters, Table)
    refs = {"pull_request": branch, "push": HEAD_BRANCH, "pull_request_target": branch}
    for name, ref in refs.items():
        if name in filters and _starts(rules := filters.table(name), ref):
            ignored = [g[1:] if g[:1] == "!" else f"!{g}" for g in rules.texts("paths-ignore")]
            paths = rules.texts("paths") or (["**", *ignored] if ignored else [])
            globs = (_REPEATABLE.sub(_as_glob, str(path)) for path in paths)
            yield Event(name, _scope(name, branch, repo), tuple(globs))


def _as_glob(found: re.Match[str]) -> str:
    """Translate a character of a path filter. A `?` makes it optional, and a `+` repeats it."""
    one = f"\\{found[1]}" if found[1] in ("(", ")", "|") else found[1]
    if found[2] == "?":
        return f"{{{one},}}"
    return f"+({one})" if found[2] and one != "/" else one


def _starts(rules: Table, branch: str) -> bool:
    types = rules.texts("types")
    if types and not {"opened", "synchronize", "synchronized"} & set(types):
        return False
    if wanted := rules.texts("branches"):
        return _selects(wanted, branch)
    if ignored := rules.texts("branches-ignore"):
        return not _selects(ignored, branch)
    return not {"tags", "tags-ignore"} & set(rules)


def _selects(patterns: list[str], branch: str) -> bool:
    selected = False
    for pattern in patterns:
        parts = re.findall(r"\*\*|\[[\w-]+\]|\\?.", re.sub(r"\*{3,}", "**", pattern.lstrip("!")))
        regex = "".join(
            _WILDCARDS.get(part) or (part if len(part) > 2 else re.escape(part[-1]))
            for part in parts
        )
        try:
            if re.fullmatch(regex, branch):
                selected = not pattern.startswith("!")
        except re.error:
            raise WorkflowError(pattern, f"`{pattern}` is no pattern of branches") from None
    return selected


def _scope(event: str, branch: str, repo: str | None) -> Scope:
    # Git allows `$(…)` in a branch's name.
    base = branch if _PLAIN.fullmatch(branch) else Unknown("github.base_ref")
    name = repo if repo and _PLAIN.fullmatch(repo) else "owner/repository"
    is_pull = event != "push"
    repository = Partial("github.event.repository", {"full_name": name, "fork": False})
    sides = {
        side: Partial(f"github.event.pull_request.{side}", {"ref": ref, "repo": repository})
        for side, ref in (("base", base), ("head", HEAD_BRANCH))
    }
    author = Partial("github.event.sender", {"login": "gitea-agent"})
    pull = {**sides, "draft": False, "merged": False, "labels": [], "user": author}
    payload = {
        "action": "opened" if is_pull else None,
        "pull_request": Partial("github.event.pull_request", pull) if is_pull else None,
        "head_commit": None if is_pull else Partial("github.event.head_commit", {}),
        "repository": repository,
        "sender": author,
        **dict.fromkeys(("inputs", "schedule", "label", "comment", "release", "workflow_run")),
    }
    known = {
        "event_name": event,
        "event": Partial("github.event", payload),
        "ref": "refs/pull/1/head" if is_pull else f"refs/heads/{HEAD_BRANCH}",
        "ref_name": "1" if is_pull else HEAD_BRANCH,
        "ref_type": "branch",
        "base_ref": base if is_pull else "",
        "head_ref": HEAD_BRANCH if is_pull else "",
        "sha": "HEAD",
        "actor": author["login"],
        "repository": name,
        "repository_owner": name.partition("/")[0],
        "workspace": WORKSPACE,
        "token": Unknown("secrets.GITHUB_TOKEN"),
    }
    if event == "pull_request_target":
        known |= {"ref": f"refs/heads/{base}" if isinstance(base, str) else base, "ref_name": base}
    github = Partial("github", known)
    return Scope(
        {
            **dict.fromkeys(("github", "gitea", "forgejo", "forge"), github),
            **{context: Partial(context, {}) for context in ("secrets", "vars", "strategy")},
            **{context: {} for context in ("env", "inputs", "matrix", "needs", "steps")},
            "runner": Partial("runner", {"os": "Linux", "temp": "/tmp", "debug": None}),
        }
    )


def matrix_entries(job: Table, scope: Scope) -> list[dict[str, Any]] | Unknown:
    strategy = job.table("strategy")
    matrix = scope.value(strategy.get("matrix")) or {}
    if unknown := unknown_in(matrix):
        return unknown
    if not isinstance(matrix, dict):
        raise WorkflowError(strategy, "`matrix` must be a mapping")
    axes = {key: value if isinstance(value, list) else [value] for key, value in matrix.items()}
    include, exclude = ([e for e in axes.pop(key, []) if e] for key in ("include", "exclude"))
    if not all(isinstance(each, dict) for each in (*include, *exclude)):
        raise WorkflowError(strategy, "`include` and `exclude` must list mappings")
    rows = list(islice(product(*axes.values()), 16 * MAX_MATRIX)) if axes else []
    entries = [dict(zip(axes, row, strict=True)) for row in rows]
    entries = [entry for entry in entries if not any(_has(entry, each) for each in exclude)]
    if len(entries) + len(include) > MAX_MATRIX:
        raise WorkflowError(strategy, f"the matrix has over {MAX_MATRIX} entries")
    added = []
    for extra in include:
        fitting = [e for e in entries if _has(e, {k: v for k, v in extra.items() if k in axes})]
        for entry in fitting:
            entry.update(extra)
        added += [] if fitting else [extra]
    return [*entries, *added] or [{}]


def _has(entry: Any, part: Any) -> bool:
    if isinstance(entry, dict) and isinstance(part, dict):
        return all(key in entry and _has(entry[key], value) for key, value in part.items())
    return as_text(entry) == as_text(part)
