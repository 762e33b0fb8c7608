"""Find the command that runs a project's own tests."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from prefect_gitea.workspace.codemap.languages import Sources, language_of
from prefect_gitea.workspace.dependencies import PYTEST_FILE, package_manager


def detect_test_command(root: Path, paths: Sequence[str]) -> str | None:
    """The command that runs the project's tests.

    None where there are no tests. Of several languages, the one with the most files decides.
    """
    sources, present = Sources(root), set(paths)
    commands = {
        ("python",): _pytest(root, paths),
        ("javascript", "typescript"): _npm(sources, present),
        ("go",): _go(present),
        ("rust",): _cargo(sources, present),
    }
    found = {names: command for names, command in commands.items() if command}
    if not found:
        return _make(sources, present)
    used = [language.name for path in paths if (language := language_of(path))]
    return found[max(found, key=lambda names: sum(map(used.count, names)))]


def _pytest(root: Path, paths: Sequence[str]) -> str | None:
    python = ".venv/bin/python" if (root / ".venv/bin/pytest").exists() else "python3"
    # Unlike `pytest`, `python -m pytest` lets tests in a folder import the modules at the root.
    return f"{python} -m pytest -q" if any(map(PYTEST_FILE.search, paths)) else None


def _npm(sources: Sources, present: set[str]) -> str | None:
    try:
        script = json.loads(sources.text("package.json"))["scripts"]["test"]
    except (ValueError, LookupError, TypeError):
        return None
    if not isinstance(script, str) or not script.strip() or "no test specified" in script:
        return None
    runner, _ = package_manager(present, sources.text)
    return "bun run test" if runner == "bun" else f"{runner} test"


def _go(present: set[str]) -> str | None:
    tested = "go.mod" in present and any(path.endswith("_test.go") for path in present)
    return "go test ./..." if tested else None


def _cargo(sources: Sources, present: set[str]) -> str | None:
    test = re.compile(rb"#\[(?:\w+::)?(?:rs)?test\b|//[/!] ```")
    files = (path for path in present if path.endswith(".rs"))
    tested = "Cargo.toml" in present and any(test.search(sources.read(path)) for path in files)
    return "cargo test" if tested else None


def _make(sources: Sources, present: set[str]) -> str | None:
    for name in present & {"GNUmakefile", "makefile", "Makefile"}:
        for target in ("test", "check"):
            if re.search(
                rf"^(?:[\w-]+ +)*{target}(?: +[\w-]+)* *:(?!:?=)", sources.text(name), re.M
            ):
                return f"make {target}"
    return None
