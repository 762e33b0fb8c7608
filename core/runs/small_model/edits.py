"""Making an edit of what a small model sends in place of one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from prefect_gitea.llm.prompts import render
from prefect_gitea.runs.plan.brief import Brief
from prefect_gitea.runs.plan.graph import EditNode
from prefect_gitea.workspace.codemap.code_map import CodeMap
from prefect_gitea.workspace.codemap.languages import language_of
from prefect_gitea.workspace.codemap.mentions import is_test
from prefect_gitea.workspace.codemap.symbols import dropped, inlined, symbols
from prefect_gitea.workspace.text import lines_of

_REMOVAL = re.compile(
    r"(?i)\b(?:remov|delet|drop|renam|replac|refactor|rewrit|inlin|mov|merg|split|simplif|clean)"
    r"(?!\w*s\b)"  # "It drops the fraction" reports a fault, and asks for no removal.
)


@dataclass(frozen=True)
class _Statement:
    defines: tuple[str, ...]
    text: bytes
    start: int


def is_fragment(path: str, before: str, after: str) -> bool:
    """Tell whether `after` has only some of the top-level definitions, and all of them changed."""
    old, new = ([s for s in _statements(path, text) if s.defines] for text in (before, after))
    fewer = {s.defines for s in new} < {s.defines for s in old}
    return fewer and {s.text for s in old}.isdisjoint(s.text for s in new)


def spliced(path: str, before: str, fragment: str) -> str | None:
    """Merge the fragment in.

    Return None if it defines a name twice or adds more, like an import.
    """
    old, new = _statements(path, before), _statements(path, fragment)
    known = {s.text for s in old}
    fresh = [s for s in new if s.text not in known]
    changed = {s.defines: s.text for s in fresh}
    places = [s for s in old if s.defines in changed]
    one_each = sorted(s.defines for s in places) == sorted(changed) and len(changed) == len(fresh)
    if not fresh or () in changed or not one_each:
        return None
    source = bytearray(before.encode())
    for place in reversed(places):
        source[place.start : place.start + len(place.text)] = changed[place.defines]
    return source.decode()


def _statements(path: str, text: str) -> list[_Statement]:
    source, language = text.encode(errors="replace"), language_of(path)
    nodes = language.parse(source).named_children if language else []
    found = [(source[node.start_byte : node.end_byte], node.start_byte) for node in nodes]
    return [
        _Statement(tuple(s.name for s in symbols(path, code) if not s.depth), code, start)
        for code, start in found
    ]


class Fence(Protocol):
    """A fence of the reply that may hold a whole file."""

    @property
    def path(self) -> str | None: ...
    @property
    def text(self) -> str: ...
    def is_command_for(self, path: str) -> bool: ...
    def mentions(self, paths: Collection[str]) -> list[str]: ...


class SmallModelEdits:
    """The guesses and repairs for one edit node."""

    def __init__(self, node: EditNode, brief: Brief, code_map: CodeMap) -> None:
        self._node = node
        self._brief = brief
        self._code_map = code_map
        self._asked = f"{brief.goal}\n{node.instruction}"

    def closing_lines(self, failed: bool, repeats: int) -> str:
        """Return the end of the prompt, which is what a small model heeds most."""
        failed = failed or bool(self._brief.failure)
        return render(
            "runs/small_model/edit", scope=self._node.files, failed=failed, repeats=repeats
        )

    def files_in(self, fences: Sequence[Fence], unsent: Sequence[str]) -> dict[str, str]:
        """Return the fence that is meant for each file, among quotations, tests and commands."""
        files: dict[str, str] = {}
        loose: list[Fence] = []
        title = None
        for fence in fences:
            first, _, rest = fence.text.partition("\n")
            name = first.strip("#/*` ").removeprefix("./")
            if fence.path:
                files[fence.path] = fence.text
            elif name in unsent:  # The path came inside this fence, or in one of its own.
                files[name] = fence.text if self._text(name).startswith(first) else rest
            elif title:
                files[title] = fence.text
            else:
                loose.append(fence)
            title = name if name in unsent and not rest.strip() else None
        for path in [path for path in unsent if path not in files]:
            if texts := [fence.text for fence in loose if self._suits(fence, path, unsent)]:
                known = _lines(self._text(path))
                ranks = {t: (not _lines(t) <= known, len(_lines(t) & known), len(t)) for t in texts}
                files[path] = max(ranks, key=ranks.__getitem__)
        return files

    def completed(self, path: str, before: str, after: str) -> str:
        """Drop pasted tests, and restore the rest of the file if only changed definitions came."""
        after = after if is_test(path) else self._without_pasted_tests(path, before, after)
        meant = {*self.removable(path, before, after), *inlined(path, before, after)}
        if {s.name for s in dropped(path, before, after)} <= meant:
            return after
        return (is_fragment(path, before, after) and spliced(path, before, after)) or after

    def removable(self, path: str, before: str, after: str) -> set[str]:
        """Find the lost definitions that the task asks to remove by name, or to exchange."""
        if not self.asks_for_removal:
            return set()
        lost = {symbol.name for symbol in dropped(path, before, after)}
        exchanged = len(dropped(path, after, before)) >= len(lost)
        return lost if exchanged else lost & set(re.findall(r"\w+", self._asked))

    @property
    def asks_for_removal(self) -> bool:
        return bool(_REMOVAL.search(self._asked))

    def _suits(self, fence: Fence, path: str, unsent: Sequence[str]) -> bool:
        """Accept a fence that is no command, and not more like another file named before it."""
        if fence.is_command_for(path) or (unsent[1:] and fence.mentions(unsent) != [path]):
            return False
        rivals = [path, *fence.mentions(set(self._code_map.paths()))]
        return path == max(rivals, key=lambda p: len(_lines(self._text(p)) & _lines(fence.text)))

    def _without_pasted_tests(self, path: str, before: str, after: str) -> str:
        """Drop the failing test that a small model may copy into the same fence."""
        tests = self._code_map.named_tests(self._brief.evidence)
        found = (symbols(test, self._text(test).encode()) for test in tests)
        names = {s.name for defined in found for s in defined if "test" in s.name.lower()}
        new = [name for name in names if name not in before and name not in self._brief.goal]
        for symbol in symbols(path, after.encode(errors="replace")):
            if not symbol.depth and symbol.name in new:
                return "".join(lines_of(after)[: symbol.first]).rstrip() + "\n"
        return after

    def _text(self, path: str) -> str:
        return self._code_map.text(path) or ""


def _lines(text: str) -> set[str]:
    return set(text.split("\n")) - {""}
