"""What a node changed, in a form that another machine can apply."""

import hashlib
import io
import os
import stat
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from pydantic import BaseModel, ConfigDict

from prefect_gitea.errors import DeniedError, EditError
from prefect_gitea.workspace.paths import resolve

PLAIN, PROGRAM, LINK = "100644", "100755", "120000"
MAX_BYTES = 50_000_000
MAX_TOTAL_BYTES = 100_000_000
BLOCK_BYTES = 1_000_000
_CREDENTIAL_BYTES = 10_000
_IGNORE = "If it is a build product, add it to .gitignore."

Version = str | None
"""A file's mode and blob id, as git would list them. None means that there is no file."""


class Change(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    path: str
    before: Version
    after: Version
    packed: bytes = b""
    """The whole new content, compressed. Unlike a diff, it applies in any state."""

    @classmethod
    def capture(cls, root: Path, path: str, before: Version) -> Self:
        if path.encode(errors="ignore").decode() != path:
            raise EditError(f"The name {path!a} is not UTF-8. Rename the file, or remove it.")
        if size_of(root / path) > MAX_BYTES:
            raise EditError(
                f"{path} is over the limit of {MAX_BYTES // 10**6} MB for a changed file. {_IGNORE}"
            )
        packer, packed = zlib.compressobj(), io.BytesIO()
        after = _read(root / path, lambda block: packed.write(packer.compress(block)))
        packed.write(packer.flush())
        return cls(path=path, before=before, after=after, packed=packed.getvalue())

    @classmethod
    def of(cls, path: str, before: Version, mode: str, content: bytes) -> Self:
        blob = _blob_id(io.BytesIO(content), len(content), lambda _: None)
        return cls(path=path, before=before, after=f"{mode} {blob}", packed=zlib.compress(content))

    def blocks(self) -> Iterator[bytes]:
        """Yield the new content, a block at a time."""
        unpacker, packed = zlib.decompressobj(), io.BytesIO(self.packed)
        while not unpacker.eof:
            data = unpacker.unconsumed_tail or packed.read(BLOCK_BYTES)
            if not (block := unpacker.decompress(data, BLOCK_BYTES)) and not data:
                raise zlib.error(f"The stored content of {self.path} is incomplete.")
            yield block

    def apply(self, root: Path) -> None:
        folder, name = os.path.split(self.path)
        if name.lower() in ("", ".", "..", ".git"):
            raise DeniedError(f"{self.path} is not a file of the workspace.")
        file = resolve(root, folder) / name
        with keeping_permissions([file]):
            self._replace(file)

    def _replace(self, file: Path) -> None:
        if file.is_symlink() or file.is_file():
            file.unlink()
        if not self.after:
            return
        if file.is_dir():
            remove_if_empty(file)
        file.parent.mkdir(parents=True, exist_ok=True)
        if self.after.startswith(LINK):
            file.symlink_to(os.fsdecode(zlib.decompress(self.packed)))
        else:
            file.touch(0o777 if self.after.startswith(PROGRAM) else 0o666)
            with file.open("wb") as output:
                output.writelines(self.blocks())


Patch = tuple[Change, ...]


def combined(patches: Iterable[Patch]) -> Patch:
    """Return the net change of patches applied in order, deletions first."""
    net: dict[str, Change] = {}
    for change in (change for patch in patches for change in patch):
        first = net.get(change.path, change)
        net[change.path] = change.model_copy(update={"before": first.before})
    changed = (change for change in net.values() if change.before != change.after)
    return tuple(sorted(changed, key=lambda change: (bool(change.after), change.path)))


def version_of(file: Path) -> Version:
    return _read(file, lambda _: None)


def size_of(file: Path) -> int:
    with suppress(FileNotFoundError, NotADirectoryError):
        return 0 if stat.S_ISDIR((status := file.lstat()).st_mode) else status.st_size
    return 0


@dataclass(frozen=True)
class Limits:
    """What a change must keep to before it is stored."""

    files: int = 10_000
    scrub: Callable[[str], str] = str
    """Removes the agent's own credentials from a text."""

    def require_room(self, sizes: Mapping[str, int]) -> None:
        """Refuse a change whose files, of these sizes, are too many or too large together."""
        if len(sizes) > self.files:
            [(place, _)] = Counter(path.split("/")[0] for path in sizes).most_common(1)
            raise EditError(
                f"The change has {len(sizes):,} files, over the limit of {self.files:,}, which "
                f"--max-files raises. Most are in {place}. {_IGNORE}"
            )
        if (total := sum(sizes.values())) > MAX_TOTAL_BYTES:
            raise EditError(
                f"The changed files hold {total // 10**6} MB, over the limit of "
                f"{MAX_TOTAL_BYTES // 10**6} MB for a whole change. "
                f"The largest is {max(sizes, key=sizes.__getitem__)}. {_IGNORE}"
            )

    def capture(self, root: Path, path: str, before: Version) -> Change:
        """Capture a file's change, unless it holds a credential: a journal keeps it whole."""
        change, end = Change.capture(root, path, before), b""
        for block in change.blocks():
            if self.scrub(text := (end + block).decode(errors="replace")) != text:
                raise EditError(
                    f"{path} holds one of the agent's own credentials, so the change is refused. "
                    "Take it out of the file."
                )
            end = block[-_CREDENTIAL_BYTES:]
        return change


@contextmanager
def keeping_permissions(files: Iterable[Path]) -> Iterator[None]:
    """Keep private files private while they are made anew. A version holds only the run bit."""
    before = {file: file.stat().st_mode for file in files if _is_regular(file)}
    yield
    for file, mode in before.items():
        if _is_regular(file):
            readable = mode & 0o666 | stat.S_IRUSR
            runs = file.stat().st_mode & stat.S_IXUSR
            file.chmod(readable | (readable & 0o444) >> 2 if runs else readable)


def _is_regular(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def remove_if_empty(folder: Path) -> None:
    """Remove `folder` and the folders in it, as far as they hold no file."""
    for inner, _, files in os.walk(folder, topdown=False):
        if not files and not any(Path(inner).iterdir()):
            Path(inner).rmdir()


def _read(file: Path, take: Callable[[bytes], object]) -> Version:
    """Return the file's version. Its content goes to `take`, a block at a time."""
    with suppress(FileNotFoundError, NotADirectoryError):
        status = file.lstat()
        if stat.S_ISLNK(status.st_mode):
            target = os.fsencode(os.readlink(file))  # noqa: PTH115 (a Path drops a last slash)
            return f"{LINK} {_blob_id(io.BytesIO(target), len(target), take)}"
        if stat.S_ISREG(status.st_mode):
            with file.open("rb") as content:
                blob = _blob_id(content, os.fstat(content.fileno()).st_size, take)
            return f"{PROGRAM if status.st_mode & stat.S_IXUSR else PLAIN} {blob}"
    return None


def _blob_id(content: BinaryIO, size: int, take: Callable[[bytes], object]) -> str:
    blob = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    while block := content.read(min(size, BLOCK_BYTES)):
        size -= len(block)
        blob.update(block)
        take(block)
    return blob.hexdigest()
