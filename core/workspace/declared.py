"""The part of a manifest that names dependencies, without its other settings."""

import json
import posixpath
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_NAMES_PACKAGES = re.compile(r"dependenc|^requires$|^(?:sources|overrides|resolutions)$", re.I)
_PROGRAMS = ("setup.py", "setup.cfg", "pom.xml", "build.gradle", "build.gradle.kts")
"""These say too much else for a change to be a sign of anything."""


def declared_dependencies(path: str, text: str) -> str:
    """Return a text that changes when the manifest asks for other packages."""
    if posixpath.basename(path) in _PROGRAMS:
        return ""
    text = text.removeprefix("\ufeff")
    with suppress(ValueError, RecursionError):
        if path.endswith((".toml", ".json")):
            data = tomllib.loads(text) if path.endswith(".toml") else json.loads(text)
            return "".join(_lists_in(data))
    return text


def _lists_in(data: Any) -> Iterator[str]:
    for key, value in sorted(data.items()) if isinstance(data, dict) else ():
        if _NAMES_PACKAGES.search(key):
            yield json.dumps([key, value], sort_keys=True, default=str)
        elif key != "scripts":
            yield from _lists_in(value)
