"""The last good state of the workspace, kept in a git directory of our own.

It lies outside the workspace and never touches its index, so it holds uncommitted work like any
other content, and works where there is no repository.
"""

import difflib
import json
import os
import tempfile
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import Self

from prefect_gitea.errors import EditError, GitError
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.patch import (
    Change,
    Patch,
    Version,
    keeping_permissions,
    remove_if_empty,
    version_of,
)
from prefect_gitea.workspace.paths import writable
from prefect_gitea.workspace.store import remove

# Bytes are stored as they are, whatever .gitattributes says.
ATTRIBUTES = "* -text -filter -ident -working-tree-encoding\n"
TEXT_BYTES = 2_000_000
DIFF_BYTES = 10_000_000
MANY_FILES = 2000
"""With more, git keeps later changes in a small index beside the large one."""
INSTALLED = "node_modules/\n.venv/\n"

PREVIEWED_FILES = 10
PREVIEWED_BYTES = 100_000


class Snapshot:
    def __init__(self, root: Path, folder: Path, top: Path) -> None:
        self.taken_at = time.time()
        self.is_new: Callable[[str], bool] = lambda _: False
        """Tells the run's own files from the others in a folder that was ignored at the start."""
        self._root = root
        self._folder = folder
        self._git = Git(root, {"GIT_DIR": str(folder), "GIT_WORK_TREE": str(top)})
        self._versions: dict[str, Version] = {}
        self._empty_folders: set[str] = set()
        self._ignored: set[str] = set()
        self._written_trees: dict[tuple[str, ...], str] = {}
        self._looking = threading.Lock()

    @classmethod
    def take(cls, root: Path, folder: Path) -> Self:
        """Take a new snapshot. It still has the versions that earlier ones in `folder` held."""
        for old in folder.glob("*"):
            if old.name != "objects":
                remove(old)
        (folder / "objects/info/alternates").unlink(missing_ok=True)
        real = Git(root)
        real.run("init", "-q", "--bare", "--template=", "--object-format=sha1", str(folder))
        (folder / "info").mkdir()
        (folder / "info/attributes").write_text(ATTRIBUTES)
        (folder / "info/exclude").write_text(INSTALLED)
        snapshot = cls(root, folder, (top := real.top_level()) or root)
        tracked = snapshot._borrow_from(real) if top else []
        snapshot._add([*tracked, *snapshot._git.paths("ls-files", "-o", "--exclude-standard")])
        snapshot._load_index()
        if len(snapshot._versions) > MANY_FILES:
            snapshot._git.run("update-index", "--split-index")
        snapshot.accept(snapshot.changed())
        snapshot._remember_ignored(top or root)
        return snapshot

    @classmethod
    def left_in(cls, folder: Path) -> Self | None:
        """The snapshot that an earlier process took."""
        if not (folder / "taken.json").exists():
            return None
        taken = json.loads((folder / "taken.json").read_text())
        (folder / "index.lock").unlink(missing_ok=True)
        snapshot = cls(Path(taken["root"]), folder, Path(taken["top"]))
        snapshot._ignored = set(taken["ignored"])
        snapshot._empty_folders = set(taken["empty_folders"])
        snapshot._load_index()
        return snapshot

    @property
    def root(self) -> Path:
        return self._root

    def files(self) -> list[str]:
        return sorted(self._versions.copy())

    def versions(self) -> dict[str, Version]:
        return self._versions.copy()

    def version(self, path: str) -> Version:
        return self._versions.get(path)

    def changed(self) -> list[str]:
        """The files that differ from the snapshot, and the new folders, which end in a slash."""
        with self._looking:
            listed = self._git.paths("ls-files", "-mo", "--directory", "--exclude-standard")
            # `--directory` does not show a file that has become a folder.
            if any((self._root / path).is_dir() for path in listed):
                listed += self._git.paths("ls-files", "-o", "--exclude-standard")
        return sorted(path for path in set(listed) - self._empty_folders if self._counts(path))

    def ignored(self) -> list[str]:
        """What no patch would take: files, and whole folders, which end in a slash."""
        hidden = self._git.paths("ls-files", "-oi", "--directory", "--exclude-standard")
        if not self._ignored:  # Then a change to .gitignore has uncovered nothing.
            return hidden
        uncovered = self._git.paths("ls-files", "-o", "--exclude-standard")
        return [*hidden, *(path for path in uncovered if not self._counts(path))]

    def accept(self, paths: Collection[str]) -> None:
        self._empty_folders.update(path for path in paths if path.endswith("/"))
        files = [path for path in paths if not path.endswith("/")]
        with self._looking:
            self._add(files)
            for path in files:
                if version := version_of(self._root / path):
                    self._versions[path] = version
                else:
                    self._versions.pop(path, None)

    def hold(self, changes: Iterable[Change]) -> None:
        """Store the versions that these changes lead to, though no file may have them now."""
        with tempfile.TemporaryDirectory() as folder:
            names = []
            for number, change in enumerate(each for each in changes if each.after):
                with Path(folder, name := str(number)).open("wb") as file:
                    file.writelines(change.blocks())
                names.append(name)
            if names:
                git = Git(Path(folder), {"GIT_DIR": str(self._folder)})
                git.run("hash-object", "-w", "--no-filters", *names)

    def restore(self, paths: Collection[str]) -> None:
        known = [path for path in paths if path in self._versions]
        for path in sorted(set(paths) - set(known), reverse=True):
            if path.endswith("/"):
                remove_if_empty(self._root / path)
            elif version_of(self._root / path):
                (self._root / path).unlink()
        if known:
            with keeping_permissions(self._root / path for path in known):
                self._git.run("checkout-index", "-fuz", "--stdin", stdin=known)

    def text(self, version: Version) -> str | None:
        """The start of a version that this snapshot has held, as text. None for no file."""
        if not version:
            return None
        blob = self._git.output("cat-file", "blob", version.split()[1], check=False)
        return blob[:TEXT_BYTES].decode(errors="replace")

    def undoing(self, change: Change) -> Change:
        blob = change.before.split()[1] if change.before else None
        packed = zlib.compress(self._git.output("cat-file", "blob", blob) if blob else b"")
        return Change(path=change.path, before=change.after, after=change.before, packed=packed)

    def diff(self, patch: Patch, *options: str) -> str:
        """`git diff` of a patch whose versions this snapshot has held.

        With `--patch`, the changes that would make it too large are only named.
        """
        patch, large = self.by_size(patch) if "--patch" in options else (patch, ())
        git, trees = self._trees(patch)
        shown = git.output("diff-tree", "-r", "--no-color", *options, *trees, check=False)
        named = "".join(f"Too large to show: {change.path!r}\n" for change in large)
        return (named + shown.decode(errors="replace")).rstrip()

    def by_size(self, patch: Patch) -> tuple[Patch, Patch]:
        """The smallest changes, as many as one diff should hold, and the others."""
        if not patch:
            return (), ()
        (git, trees), sizes = self._trees(patch), Counter[str]()
        for tree in trees:
            for entry in git.run("ls-tree", "-rlz", tree, check=False).split("\0")[:-1]:
                about, path = entry.split("\t", 1)
                sizes[path] += int(size) if (size := about.split()[3]).isdigit() else 0
        ordered = sorted(patch, key=lambda change: sizes[change.path])
        few = sum(total <= DIFF_BYTES for total in accumulate(sizes[c.path] for c in ordered))
        return tuple(ordered[:few]), tuple(ordered[few:])

    def _trees(self, patch: Patch) -> tuple[Git, list[str]]:
        """Return the trees of the patch's files before and after it, and a git that reads them."""
        trees = []
        for side in ("before", "after"):
            index = self._folder / f"{side}.index"
            git = Git(self._folder, {"GIT_DIR": str(self._folder), "GIT_INDEX_FILE": str(index)})
            entries = [f"{getattr(c, side)}\t{c.path}" for c in patch if getattr(c, side)]
            if (key := tuple(entries)) not in self._written_trees:
                index.unlink(missing_ok=True)
                git.run("update-index", "-z", "--index-info", stdin=entries)
                self._written_trees[key] = git.run("write-tree", "--missing-ok")
            trees.append(self._written_trees[key])
        return git, trees

    def _counts(self, path: str) -> bool:
        """Whether a change to this path matters.

        What was ignored at the start stays ignored, so that a new .gitignore endangers none.
        """
        known = path in self._versions
        return known or self._ignored.isdisjoint(_with_folders(path)) or self.is_new(path)

    def _add(self, paths: Collection[str]) -> None:
        # A folder here is a repository of its own, or took the place of a file.
        root = self._root
        folders = {p for p in paths if (root / p).is_dir() and not (root / p).is_symlink()}
        gone = {p for p in paths if p in self._versions and not version_of(root / p)}
        if gone:
            self._git.run("update-index", "--force-remove", "-z", "--stdin", stdin=gone)
        if files := sorted(set(paths) - folders - gone):
            flags = ("--add", "--remove", "--replace", "-z", "--stdin")
            self._git.run("update-index", *flags, stdin=files)

    def _load_index(self) -> None:
        for entry in self._git.paths("ls-files", "--stage"):
            version, path = entry.split(" 0\t", 1)
            self._versions[path] = version

    def _borrow_from(self, real: Git) -> list[str]:
        """Share the repository's objects and exclusions. Returns its files, even ignored ones."""
        asked = ("--show-object-format", "--git-path", "objects", "--git-path", "info/exclude")
        hashing, objects, exclude = real.run("rev-parse", *asked).split("\n")
        if hashing == "sha1":
            (self._folder / "objects/info/alternates").write_bytes(bytes(self._root / objects))
        if (self._root / exclude).is_file():
            patterns = INSTALLED.encode() + (self._root / exclude).read_bytes()
            (self._folder / "info/exclude").write_bytes(patterns)
        return real.paths("ls-files", "--cached", "--ignored", "--exclude-standard")

    def _remember_ignored(self, top: Path) -> None:
        status = self._git.paths("status", "--porcelain", "--ignored=matching", "--no-renames", ".")
        prefix = f"{self._root.relative_to(top).as_posix()}/"
        self._ignored = {e[3:].removeprefix(prefix) for e in status if e.startswith("!!")}
        lists = {"ignored": sorted(self._ignored), "empty_folders": sorted(self._empty_folders)}
        partial = self._folder / "taken.partial"
        partial.write_text(json.dumps({"root": str(self._root), "top": str(top), **lists}))
        partial.replace(self._folder / "taken.json")


def _with_folders(path: str) -> Iterator[str]:
    yield path
    yield from (f"{folder}/" for folder in PurePosixPath(path).parents)


def preview(patch: Patch, snapshot: Snapshot) -> str:
    """A diff of the patch's first files, to be read and not applied. It costs little."""
    shown = [_preview(change, snapshot) for change in patch[:PREVIEWED_FILES]]
    more = len(patch) - len(shown)
    return "\n".join(shown + [f"… and {more:,} more files"] * bool(more))


def _preview(change: Change, snapshot: Snapshot) -> str:
    sides = []
    for side in (snapshot.undoing(change), change):
        data = next(side.blocks())[:PREVIEWED_BYTES]
        if len(data) == PREVIEWED_BYTES or b"\0" in data:
            return f"{change.path} is large or binary."
        sides.append(data.decode(errors="replace").splitlines())
    names = (f"a/{change.path}", f"b/{change.path}")
    lines = difflib.unified_diff(sides[0], sides[1], *names, lineterm="")
    return "\n".join(lines) or f"{change.path} changed, but none of its lines."


def as_diff(patch: Patch, snapshot: Snapshot) -> str:
    """The diff of a patch that starts from the snapshot. It is binary if not all is UTF-8."""
    with tempfile.TemporaryDirectory() as folder, _plain_git(root := Path(folder).resolve()) as git:
        trees = []
        for side in ([snapshot.undoing(change) for change in patch], patch):
            for change in sorted(side, key=lambda change: bool(change.after)):
                change.apply(root)
            git.run("add", "--all", "--force")
            trees.append(git.run("write-tree"))
        diff = git.output("diff-tree", "--patch", "--binary", *trees)
        with suppress(UnicodeDecodeError):
            return diff.decode()
        Path(git.env["GIT_DIR"], "info/attributes").write_text("* binary\n")
        return (
            git.run("-c", "core.quotePath=true", "diff-tree", "--patch", "--binary", *trees) + "\n"
        )


def apply_diff(root: Path, diff: str, protected: Sequence[str]) -> None:
    """Apply all of the diff, or raise an `EditError` and change nothing."""
    with _plain_git(root) as git, tempfile.NamedTemporaryFile() as file:
        file.write(diff.encode(errors="replace").removesuffix(b"\n") + b"\n")
        file.flush()
        try:
            for counts in git.paths("apply", "--numstat", file.name):
                writable(root, counts.split("\t", 2)[2], protected)
            git.run("apply", "--whitespace=nowarn", file.name)
        except GitError as error:
            raise EditError(f"The patch does not apply: {error}") from None


@contextmanager
def _plain_git(root: Path) -> Iterator[Git]:
    """Git for the files in `root`, with no repository, setting or attribute that alters bytes."""
    with tempfile.TemporaryDirectory() as folder:
        git = Git(root, {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull})
        git.run("init", "-q", "--bare", "--template=", "--object-format=sha1", folder)
        Path(folder, "info").mkdir()
        Path(folder, "info/attributes").write_text(ATTRIBUTES)
        yield git.with_env({"GIT_DIR": folder, "GIT_WORK_TREE": str(root)})
