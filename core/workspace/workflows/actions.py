"""The actions that are known, and what stands in for each."""

import json
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from prefect_gitea.workspace.tree import Tree
from prefect_gitea.workspace.workflows.document import Table, WorkflowError, load
from prefect_gitea.workspace.workflows.events import WORKSPACE
from prefect_gitea.workspace.workflows.expressions import Changed, Unknown
from prefect_gitea.workspace.workflows.services import LeftToCiError

HOOKS = ".pre-commit-config.yaml"
_LOCAL_HOOKS = "~/.local-hooks.yaml"
_ALL_FILES = "git ls-files -zco --exclude-standard | xargs -0"
"""With `--all-files`, pre-commit would miss the files that are new."""


@dataclass(frozen=True)
class Use:
    """A step's use of an action."""

    ref: str
    inputs: Mapping[str, str | Unknown]
    tree: Tree

    def __getitem__(self, name: str) -> str:
        if isinstance(value := self.inputs.get(name, ""), Unknown):
            raise LeftToCiError(f"it needs `{value.what}`")
        return value.strip()


@dataclass(frozen=True)
class StandIn:
    versions: Mapping[str, str] = field(default_factory=dict)
    """Of toolchains and package managers, as the workflow writes them. One may be empty."""
    script: str = ""
    outputs: Mapping[str, Any] = field(default_factory=dict)


def _toolchain(name: str, key: str) -> Callable[[Use], StandIn]:
    def stand_in(use: Use) -> StandIn:
        written = use[key]
        if not written and (file := use[f"{key}-file"].removeprefix("./")):
            text = use.tree.read(file)
            # Detection reads a manifest, or a file of several tools.
            written = text if re.fullmatch(r"\s*v?[\d.]+\s*", text) else ""
        return StandIn({name: written.strip().rpartition("\n")[2]})

    return stand_in


def _checkout(use: Use) -> StandIn:
    if use["path"].strip("./") not in ("", WORKSPACE):
        raise LeftToCiError("it checks out into another folder")
    return StandIn()


def _uv(use: Use) -> StandIn:
    python = {"python": use["python-version"]} if use["python-version"] else {}
    return StandIn({"uv": use["version"], **python})


def _pnpm(use: Use) -> StandIn:
    installs = use["run_install"] not in ("", "false")
    return StandIn({"pnpm": use["version"]}, "pnpm install" * installs)


def _ruby(use: Use) -> StandIn:
    return StandIn(
        {"ruby": use["ruby-version"]}, "bundle install" * (use["bundler-cache"] == "true")
    )


def _rust(use: Use) -> StandIn:
    return StandIn({"rust": use["toolchain"]})


def _ruff(use: Use) -> StandIn:
    locked = re.search(r'name = "ruff"\nversion = "([\d.]+)"', use.tree.read("uv.lock"))
    version = use["version"].removeprefix("v").replace("latest", "") or (locked and locked[1])
    wanted = f"ruff{'==' * version[0].isdigit()}{version}" if version else "ruff"
    arguments = f"{use['args'] or 'check'} {use['src'] or '.'}".replace("\n", " ")
    return StandIn(script=f"pip install {shlex.quote(wanted)}\nruff {arguments}")


def _pre_commit(use: Use) -> StandIn:
    return StandIn(script=f"pip install pre-commit\npre-commit run {use['extra_args']}")


def _paths_filter(use: Use) -> StandIn:
    written = use["filters"]
    try:
        filters = load(use.tree.read(written) or written, "filters")
    except WorkflowError as error:
        raise LeftToCiError(f"it has filters that cannot be read ({error})") from None
    outputs = {}
    for name, listed in filters.items():
        outputs[name] = changed = Changed("true")
        globs = listed if isinstance(listed, list) else [listed]
        if all(isinstance(glob, str) and not re.search(r"[!{(]", glob) for glob in globs):
            changed.paths = tuple(map(str, globs))
    return StandIn(outputs=outputs)


def _nothing(_: Use) -> StandIn:
    return StandIn()


ACTIONS: dict[str, Callable[[Use], StandIn]] = {
    "actions/checkout": _checkout,
    "actions/setup-python": _toolchain("python", "python-version"),
    "actions/setup-node": _toolchain("nodejs", "node-version"),
    "actions/setup-go": _toolchain("go", "go-version"),
    "actions/setup-java": _toolchain("openjdk", "java-version"),
    "ruby/setup-ruby": _ruby,
    "astral-sh/setup-uv": _uv,
    "snok/install-poetry": lambda use: StandIn({"poetry": use["version"]}),
    "abatilo/actions-poetry": lambda use: StandIn({"poetry": use["poetry-version"]}),
    "pnpm/action-setup": _pnpm,
    "oven-sh/setup-bun": lambda use: StandIn({"bun": use["bun-version"]}),
    "dtolnay/rust-toolchain": lambda use: StandIn(
        {"rust": use["toolchain"] or (use.ref if re.fullmatch(r"1\.[\d.]+", use.ref) else "")}
    ),
    "actions-rust-lang/setup-rust-toolchain": _rust,
    "actions-rs/toolchain": _rust,
    "astral-sh/ruff-action": _ruff,
    "chartboost/ruff-action": _ruff,
    "pre-commit/action": _pre_commit,
    "j178/prek-action": lambda use: StandIn(
        script=f"pip install prek\nprek run {use['extra-args']}"
    ),
    "dorny/paths-filter": _paths_filter,
    **dict.fromkeys(
        (
            "actions/cache",
            "actions/cache/restore",
            "actions/cache/save",
            "actions/upload-artifact",
            "swatinem/rust-cache",
            "gradle/actions/setup-gradle",
            "step-security/harden-runner",
            "re-actors/alls-green",
        ),
        _nothing,
    ),
}
REPORTS = re.compile(r"codecov|coveralls|coverage|sonar|report|comment|upload-sarif")
"""Other actions with such a name send results somewhere, so no later step needs them."""
PUBLISHES = re.compile(r"publish|deploy|release(?!r)|gh-pages|ssh-action|scp-action")


def action_name(uses: str) -> tuple[str, str]:
    """Return `owner/name` and the ref. Gitea also takes an action by its whole address."""
    name, _, ref = uses.strip().partition("@")
    return re.sub(r"^https?://[^/]+/", "", name).lower(), ref


def hook_commands(program: str, only: list[str], tree: Tree) -> tuple[list[str], dict[str, str]]:
    """Turn a run of pre-commit into installs, and checks by name.

    Each local hook is a check, which runs even if the other hooks' repositories are out of reach.
    `only` are the words that may name hooks.
    """
    config = load(tree.read(HOOKS), HOOKS)
    repos = config.tables("repos")
    local = [repo for repo in repos if repo.text("repo") == "local"]
    named = [name for name in _hook_ids(repos) if name in only]
    own = [name for name in _hook_ids(local) if name in named or not named]
    others = [name for name in named or _hook_ids(repos) if name not in own]
    installs, checks = [], {}
    if own:
        installs += [
            f"printf %s {shlex.quote(json.dumps(config | {'repos': local}))} > {_LOCAL_HOOKS}",
            f"({program} install-hooks -c {_LOCAL_HOOKS} || true)",
        ]
        for name in own:
            checks[name] = (
                f"{_ALL_FILES} {program} run {shlex.quote(name)} -c {_LOCAL_HOOKS} --files"
            )
    if others:
        installs.append(f"({program} install-hooks || true)")
        skipped = shlex.quote(",".join(name for name in _hook_ids(repos) if name not in others))
        checks["pre-commit"] = f"{_ALL_FILES} env SKIP={skipped} {program} run --files"
    return installs, checks


def _hook_ids(repos: list[Table]) -> list[str]:
    """List the hooks that run before a commit."""
    hooks = (hook for repo in repos for hook in repo.tables("hooks"))
    usual = {"commit", "pre-commit"}
    return [hook.text("id") for hook in hooks if usual & set(hook.texts("stages") or usual)]
