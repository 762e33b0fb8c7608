"""The rules that hold in a repository: its own `.gitea/agent.toml`, and the operator's."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from prefect_gitea.errors import UsageError, explain
from prefect_gitea.option_types import Rules
from prefect_gitea.settings import Settings, parse_toml
from prefect_gitea.workspace.git import Git, list_files
from prefect_gitea.workspace.paths import resolve, seen_from
from prefect_gitea.workspace.recipe import Recipe

PATH = ".gitea/agent.toml"
RECIPE_KEYS = ("tools", "services", "setup", "verify")
WORKFLOWS = (".gitea/workflows", ".github/workflows", ".forgejo/workflows")


class RepositoryConfig(BaseModel):
    model_config = ConfigDict(frozen=True)

    given: Rules = Rules()
    """What people wrote: the file's keys, and the operator's where it has none."""
    recipe: Recipe = Recipe()
    """See `choice.configure`."""
    from_workflows: bool = False
    """The workflows have checks that can run here."""
    setup_deferred: bool = False
    """The user has installed the dependencies, so `setup` runs only if a lock file changes."""
    protected: tuple[str, ...] = (*WORKFLOWS, PATH)
    """Globs for `is_protected`, relative to the workspace."""

    @property
    def setup(self) -> str | None:
        return self.recipe.setup

    @property
    def setup_detected(self) -> bool:
        """Nobody gave `setup`: it was read from the workflows or the manifests."""
        return bool(self.setup) and not self.recipe.setup_given

    @property
    def verify(self) -> str | None:
        """The checks that the repository or the operator gives, as one command."""
        commands = list(filter(str.strip, self.given.verify or ()))
        return " && ".join(f"({each})" if commands[1:] else each for each in commands) or None

    @classmethod
    def load(
        cls,
        root: Path,
        base: str | None = None,
        settings: Settings | None = None,
        repo: str | None = None,
        notify: Callable[[str], None] = lambda _: None,
        proposed: Rules | None = None,
    ) -> Self:
        """Read the file from `base`. Without one: from HEAD, or else from the folder.

        The operator's rules for `repo` give the commands that the file does not, and add to what
        it protects. In a folder below a repository's root, the root's protection holds too.
        With `proposed` in the file's place, the file is all that may change.
        """
        top = Git(root).top_level() or root
        folder = root.resolve().relative_to(top.resolve())
        tables = settings.repository if settings and repo else ()
        name = (repo or "").lower()
        operator = [t for t in tables if any(fnmatchcase(name, g.lower()) for g in t.match)]
        at_top = [proposed or read_rules(top, base), *operator]
        if proposed:
            return cls(given=_merged(at_top), protected=("*", f"!{PATH}"))
        deciding, protected = at_top, _protected(at_top)
        if folder.parts:
            deciding = [read_rules(root, base)]
            inherited = [each for glob in protected for each in seen_from(str(folder), glob)]
            protected = [*_protected(deciding), *inherited]
            if (check := "`, `".join(_merged(at_top).verify or ())) and not deciding[0].verify:
                notify(
                    f"The repository's check, `{check}`, belongs to {top} and is not run from "
                    f"{folder}. Work there, or give --verify."
                )
        lifted = settings.unprotect if settings else ()
        kept = [glob for glob in protected if glob not in lifted]
        own = [] if PATH in lifted else [PATH]
        return cls(
            given=_merged(deciding),
            protected=(*kept, *(f"!{glob}" for glob in lifted), *own),
        )


def read_rules(folder: Path, base: str | None) -> Rules:
    data = Git(folder).output("cat-file", "blob", f"{base or 'HEAD'}:./{PATH}", check=False)
    # An ignored file is outside every patch, so a command could have planted it unseen.
    if not data and not base and (folder / PATH).is_file() and PATH in list_files(folder):
        data = resolve(folder, PATH).read_bytes()
    return parse_rules(data)


def parse_rules(data: bytes) -> Rules:
    try:
        return Rules.model_validate(parse_toml(data, PATH))
    except ValidationError as error:
        raise UsageError(f"{PATH} is wrong: {explain(error)}") from None


def _merged(rules: list[Rules]) -> Rules:
    """Take each key from the first that has it."""
    found = ((key, getattr(each, key)) for each in reversed(rules) for key in RECIPE_KEYS)
    return Rules(**{key: value for key, value in found if value is not None})


def _protected(rules: list[Rules]) -> list[str]:
    """List the file's globs, and then the operator's, so that the file cannot lift those."""
    own, *others = (each.protected for each in rules)
    return [*(WORKFLOWS if own is None else own), *(g for globs in others for g in globs or ())]
