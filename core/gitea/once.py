"""Whether a write took place, for a run that died between sending it and recording the answer."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from prefect_gitea.errors import ArgumentError, DeniedError
from prefect_gitea.gitea.arguments import Arguments
from prefect_gitea.gitea.catalogue import Action, catalogue
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.exchange import is_repeatable
from prefect_gitea.gitea.responses import suppress_status

# For a write: the Markdown field that can hide a marker, and the list in which to look for it.
_MARKED: Mapping[str, tuple[str, str, Arguments]] = {
    "issue_create_comment": ("body", "issue_get_comments", {}),
    "issue_create_issue": ("body", "issue_list_issues", {"state": "all"}),
    "issue_create_milestone": ("description", "issue_get_milestones_list", {"state": "all"}),
    "repo_create_pull_request": ("body", "repo_list_pull_requests", {"state": "all"}),
    "repo_create_pull_review": ("body", "repo_list_pull_reviews", {}),
    "repo_create_release": ("body", "repo_list_releases", {}),
}
# For a write that gives a thing its name: the list, the argument, and the field that holds it.
_NAMED = {
    "admin_create_org": ("admin_get_all_orgs", "other_username", "username"),
    "admin_create_user": ("admin_search_users", "username", "login"),
    "create_current_user_repo": ("user_current_list_repos", "name", "name"),
    "create_org_repo": ("org_list_repos", "name", "name"),
    "issue_create_label": ("issue_list_labels", "name", "name"),
    "org_create": ("org_list_current_user_orgs", "username", "username"),
    "org_create_label": ("org_list_labels", "name", "name"),
    "org_create_team": ("org_list_teams", "name", "name"),
    "repo_create_branch": ("repo_list_branches", "new_branch_name", "name"),
    "repo_create_branch_protection": ("repo_list_branch_protection", "rule_name", "rule_name"),
    "repo_create_tag": ("repo_list_tags", "tag_name", "name"),
}


@dataclass(frozen=True)
class WriteStatus:
    outcome: Literal["happened", "did not happen", "safe to repeat", "unknown"]
    result: Any = None
    """If it happened, what it made, as Gitea shows it now."""


def marked(action: str, arguments: Mapping[str, Any], marker: str) -> Arguments:
    """Return the arguments, with `marker` hidden in the text of what the action creates."""
    if not (
        entry := next(
            (e for n, e in _MARKED.items() if action in (n, catalogue()[n].operation_id)), None
        )
    ):
        return dict(arguments)
    field = next((key for key in arguments if key.lower() == entry[0]), entry[0])
    text = arguments.get(field) or ""
    if not isinstance(text, str):
        return dict(arguments)  # The call will refuse it.
    # In front, where a fence that the text leaves open cannot make it visible.
    front = "```" in text or "~~~" in text
    parts = [_comment(marker), text] if front else [text, _comment(marker)]
    return {**arguments, field: "\n\n".join(filter(None, parts))}


def recover(client: Gitea, action: str, arguments: Mapping[str, Any], marker: str) -> WriteStatus:
    """Find out whether a write took place. Raises if Gitea is away, as a later look may tell."""
    client, found = client.raising(), client._catalogue().find(action)
    complete = client.check(action, arguments)
    with suppress(DeniedError), suppress_status(403, 404):
        return _looked_up(client, found, complete, marker)
    return WriteStatus("unknown")


def _looked_up(client: Gitea, action: Action, arguments: Arguments, marker: str) -> WriteStatus:
    def on_same_path(name: str) -> Arguments:
        path = client._known.find(name).path
        return {key: value for key, value in arguments.items() if f"{{{key}}}" in path}

    def made(thing: Any) -> WriteStatus:
        return WriteStatus("did not happen") if thing is None else WriteStatus("happened", thing)

    if action.name in _MARKED:
        field, lister, filters = _MARKED[action.name]
        things = client.each(lister, **on_same_path(lister), **filters)
        return made(next((t for t in things if _comment(marker) in (t[field] or "")), None))
    if action.name in _NAMED and _NAMED[action.name][1] in arguments:
        lister, argument, field = _NAMED[action.name]
        things = client.each(lister, **on_same_path(lister))
        if action.name == "create_current_user_repo":  # That list holds other owners' too.
            me = client.call("user_get_current")["id"]
            things = (thing for thing in things if thing["owner"]["id"] == me)
        return made(next((t for t in things if t[field] == arguments[argument]), None))
    if action.name == "repo_merge_pull_request":
        merged = client.call("repo_pull_request_is_merged", **on_same_path(action.name))
        return WriteStatus("happened" if merged else "did not happen")
    if action.name in ("repo_create_file", "repo_update_file"):
        branch = arguments.get("new_branch") or arguments.get("branch")
        file = _read(client, "repo_get_contents", on_same_path(action.name) | {"ref": branch})
        same = isinstance(file, dict) and file["content"] == arguments["content"]
        return made({"content": file} if same else None)
    if is_repeatable(action, arguments):
        return WriteStatus("safe to repeat")
    reader = next(
        (a for a in client._known.values() if (a.method, a.path) == ("GET", action.path)), None
    )
    if action.method == "DELETE" and reader and not reader.lists and "/merge" not in action.path:
        ref = {"ref": arguments.get("branch")} if "ref" in reader.query else {}
        there = _read(client, reader.name, on_same_path(reader.name) | ref)
        return WriteStatus("did not happen" if there else "happened")
    return WriteStatus("unknown")


def _read(client: Gitea, name: str, arguments: Arguments) -> Any:
    with suppress_status(404):
        return client.call(name, **arguments)


def _comment(marker: str) -> str:
    if not re.fullmatch(r"[\w:./ -]+", marker) or "--" in marker:
        raise ArgumentError("A marker takes letters, digits, spaces and : . / _ - only.")
    return f"<!-- {marker} -->"
