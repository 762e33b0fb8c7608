"""Finding a repository's projects, and joining them into one recipe."""

import re
import shlex
from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice

from prefect_gitea.workspace.detection import make
from prefect_gitea.workspace.detection.compiled import go_parts, rust_parts
from prefect_gitea.workspace.detection.folder import Folder, Part
from prefect_gitea.workspace.detection.node import node_parts
from prefect_gitea.workspace.detection.python import python_parts
from prefect_gitea.workspace.detection.versions import toolchains
from prefect_gitea.workspace.recipe import CheckSpec, Recipe
from prefect_gitea.workspace.tree import Tree

MOST_PARTS = 100
"""Of one language."""


def detect(
    tree: Tree, notify: Callable[[str], None], has_venv: Callable[[Folder], bool] = lambda _: True
) -> Recipe:
    """Work out the recipe from the manifests. `notify` is told of each that cannot be read."""
    root = Folder(tree, ".", cache(notify))
    parts, beyond = list[Part](), list[CheckSpec]()
    for found in (python_parts(root, has_venv), node_parts(root), go_parts(root), rust_parts(root)):
        parts += islice(found, MOST_PARTS)
        if more := next(found, None):
            reason = f"only {MOST_PARTS} projects in one language are checked"
            beyond.append(more.folder.check("this and later projects", "", left_to_ci=reason))
    checks = [
        check.model_copy(update={"paths": _paths(part, parts), "env": part.env | check.env})
        for part in parts
        for check in (*part.linters, *part.tests)
    ]
    if not any(not check.left_to_ci for part in parts for check in part.tests):
        checks += _by_make(root)
    commands = (_in_folder(part.folder, part.setup) for part in parts if part.setup)
    return Recipe(
        tools=toolchains([root, *(part.folder for part in parts)]),
        env={name: value for part in parts for name, value in part.env.items()},
        setup=" && ".join(commands) or None,
        checks=tuple({(check.folder, check.command): check for check in checks + beyond}.values()),
    )


def _by_make(root: Folder) -> list[CheckSpec]:
    target = make.find_target(root, make.TESTS)
    return [root.check(target.command, target.command)] if target else []


def _in_folder(folder: Folder, commands: Sequence[str]) -> str:
    joined = " && ".join(commands)
    return joined if folder.path == "." else f"(cd {shlex.quote(f'./{folder.path}')} && {joined})"


def _paths(part: Part, parts: Sequence[Part]) -> tuple[str, ...]:
    """Leave out the members of its workspace that it does not depend on.

    Projects that merely share a repository may use each other in ways that no manifest shows.
    """
    members = [each for each in parts if each.workspace and each.workspace == part.workspace]
    members = [each for each in members if each.language == part.language]
    used = [part]
    for each in used:
        used += [other for other in members if other.name in each.needs and other not in used]
    apart = [
        each.folder
        for each in members
        if each not in used and re.fullmatch(r"[\w./@-]+", each.folder.path)
        if not any(each.folder.holds(u.folder) or u.folder.holds(each.folder) for u in used)
    ]
    return ("**", *(f"!{folder.path}/**" for folder in apart)) if apart else ()
