"""The files that say what a project depends on."""

import re

_MANIFEST = re.compile(
    r"""(?:^|/)(?: pyproject\.toml | setup\.(?:py|cfg) | [^/]*requirements[^/]*\.txt
    | requirements/[^/]*\.txt | package\.json | pnpm-workspace\.yaml | go\.(?:mod|work)
    | Cargo\.toml | pom\.xml | build\.gradle[^/]* | Gemfile | composer\.json )$""",
    re.VERBOSE,
)
_LOCK_FILE = re.compile(
    r"""(?:^|/)(?: [^/]*\.lockb? | package-lock\.json | npm-shrinkwrap\.json | pnpm-lock\.yaml
    | go\.sum | constraints[^/]*\.txt | \.(?:python|node)-version | \.tool-versions
    | \.npmrc | \.yarnrc\.yml | uv\.toml | rust-toolchain(?:\.toml)? )$""",
    re.VERBOSE,
)


def is_manifest(path: str) -> bool:
    return bool(_MANIFEST.search(path))


def names_dependencies(path: str) -> bool:
    return is_manifest(path) or is_lock_file(path)


def is_lock_file(path: str) -> bool:
    """Whether the file pins versions, of dependencies or of a toolchain, or says where they are."""
    return bool(_LOCK_FILE.search(path))
