"""Writing a commit message in which the model's text stays text.

Git, Gitea and CI servers all obey certain words in a message. A pull request's title and
description can become one too, in a squash merge.
"""

import re
import textwrap

from prefect_gitea.markdown import LONGEST_PAGE
from prefect_gitea.safety.hidden import without_invisible

WIDTH = 72
_CLOSES = r"\b((?:clos|fix|resolv|reopen)\w*:?\s+)"
_CI_SWITCHES = (
    (r"\[(\s*(?:skip[\w\s-]{2,30}|[\w\s-]{2,30}skip|no[\s_-]+ci)\s*)\]", r"(\1)"),
    (r"\*+(NO_CI)\*+", r"\1"),
)
_DIRECTIVES = (
    *_CI_SWITCHES,
    (rf"{_CLOSES}([\w./-]*)[#!](?=\d)", r"\1\2"),
    (rf"{_CLOSES}(https?://\S+/(?:issues|pulls)/\d+)", r"\1<\2>"),
    (r"(?<![\w`])@(?:\d+(?:[.,]\d+)?[wdhm])+\b", r"`\g<0>`"),  # time spent on an issue
    (r"\A(?:fixup|squash|amend)!", r"`\g<0>`"),
    (r"(?<=\n)( *)(\w+(?:-\w+)+ ?:|(?-i:BREAKING CHANGE:))(?=\s|true)", r"\1`\2`"),  # a trailer
)
_FENCED = re.compile(r"(^```.*?^```)", re.MULTILINE | re.DOTALL)
_FORM = re.compile(r"^(?:#{1,6} | *[-*] \[[ xX]\]).*", re.MULTILINE)


def commit_message(title: str, summary: str, credit: str | None = None) -> str:
    """Write the summary as plain paragraphs under the title. `credit` is a name and an address."""
    parts = [title]
    text = "\n".join(without_invisible(summary)[:LONGEST_PAGE].splitlines())
    for number, part in enumerate(_FENCED.split(text)):
        prose = re.split(r"\n\s*\n", _FORM.sub("", part).replace("**", ""))
        parts += [part] if number % 2 else [_wrapped(each) for each in prose if each.strip()]
    message = without_directives("\n\n".join(parts))
    return f"{message}\n\nCo-authored-by: {credit}" if credit else message


def without_directives(text: str) -> str:
    """Respell what would switch CI off, close an issue, log time, squash, or act as a trailer."""
    return _respelled(text, _DIRECTIVES)


def without_ci_switches(text: str) -> str:
    """Respell `[skip ci]` and its like, which count even inside code."""
    return _respelled(text, _CI_SWITCHES)


def _respelled(text: str, rules: tuple[tuple[str, str], ...]) -> str:
    for pattern, spelling in rules:
        text = re.sub(pattern, spelling, text, flags=re.IGNORECASE)
    return text


def _wrapped(paragraph: str) -> str:
    """Wrap a paragraph at git's usual width. Each item of a list keeps a line of its own."""
    items = re.split(r"\n(?= *[-*] )", paragraph.strip())
    wrapper = textwrap.TextWrapper(WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(" ".join(item.split())) for item in items)
