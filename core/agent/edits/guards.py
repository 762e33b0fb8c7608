"""What speaks against an edit: it breaks the file's syntax, or code disappears.

A guard can be wrong, so it objects once and yields when the same edit comes again. It never yields
to a remark in place of code, since a model that elides does so again, and never has to.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from difflib import SequenceMatcher

from prefect_gitea.digest import digest
from prefect_gitea.errors import EditError
from prefect_gitea.workspace.codemap.excerpt import GAP
from prefect_gitea.workspace.codemap.symbols import dropped, inlined, syntax_error

MANY_LINES = 6
_REMARK = re.compile(r"#(?![\w!\[])|//|\{?/\*|<!--|-- |[(\[]?(?:\.\.\.(?!\w+\W*$)|…)")
_ELLIPSIS = re.compile(r"\.\.\.|…")
_ELISION = re.compile(r"[^\w.…]+(\.\.\.|…) *\w|(\.\.\.|…).+(\.\.\.|…)$")


def doubts(
    path: str, before: str | None, after: str, whole: bool, removable: Collection[str] = ()
) -> str:
    """Return what speaks against the edit, if anything. Raises EditError for what nobody can mean.

    `whole` says that the model wrote the file anew, and so never quoted what it leaves out.
    `removable` names definitions that are meant to go.
    """
    fault = syntax_error(path, before or None, after)
    if fault and path.lower().endswith(".ipynb"):
        raise EditError(f"The edit does not parse, and a notebook must stay JSON: {fault}")
    if (gap := GAP.search(after)) and gap[0] not in (before or ""):
        raise EditError(f"{path}: `{gap[0]}` is no part of the file. Use SEARCH/REPLACE blocks.")
    loss = before and _loss(path, before, after, whole, removable)
    return "\n".join(filter(None, [loss, fault and f"The edit does not parse: {fault}"]))


def object_once(doubted: Mapping[tuple[str, str], str], objections: set[str]) -> None:
    """Raise the doubts about each path and new text, unless `objections` has them all already."""
    reasons = {digest([*edit, reason]): reason for edit, reason in doubted.items() if reason}
    if not objections.issuperset(reasons):
        objections.update(reasons)
        told = "\n".join(reasons.values())
        raise EditError(f"{told}\nNothing was written. If you do mean this, send the same again.")


def _loss(path: str, before: str, after: str, whole: bool, removable: Collection[str]) -> str:
    lines = before.split("\n")
    new = _stripped(after.split("\n"))
    gone = Counter(_stripped(lines)) - Counter(new)
    lost = []
    if whole:
        meant = {*removable, *inlined(path, before, after)}
        for symbol in dropped(path, before, after):
            span = slice(symbol.first, symbol.last + 1)
            body = _stripped(lines[span][1:] or lines[span])
            if symbol.name in meant:
                lines[span] = [""] * len(lines[span])
            elif 2 * sum(line in gone for line in body) >= len(body):  # or else it was renamed
                lost.append(f"`{symbol.signature}`")
    old = _stripped(lines)
    passages = list(_passages(old, new, gone))
    for code, added in passages:
        if remark := _remark_for(code, added, whole and bool(lost)):
            raise EditError(
                f"Your {path} would lose code: `{remark[:80]}` stands in place of code "
                f"({_extent(code)}). Write out all that is to stay, or change only a part of the "
                "file. Where code is meant to go, leave no remark."
            )
    shrunk = 3 * len(new) <= 2 * len(old)
    short = (
        f"{_extent(code)}, are gone"
        for code, added in passages
        if len(code) > len(added)
        and len(code) >= (3 if shrunk else max(MANY_LINES, 3 * len(added)))
    )
    passage = whole and next(short, "")
    names = ", ".join(lost[:8]) + (f" and {len(lost) - 8} more" if lost[8:] else "")
    told = [lost and f"it lacks {names}", passage]
    reasons = "; ".join(reason for reason in told if reason)
    return reasons and f"Your {path} would lose code: {reasons}. Write out all that is to stay."


def _passages(
    old: list[str], new: list[str], gone: Counter[str]
) -> Iterator[tuple[list[str], list[str]]]:
    """Return each run of code that is gone, with the lines that took its place."""
    same = _same_start(old, new)
    old, new = old[same:], new[same:]
    same = _same_start(old[::-1], new[::-1])
    old, new = old[: len(old) - same], new[: len(new) - same]
    for _, start, end, first, last in SequenceMatcher(None, old, new).get_opcodes():
        code = [line for line in old[start:end] if line in gone and not _REMARK.match(line)]
        if code:
            yield code, new[first:last]


def _remark_for(code: list[str], added: list[str], lacks_definitions: bool) -> str | None:
    """Return the remark among the `added` lines that stands for `code`, in whatever language."""
    in_doctest = any(line.startswith(">>> ") for line in added)
    for line in filter(_REMARK.match, added):
        if in_doctest and line.startswith("... "):
            continue
        trails_off = _ELLIPSIS.search(line)
        shorter = len(code) > len(added) and (trails_off or line == added[-1])
        if shorter or (trails_off and lacks_definitions) or _ELISION.match(line):
            return line
    return None


def _extent(code: list[str]) -> str:
    return f"{len(code)} lines, from `{code[0][:80]}` to `{code[-1][:80]}`"


def _same_start(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(old), len(new)))


def _stripped(lines: list[str]) -> list[str]:
    return [line.strip() for line in lines if line.strip()]
