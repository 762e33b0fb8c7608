"""A recipe, written as `.gitea/agent.toml` would give it."""

import json
from collections.abc import Sequence

from prefect_gitea.verify.commands import typed
from prefect_gitea.workspace.recipe import Recipe

_BLANKS = {"setup": "the command that installs the dependencies", "verify": "the test command"}


def suggested_config(recipe: Recipe) -> str:
    """Write the file's text. A command that is not known is left as a comment."""
    checks = [typed(spec, recipe.env) for spec in recipe.checks if not spec.left_to_ci]
    needed = [*recipe.services, *(each for check in recipe.checks for each in check.services)]
    values: dict[str, str | Sequence[str] | None] = {
        "tools": [spec for spec in recipe.tools if not spec.isalpha()],
        "services": list(dict.fromkeys(service.spec for service in needed)),
        "setup": recipe.setup,
        "verify": checks[0] if len(checks) == 1 else checks,
    }
    return "".join(
        f"{key} = {_written(value)}\n" if value else f'# {key} = "{_BLANKS[key]}"\n'
        for key, value in values.items()
        if value or key in _BLANKS
    )


def _written(value: str | Sequence[str]) -> str:
    """JSON's escapes are TOML's, but for one character that only TOML forbids."""
    text = json.dumps(value, ensure_ascii=False)
    text = json.dumps(value, ensure_ascii=False, indent=2) if len(text) > 80 else text
    return text.replace("\x7f", "\\u007f")
