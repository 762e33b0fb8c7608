"""Showing the model a folder's own AGENTS.md once, when its work first reaches that folder."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from prefect_gitea.codemap.conventions import rules_above
from prefect_gitea.errors import DeniedError
from prefect_gitea.llm.budget import LARGEST_CONVENTIONS
from prefect_gitea.workspace.paths import resolve

HEADING = "\n\n[Conventions for the files below "
"""Starts the rules at the end of a result, which are kept when the rest is blanked."""
_MOST_WORDS = 200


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
        """The rules for these paths that were not yet shown, to be put at a result's end."""
        inside = []
        for path in paths:
            with suppress(DeniedError):
                inside.append(resolve(self._root, path).relative_to(self._root).as_posix())
        found = [rules for rules in rules_above(self._root, inside) if rules.folder]
        with self._lock:
            new = [rules for rules in found if rules.path not in self._shown]
            self._shown.update(rules.path for rules in new)
        shown = (rules.within(self._tokens, self._say) for rules in new)
        return "".join(f"{HEADING}{each.folder}/, from {each.path}]\n{each.text}" for each in shown)

    def unseen_by_command(self, command: str) -> str:
        """What a command touches cannot be known, so this goes by the paths that it names."""
        words = re.findall(
            r"(?<=\bcd )[\w.-]+(?![\w./-])|(?<![\w.@+-])[\w.@+-]*/[\w./@+-]*", command
        )
        return self.unseen(*list(dict.fromkeys(word[:300] for word in words))[:_MOST_WORDS])
