"""The `[review]` table of `.gitea/agent.toml`."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from prefect_gitea.errors import UsageError, explain
from prefect_gitea.option_types import Choice, Globs
from prefect_gitea.reviews.findings import Severity
from prefect_gitea.settings import Settings, parse_toml
from prefect_gitea.workspace.config import PATH
from prefect_gitea.workspace.paths import is_protected


class Instruction(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    paths: Globs = Field(min_length=1)
    text: str


class ReviewConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    skip: Globs = ()
    lowest_severity: Choice[Severity] = "risk"
    instructions: tuple[Instruction, ...] = ()

    @classmethod
    def read(cls, file: bytes, settings: Settings, repo: str) -> Self:
        """Read the table in the base branch's file, or else in the operator's rules for `repo`."""
        tables = [parse_toml(file, PATH).get("review")] + [
            rules.review
            for rules in settings.repository
            if any(fnmatchcase(repo.lower(), glob.lower()) for glob in rules.match)
        ]
        table: object = next((each for each in tables if each is not None), {})
        source = "[review] in " + (PATH if tables[0] is not None else "the operator's rules")
        if isinstance(table, dict):
            table = {key.lower().replace("-", "_"): value for key, value in table.items()}
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise UsageError(f"{source} is wrong: {explain(error)}") from None

    def skips(self, path: str) -> bool:
        return is_protected(path, self.skip)

    def instructions_for(self, paths: Collection[str]) -> list[str]:
        return [
            f"For {', '.join(each.paths)}: {each.text.strip()}"
            for each in self.instructions
            if any(is_protected(path, each.paths) for path in paths)
        ]
