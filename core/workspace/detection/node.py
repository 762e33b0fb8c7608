"""Node.js projects and workspaces: their scripts, and else their configured linters."""

import re
from collections.abc import Iterator

from prefect_gitea.workspace.dependencies import node_setup, package_manager
from prefect_gitea.workspace.detection.folder import Folder, Part, table, texts, with_members
from prefect_gitea.workspace.recipe import CheckSpec

MANIFEST = "package.json"
_TESTS = ("test", "test:ci", "test:unit")
_LINT = ("lint:check", "lint")
_TYPES = ("typecheck", "type-check", "check-types", "check:types", "test:types", "tsc")
_FORMAT = ("format:check", "check-format", "check:format", "fmt:check", "prettier:check")
_KINDS = (_TESTS, _LINT, _TYPES, _FORMAT)

_LINTERS = (
    # The package, the command, its config file, and the scripts that stand in for it.
    ("eslint", "eslint .", r"eslint\.config\.\w+|\.eslintrc(\.\w+)?", _LINT),
    ("@biomejs/biome", "biome ci .", r"biome\.jsonc?", _LINT),
    ("typescript", "tsc --noEmit", r"tsconfig\.json", _TYPES),
    ("prettier", "prettier --check .", r"\.prettierignore", _FORMAT),
)
_EXECUTE = {"npm": "npx --no-install", "pnpm": "pnpm exec", "yarn": "yarn", "bun": "bun run"}
_NO_CHECK = re.compile(r"no test specified|--watch(?:All)?(?![\w=])|\bvitest watch\b")
_ELSEWHERE = {
    "it needs a browser": re.compile(r"\b(?:playwright test|cypress (?:run|open))\b"),
    "it needs a container": re.compile(r"\b(?:docker|podman)[ -](?:compose|run|exec)\b"),
}
_FOR_MEMBERS = re.compile(
    r"\b(?:p?npm|yarn|bun)\b[^&|;]* (?:-r|--recursive|-ws?|--workspaces?|-F|--filter|workspaces?)\b"
)
_BUILDS_MEMBERS = re.compile(r"\b(?:turbo|nx|lerna)\b")
"""These build what a member needs before they run its script."""


def node_parts(root: Folder) -> Iterator[Part]:
    for folder, members in with_members(root.projects(MANIFEST), _members):
        manager, _ = package_manager(folder.paths, folder.read)
        left, by_root = set[tuple[str, ...]](), set[tuple[str, ...]]()
        for kind in _KINDS if members else ():
            _, text = _script(folder, kind)
            if _BUILDS_MEMBERS.search(text):
                by_root.add(kind)
            elif _FOR_MEMBERS.search(text) and any(_script(each, kind)[0] for each in members):
                left.add(kind)
        yield _part(folder, manager, left, node_setup(folder.paths, folder.read))
        for member in members:
            yield _part(member, manager, by_root, [], folder.path)


def _members(folder: Folder) -> list[Folder]:
    listed = folder.json(MANIFEST).get("workspaces")
    listed = listed.get("packages") if isinstance(listed, dict) else listed
    return folder.members(
        MANIFEST, texts(folder.yaml("pnpm-workspace.yaml").get("packages") or listed)
    )


def _part(
    folder: Folder,
    manager: str,
    left: set[tuple[str, ...]],
    setup: list[str],
    workspace: str | None = None,
) -> Part:
    """`left` are the kinds of script that another part of the workspace runs."""
    package = folder.json(MANIFEST)
    lists = (table(value) for key, value in package.items() if key.lower().endswith("dependencies"))
    needs = frozenset(name for listed in lists for name in listed)
    scripts = {kind: _script(folder, kind) for kind in _KINDS}
    checks = {
        kind: _check(folder, manager, *script)
        for kind, script in scripts.items()
        if script[0] and kind not in left
    }
    said = " ".join(text for _, text in scripts.values())
    linters = [
        folder.check(command.split()[0], f"{_EXECUTE[manager]} {command}")
        for name, command, config, kind in _LINTERS
        if name in needs and not (scripts[kind][0] or kind in left or command.split()[0] in said)
        if any(re.fullmatch(config, path) for path in folder.paths)
        if name != "typescript" or _is_plain_typescript(folder)
    ]
    tests = [checks.pop(_TESTS)] if _TESTS in checks else []
    name = "".join(texts(package.get("name")))
    return Part(
        folder, "node", setup, tests, [*checks.values(), *linters], {}, workspace, name, needs
    )


def _is_plain_typescript(folder: Folder) -> bool:
    """Tell whether `tsc` alone checks it: not a file that only lists others, nor a framework's."""
    special = (".vue", ".svelte", ".astro", f"/{MANIFEST}")
    return '"references"' not in folder.read("tsconfig.json") and not any(
        path.endswith(special) for path in folder.paths
    )


def _script(folder: Folder, names: tuple[str, ...]) -> tuple[str, str]:
    """Choose one of these scripts. Returns its name, and its text with those that it runs."""
    listed = table(folder.json(MANIFEST), "scripts")
    scripts = {
        name: text for name, text in listed.items() if isinstance(text, str) and text.strip()
    }
    found = [(name, _with_called(name, scripts)) for name in names if name in scripts]
    found = [(name, text) for name, text in found if not _NO_CHECK.search(text)]
    return min(found, key=lambda each: bool(_obstacle(each[1])), default=("", ""))


def _with_called(name: str, scripts: dict[str, str]) -> str:
    seen = [name]
    for each in seen:
        called = re.findall(r"\b(?:run|pnpm|yarn) +(?=([\w:.-]+))", scripts[each])
        seen += [other for other in dict.fromkeys(called) if other in scripts and other not in seen]
    return "; ".join(scripts[each] for each in seen)


def _obstacle(text: str) -> str | None:
    return next((reason for reason, sign in _ELSEWHERE.items() if sign.search(text)), None)


def _check(folder: Folder, manager: str, script: str, text: str) -> CheckSpec:
    # `bun test` is Bun's own runner, and not the script.
    short = script == "test" and manager != "bun"
    command = f"{manager} test" if short else f"{manager} run {script}"
    return folder.check(command, command, left_to_ci=_obstacle(text))
