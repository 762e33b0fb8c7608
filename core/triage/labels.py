"""The labels that a triage may set."""

from collections.abc import Iterable
from typing import Any

from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.gitea.thread import Thread

MOST_OFFERED = 100
MOST_SET = 3


def settable(thread: Thread) -> dict[str, int]:
    """Return the ids, by name, of the labels that neither hand the issue over nor displace one."""
    labels: list[Any] = [*thread.repo.each("issue_list_labels")]
    with suppress_status(403, 404):  # The owner is a user, or the token lacks `read:organization`.
        labels += thread.repo.each("org_list_labels", org=thread.repo.active["owner"])
    # Gitea removes a label when an exclusive one of its scope is added.
    scopes = {_scope(each.name) for each in thread.issue.labels} - {""}
    offered = (
        label
        for label in labels
        if label["name"].lower() != thread.settings.label.lower()
        and not (label.get("is_archived") or thread.issue.has_label(label["name"]))
        and not (label["exclusive"] and _scope(label["name"]) in scopes)
    )
    return {label["name"]: label["id"] for label in list(offered)[:MOST_OFFERED]}


def add_labels(thread: Thread, wanted: Iterable[str]) -> list[str]:
    """Add those of the wanted labels that may be set. Returns their names."""
    allowed, lowered = settable(thread), {name.lower() for name in wanted}
    if names := [name for name in allowed if name.lower() in lowered][:MOST_SET]:
        ids = [allowed[name] for name in names]
        thread.repo.call("issue_add_label", index=thread.number, labels=ids)
    return names


def _scope(name: str) -> str:
    return name.rpartition("/")[0]
