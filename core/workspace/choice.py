"""Choosing a run's recipe.

Each part comes from the first that has it: the user's options, `.gitea/agent.toml`, the operator's
rules, the workflows, and the manifests.
"""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from prefect_gitea.option_types import Rules
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.config import RepositoryConfig
from prefect_gitea.workspace.dependencies import is_manifest
from prefect_gitea.workspace.detection.projects import detect
from prefect_gitea.workspace.detection.versions import TOOLCHAINS
from prefect_gitea.workspace.recipe import CheckSpec, Recipe, Service, package_name
from prefect_gitea.workspace.tree import Tree
from prefect_gitea.workspace.workflows.reading import read_workflows

_INSTALLED = (".venv", "node_modules")


def configure(
    root: Path,
    base: str | None,
    settings: Settings,
    repo: str | None,
    notify: Callable[[str], None],
    verify: str | None = None,
    *,
    branch: str | None = None,
    proposed: Rules | None = None,
    is_gitea: Callable[[], bool] = bool,
    in_checkout: bool = False,
) -> RepositoryConfig:
    """Read the rules and choose the recipe: from `base`, or else from the user's files.

    `verify` is the user's own check, and `branch` the name of the base. `in_checkout` says that
    `root` is the user's folder, where they may have installed the dependencies themselves.
    `proposed` is as for `RepositoryConfig.load`, and `is_gitea` as for `read_workflows`.
    """
    config = RepositoryConfig.load(root, base, settings, repo, notify, proposed)
    given = config.given.model_copy(update={"verify": (verify,)}) if verify else config.given
    tree = Tree(root, base)
    installed = _installed(tree) if in_checkout else set()
    installs = settings.detect_setup and given.setup is None
    detected = detect(
        tree, notify, lambda folder: folder.path in installed if in_checkout else installs
    )
    from_ci = None
    if tree.git.top_level() in (None, root.resolve()):
        branch = branch or ("master" if tree.git.commit_id("master") else "main")
        from_ci = read_workflows(tree, notify, branch, repo, is_gitea)
    found = _with_detected(from_ci, detected) if from_ci else detected
    if in_checkout and (installed or not (given.setup or _has_checks(from_ci))):
        found = _in_users_environment(found, bool(installed))
    if not settings.detect_setup:
        found = found.model_copy(update={"setup": None})
    recipe = with_given(found, given)
    deferred = bool(installed) and not recipe.setup_given
    chosen = {"recipe": recipe, "setup_deferred": deferred, "from_workflows": _has_checks(from_ci)}
    return config.model_copy(update=chosen)


def _installed(tree: Tree) -> set[str]:
    """List the folders in which the user has installed dependencies."""
    folders = {".", *(posixpath.dirname(path) or "." for path in tree.paths if is_manifest(path))}
    return {f for f in folders if any((tree.git.root / f / name).is_dir() for name in _INSTALLED)}


def _in_users_environment(found: Recipe, installed: bool) -> Recipe:
    """Keep to the user's toolchains, and install only over what they have installed."""
    tools = tuple(spec for spec in found.tools if package_name(spec) not in TOOLCHAINS)
    return found.model_copy(update={"tools": tools, "setup": found.setup if installed else None})


def with_given(found: Recipe, given: Rules) -> Recipe:
    """Put what people wrote in place of what was found."""
    services = _services(found.services, given.services)
    commands = dict.fromkeys(command for command in given.verify or () if command.strip())
    checks = [
        CheckSpec(name=command, command=command, env=found.env, services=services, required=True)
        for command in commands
    ] or [
        check.model_copy(update={"services": _services(check.services, given.services)})
        for check in found.checks
    ]
    return found.model_copy(
        update={
            "tools": () if given.tools == () else _first_of_each(given.tools or (), found.tools),
            "services": services,
            "setup": found.setup if given.setup is None else given.setup,
            "setup_given": given.setup is not None,
            "checks": tuple(checks),
        }
    )


def _with_detected(from_ci: Recipe, detected: Recipe) -> Recipe:
    """Fill in what the workflows do not say."""
    if not _has_checks(from_ci):
        return detected.model_copy(update={"checks": (*detected.checks, *from_ci.checks)})
    filled: dict[str, object] = {"tools": _first_of_each(from_ci.tools, detected.tools)}
    if not from_ci.setup:
        filled |= {"setup": detected.setup, "env": detected.env | from_ci.env}
    return from_ci.model_copy(update=filled)


def _has_checks(recipe: Recipe | None) -> bool:
    return bool(recipe and any(not check.left_to_ci for check in recipe.checks))


def _first_of_each(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    """Keep one spec of each package: the first that has a version."""
    specs: dict[str, str] = {}
    for spec in (*first, *second):
        if specs.get(name := package_name(spec), name) == name:
            specs[name] = spec
    return tuple(specs.values())


def _services(found: Sequence[Service], specs: Sequence[str] | None) -> tuple[Service, ...]:
    """List the given services. One that a workflow also has keeps its host, port and login."""
    if specs is None:
        return tuple(found)
    known = {package_name(service.spec): service for service in found}
    return tuple(
        known.get(package_name(spec), Service(spec=spec)).model_copy(update={"spec": spec})
        for spec in _first_of_each(specs, ())
    )
