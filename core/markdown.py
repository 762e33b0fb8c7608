"""Making text from a model, a user or a command safe to show as Markdown."""

import re

from prefect_gitea.safety.hidden import without_invisible

MARK = "gitea-agent"
"""Starts the hidden marker in everything that the agent posts."""
LISTED = 100
LONGEST_TEXT = 4000
LONGEST_PAGE = 30_000
_FENCE = re.compile(r"^ *(`{3,})([\w+-]*) *\n(.*?)\n *\1 *$", re.MULTILINE | re.DOTALL)
_WORD = re.compile(r"`([^`]+)`|[^\s`]+|.")
_ACTIVE = re.compile(r"@|[#!]\d|://|www\.", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]<>&~|$#]|(?<![^\W_])_|_(?![^\W_])|^(?=[-:=]{2,}$)[-:=]")
_LAYOUT = re.compile(r"#{1,6} | {0,3}[-*] (?:\[[ xX]\] )?|")
_BOLD = re.compile(r"\\\*\\\*([^`*\\]+)\\\*\\\*|(`+).+?(?<!`)\2(?!`)")


def fenced(text: str, language: str = "") -> str:
    """`text` in a code fence that nothing in it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"


def line(text: str, limit: int = 72) -> str:
    """The text on one line, of at most `limit` characters."""
    flat = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return flat if len(flat) <= limit else f"{flat[: limit - 1]}…"


def code(text: str, limit: int = 160) -> str:
    """Inline code, in which Gitea finds no mention, link or closing keyword."""
    flat = line(text, limit)
    ticks = "`" * (max(map(len, re.findall("`+", flat)), default=0) + 1)
    return f"{ticks} {flat} {ticks}" if "`" in flat else f"`{flat}`"


def unmarked(text: str) -> str:
    """Disarm any imitation of the agent's markers, which count even in a code fence."""
    return text.replace(f"<!-- {MARK}", f"<!--  {MARK}")


def inert(text: str, page: bool = False) -> str:
    """Markdown with the text's paragraphs, lists and code, and nothing that Gitea acts on.

    A `page` may be longer, and also keeps its headings, check boxes and bold words.
    """
    limit, escaped = (LONGEST_PAGE, _laid_out) if page else (LONGEST_TEXT, prose)
    text = "\n".join(without_invisible(text).splitlines()).encode(errors="replace").decode()
    text = text if len(text) <= limit else f"{text[:limit]}…"
    text = unmarked(text)
    blocks, position = [], 0
    for fence in _FENCE.finditer(text):
        drawn = fence[2].lower() in ("mermaid", "math")
        blocks += [
            escaped(text[position : fence.start()]),
            fenced(fence[3], "" if drawn else fence[2]),
        ]
        position = fence.end()
    return "\n\n".join(filter(None, [*blocks, escaped(text[position:])]))


def prose(text: str) -> str:
    """The text with its markup escaped. A mention, a reference or a link becomes code."""
    lines = []
    for each in text.splitlines():
        words: list[str] = []
        for found in _WORD.finditer(each.strip()):
            word = found[0].rstrip(".,;:!?")  # The sentence's punctuation stays outside the code.
            if quoted := (found[1] or "").strip() or (_ACTIVE.search(found[0]) and word):
                # Gitea would read touching backticks as one longer run.
                gap = " " if words and words[-1].endswith("`") else ""
                words.append(gap + code(quoted, LONGEST_TEXT) + found[0][len(word) :])
            else:
                words.append(_MARKUP.sub(r"\\\g<0>", found[0]))
        lines.append("".join(words))
    return "\n".join(lines).strip()


def _laid_out(text: str) -> str:
    lines = []
    for each in text.splitlines():
        lead = _LAYOUT.findall(each)[0]
        rest = prose(each.removeprefix(lead))
        lines.append(lead + _BOLD.sub(lambda m: f"**{m[1]}**" if m[1] else m[0], rest))
    return "\n".join(lines).strip("\n")
