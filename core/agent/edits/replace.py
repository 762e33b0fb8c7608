"""Changing a text by a search and its replacement, or by a diff's hunks."""

import os.path
import re

from prefect_gitea.errors import EditError
from prefect_gitea.workspace.text import lines_of

DIFF_START = re.compile(r"diff --git |--- .*\n\+\+\+ .*\n@@|@@ .*@@")
_HEADER = re.compile(
    r"^(?:diff .*\n(?:(?:index|new file|deleted file) .*\n)*)?"
    r"--- (?:a/)?([^\t\n]*).*\n\+\+\+ (?:b/)?([^\t\n]*).*\n(?=@@)",
    re.MULTILINE,
)
_HUNK = re.compile(r"^@@(?: -(\d{1,9}))?.*\n", re.MULTILINE)


def replace_once(text: str, old: str, new: str) -> str:
    """Replace `old`, which must stand once. If it stands nowhere, look for it line by line."""
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if text.count(old) == 1:
        return text.replace(old, new)
    if not old:
        raise EditError("The text to search for is empty.")
    if old in text:
        raise _ambiguous(old)
    return replace_lines(text, old, new)


def replace_lines(text: str, old: str, new: str) -> str:
    """Replace whole lines, or else part of one. A margin that all of `old` lacks is added."""
    lines, wanted = lines_of(text), lines_of(old)
    if wanted and (start := find_lines(lines, wanted)) is not None:
        end = start + len(wanted)
        have, given = _margin(lines[start:end]), _margin(wanted)
        alike = _without(have, lines[start:end]) == _without(given, wanted)
        if alike and (have == given or _margin([*wanted, *lines_of(new)]) == given):
            if have != given:
                new = re.sub(rf"(?m)^{given}(?=.*\S)", have, new)
            body = new.removesuffix("\n")
            ending = "\n" if new and lines[end - 1].endswith("\n") else ""
            return "".join([*lines[:start], body, ending, *lines[end:]])
    if old and old not in text:
        old, new = old.removesuffix("\n"), new.removesuffix("\n")
    if old not in text:
        raise missing(old)
    return replace_once(text, old, new)


def find_lines(lines: list[str], wanted: list[str]) -> int | None:
    """Find where `wanted` starts. Ignore white space around lines only if nothing else fits."""
    for trim in (lambda line: line.removesuffix("\n"), str.rstrip, str.strip):
        haystack, needle = ("\n".join(["", *map(trim, each), ""]) for each in (lines, wanted))
        if (first := haystack.find(needle)) != haystack.rfind(needle):
            raise _ambiguous("".join(wanted))
        if first >= 0:
            return haystack.count("\n", 0, first)
    return None


def missing(old: str) -> EditError:
    return EditError(f"This text is not in the file; copy it exactly:\n{old[:500]}")


def _ambiguous(old: str) -> EditError:
    return EditError(f"This text is in the file more than once; add lines around it:\n{old[:500]}")


def _margin(lines: list[str]) -> str:
    margins = [line[: len(line) - len(line.lstrip())] for line in lines if line.strip()]
    return os.path.commonprefix(margins)  # noqa: RUF071


def _without(margin: str, lines: list[str]) -> list[str]:
    return [line.removeprefix(margin).rstrip() for line in lines]


def file_diffs(diff: str) -> list[tuple[str | None, str]]:
    """Return the path and the hunks of each file. Hunks without a header have no path."""
    bare, *parts = _HEADER.split(diff)
    found: list[tuple[str | None, str]] = [(None, bare)] if bare.strip() else []
    for old, new, hunks in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if old not in (new, f"{new}.orig", "/dev/null"):
            raise EditError(f"An edit cannot delete or rename {old}. Give both sides one path.")
        found.append((new, hunks))
    return found


def patched(text: str, hunks: str) -> str:
    """`text` after the hunks. A line number counts only where the text leaves a choice."""
    lines, shift = lines_of(text), 0
    bare, *parts = _HUNK.split(hunks)
    for number, body in [(None, bare), *zip(parts[::2], parts[1::2], strict=True)]:
        if not (rows := _rows(body)):
            continue
        old = [line for sign, line in rows if sign != "+"]
        start = int(number) + shift - bool(old) if number else None if lines else 0
        if not old and (start is None or start > len(lines) or (number == "0" and lines)):
            raise EditError("A hunk needs some unchanged lines that show where it belongs.")
        if start is None or start < 0 or lines[start : start + len(old)] != old:
            start = find_lines(lines, old)
        found = [] if start is None else lines[start : start + len(old)]
        if start is None or [*map(str.rstrip, found)] != [*map(str.rstrip, old)]:
            raise missing("".join(old))
        own = iter(found)
        rows = [(sign, line if sign == "+" else next(own)) for sign, line in rows]
        new = [line for sign, line in rows if sign != "-"]
        lines[start : start + len(old)] = new
        shift += len(new) - len(old)
    return "".join([*(line.removesuffix("\n") + "\n" for line in lines[:-1]), *lines[-1:]])


def _rows(hunk: str) -> list[tuple[str, str]]:
    rows: list[tuple[str, str]] = []
    for line in lines_of(hunk.rstrip("\n") + "\n") if hunk.strip() else ():
        if line[0] == "\\" and rows:  # "\ No newline at end of file"
            rows[-1] = rows[-1][0], rows[-1][1].removesuffix("\n")
        elif line[0] in " +-\n":
            rows.append((line[0], line[1:] or "\n"))
        else:
            raise EditError(f"Each line of a hunk starts with a space, + or -. Not so:\n{line}")
    return rows
