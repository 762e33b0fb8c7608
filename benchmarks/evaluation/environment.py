"""A project's Python environment, without Docker: conda-forge's Python and pinned packages."""

import hashlib
import os
import subprocess
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from prefect_gitea.conda import install
from prefect_gitea.errors import UsageError
from prefect_gitea.workspace.sandbox.environment import SYSTEM

RECIPES = Path(__file__).with_name("environments.toml")


@dataclass(frozen=True)
class Recipe:
    python: str
    packages: str
    setuptools: str = "65.7.0"
    prepare: str = ""
    """A shell command, run in the project before that is installed."""

    def build(self, environment: Path, project: Path, version: str, cache: Path) -> None:
        """Make a virtual environment that imports `project` from where it lies."""
        python = install(f"python={self.python}", "pip") / "python"
        wheels = sorted(self._wheels(python, cache).glob("*.whl"))
        output_of([python, "-m", "venv", "--without-pip", environment])
        pip: list[str | Path] = [python, "-m", "pip", "--python", environment / "bin/python"]
        pip += ["--isolated", "install", "--no-index", "--no-deps"]
        output_of([*pip, *wheels])
        if self.prepare:
            script = f'cd "$0" && {self.prepare}'
            output_of(["sh", "-c", script, project], env=activated(environment))
        # The checkout has no tags from which a build could read its version.
        env = {"SETUPTOOLS_SCM_PRETEND_VERSION": f"{version}.0"}
        output_of([*pip, "--no-build-isolation", "--editable", project], env=env)

    def _wheels(self, python: Path, cache: Path) -> Path:
        folder = cache / "wheels" / digest(self)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not (folder / "complete").exists():
                tools = ["pip==23.3.2", "wheel==0.38.4", f"setuptools=={self.setuptools}"]
                packages = [*tools, *self.packages.split()]
                output_of([python, "-m", "pip", "wheel", "--wheel-dir", folder, *packages])
                (folder / "complete").touch()
        return folder


def recipe_for(repo: str, version: str) -> Recipe:
    try:
        return Recipe(**tomllib.loads(RECIPES.read_text(encoding="utf-8"))[repo][version])
    except KeyError:
        raise UsageError(f"{RECIPES} has no environment for {repo} {version}.") from None


def activated(environment: Path) -> dict[str, str]:
    """The variables that put a virtual environment in use."""
    path = os.pathsep.join([str(environment / "bin"), os.environ["PATH"]])
    return {"PATH": path, "VIRTUAL_ENV": str(environment)}


def system_mounts(environment: Path) -> list[str | Path]:
    """Bubblewrap's arguments that show the system and a virtual environment, and nothing else."""
    python = (environment / "bin/python").resolve().parents[1]
    paths: list[str | Path] = [*SYSTEM, python, environment]
    return [word for path in paths for word in ("--ro-bind-try", path, path)]


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def output_of(
    argv: list[str | Path], stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> bytes:
    """Run a step of the set-up, whose failure says nothing about an agent."""
    done = subprocess.run(
        argv, input=stdin, env={**os.environ, **(env or {})}, capture_output=True, check=False
    )
    if done.returncode:
        tail = done.stderr.decode(errors="replace")[-2000:]
        raise UsageError(f"`{' '.join(map(str, argv))}` failed:\n{tail}")
    return done.stdout
