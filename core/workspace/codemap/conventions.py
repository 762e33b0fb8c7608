"""What a repository tells an agent: its AGENTS.md files, or their like, and its skills."""

import posixpath
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import yaml

from prefect_gitea.errors import DeniedError
from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.llm.prompts import render
from prefect_gitea.workspace.paths import resolve
from prefect_gitea.workspace.text import decode

RULE_FILES = ("AGENTS.md", "CLAUDE.md", ".github/copilot-instructions.md")
"""In each folder, the first that has any text counts."""
GUIDE_FOLDERS = (".", ".gitea", ".github", "docs")
SKILL_FOLDERS = (".agents/skills", ".claude/skills", ".gitea/skills", ".github/skills")
MOST_SKILLS = 50
_LONGEST_DESCRIPTION = 300
_READ_BYTES = 200_000
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.{0,4000}?)^---", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class FolderConventions:
    """One of the `RULE_FILES`."""

    path: str
    text: str

    @property
    def folder(self) -> str:
        folder = posixpath.dirname(self.path)
        return posixpath.dirname(folder) if self.path.lower().endswith(RULE_FILES[2]) else folder

    def within(self, tokens: int, say: Callable[[str], None]) -> "FolderConventions":
        """The same, whole if it fits. Otherwise it loses its middle, and the user is told."""
        if estimate_tokens(self.text) > tokens:
            say(
                f"{self.path} is longer than the {tokens:,} tokens that a prompt has for it, so "
                "the model does not see its middle. Move parts into skills, or into the AGENTS.md "
                "of the folders that they concern."
            )
        return FolderConventions(self.path, clip_tokens(self.text, tokens))


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    path: str


def conventions(
    root: Path,
    tokens: int,
    paths: Iterable[str] = (),
    *,
    say: Callable[[str], None] = lambda _: None,
    skills: bool = True,
    guide: bool = False,
) -> str:
    """The root's AGENTS.md, those above `paths`, and the list of skills, in about `tokens`.

    With `skills` or `guide`, which are for a model that can read, it also names CONTRIBUTING.md.
    """
    listed = _fitting(skills_in(root), tokens // 2) if skills else []
    tokens -= sum(estimate_tokens(str(skill)) for skill in listed)
    found = rules_above(root, ["", *paths])
    clipped = {}
    for place, rules in enumerate(sorted(found, key=lambda rules: len(rules.text))):
        clipped[rules] = rules.within(max(tokens, 0) // (len(found) - place), say)
        tokens -= estimate_tokens(clipped[rules].text)
    shown = [clipped[rules] for rules in found]
    guides = (_file_in(root, PurePosixPath(each), "CONTRIBUTING.md") for each in GUIDE_FOLDERS)
    named = next(filter(None, guides), None) if skills or guide else None
    return render("workspace/codemap/conventions", all_rules=shown, skills=listed, guide=named)


def rules_above(root: Path, paths: Iterable[str]) -> list[FolderConventions]:
    """The AGENTS.md files that apply to these files or folders, each after those above it."""
    pure = map(PurePosixPath, paths)
    folders = sorted({folder for path in pure for folder in (path, *path.parents)})
    return [rules for folder in folders if (rules := _rules_in(root, folder))]


def holds_rules(path: str) -> bool:
    """Tell whether later runs would take this file for rules or for a skill."""
    folder, name = posixpath.split(lowered := path.lower())
    is_rules = name in map(str.lower, RULE_FILES) and not _is_page(folder, path[-len(name) :])
    is_skill = name == "skill.md" and posixpath.dirname(folder) in SKILL_FOLDERS
    return is_rules or is_skill or lowered == RULE_FILES[2]


def _rules_in(root: Path, folder: PurePosixPath) -> FolderConventions | None:
    for name in map(PurePosixPath, RULE_FILES[: 2 if folder.parts else 3]):
        if (path := _file_in(root, folder / name.parent, name.name)) and (
            text := _text(root, path)
        ):
            return FolderConventions(path, text)
    return None


def _is_page(folder: str, name: str) -> bool:
    """Tell `docs/agents.md`, a page about agents, from rules."""
    return bool(folder) and name in map(str.lower, RULE_FILES)


def skills_in(root: Path) -> list[Skill]:
    """The skills in the usual folders. Of two with one name, the first counts."""
    found: dict[str, Skill] = {}
    for parent in map(PurePosixPath, SKILL_FOLDERS):
        for name in _names_in(root, parent)[:MOST_SKILLS]:
            if (path := _file_in(root, parent / name, "SKILL.md")) and (text := _text(root, path)):
                fields = _front_matter(text)
                description = fields.get("description", "")[:_LONGEST_DESCRIPTION]
                skill = Skill(fields.get("name") or name, description, path)
                found.setdefault(skill.name, skill)
    return list(found.values())[:MOST_SKILLS]


def _fitting(skills: list[Skill], tokens: int) -> list[Skill]:
    """The list of skills, cut to fit. Descriptions go before any skill does."""
    if estimate_tokens(str(skills)) > tokens:
        skills = [Skill(skill.name, "", skill.path) for skill in skills]
    while skills and estimate_tokens(str(skills)) > tokens:
        skills.pop()
    return skills


def _front_matter(text: str) -> dict[str, str]:
    block = found[1] if (found := _FRONT_MATTER.match(text)) else ""
    try:
        fields = yaml.load(block, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):  # as people write it: "description: Use when: …"
        fields = dict(re.findall(r"^(\w+):(.*)", block, re.MULTILINE))
    pairs = fields.items() if isinstance(fields, dict) else ()
    return {key.lower(): " ".join(value.split()) for key, value in pairs if isinstance(value, str)}


def _names_in(root: Path, folder: PurePosixPath) -> list[str]:
    with suppress(DeniedError, OSError):
        return sorted(entry.name for entry in resolve(root, str(folder)).iterdir())
    return []


def _file_in(root: Path, folder: PurePosixPath, name: str) -> str | None:
    """The path of the file `name`. Its letter case counts only where it could be a page of docs."""
    for entry in _names_in(root, folder):
        if entry.lower() == name.lower() and not _is_page("/".join(folder.parts), entry):
            return str(folder / entry)
    return None


def _text(root: Path, path: str) -> str:
    """A file's text. It is empty for what is no file, or leads out of the workspace."""
    with suppress(DeniedError, OSError):
        if (file := resolve(root, path)).is_file():
            with file.open("rb") as opened:
                data = opened.read(_READ_BYTES)
            return re.sub(r"\r\n?", "\n", decode(data)).strip()
    return ""
