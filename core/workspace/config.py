"""What a repository says about itself in `.gitea/agent.toml`."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from prefect_gitea.errors import UsageError, explain
from prefect_gitea.settings import Patterns, parse_toml
from prefect_gitea.workspace.git import Git, list_files
from prefect_gitea.workspace.paths import resolve

PATH = ".gitea/agent.toml"
WORKFLOWS = (".gitea/workflows", ".github/workflows", ".forgejo/workflows")


class RepositoryConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)

    setup: str | None = None
    verify: str | None = None
    protected: Patterns = WORKFLOWS

    @field_validator("protected")
    @classmethod
    def _protect_this_file(cls, globs: tuple[str, ...]) -> tuple[str, ...]:
        return globs if PATH in globs else (*globs, PATH)

    @classmethod
    def load(cls, root: Path, base: str | None = None) -> Self:
        """Read it from `base`. Without one: from HEAD, or else from the folder."""
        data = Git(root).output("cat-file", "blob", f"{base or 'HEAD'}:./{PATH}", check=False)
        # An ignored file is outside every patch, so a command could have planted it unseen.
        if not data and not base and (root / PATH).is_file() and PATH in list_files(root):
            data = resolve(root, PATH).read_bytes()
        try:
            return cls.model_validate(parse_toml(data, PATH))
        except ValidationError as error:
            raise UsageError(f"{PATH} is wrong: {explain(error)}") from None
