"""Make commands take a private copy for the checkout that it was made from.

A checkout's environment names its path: in scripts, in editable installs and on PATH. The sandbox
mounts the copy at that path. Without a sandbox, whatever names the path is pointed at the copy.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

# An editable install is an entry of `sys.path`, or one in the table of a finder of setuptools.
_SITECUSTOMIZE = """\
import importlib.machinery, os, sys

def moved(path, old={old!r}, new={new!r}, state={state!r}):
    real = os.path.realpath(path) + "/"
    inside = real.startswith(old + "/") and not real.startswith(state + "/")
    return new + real[len(old):-1] if inside else path

sys.path[:] = [moved(path) for path in sys.path if path != os.path.dirname(__file__)]
for name, module in list(sys.modules.items()):
    if name.startswith("__editable__") and hasattr(module, "MAPPING"):
        module.MAPPING.update({{key: moved(path) for key, path in module.MAPPING.items()}})
        for paths in getattr(module, "NAMESPACES", {{}}).values():
            paths[:] = map(moved, paths)
shadowed = importlib.machinery.PathFinder.find_spec("sitecustomize")
if shadowed:
    shadowed.loader.exec_module(sys.modules["sitecustomize"])
"""


@dataclass(frozen=True)
class Origin:
    """The folder `checkout`, whose copy is the folder `copy` in a run's `state`."""

    checkout: Path
    copy: Path
    state: Path

    def in_checkout(self, path: Path) -> Path:
        """The original of a path in the copy. Any other path stays as it is."""
        inside = path.is_relative_to(self.copy)
        return self.checkout / path.relative_to(self.copy) if inside else path

    def in_copy(self, path: Path) -> Path:
        """The copy of a path in the checkout. Any other path stays as it is."""
        inside = path.is_relative_to(self.checkout) and not path.is_relative_to(self.state)
        return self.copy / path.relative_to(self.checkout) if inside else path

    def repointed(self, text: bytes) -> bytes:
        """The text, naming the copy wherever it named the checkout."""
        old, state = re.escape(bytes(self.checkout)), re.escape(bytes(self.state))
        return re.sub(rb"(?<![\w.-])(?!%b)%b(?![\w.-])" % (state, old), self._new, text)

    def redirected(self, variables: Mapping[str, str]) -> dict[str, str]:
        """The variables of a command that has no sandbox, and so runs at the copy's own path.

        They also redirect a Python environment that lies outside the checkout and points into it.
        """
        (folder := self.state / "python").mkdir(exist_ok=True)
        paths = {"old": str(self.checkout), "new": str(self.copy), "state": str(self.state)}
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(**paths), "utf-8")
        moved = {n: os.fsdecode(self.repointed(os.fsencode(v))) for n, v in variables.items()}
        search = filter(None, (str(folder), moved.get("PYTHONPATH")))
        return moved | {"PYTHONPATH": os.pathsep.join(search)}

    def _new(self, _: re.Match[bytes]) -> bytes:
        return bytes(self.copy)
