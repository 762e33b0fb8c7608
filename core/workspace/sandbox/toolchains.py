"""The toolchains that a recipe asks for: the machine's where it fits, and else conda-forge's."""

import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from prefect_gitea import conda
from prefect_gitea.errors import UsageError
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.recipe import package_name
from prefect_gitea.workspace.sandbox.environment import path_outside

_PROBE_SECONDS = 20
# Not conda's whole syntax, in which a spec can also name another channel, or an address.
_BOUND = r"(?:[<>=!]=?|~=)?\d+(?:\.\d+)*(?:\.?\*)?"
_SPEC = re.compile(rf"([a-z0-9][a-z0-9_.+-]{{0,80}})((?=[<>=!~]){_BOUND}(?:[,|]{_BOUND}){{0,20}})?")


@dataclass(frozen=True)
class Language:
    probe: str
    """The command that prints its version."""
    series: int
    """How many numbers of a version name a series, whose releases can replace each other."""
    package: str = ""
    """Its name on conda-forge, if that is not the recipe's."""
    extras: tuple[str, ...] = ()
    fetched: Mapping[str, str] = field(default_factory=dict)
    """The variables that conda-forge's build needs."""
    with_compiler: Mapping[str, str] = field(default_factory=dict)
    """Those that make it use the machine's C compiler, unless the operator has set them."""
    installs: Mapping[str, str] = field(default_factory=dict)
    """The variables that send global installs to the run's HOME, since a prefix is read-only."""


LANGUAGES = {
    "python": Language("python3 --version", 2, extras=("pip",)),
    "nodejs": Language("node --version", 1, installs={"NPM_CONFIG_PREFIX": "{home}/.local"}),
    # The package `go` brings a C compiler of its own. This one uses the machine's.
    "go": Language(
        "go version",
        2,
        package="go-nocgo",
        fetched={"GOROOT": "{prefix}/go"},
        with_compiler={"CGO_ENABLED": "1", "CC": "cc", "CXX": "c++"},
        installs={"GOBIN": "{home}/.local/bin"},
    ),
    "rust": Language("rustc --version", 2, installs={"CARGO_INSTALL_ROOT": "{home}/.local"}),
    "openjdk": Language("javac -version", 1, fetched={"JAVA_HOME": "{prefix}/lib/jvm"}),
    "ruby": Language("ruby --version", 2, installs={"GEM_HOME": "{home}/.local"}),
}
_OTHER = Language("", 2)
_FOR_BUILDS = (
    ("PKG_CONFIG_PATH", "{prefix}/lib/pkgconfig", os.pathsep),
    ("CPATH", "{prefix}/include", os.pathsep),
    ("LIBRARY_PATH", "{prefix}/lib", os.pathsep),
    ("LDFLAGS", "-Wl,-rpath,{prefix}/lib", " "),
)
"""How a package that is built from source finds a library of conda-forge's, then and later."""


@dataclass
class Toolchains:
    """What commands get on top of the machine's programs."""

    first: list[Path] = field(default_factory=list)
    """The prefixes whose programs come before the machine's."""
    last: list[Path] = field(default_factory=list)
    libraries: list[Path] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    """The specs that neither the machine nor conda-forge could meet."""

    def added_to(self, env: Mapping[str, str], own: Sequence[Path]) -> dict[str, str]:
        """Return the variables with these toolchains. What is below `own` stays first on PATH."""
        folders = env["PATH"].split(os.pathsep)
        kept = 0
        while kept < len(folders) and any(map(Path(folders[kept]).is_relative_to, own)):
            kept += 1
        folders[kept:kept] = (f"{prefix}/bin" for prefix in self.first)
        folders += (f"{prefix}/bin" for prefix in self.last)
        added = {**env, **self.variables, "PATH": os.pathsep.join(folders)}
        for prefix in self.libraries:
            for name, value, separator in _FOR_BUILDS:
                parts = (added.get(name), value.format(prefix=prefix))
                added[name] = separator.join(filter(None, parts))
        return added


def provide(
    specs: Sequence[str],
    root: Path,
    home: Path,
    settings: Settings,
    stop: threading.Event,
    notify: Callable[[str], None],
) -> Toolchains:
    """Find or fetch each tool. One that cannot be had is named, and the machine's stands in."""
    found, path = Toolchains(), path_outside(root)
    # Any other package may bring a language along, which must not hide the one that was asked for.
    for spec in sorted(dict.fromkeys(specs), key=lambda s: package_name(s) not in LANGUAGES):
        language = LANGUAGES.get(package_name(spec))
        if language:
            found.variables |= {n: v.format(home=home) for n, v in language.installs.items()}
        try:
            name, wanted = split_spec(spec)
            if _machine_has(name, wanted, path):
                continue
            row = language or _OTHER
            package = row.package or name
            sets = [(package + version, *row.extras) for version in choices(wanted, row.series)]
            prefix = conda.install_first(sets, settings, stop, notify)
        except UsageError as error:
            found.missing.append(spec)
            notify(f"The run goes on without {spec}. {error}")
            continue
        if not fits(version := conda.version_in(prefix, package), wanted):
            notify(f"conda-forge has no {spec}, so the run uses {version}.")
        (found.first if language or wanted else found.last).append(prefix)
        if language:
            found.variables |= {n: v.format(prefix=prefix) for n, v in language.fetched.items()}
            if shutil.which("cc", path=path):
                found.variables |= {n: os.getenv(n, v) for n, v in language.with_compiler.items()}
        else:
            found.libraries.append(prefix)
    return found


def split_spec(spec: str) -> tuple[str, str]:
    """Return a spec's name, and its constraint, such as `>=3.12`. Raises `UsageError`."""
    if not (match := _SPEC.fullmatch(re.sub(r"^(\S+) +(?=\d)", r"\1=", spec).replace(" ", ""))):
        raise UsageError(f"{spec[:100]!r} is not a name with a version, such as python=3.13.")
    return match[1], match[2] or ""


def _machine_has(name: str, wanted: str, path: str) -> bool:
    if name not in LANGUAGES:
        return not wanted and bool(shutil.which(name, path=path))
    version = machine_version(LANGUAGES[name], path)
    return bool(version and fits(version, wanted))


def machine_version(language: Language, path: str) -> str | None:
    """Ask the program on `path`. It runs outside the sandbox, so far from the repository."""
    with suppress(OSError, subprocess.SubprocessError):
        printed = subprocess.check_output(
            language.probe.split(),
            cwd="/",
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=_PROBE_SECONDS,
        )
        # Java 8 calls itself 1.8.
        if match := re.search(r"(?m)^(?:javac 1\.|v|(?!Picked up)\w+ \D*)(\d+(?:\.\d+)*)", printed):
            return match[1]
    return None


def fits(version: str, wanted: str) -> bool:
    if not wanted:
        return True
    from rattler import Version, VersionSpec
    from rattler.exceptions import InvalidVersionSpecError

    try:
        return VersionSpec(wanted).matches(Version(version))
    except InvalidVersionSpecError as error:
        raise UsageError(f"{wanted} is not a version: {error}") from None


def choices(wanted: str, series: int) -> list[str]:
    """List the constraints to try, best first.

    A range gets its lowest series, which the project's pinned dependencies are likeliest to have
    wheels for. An exact release that conda-forge lacks gets the latest of its series.
    """
    if not (match := re.fullmatch(r"(==?|>=)(\d+(?:\.\d+)*)(?:\.\*)?(,[^|]*)?", wanted)):
        return [wanted]
    numbers = match[2].split(".")
    own_series = f"={'.'.join(numbers[:series])}"
    if match[1] == ">=":
        return [f"{wanted},{own_series[1:]}.*", wanted]
    return [wanted, own_series] if len(numbers) > series else [wanted]
