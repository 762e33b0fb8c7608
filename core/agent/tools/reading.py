"""The tools that look at a workspace. Their docstrings are what the model reads."""

import os
import re
import threading
from bisect import bisect
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Annotated

from pydantic import Field
from wcmatch import glob

from prefect_gitea.agent.tools.toolbox import ToolResult, built_in
from prefect_gitea.errors import ArgumentError, DeniedError, GitError
from prefect_gitea.llm.budget import LARGEST_CONVENTIONS
from prefect_gitea.safety.policy import Tier
from prefect_gitea.workspace.codemap.conventions import rules_above
from prefect_gitea.workspace.git import Git, list_files
from prefect_gitea.workspace.paths import resolve
from prefect_gitea.workspace.sandbox.shell import SHOWN_BYTES, Shell
from prefect_gitea.workspace.text import lines_of, read_text

_MOST_WORDS = 200

MOST_LINES = 100
LONGEST_LINE = 200
LONGEST_READ = 24_000
Count = Annotated[int, Field(ge=1)]


class FolderRules:
    """Shows each folder's AGENTS.md once.

    The root's AGENTS.md is in the first prompt, and is never shown here.
    """

    def __init__(
        self,
        root: Path,
        tokens: int = LARGEST_CONVENTIONS,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._tokens = tokens
        self._say = say
        self._root = root
        self._shown: set[str] = set()
        self._lock = threading.Lock()

    def unseen(self, *paths: str) -> str:
        """Return the rules for these paths that were not yet shown."""
        inside = []
        for path in paths:
            with suppress(DeniedError):
                inside.append(resolve(self._root, path).relative_to(self._root).as_posix())
        found = [rules for rules in rules_above(self._root, inside) if rules.folder]
        with self._lock:
            new = [rules for rules in found if rules.path not in self._shown]
            self._shown.update(rules.path for rules in new)
        shown = (rules.within(self._tokens, self._say) for rules in new)
        return "".join(
            f"\n\n[Conventions for the files below {each.folder}/, from {each.path}]\n{each.text}"
            for each in shown
        )

    def unseen_by_command(self, command: str) -> str:
        """Go by the paths that a command names, since what it touches cannot be known."""
        words = re.findall(
            r"(?<=\bcd )[\w.-]+(?![\w./-])|(?<![\w.@+-])[\w.@+-]*/[\w./@+-]*", command
        )
        return self.unseen(*list(dict.fromkeys(word[:300] for word in words))[:_MOST_WORDS])


class Reader:
    """The tools that read.

    With a shell, `read` also reaches its scratch folder, where long outputs are kept.
    """

    def __init__(
        self,
        root: Path,
        stop: threading.Event | None,
        shell: Shell | None,
        rules: FolderRules,
    ) -> None:
        self._root = root
        self._shell = shell
        self._rules = rules
        self._git = Git(root, stop=stop)

    @cached_property
    def in_repository(self) -> bool:
        return bool(self._git.top_level())

    @built_in(Tier.SAFE)
    def read(self, path: str, offset: Count = 1, limit: Count = 200) -> ToolResult:
        """Read `limit` lines of a file from line `offset`, up to 24 kB."""
        if self._shell and self._shell.scratch.holds(path):
            return ToolResult(_window(path, self._shell.scratch.read(path), offset, limit))
        text = read_text(resolve(self._root, path))
        return ToolResult(_window(path, text, offset, limit), self._rules.unseen(path))

    @built_in(Tier.SAFE)
    def glob(self, pattern: str) -> str:
        """List files by a pattern like src/**/*.{ts,tsx}."""
        pattern = pattern.removeprefix(f"{self._root}/").removeprefix("./")
        matcher = glob.compile(pattern, flags=glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB)
        paths = list_files(self._root)
        return _listing([path for path in paths if path == pattern or matcher.match(path)])

    @built_in(Tier.SAFE)
    def grep(self, pattern: str, path: str = ".", context: int = 0) -> str:
        """Search files for a regex, with `context` lines around each match."""
        if self._shell and self._shell.scratch.holds(path):
            raise ArgumentError(f"{path} is outside the workspace: search it with a command.")
        where = self._relative(path)
        if not (self._root / where).exists():
            raise ArgumentError(f"No file or folder {path}.")
        around = (f"-C{min(context, MOST_LINES // 2)}", "--heading") if context > 0 else ()
        search = ("--no-index", "--exclude-standard", "--no-color", "-nI", *around, "-e", pattern)
        try:
            return self._grep("-P", *search, "--", where)
        except GitError as error:
            if "USE_LIBPCRE" not in str(error):
                raise
            return self._grep("-E", *search, "--", where)

    @built_in(Tier.SAFE)
    def ls(self, path: str = ".") -> str:
        """List a folder."""
        if not (folder := resolve(self._root, path)).is_dir():
            raise ArgumentError(f"{path} is not a folder.")
        with os.scandir(folder) as entries:
            names = [e.name + "/" * e.is_dir() for e in entries if e.name != ".git"]
        return _listing(sorted(names))

    @built_in(Tier.SAFE, when=lambda reader: reader.in_repository)
    def diff(self, ref: str = "HEAD") -> str:
        """Git diff against a revision, or of A..B."""
        # Git would take anything else for an option, or for a file anywhere on the machine.
        git, ends = self._repository(), re.split(r"\.{2,3}", ref, maxsplit=1)
        if not all(git.commit_id(end) for end in ends):
            raise ArgumentError(f"{ref} is not a revision.")
        plain = ("--no-ext-diff", "--no-textconv", "--no-color", "--relative")
        patch = git.run("diff", *plain, ref, "--")
        new = [] if ends[1:] else git.paths("ls-files", "--others", "--exclude-standard")
        parts = [patch, f"Untracked files:\n{_listing(new)}" if new else ""]
        return "\n".join(filter(None, parts)) or "No differences."

    @built_in(Tier.SAFE, when=lambda reader: reader.in_repository)
    def log(self, path: str = ".") -> str:
        """List a path's last commits."""
        form = ("-20", "--no-color", "--no-show-signature", "--format=%h %as %an: %s")
        return self._repository().run("log", *form, "--", self._relative(path)) or "No commits."

    def _grep(self, *args: str) -> str:
        try:
            return _listing(self._git.run("grep", *args).split("\n"))
        except GitError as error:
            if not error.silent:
                raise
            return _listing([])

    def _relative(self, path: str) -> str:
        return resolve(self._root, path).relative_to(self._root).as_posix()

    def _repository(self) -> Git:
        if not self.in_repository:
            raise GitError("The workspace is not a git repository.")
        return self._git


def _window(path: str, text: str, offset: int, limit: int) -> str:
    """Some lines of a text. Unless they are all of it, a last line says which they are."""
    lines = lines_of(text)
    if offset > max(len(lines), 1):
        raise ArgumentError(f"{path} has only {len(lines)} lines.")
    end, size = offset - 1, 0
    while end < min(len(lines), offset - 1 + limit) and size < LONGEST_READ:
        size, end = size + len(lines[end]), end + 1
    if end - offset + 1 == len(lines):
        return text
    shown = "".join(lines[offset - 1 : end]).removesuffix("\n")
    more = f" Go on with offset={end + 1}." if end < len(lines) else ""
    return f"{shown}\n[Lines {offset}-{end} of {len(lines)}.{more}]"


def _listing(lines: list[str]) -> str:
    cut = [line[:LONGEST_LINE] + "…" * (len(line) > LONGEST_LINE) for line in lines[:MOST_LINES]]
    shown = cut[: bisect(list(accumulate(map(len, cut))), SHOWN_BYTES)]
    if len(lines) > len(shown):
        shown.append(f"[{len(lines) - len(shown):,} more lines. Narrow the search.]")
    return "\n".join(shown) or "Nothing found."
