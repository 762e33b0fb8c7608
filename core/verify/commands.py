"""What a check's description tells without running it: how to type it, its speed and its reach."""

import re
import shlex
from collections.abc import Iterable, Mapping

from wcmatch import glob

from prefect_gitea.workspace.recipe import CheckSpec
from prefect_gitea.workspace.workflows.commands import Kind, kind_of
from prefect_gitea.workspace.workflows.script import whole

_STATIC = re.compile(
    r"lint|fmt|format|type-?check|check[-:]?types|pre-commit|makemigrations"
    r"|\b(?:ruff|flake8|black|isort|mypy|pyright|ty|tsc|prettier|biome|vet|clippy|prek|rubocop)\b"
)
_TESTS = re.compile(r"(?<![\w/.])test(?![\w/.])|\b(?:pytest|unittest|jest|vitest|mocha|rspec)\b")
_STARS_IN_A_NAME = re.compile(r"(?<=[^/*])\*\*|\*\*(?=[^/*])")
_GLOBS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.EXTGLOB


def typed(spec: CheckSpec, env: Mapping[str, str] | None = None) -> str:
    """Write the check as one command for a shell in the root, which already has `env`."""
    own = [shlex.quote(f"{k}={v}") for k, v in spec.env.items() if (env or {}).get(k) != v]
    steps = [f"export {' '.join(own)}"] if own else []
    if spec.folder != ".":
        steps.append(f"cd {shlex.quote('./' * spec.folder.startswith('-') + spec.folder)}")
    if not steps:
        return spec.command
    several = re.search(r"[\n;|&#]", spec.command.replace("&&", ""))
    return " && ".join([*steps, f"(\n{spec.command}\n)" if several else spec.command])


def is_quick(spec: CheckSpec) -> bool:
    """Tell whether the check only reads the source, as linters and type checkers do."""
    return bool(_STATIC.search(spec.command)) and not _TESTS.search(spec.command)


def runs_tests(spec: CheckSpec) -> bool:
    """Tell whether the command is meant to run tests. A person's is, unless it is a linter."""
    is_runner = any(kind_of(call) is Kind.TEST for call in whole(spec.command).calls)
    return not is_quick(spec) and (spec.required or is_runner)


def is_affected(spec: CheckSpec, changed: Iterable[str]) -> bool:
    """Tell whether a change to these files starts the check. The last glob that matches decides."""
    if not spec.paths:
        return True
    changed = set(changed)
    taken = set(changed) if spec.paths[0].startswith("!") else set()
    for pattern in spec.paths:
        # In a workflow, `**` crosses folders wherever it stands, as in `**.py`.
        wide = _STARS_IN_A_NAME.sub("{*,*/**/*}", pattern.removeprefix("!").removeprefix("./"))
        found = glob.globfilter(changed, wide, flags=_GLOBS)
        taken = taken.difference(found) if pattern.startswith("!") else taken.union(found)
    return bool(taken)
