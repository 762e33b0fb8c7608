"""The workspace's boundary: which paths may be read, and which may be written."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from prefect_gitea.errors import DeniedError
from prefect_gitea.workspace.git import list_files, list_ignored

_Content = tuple[bytes, int]


def resolve(root: Path, path: str) -> Path:
    """Follow the links in `path`, and require that it is in `root` and not in `.git`."""
    root = root.resolve()
    try:
        real = Path(os.path.realpath(root / path))
    except ValueError:
        raise DeniedError(f"{path!r} is not a valid path.") from None
    if not real.is_relative_to(root):
        raise DeniedError(f"{path} is outside the workspace.")
    if ".git" in (part.lower() for part in real.relative_to(root).parts):
        raise DeniedError(f"{path} is inside .git.")
    return real


def writable(root: Path, path: str, protected: Iterable[str] = ()) -> Path:
    root, real = root.resolve(), resolve(root, path)
    relative = real.relative_to(root)
    if is_protected(relative.as_posix(), protected):
        raise DeniedError(f"{path} is protected: the agent may not change it.")
    if any((root / folder / ".git").exists() for folder in relative.parents[:-1]):
        raise DeniedError(f"{path} belongs to a submodule: change it in its own repository.")
    return real


def is_protected(path: str, globs: Iterable[str]) -> bool:
    """Tell whether the last glob that matches `path`, or a folder above it, protects it.

    One that starts with `!` lifts the protection. Letter case is ignored.
    """
    pure = PurePosixPath(path.lower())
    names = [str(each) for each in (pure, *pure.parents[:-1])]
    for glob in reversed(list(globs)):
        if any(name == form or fnmatchcase(name, form) for form in _forms(glob) for name in names):
            return not glob.startswith("!")
    return False


def seen_from(folder: str, glob: str) -> list[str]:
    """Rewrite a glob from the root as globs for paths relative to `folder`."""
    sign, start = "!" * glob.startswith("!"), f"{folder.lower()}/"
    if is_protected(folder, [glob.removeprefix("!")]):
        return [f"{sign}*"]
    # A star that has matched the folder's name goes on matching below it.
    rests = (
        form[cut - (form[cut - 1] == "*") :]
        for form in _forms(glob)
        for cut in range(1, len(form) + 1)
        if start == form[:cut] or fnmatchcase(start, form[:cut])
    )
    return list(dict.fromkeys(sign + rest for rest in rests))


def _forms(glob: str) -> tuple[str, str]:
    """List a glob as it is matched, and with `**/` standing for no folder at all."""
    plain = glob.lower().removeprefix("!").removeprefix("./").strip("/")
    return plain, plain.replace("**/", "")


class Scope:
    """Files, and folders with all below them. `in` takes the same time however many there are."""

    def __init__(self, entries: Iterable[str] | None) -> None:
        """None covers everything."""
        self._entries = {"."} if entries is None else {entry.rstrip("/") for entry in entries}

    def __contains__(self, path: str) -> bool:
        while path and path not in self._entries:
            path = path.rpartition("/")[0]
        return bool(path) or "." in self._entries


def covers(scope: Iterable[str] | None, path: str) -> bool:
    """Tell whether one path is in a scope. To ask about many, keep the `Scope`."""
    return path in Scope(scope)


def folders_of(paths: Iterable[str]) -> set[str]:
    """List every folder above one of these paths, with a slash at its end."""
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and f"{path}/" not in folders:
            folders.add(f"{path}/")
    return folders


@contextmanager
def protecting(root: Path, globs: Sequence[str]) -> Iterator[None]:
    listed = _protected(root, globs)
    # A command that rewrites .gitignore uncovers files that are the user's, and not new.
    ignored = list_ignored(root) if globs else []
    before = {path: content for path in listed if (content := _content(root / path))}
    try:
        yield
    finally:
        changed = [path for path, content in before.items() if _content(root / path) != content]
        for path in changed:
            _restore(root, path, before[path])
        for path in _protected(root, globs, ignored) - listed:
            (root / path).unlink()
            changed.append(path)
    if changed:
        raise DeniedError(
            f"The command ran, but its change to {', '.join(sorted(changed))} was undone: "
            "the agent may not change a protected file."
        )


def _protected(root: Path, globs: Sequence[str], ignored: Sequence[str] = ()) -> set[str]:
    if not globs:
        return set()
    # Matching each file of a large repository against each glob would take seconds.
    starts = [re.split(r"[*?\[]", g.removeprefix("./").strip("/"))[0] for g in globs]
    lowered = tuple(map(str.lower, starts))
    likely = (path for path in list_files(root) if path.lower().startswith(lowered))
    found = {path for path in likely if is_protected(path, globs) and not covers(ignored, path)}
    for named in (root / start for start in starts if start):  # a command can edit .gitignore
        inside = (str(p.relative_to(root)) for p in (named, *named.rglob("*")) if p.is_file())
        found.update(path for path in inside if is_protected(path, globs))
    return {path for path in found if _direct((root / path).parent)}


def _direct(path: Path) -> bool:
    return path.resolve() == path


def _content(file: Path) -> _Content | None:
    return (file.read_bytes(), file.stat().st_mode) if file.is_file() and _direct(file) else None


def _restore(root: Path, path: str, content: _Content) -> None:
    """Clears the way first, since a link put there could lead out of the workspace."""
    for step in (root / part for part in (*reversed(Path(path).parents[:-1]), Path(path))):
        if step.is_symlink() or not step.is_dir():
            step.unlink(missing_ok=True)
    if (file := root / path).is_dir():
        shutil.rmtree(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content[0])
    file.chmod(content[1])
