"""What the model is shown of the repository, fitted to its context."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from prefect_gitea.errors import DeniedError, EditError
from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.workspace.codemap.conventions import conventions
from prefect_gitea.workspace.codemap.excerpt import excerpt
from prefect_gitea.workspace.codemap.mentions import imported_by, is_test, named_files
from prefect_gitea.workspace.codemap.outline import outline
from prefect_gitea.workspace.codemap.ranking import rank_files
from prefect_gitea.workspace.paths import is_protected, resolve
from prefect_gitea.workspace.text import read_text
from prefect_gitea.workspace.workspace import Workspace

SMALLEST_EXCERPT = 80


@dataclass(frozen=True)
class Excerpt:
    path: str
    text: str
    whole: bool


@dataclass
class Excerpts:
    """Files for one prompt, taken in order until `tokens` is used up."""

    code_map: "CodeMap"
    about: str
    tokens: int
    files: list[Excerpt] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def add(self, paths: Iterable[str], most: int) -> None:
        for path in paths:
            if path in self.left_out or any(path == shown.path for shown in self.files):
                continue
            if not (text := self.code_map.text(path)):
                continue
            room = min(most, self.tokens)
            if room < min(SMALLEST_EXCERPT, estimate_tokens(text)):
                self.left_out.append(path)
                continue
            part = excerpt(path, text, self.about, room)
            self.files.append(Excerpt(path, part, part == text))
            self.tokens -= estimate_tokens(part)


class CodeMap:
    def __init__(self, workspace: Workspace, say: Callable[[str], None] = lambda _: None) -> None:
        self._say_once = cache(say)
        self._workspace = workspace
        self._root = workspace.root

    def paths(self) -> list[str]:
        return self._workspace.snapshot.files()

    def text(self, path: str) -> str | None:
        """A file's text, or None if it is missing, not text, or a link out of the workspace."""
        try:
            return read_text(resolve(self._root, path))
        except (DeniedError, EditError):
            return None

    def conventions(self, tokens: int, paths: Iterable[str] = (), *, skills: bool = True) -> str:
        """The root's AGENTS.md and those above `paths`. `skills` are for a model that can read."""
        return conventions(self._root, tokens, paths, say=self._say_once, skills=skills)

    def named(self, text: str) -> list[str]:
        return named_files(text, self.paths())

    def named_tests(self, text: str) -> list[str]:
        return list(filter(is_test, self.named(text)))

    def suspects(self, goal: str, evidence: str) -> list[str]:
        """The files to change, going by what the goal, the failure and its tests name."""
        paths = self.paths()
        named = [*named_files(goal, paths), *named_files(evidence, paths)]
        tested = [p for t in filter(is_test, named) for p in imported_by(self._root, t, paths)]
        return self.editable([*named, *tested])

    def editable(self, paths: Iterable[str]) -> list[str]:
        """Each once, without tests and protected files."""
        protected = self._workspace.config.protected
        found = dict.fromkeys(paths)
        return [path for path in found if not is_test(path) and not is_protected(path, protected)]

    def imports(self, path: str) -> list[str]:
        return imported_by(self._root, path, self.paths())

    def ranked(self, goal: str, evidence: str) -> list[str]:
        return rank_files(self._root, self.paths(), goal, evidence)

    def outline(self, ranked: Sequence[str], tokens: int, about: str) -> str:
        return outline(self._root, ranked, tokens, about)
