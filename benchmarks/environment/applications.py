"""The applications of `applications.toml`, and the changes that are made to them."""

import tomllib
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

from pydantic import BaseModel


class Edit(BaseModel):
    path: str
    old: str
    new: str


class Seed(Edit):
    """A change that the application's CI would refuse."""

    kind: Literal["format", "type", "test", "migration", "other language"]
    check: str
    """A pattern for the name of the check that should refuse it."""


class Application(BaseModel):
    repository: str
    commit: str
    branch: str
    group: Literal["development", "held out"]
    long_suite: list[str] = []
    """Globs of the test files that are removed, so that a part runs. A `!glob` keeps some."""
    harmless: Edit | None = None
    seeds: list[Seed] = []

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2]

    def is_removed(self, path: str) -> bool:
        matching = [glob for glob in self.long_suite if fnmatch(path, glob.removeprefix("!"))]
        return bool(matching) and not matching[-1].startswith("!")


def load() -> dict[str, Application]:
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["application"]
    return {each.name: each for each in map(Application.model_validate, listed)}
