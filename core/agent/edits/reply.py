"""Reading the files out of a model's reply. Whatever has two readings is asked for again."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from prefect_gitea.agent.edits.replace import DIFF_START, file_diffs, patched, replace_lines
from prefect_gitea.errors import EditError
from prefect_gitea.workspace.text import lines_of

_FENCE = re.compile(r"( {0,8})(`{3,}|~{3,})([^`]*)")
_SEARCH = re.compile(r"<{5,9} ?SEARCH>?\s*")
_DIVIDER = re.compile(r"={7}\s*")
_REPLACE = re.compile(r">{5,9} ?REPLACE\s*")
_AFTER_DIFF = re.compile(r"(?![-+ @\\\n]|diff |index |(?:new|deleted) file ).*\n")
_DECORATION = re.compile(r"^(?:[#*`\s]|//|- |\d+\. |(?i:file ?(?:name)?|path):)*(?:\./)?")
_PATH = re.compile(
    r"[^\s:`*'\"]*(?:\.\w*[A-Za-z]\w*|/[\w-]+)|Makefile|Dockerfile|LICENSE|\S+/[^:`*'\"]*\.\w{1,8}"
)
_PAGES = (".md", ".mdx", ".markdown")
_HOW = "Give each path on a line, then its code in one fence; use ```` if the file holds ```."

Read = Callable[[str], str | None]
"""Gives a file's text, or None if it is new."""


@dataclass(frozen=True)
class Block:
    """A whole file, a diff's hunks, or what replaces `search`."""

    path: str | None
    text: str
    form: Literal["file", "diff", "search"] = "file"
    search: str = ""
    language: str = ""
    lead: str = ""
    """The line before it."""

    def is_command_for(self, path: str) -> bool:
        return self.language in ("bash", "sh", "shell", "console") and not path.endswith("sh")

    def mentions(self, paths: Collection[str]) -> list[str]:
        words = set(re.split(r"[\s`*'\":,]+|\.(?:\s|$)", self.lead))
        return [word for word in sorted(words) if word in paths]


def edited_files(
    blocks: Sequence[Block], expected: Sequence[str], existing: Collection[str], read: Read
) -> dict[str, tuple[str, bool]]:
    """Return each file's new text, and whether it came whole."""
    named = [block for block in blocks if block.path]
    unsent = [path for path in expected if all(block.path != path for block in named)]
    loose = [block for block in blocks if not block.path]
    # Once every expected file has come, a fence without a path is only an illustration.
    code = [b for b in loose if not b.is_command_for(unsent[0] if unsent else "")]
    if len(expected) == len(code) == len(unsent) == 1 and {*code[0].mentions(existing)} <= {
        *unsent
    }:
        named.append(replace(code[0], path=unsent[0]))
    elif any(block.form != "file" or unsent or not expected for block in code):
        raise EditError(f"It is unclear which file a block of the reply is for. {_HOW}")
    if not named:
        raise EditError(f"The reply holds no file. {_HOW}")
    files: dict[str, tuple[str, bool]] = {}
    for block in named:
        assert block.path
        before, whole = files.get(block.path) or (read(block.path) or "", False)
        after = _applied(block, before)
        if block.form == "file" and block.path in files and after != before:
            raise EditError(f"The reply holds {block.path} twice. {_HOW}")
        files[block.path] = after, whole or block.form == "file"
    return files


def _applied(block: Block, before: str) -> str:
    try:
        match block.form:
            case "diff":
                return patched(before, block.text)
            case "search":
                return replace_lines(before, block.search, block.text)
    except EditError as error:
        raise EditError(f"{block.path}: {error}") from None
    return block.text.removesuffix("\n") if before and before[-1] != "\n" else block.text


class ReplyReader:
    """Cuts a reply into blocks. `expected` are the files that it was asked for."""

    def __init__(
        self, reply: str, expected: Sequence[str], existing: Collection[str], read: Read
    ) -> None:
        self._lines = lines_of(reply.replace("\r\n", "\n").removesuffix("\n") + "\n")
        self._expected = expected
        self._existing = existing
        self._read = read
        self._only = expected[0] if len(expected) == 1 else None

    def blocks(self) -> list[Block]:
        found: list[Block] = []
        at = 0
        while at < len(self._lines):
            fence, path = _FENCE.fullmatch(self._lines[at]), self._heading(at)
            if _SEARCH.fullmatch(self._lines[at]):
                at = self._pair(at, found)
            elif fence and self._wraps_pairs(at):
                at = self._pairs(at, found)
            elif fence:
                path = path or self._path_in(fence[3].split("=")[-1])
                start, at = at, self._closing(at, fence)
                found += self._fenced(start, at, fence, path)
            elif DIFF_START.match(self._text(at, at + 3)):
                start, at = at, self._next(_AFTER_DIFF, at) - 1
                if any(line.startswith(("+", "@@")) for line in self._lines[at + 1 :]):
                    raise EditError("It is unclear where the diff ends. Put it in a fence.")
                found += self._diffs(self._text(start, at + 1), path)
            at += 1
        return found

    def _wraps_pairs(self, at: int) -> bool:
        ahead = [line for line in self._lines[at + 1 : at + 5] if line.strip()]
        ahead = ahead[1:] if ahead and self._path_in(ahead[0]) else ahead
        return bool(ahead and _SEARCH.fullmatch(ahead[0]))

    def _pairs(self, opening: int, found: list[Block]) -> int:
        at, info = opening, self._lines[opening].strip("`~ \n").split("=")[-1]
        path = self._heading(opening) or self._path_in(info)
        while (start := self._next(_SEARCH, at)) < (closing := self._next(_FENCE, at)):
            at, path = self._pair(start, found, path), None
        return closing

    def _pair(self, at: int, found: list[Block], path: str | None = None) -> int:
        last = found[-1].path if found and found[-1].form == "search" else None
        path = self._heading(at) or path or last or self._only
        end = self._next(_REPLACE, at)
        dividers = [i for i in range(at, end) if _DIVIDER.fullmatch(self._lines[i])]
        if end == len(self._lines) or not dividers:
            raise EditError("A SEARCH block lacks its ======= or its >>>>>>> REPLACE line.")
        # The text may hold such a line itself, as a merge conflict does.
        text = (self._read(path) or "") if path and dividers[1:] else ""
        cut = next((i for i in reversed(dividers) if self._text(at + 1, i) in text), dividers[0])
        found.append(Block(path, self._text(cut + 1, end), "search", self._text(at + 1, cut)))
        return end

    def _closing(self, at: int, fence: re.Match[str]) -> int:
        """Return the line that closes the fence. One that names a language opens an inner fence."""
        depth = 0
        for end in range(at + 1, len(self._lines)):
            if rival := self._rival(end, fence):
                depth += 1 if rival[3].strip() else -1
                if depth < 0:
                    return end
        raise EditError(f"A code fence is never closed. {_HOW}")

    def _fenced(self, at: int, end: int, fence: re.Match[str], path: str | None) -> Iterator[Block]:
        text = "".join(line.removeprefix(fence[1]) for line in self._lines[at + 1 : end])
        language, target = fence[3].strip().lower(), path or self._only or ""
        is_diff = language in ("diff", "patch", "udiff") or DIFF_START.match(text)
        if is_diff and (not target.endswith((".diff", ".patch")) or f"+++ b/{target}\n" in text):
            yield from self._diffs(text, path)
            return
        is_page = target.lower().endswith(_PAGES)
        if is_page or (target and f"\n{fence[2]}" in (self._read(target) or "")):
            # A bare fence might as well open a code block of the file as close the file.
            after = self._next(_FENCE, end)
            rival = after < len(self._lines) and self._rival(after, fence)
            if rival and not rival[3].strip() and self._heading(after) not in self._expected:
                raise EditError(f"It is unclear where {target} ends. {_HOW}")
        # Any other fence may be a code block of a page that was sent without one around it.
        alone = not "".join([*self._lines[:at], *self._lines[end + 1 :]]).strip()
        plain = language in ("", "text") and (path or alone)
        if not is_page or plain or f".{language}".endswith(_PAGES):
            yield Block(path, text, language=language, lead=self._lead(at))

    def _diffs(self, text: str, heading: str | None) -> list[Block]:
        files = file_diffs(text)
        return [Block(path or heading or self._only, hunks, "diff") for path, hunks in files]

    def _rival(self, at: int, fence: re.Match[str]) -> re.Match[str] | None:
        other = _FENCE.fullmatch(self._lines[at])
        return other if other and other[1] == fence[1] and other[2].startswith(fence[2]) else None

    def _heading(self, at: int) -> str | None:
        return self._path_in(self._lead(at))

    def _lead(self, at: int) -> str:
        return next((s for s in reversed(self._lines[max(0, at - 3) : at]) if s.strip()), "")

    def _path_in(self, line: str) -> str | None:
        """Return the path that is all of the line, but for decoration. A sentence is not one."""
        name = _DECORATION.sub("", line[:500]).rstrip("*`: \t\n").strip("\"'")
        if name in self._expected or name in self._existing:
            return name
        if len(same := [path for path in self._expected if path.endswith(f"/{name}")]) == 1:
            return same[0]
        return name if _PATH.fullmatch(name) else None

    def _next(self, pattern: re.Pattern[str], start: int) -> int:
        ahead = range(start + 1, len(self._lines))
        return next((i for i in ahead if pattern.fullmatch(self._lines[i])), len(self._lines))

    def _text(self, start: int, end: int) -> str:
        return "".join(self._lines[start:end])
