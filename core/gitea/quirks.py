"""Workarounds for the calls to which Gitea would give a plausible but wrong result."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from urllib.parse import quote

from prefect_gitea.errors import GiteaError
from prefect_gitea.gitea.arguments import Arguments
from prefect_gitea.gitea.catalogue import Action
from prefect_gitea.gitea.exchange import Exchange
from prefect_gitea.gitea.responses import suppress_status

_MERGE_WAITS = (0.3, 0.7, 1.5, 2.5, 0)
_WORST_FIRST = ("error", "failure", "warning", "pending", "success", "skipped")


def prepared(exchange: Exchange, action: Action, arguments: Arguments) -> Arguments:
    """Return the arguments that make Gitea do what was meant."""
    repo: Arguments = {key: arguments[key] for key in ("owner", "repo") if key in arguments}
    match action.name, arguments:
        case "repo_delete_branch", {"branch": branch}:
            exchange.one("repo_get_branch", repo | {"branch": branch})  # Else it answers 204.
        case "repo_get_raw_file" | "repo_get_raw_file_or_lfs", {"ref": ref} if ref:
            # An unknown ref would give the default branch's file.
            brief = {"stat": False, "verification": False, "files": False}
            exchange.one("repo_get_single_commit", repo | brief | {"sha": ref})
        case "issue_list_issues", _:
            _require_filters(exchange, repo, arguments)
        case _, {"labels": [*labels]} if labels and repo:
            return arguments | {"labels": _label_ids(exchange, repo, labels)}
        case _, {"other_index": _}:
            return {"other_owner": repo["owner"], "other_repo": repo["repo"]} | arguments
        case _, {"pageName": name}:
            page = _wiki_page(exchange, repo, name)
            title = {"title": page["title"]} if action.name == "repo_edit_wiki_page" else {}
            return title | arguments | {"pageName": page["sub_url"]}
    return arguments


def performed(exchange: Exchange, action: Action, arguments: Arguments) -> Any:
    match action.name:
        case "repo_merge_pull_request":
            return _merged(exchange, arguments)
        case "repo_get_combined_status_by_ref" if not arguments.keys() & {"page", "limit"}:
            return _combined_status(exchange, arguments)
        case "issue_list_issues" | "issue_search_issues" if _names(arguments, "labels"):
            size, page = max(arguments.get("limit", 30), 1), max(arguments.get("page", 1), 1)
            issues = listed(exchange, action, arguments | {"page": 1})
            return list(islice(issues, size * (page - 1), size * page))
    return exchange.one(action.name, arguments)


def listed(exchange: Exchange, action: Action, arguments: Arguments) -> Iterator[Any]:
    """Yield a list's items. It filters by label itself: Gitea drops an organisation's label."""
    enough = {"issue_list_issues": all, "issue_search_issues": any}.get(action.name)
    if not enough or not (wanted := _names(arguments, "labels")):
        return exchange.every(action.name, arguments)
    return (
        issue
        for issue in exchange.every(action.name, arguments | {"labels": ",".join(wanted)})
        if enough(name in [label["name"] for label in issue["labels"]] for name in wanted)
    )


def _names(arguments: Arguments, key: str) -> list[str]:
    return [name.strip() for name in arguments.get(key, "").split(",") if name.strip()]


def _require_filters(exchange: Exchange, repo: Arguments, arguments: Arguments) -> None:
    """Refuse an unknown label or milestone, for which Gitea would return everything."""
    if labels := _names(arguments, "labels"):
        _label_ids(exchange, repo, labels)
    for milestone in _names(arguments, "milestones"):
        known = exchange.every("issue_get_milestones_list", repo | {"state": "all"})
        if not any(milestone in (each["title"], str(each["id"])) for each in known):
            raise GiteaError(f"There is no milestone {milestone!r:.100}.", 404)


def _label_ids(exchange: Exchange, repo: Arguments, wanted: Sequence[str | int]) -> list[int]:
    """Return the labels' ids, which most endpoints need.

    An unknown label, which Gitea ignores, raises.
    """
    ids: dict[str | int, int] = {}
    for label in _labels(exchange, repo):
        ids.setdefault(label["name"], label["id"])
        ids[label["id"]] = label["id"]
        if all(each in ids for each in wanted):
            return [ids[each] for each in wanted]
    unknown = next(each for each in wanted if each not in ids)
    raise _no_label(unknown, [name for name in ids if isinstance(name, str)])


def _labels(exchange: Exchange, repo: Arguments) -> Iterator[Arguments]:
    yield from exchange.every("issue_list_labels", repo)
    with suppress_status(403, 404):  # No scope for organisations, or the owner is a user.
        yield from exchange.every("org_list_labels", {"org": repo["owner"]})


def _no_label(label: str | int, names: list[str]) -> GiteaError:
    there = f"The labels are {', '.join(names)[:400]}" if names else "The repository has none"
    return GiteaError(f"There is no label {label!r:.100}. {there}.", 404)


def _wiki_page(exchange: Exchange, repo: Arguments, name: str) -> Arguments:
    pages = list(exchange.every("repo_get_wiki_pages", repo))
    for key in ("sub_url", "title"):
        if page := next((page for page in pages if page[key] == name), None):
            return dict(page)
    if name in ("_Sidebar", "_Footer"):  # The list leaves these two out.
        return {"title": name, "sub_url": quote(name)}
    raise GiteaError(f"The wiki has no page {name!r:.100}.", 404)


def _combined_status(exchange: Exchange, arguments: Arguments) -> Arguments:
    """Return the state of all of a commit's statuses. Gitea's own covers one page of them."""
    name = "repo_get_combined_status_by_ref"
    combined: Arguments = exchange.one(name, arguments)
    statuses = list(exchange.every(name, arguments))
    if len(statuses) <= len(combined["statuses"]):
        return combined
    worst = min((status["status"] for status in statuses), key=_WORST_FIRST.index)
    state = {"error": "failure", "warning": "failure", "skipped": "success"}.get(worst, worst)
    return combined | {"state": state, "statuses": statuses, "total_count": len(statuses)}


def _merged(exchange: Exchange, arguments: Arguments) -> Any:
    """Merge, waiting out "try again later", which Gitea says for ever if there are conflicts."""
    for wait in _MERGE_WAITS:
        try:
            return exchange.one("repo_merge_pull_request", arguments)
        except GiteaError as error:
            if error.status != 405 or "try again" not in str(error).lower():
                raise
        time.sleep(wait)
    raise GiteaError(
        f"Pull request #{arguments['index']} cannot be merged: it has conflicts or no changes, "
        "or Gitea is still checking it.",
        405,
    )
