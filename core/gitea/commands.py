"""Whether a text speaks to the bot, and the exact commands. The model reads every other text."""

import re
import unicodedata
from typing import Literal

from prefect_gitea.markdown import MARK
from prefect_gitea.safety.hidden import visible

Intent = Literal["stop", "review", "merge_base"]
"""The commands that the model may give for a person's sentence."""
Command = Literal[Intent, "retry", "go_on", "approve", "go_ahead", "review_nits", "fix", "thanks"]

COMMANDS: dict[Command, tuple[str, ...]] = {
    "stop": ("stop", "abort", "cancel"),
    "retry": ("retry",),
    "go_on": ("go on", "continue", "try again"),
    "approve": ("approve",),
    "go_ahead": ("go ahead",),
    "review": ("review", "take another look"),
    "review_nits": ("review, nits too",),
    "fix": ("fix it",),
    "merge_base": (
        "merge {base}",
        "resolve the conflicts",
        "merge {base} and resolve the conflicts",
    ),
    "thanks": ("thanks", "thank you"),
}
ON_PULLS: tuple[Command, ...] = ("review", "review_nits", "fix", "merge_base")
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_INTENT = re.compile(rf"^<!-- {MARK}:intent:1 (stop|review|merge_base) (\S+) -->", re.MULTILINE)


def mentions(text: str, bot: str) -> bool:
    """Tell whether the text speaks to the bot. A mention in code or a quotation does not."""
    return bool(_mention(bot).search(_spoken(text)))


def command(text: str, bot: str, base: str | None = None) -> Command | None:
    """Return the command that is the whole text, apart from the mention, "please" and punctuation.

    `base` is a pull request's base branch. An issue has none, and so has fewer commands.
    """
    said = _words(_mention(bot).sub(" ", _unquoted(text)))
    for name, phrases in COMMANDS.items():
        if any(said == _words(phrase.format(base=base)) for phrase in phrases):
            return name if base or name not in ON_PULLS else None
    return None


def intent_marker(intent: Intent, request: str) -> str:
    """Name the marker by which the bot's reply gives a command for the request with this key."""
    return f"intent:1 {intent} {request}"


def marked_intent(text: str) -> tuple[Command, str] | None:
    """Read the command and the request's key from a comment of the bot."""
    found = _INTENT.search(text)
    return found and (next(name for name in COMMANDS if name == found[1]), found[2])


def _words(text: str) -> list[str]:
    spaced = "".join(" " if unicodedata.category(c).startswith("P") else c for c in text)
    return [word for word in spaced.lower().split() if word != "please"]


def _mention(bot: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\s(\[])@{re.escape(bot)}(?![\w/-]|\.\w)", re.IGNORECASE)


def _unquoted(text: str) -> str:
    return "\n".join(row for row in visible(text).splitlines() if not row.lstrip().startswith(">"))


def _spoken(text: str) -> str:
    rows, fence = [], ""
    for row in _unquoted(text).splitlines():
        marks = match[1] if (match := _FENCE.match(row)) else ""
        if fence:
            fence = "" if marks.startswith(fence) else fence
        elif marks and "`" not in row.lstrip(" `"):
            fence = marks
        else:
            pieces = re.split("`+", row)
            rows += [*pieces[::2], pieces[-1]]
    return "\n".join(rows)
