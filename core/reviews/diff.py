"""A pull request's diff as numbered lines, cut into parts that fit a model's context."""

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import PurePosixPath

from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.safety.hidden import without_invisible

MOST_PARTS = 20
LONGEST_LINE = 600
GENERATED = ("*.lock", "*-lock.json", "*-lock.yaml", "go.sum", "*.min.js", "*.min.css")
_HUNK = re.compile(r"@@ -\S+ \+(\d+)")


@dataclass(frozen=True)
class Row:
    number: int | None
    """The line in the new file. None for a removed line and for a hunk's heading."""
    text: str

    def shown(self) -> str:
        """Invisible characters are spelled out: a reviewer should see them, and not obey them."""
        text = self.text[:LONGEST_LINE]
        if without_invisible(text) != text:
            text = "".join(without_invisible(c) or f"<U+{ord(c):04X}>" for c in text)
        return f"{self.number or '':>4} {text}{'…' if len(self.text) > LONGEST_LINE else ''}"


@dataclass(frozen=True)
class FileDiff:
    path: str
    rows: tuple[Row, ...]
    note: str = ""
    """Such as "new file", or why there are no rows."""

    def lines(self) -> dict[int, str]:
        """Return the lines that an inline comment can stand on."""
        return {row.number: row.text[1:] for row in self.rows if row.number}

    def heading(self) -> str:
        return Row(None, f"File: {self.path}{self.note and f' ({self.note})'}").shown().lstrip()

    def shown(self) -> str:
        return "\n".join([self.heading(), *(row.shown() for row in self.rows)])


Part = Sequence[FileDiff]


def read_diff(diff: str) -> list[FileDiff]:
    """`diff` is git's output, in which every line of content starts with a sign."""
    return [_file(section) for section in f"\n{diff}".split("\ndiff --git ")[1:]]


def _file(section: str) -> FileDiff:
    header, mark, hunks = section.partition("\n@@ ")
    names, *fields = header.split("\n")

    def field(name: str) -> str:
        return next((line.removeprefix(name) for line in fields if line.startswith(name)), "")

    # Unless the file was renamed or copied, the first line is its name twice: "a/NAME b/NAME".
    moved = field("rename to ") or field("copy to ")
    path = _unquoted(moved) or _unquoted(names[len(names) // 2 + 1 :]).removeprefix("b/")
    old = _unquoted(field("rename from "))
    note = f"renamed from {old}" if old else "new file" if field("new file") else ""
    if field("deleted file"):
        return FileDiff(path, (), "deleted")
    if field("Binary files") or field("GIT binary"):
        return FileDiff(path, (), "binary")
    if any(fnmatch(PurePosixPath(path).name, pattern) for pattern in GENERATED):
        return FileDiff(path, (), "generated")
    if not hunks:
        return FileDiff(path, (), ", ".join(filter(None, [note, "no line changed"])))
    return FileDiff(path, tuple(_rows(mark + hunks)), note)


def _unquoted(name: str) -> str:
    """Git writes an unusual name as a C string."""
    if not name.startswith('"'):
        return name
    return (
        codecs.decode(name[1:-1].encode(), "unicode_escape")
        .encode("latin-1")
        .decode(errors="replace")
    )


def _rows(hunks: str) -> Iterator[Row]:
    number = 0
    for line in hunks.split("\n"):
        text = line.removesuffix("\r")
        if hunk := _HUNK.match(text):
            number = int(hunk[1])
        if text.startswith(("+", " ")):
            yield Row(number, text)
            number += 1
        elif text.startswith(("-", "@")):
            yield Row(None, text)


def in_parts(files: Sequence[FileDiff], tokens: int) -> list[Part]:
    """Parts of about `tokens` each. A file is cut only if no part could hold it."""
    parts: list[list[FileDiff]] = []
    room = 0
    for piece in (piece for file in files for piece in _pieces(file, tokens)):
        size = estimate_tokens(piece.shown())
        if size > room:
            parts.append([])
            room = tokens
        parts[-1].append(piece)
        room -= size
    return list(parts)


def _pieces(file: FileDiff, tokens: int) -> Iterator[FileDiff]:
    if file.rows and estimate_tokens(file.shown()) <= tokens:
        yield file
        return
    rows: list[Row] = []
    room = whole = tokens - estimate_tokens(file.heading())
    for row in file.rows:
        size = estimate_tokens(f"{row.shown()}\n")
        if rows and size > room:
            yield FileDiff(file.path, tuple(rows), file.note)
            rows, room = [], whole
        rows.append(row)
        room -= size
    if rows:
        yield FileDiff(file.path, tuple(rows), file.note)


def left_out(files: Sequence[FileDiff], unread: Sequence[tuple[Part, str]]) -> dict[str, str]:
    """By path, what the model did not see. `unread` holds parts, each with its reason."""
    missed: Counter[str] = Counter()
    reasons: defaultdict[str, list[str]] = defaultdict(list)
    for part, reason in unread:
        for piece in part:
            missed[piece.path] += len(piece.rows)
            reasons[piece.path].append(reason)
    named = {}
    for file in files:
        if not file.rows:
            named[file.path] = file.note
        elif missed[file.path]:
            partly = "in part, " if missed[file.path] < len(file.rows) else ""
            named[file.path] = partly + " and ".join(dict.fromkeys(reasons[file.path]))
        elif any(len(row.text) > LONGEST_LINE for row in file.rows):
            named[file.path] = "the ends of very long lines"
    return named
