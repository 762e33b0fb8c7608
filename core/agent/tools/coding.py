"""The built-in tools for one workspace. Their docstrings are what the model reads."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from prefect_gitea.agent.edits.guards import doubts, object_once
from prefect_gitea.agent.edits.replace import replace_once
from prefect_gitea.agent.tools.reading import FolderRules, Reader
from prefect_gitea.agent.tools.toolbox import Tool, Toolbox, ToolResult, built_in, tools_of
from prefect_gitea.errors import DeniedError, EditError
from prefect_gitea.safety.policy import Tier
from prefect_gitea.safety.web import Browser
from prefect_gitea.workspace.paths import covers, is_protected, protecting, resolve, writable
from prefect_gitea.workspace.sandbox.shell import SHOWN_BYTES, Shell
from prefect_gitea.workspace.text import read_text, write_text

LONGEST_LINE = 1000
_LASTING = ("background jobs end with it", "background jobs last")
_LONGEST_BLOCK = 4
_FEWEST_REPEATS = 3
_SMALLEST_FOLD = 200
"""In characters. Folding less would save nothing, and would garble a file that was printed."""
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_Line = tuple[int, str]
"""A line's number in the output, and its text."""
Pair = Annotated[list[str], Field(min_length=2, max_length=2)]
BY_SHELL = ("glob", "grep", "ls", "diff", "log", "delete")
"""With a shell these are not worth their definitions, which are paid for in every turn."""


def shortened(output: str, log: str) -> str:
    """About `SHOWN_BYTES` of an output at most. `log` is the file that holds all of it, if any."""
    plain = _COLOUR.sub("", output).rstrip().split("\n")
    # Of a progress bar, a terminal shows only the last state.
    lines = list(_folded([line.rstrip("\r").rpartition("\r")[2] for line in plain]))
    if len(_fitting(lines, SHOWN_BYTES)) == len(lines):
        return _joined(lines)
    lines = [(n, text[:LONGEST_LINE] + "…" * (len(text) > LONGEST_LINE)) for n, text in lines]
    head = _fitting(lines, SHOWN_BYTES * 3 // 8)
    tail = _fitting(reversed(lines[len(head) :]), SHOWN_BYTES * 5 // 8)[::-1]
    where = f"; all is in {log}" if log else ""
    if len(head) + len(tail) == len(lines):
        return f"{_joined(lines)}\n[Long lines are cut{where}]"
    gap = f"[Lines {lines[len(head)][0]}-{tail[0][0] - 1} left out{where}]"
    return f"{_joined(head)}\n{gap}\n{_joined(tail)}"


def _folded(lines: list[str]) -> Iterator[_Line]:
    start = 0
    while start < len(lines):
        for size in range(1, _LONGEST_BLOCK + 1):
            block, end = lines[start : start + size], start + size
            while lines[end : end + size] == block:
                end += size
            repeats = (end - start) // size - 1
            if (
                repeats >= _FEWEST_REPEATS
                and repeats * len("\n".join([*block, ""])) >= _SMALLEST_FOLD
            ):
                yield from enumerate(block, start + 1)
                what = "line" if size == 1 else f"{size} lines"
                yield start + size + 1, f"[The {what} above, {repeats:,} more times]"
                start = end
                break
        else:
            yield start + 1, lines[start]
            start += 1


def _fitting(lines: Iterable[_Line], size: int) -> list[_Line]:
    kept = []
    for line in lines:
        if (size := size - len(line[1].encode(errors="replace")) - 1) < 0:
            break
        kept.append(line)
    return kept


def _joined(lines: list[_Line]) -> str:
    return "\n".join(text for _, text in lines)


def _replaced(text: str, pairs: Sequence[Pair]) -> tuple[str, str]:
    """Make the replacements that fit, so that none is written twice, and say which do not."""
    faults = []
    for number, (old, new) in enumerate(pairs, 1):
        try:
            text = replace_once(text, old, new)
        except EditError as error:
            faults.append(f"Replacement {number}: {error}" if pairs[1:] else str(error))
    if len(faults) == len(pairs):
        raise EditError("\n".join(faults))
    return text, "\n".join(faults)


def coding_tools(
    root: Path,
    shell: Shell | None = None,
    protected: Sequence[str] = (),
    *,
    scope: Sequence[str] | None = None,
    browser: Browser | None = None,
    stop: threading.Event | None = None,
    rules: FolderRules | None = None,
    seen_by: Shell | None = None,
) -> Toolbox:
    """Read-only without a shell. `scope` limits the file tools, and `browser` adds `web_fetch`.

    In a private copy, the tools find files where the commands of the shell `seen_by` do.
    """
    root = root.resolve()
    rules = rules or FolderRules(root)
    tools = tools_of(Reader(root, stop, shell, rules))
    if browser:
        tools += tools_of(Web(browser))
    if shell:
        tools += tools_of(Writer(root, shell, rules, protected, scope))
    if shell and shell.keeps_background:
        tools = [replace(t, description=t.description.replace(*_LASTING)) for t in tools]
    if seen_by and seen_by.original != root:
        originals = {t.name: t for t in tools_of(Reader(seen_by.original, stop, None, rules))}
        tools = [_in_copy(tool, originals.get(tool.name), root, seen_by) for tool in tools]
    return Toolbox("coding", *tools)


def _in_copy(tool: Tool, original: Tool | None, root: Path, shell: Shell) -> Tool:
    """The tool, taking the checkout's paths for the copy's, and reading what is only borrowed."""

    def run(arguments: dict[str, Any]) -> Any:
        key = "pattern" if tool.name == "glob" else "path"
        if not isinstance(given := arguments.get(key), str):
            return tool.run(arguments)
        path = Path(os.path.normpath(shell.original / given))
        if not path.is_relative_to(shell.original) or path.is_relative_to(root):
            return tool.run(arguments)
        name = path.relative_to(shell.original)
        arguments = arguments | {key: str(name)}
        if original and any(map(path.is_relative_to, shell.borrowed)):
            unwritten = path in shell.borrowed or not os.path.lexists(root / name)
            if unwritten or os.path.isdir(path):  # noqa: PTH112 (it may be too long for `Path`)
                return original.run(arguments)
        return tool.run(arguments)

    return replace(tool, run=run)


@dataclass(frozen=True)
class Web:
    browser: Browser

    @built_in(Tier.SAFE, when=lambda web: web.browser.settings.network is not False)
    def web_fetch(self, url: str) -> str:
        """Get a web page's text."""
        return self.browser.fetch(url)


@dataclass(frozen=True)
class Writer:
    """The tools that change the workspace, or a file in the shell's scratch folder."""

    root: Path
    shell: Shell
    rules: FolderRules
    protected: Sequence[str]
    scope: Sequence[str] | None
    objections: set[str] = field(default_factory=set)

    @built_in(Tier.MODERATE)
    def write(self, path: str, content: str) -> ToolResult:
        """Create or overwrite a file."""
        if self.shell.scratch.holds(path):
            self.shell.scratch.write(path, content.encode(errors="replace"))
            return ToolResult(f"Wrote {path}.")
        file = self._admitted(writable(self.root, path, self.protected))
        self._save(file, read_text(file) if file.exists() else None, content, whole=True)
        return ToolResult(f"Wrote {path}.", self.rules.unseen(path))

    @built_in(Tier.MODERATE)
    def edit(self, path: str, old: str, new: str, more: Sequence[Pair] = ()) -> ToolResult:
        """Replace `old`, which must occur once, by `new`; then each [old, new] of `more`."""
        pairs = [[old, new], *more]
        if self.shell.scratch.holds(path):
            after, faults = _replaced(self.shell.scratch.read(path), pairs)
            self.write(path, after)
        else:
            file = self._admitted(writable(self.root, path, self.protected))
            after, faults = _replaced(before := read_text(file), pairs)
            try:
                self._save(file, before, after, whole=False)
            except EditError as error:
                raise EditError(f"{faults}\n{error}".lstrip()) from None
        if faults:
            raise EditError(f"{faults}\nThe other replacements are made.")
        return ToolResult(f"Edited {path}.", self.rules.unseen(path))

    @built_in(Tier.MODERATE)
    def delete(self, path: str) -> ToolResult:
        """Delete a file."""
        file = resolve(self.root, str(Path(path).parent)) / Path(path).name
        if not file.is_symlink():  # a link goes itself, wherever it leads
            file = writable(self.root, path, self.protected)
        elif file.name == ".git" or is_protected(self._name(file), self.protected):
            raise DeniedError(f"{path} is protected: the agent may not change it.")
        if not (file.is_symlink() or file.is_file()):
            raise EditError(f"{path} is not a file.")
        self._admitted(file).unlink()
        return ToolResult(f"Deleted {path}.", self.rules.unseen(path))

    @built_in(Tier.DANGEROUS)
    def bash(self, command: str) -> ToolResult:
        """Run a command in the root. No stdin; background jobs end with it. Output cut at 8 kB."""
        result = ""
        try:
            with protecting(self.root, self.protected):
                outcome = self.shell.run(command, cwd=self.root, quiet=True)
                shown = shortened(self.shell.whole_output(outcome), outcome.log)
                result = f"{shown}\n[exit status {outcome.exit_code}]".lstrip("\n")
        except DeniedError as error:
            raise DeniedError(f"{error}\n{result}") from None
        return ToolResult(result, self.rules.unseen_by_command(command))

    def _save(self, file: Path, before: str | None, after: str, whole: bool) -> None:
        path = self._name(file)
        object_once({(path, after): doubts(path, before, after, whole)}, self.objections)
        write_text(file, after)

    def _admitted(self, file: Path) -> Path:
        """The file, if it is in scope."""
        if not covers(self.scope, self._name(file)):
            allowed = ", ".join(self.scope or ()) or "no file"
            raise DeniedError(f"This step may change {allowed}, and not {self._name(file)}.")
        return file

    def _name(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()


@dataclass(frozen=True)
class Delegation:
    ask: Callable[[str], str]
    interactive: bool
    solve: Callable[[str], dict[str, object]]

    @built_in(Tier.SAFE, alone=True, when=lambda delegation: delegation.interactive)
    def ask_user(self, question: str) -> str:
        """Ask the user. The answer may be empty."""
        return self.ask(question)

    @built_in(Tier.ESCALATION)
    def run_plan(self, goal: str) -> dict[str, object]:
        """Hand a large goal to the planner, which splits it into checked steps."""
        return self.solve(goal)
