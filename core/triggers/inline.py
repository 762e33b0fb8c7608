"""A review's inline comments: where each stands, and which belong together."""

from collections.abc import Iterable
from typing import Any

from prefect_gitea.safety.hidden import visible, without_invisible

LONGEST_LINE = 300


def is_inline(said: Any) -> bool:
    return "path" in said


def line_of(comment: Any) -> int:
    """In the new file, or if it is negative, in the old one."""
    return int(comment["position"] or -comment["original_position"])


def place(comment: Any) -> str:
    side = "" if comment["position"] else " before the change"
    return f"{comment['path']}:{abs(line_of(comment))}{side}"


def line_text(comment: Any) -> str:
    """What its line said then. A push moves lines, and not their comments."""
    text = without_invisible(comment["diff_hunk"].rstrip("\n").rpartition("\n")[2][1:]).strip()
    return text if len(text) <= LONGEST_LINE else ""  # Redaction could miss half a secret.


def conversations(review: Any) -> list[list[Any]]:
    """The comments on each line, oldest first. A reply from a browser joins the review."""
    found: dict[tuple[str, int], list[Any]] = {}
    for comment in review["comments"]:
        found.setdefault((comment["path"], line_of(comment)), []).append(comment)
    return list(found.values())


def listed(comments: Iterable[Any]) -> str:
    return "\n\n".join(f"On {place(comment)}:\n{visible(comment['body'])}" for comment in comments)
