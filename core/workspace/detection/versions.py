"""The toolchains' versions, from version files and else from manifests."""

import re
from collections.abc import Iterator, Sequence

from prefect_gitea.workspace.detection.folder import Folder, table, texts

_PINNED_IN = {
    "python": (".python-version", "runtime.txt"),
    "nodejs": (".nvmrc", ".node-version"),
    "go": (".go-version",),
    "rust": ("rust-toolchain",),
    "openjdk": (".java-version",),
    "ruby": (".ruby-version",),
}
TOOLCHAINS = frozenset(_PINNED_IN)
_NEEDED_BY = {"nodejs": "package.json", "go": "go.mod", "rust": "Cargo.toml"}
_OTHER_NAMES = {"node": "nodejs", "golang": "go", "java": "openjdk"}
_NODE_LTS = {"gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24"}
_VERSION = r"\d{1,9}(?:\.\d{1,9}){0,2}"
_PIN = re.compile(rf"(?:(?!pypy|graalpy|jruby|truffle)[a-z]+(?:64)?[-@])?v?({_VERSION})(?!\w)")
_BOUND = re.compile(rf"(~=|~>|[<>=!]=?|[~^]|) *v?({_VERSION})((?:\.[x*])*)")
_DOCKERFILES = ("Dockerfile", "docker/Dockerfile")


def toolchains(folders: Sequence[Folder]) -> tuple[str, ...]:
    """List conda-forge's packages. One version serves all folders: the first that is pinned."""
    specs: dict[str, str] = {}
    for folder in folders:
        for name, written in _pins(folder):
            if name in _PINNED_IN and (version := _pinned(name, written)):
                specs.setdefault(name, f"{name}={version}")
    for source in (_ranges, _hints):
        ranges: dict[str, list[str]] = {}
        for name, bounds in (each for folder in folders for each in source(folder)):
            if bounds and name not in specs:
                ranges.setdefault(name, []).append(bounds)
        for name, found in ranges.items():
            plain = [bound for each in found if "|" not in each for bound in each.split(",")]
            specs[name] = name + (",".join(dict.fromkeys(plain)) or found[0])
    for name, manifest in _NEEDED_BY.items():
        if any(folder.has(manifest) for folder in folders):
            specs.setdefault(name, name)
    return tuple(specs.values())


def _pins(folder: Folder) -> Iterator[tuple[str, str]]:
    for name, files in _PINNED_IN.items():
        for file in files:
            yield name, "".join(_lines(folder.read(file))[:1])
    for line in _lines(folder.read(".tool-versions", ".sdkmanrc")):
        name, version, *_ = (*re.split(r"[\s=]+", line), "")
        yield _OTHER_NAMES.get(name, name), version
    for file in ("mise.toml", ".mise.toml"):
        for name, value in table(folder.toml(file), "tools").items():
            versions = texts(table(value).get("version", value))
            yield _OTHER_NAMES.get(name, name), "".join(versions[:1])
    yield "python", _text(folder.toml("Pipfile"), "requires", "python_version")
    yield "nodejs", _text(folder.json("package.json"), "volta", "node")
    yield "rust", _text(folder.toml("rust-toolchain.toml"), "toolchain", "channel")


def _pinned(name: str, written: str) -> str | None:
    """Read such as `v22.1`, `lts/jod` or `temurin-21.0.2+13`. None for `stable`."""
    written = written.strip().lower()
    if name == "nodejs" and written.startswith("lts/"):
        return _NODE_LTS.get(written[4:])
    if not (found := _PIN.match(written.partition("_")[0])):
        return None
    # Vendors number their builds of one Java differently.
    return found[1].removeprefix("1.").partition(".")[0] if name == "openjdk" else found[1]


def _ranges(folder: Folder) -> Iterator[tuple[str, str | None]]:
    project = folder.toml("pyproject.toml")
    python = (
        _text(project, "project", "requires-python")
        or _text(project, "tool", "poetry", "dependencies", "python")
        or _text(folder.ini("setup.cfg"), "options", "python_requires")
        or _found(r"python_requires\s*=\s*['\"]([^'\"]*)", folder.read("setup.py"))
    )
    yield "python", conda_range(python)
    yield "nodejs", conda_range(_text(folder.json("package.json"), "engines", "node"), npm=True)
    yield "go", _at_least(_found(rf"^go\s+({_VERSION})", folder.read("go.work", "go.mod")))
    crate = folder.toml("Cargo.toml")
    for keys in (("package",), ("workspace", "package")):
        yield "rust", _at_least(_text(crate, *keys, "rust-version"))
    java = r"<(?:maven\.compiler\.(?:release|source)|java\.version)>\s*(?:1\.)?(\d+)"
    yield "openjdk", _at_least(_found(java, folder.read("pom.xml")))
    gradle = folder.read("build.gradle", "build.gradle.kts")
    yield "openjdk", conda_range(_found(r"(?:JavaLanguageVersion\.of|jvmToolchain)\((\d+)", gradle))
    yield "ruby", conda_range(_found(r"^ruby[ (]+['\"]([^'\"]*)", folder.read("Gemfile")))


def _hints(folder: Folder) -> Iterator[tuple[str, str | None]]:
    """Take the version of the project's own image as the oldest that serves."""
    images = folder.read(*_DOCKERFILES)
    for name, image, manifests in (
        ("python", "python", ("requirements.txt", "pyproject.toml", "setup.py")),
        ("nodejs", "node", ("package.json",)),
    ):
        if folder.has(*manifests):
            base = rf"(?i)^FROM +(?:--\S+ +)?(?:\S*/)?{image}:(\d+(?:\.\d+)?)"
            yield name, _at_least(_found(base, images))


def conda_range(written: str, npm: bool = False) -> str | None:
    """Translate a range as pip, Poetry, npm or Bundler write it. None if it is none, or any."""
    choices = []
    for choice in re.split(r"\|\|?", written[:200].lower()):
        choice = re.sub(rf"({_VERSION})(?:\.[x*])* +- +", r">=\1 <=", choice)
        if _BOUND.sub("", choice).strip(" ,") or not (found := _BOUND.findall(choice)):
            return None
        choices.append(",".join(_bounds(sign, v, bool(wild), npm) for sign, v, wild in found))
    return "|".join(choices)


def _bounds(sign: str, version: str, wild: bool, npm: bool) -> str:
    numbers = [int(number) for number in version.split(".")]

    def after(kept: int) -> str:
        *same, last = numbers[: max(kept, 1)]
        return ".".join(map(str, [*same, last + 1]))

    whole = len(numbers)
    match sign:
        case "^":
            return f">={version},<{after(1)}"
        case "~":
            return f">={version},<{after(2)}"
        case "~=" | "~>":
            return f">={version},<{after(whole - 1)}"
        case "" | "=" | "==":
            return f">={version},<{after(whole)}"
        case "!=" | "!":
            return f"!={version}{'.*' * wild}"
        case "<=" if npm:
            return f"<{after(whole)}"
        case ">" if npm:
            return f">={after(whole)}"
    return f"{sign}{version}"


def _at_least(version: str) -> str | None:
    return f">={version}" if re.fullmatch(_VERSION, version) else None


def _found(pattern: str, text: str) -> str:
    return found[1] if (found := re.search(pattern, text, re.MULTILINE)) else ""


def _text(parsed: dict[str, object], *keys: str) -> str:
    return "".join(texts(table(parsed, *keys[:-1]).get(keys[-1]))[:1])


def _lines(text: str) -> list[str]:
    return [said for line in text.splitlines() if (said := line.partition("#")[0].strip())]
