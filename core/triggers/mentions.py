"""Whether a text speaks to the bot, and whether it is one of the few fixed commands."""

import re
from typing import Literal

from prefect_gitea.safety.hidden import visible

Order = Literal["stop", "approve", "retry"]

_ORDERS: dict[str, Order] = {
    "stop": "stop",
    "cancel": "stop",
    "abort": "stop",
    "halt": "stop",
    "approve": "approve",
    "approved": "approve",
    "go": "approve",
    "go ahead": "approve",
    "lgtm": "approve",
    "retry": "retry",
    "try": "retry",
}
_POLITE = re.compile(
    r"please|pls|thanks?|hi|hey|ok|yes|can|could|would|you|now|again|this|the|it|plan|run|working|on"
    r"|pr|pull|request"
)
_MERGING = re.compile(
    r"merge|rebase|resolve|fix|conflicts?|base|branch|latest|in|into|onto|with|from|and|any|all"
)
_CHANGING = re.compile(r"fix|address|apply|implement|update|resolve|correct|push|commit")
_PRAISE = re.compile(
    r"\b(thanks?|thx|ty|cheers|great|nice|good|perfect|awesome|excellent|cool|lgtm|ok|okay|noted"
    r"|appreciated?|well done|got it|makes sense)\b|:(\+1|thumbsup|tada|heart|pray|rocket):"
    r"|\+1|[👍🎉❤🙏🚀👏🙌]"
)
_FILLER = re.compile(
    r"you|a|lot|so|very|much|many|that|this|it|s|is|was|looks?|sounds|works?|worked|job|now|to|me"
    r"|all|for|the|your|quick|help|i|really|and"
)
_THANKED_FOR = re.compile(r"\bfor (the|your|that|this)( quick)? (fix|review|answer|change|pr)\b")
_LOOK_AGAIN = re.compile(
    r"ptal|((take|have) )?(a|an?other|a second|one more) look( at)?|look( at)?"
)
_FIX_IT = re.compile(
    r"(please |can you |could you )*(fix|address|apply)"
    r"( (it|this|that|them|these|those|all|of|both|the|your|review|findings?|comments?|bugs?"
    r"|issues?|suggestions?))*( please| thanks)*"
)
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")


def mentions(text: str, bot: str) -> bool:
    """Whether the text speaks to the bot. A mention in code or a quotation does not."""
    return bool(_mention(bot).search(_spoken(text)))


def order(text: str, bot: str) -> Order | None:
    words, said = _words(text, bot), _said(text, bot)
    # "Stop, wrong issue" is an order with its reason. "Stop the leak" is a task.
    clause = re.split(r"[,.;!\n]| [-\u2013\u2014] ", said.lstrip(" ,:\n"))[0]
    if _words(clause, bot) in (["stop"], ["cancel"], ["abort"], ["halt"]):
        return "stop"
    if not words and re.search(r"\byes\b|\brun (the|this) plan\b", said):
        return "approve"
    return _ORDERS.get(" ".join(words))


def asks_nothing(text: str, bot: str) -> bool:
    """Whether the text is only thanks or praise. A bare mention hands the work over, and is not."""
    said = _THANKED_FOR.sub("", _said(text, bot))
    rest, praised = _PRAISE.subn(" ", said)
    return (
        bool(praised) and "?" not in rest and all(map(_FILLER.fullmatch, re.findall(r"\w+", rest)))
    )


def asks_for_review(text: str, bot: str) -> bool:
    words = _words(text, bot)
    if _LOOK_AGAIN.fullmatch(" ".join(words)) and re.search(
        "ptal|again|other|second|more", text.lower()
    ):
        return True
    return words[:1] in (["review"], ["re-review"]) and not any(map(_CHANGING.fullmatch, words))


def asks_to_fix(text: str, bot: str) -> bool:
    """Whether the text is little more than "fix it", which leaves to a review what is wrong."""
    said = " ".join(re.findall(r"\w+", _said(text, bot)))
    return mentions(text, bot) and bool(_FIX_IT.fullmatch(said))


def asks_to_merge(text: str, bot: str, base: str) -> bool:
    """Whether the text asks to merge the base branch in. The agent never merges a pull request."""
    said = re.sub(r"\b(not|don t|never|without) \w+", "", " ".join(_words(text, bot)))
    target = rf"( in| onto| with| from)?( latest)? (base|{re.escape(base.lower())})( |$)"
    conflicts = r"\b(resolve|fix)( any| all)?( merge)? conflicts?\b"
    return bool(re.search(rf"^(merge|rebase)$|\b(merge|rebase){target}|{conflicts}", said))


def asks_only_to_merge(text: str, bot: str, base: str) -> bool:
    rest = (word for word in _words(text, bot) if word != base.lower())
    return asks_to_merge(text, bot, base) and all(map(_MERGING.fullmatch, rest))


def _mention(bot: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\s(\[])@{re.escape(bot)}(?![\w/-]|\.\w)", re.IGNORECASE)


def _said(text: str, bot: str) -> str:
    return _mention(bot).sub(" ", _unquoted(text)).lower()


def _words(text: str, bot: str) -> list[str]:
    said = _said(text, bot)
    return [word for word in re.findall(r"\w+(?:[./-]\w+)*", said) if not _POLITE.fullmatch(word)]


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
