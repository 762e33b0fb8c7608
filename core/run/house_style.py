"""How a repository writes its pull requests and its commits."""

from dataclasses import dataclass
from typing import Self

from prefect_gitea.codemap.code_map import CodeMap
from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.markdown import line
from prefect_gitea.workspace.git import Git

TEMPLATES = [f"{folder}pull_request_template.md" for folder in ("", ".gitea/", ".github/")]
"""Where Gitea looks, in its order."""
TEMPLATE_TOKENS = 600
SUBJECTS = 4


@dataclass(frozen=True)
class HouseStyle:
    template: str
    subjects: list[str]
    """Those of the latest commits, if there are enough to show a style."""

    @classmethod
    def of(cls, code_map: CodeMap, git: Git) -> Self:
        paths = {path.lower(): path for path in code_map.paths()}
        texts = (code_map.text(paths[name]) for name in TEMPLATES if name in paths)
        template = next(filter(None, texts), "")
        if template.startswith("---\n"):
            template = template.partition("\n---\n")[2]
        log = ("log", f"-{SUBJECTS}", "--no-merges", "--no-show-signature", "--format=%s")
        subjects = [line(each, 120) for each in git.run(*log, check=False).splitlines()]
        return cls(clip_tokens(template.strip(), TEMPLATE_TOKENS), subjects if subjects[1:] else [])
