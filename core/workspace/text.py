"""Reading and writing a text file so that only the changed lines differ."""

import io
from collections import Counter
from pathlib import Path

import webencodings

from prefect_gitea.errors import EditError

MAX_BYTES = 10_000_000
_BOM = "\ufeff"


def read_text(path: Path) -> str:
    """The text with LF line ends and no BOM."""
    return _read(path).removeprefix(_BOM).replace("\r\n", "\n")


def write_text(path: Path, text: str) -> None:
    """Write `text` with the BOM, the line ends and the mode that the file has."""
    if path.exists():
        text = _in_style_of(_read(path), text.removeprefix(_BOM).replace("\r\n", "\n"))
    try:
        data = text.encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except (OSError, UnicodeError) as error:
        raise EditError(f"Cannot write {path.name}: {error}") from None


def decode(data: bytes) -> str:
    """Decode text for reading only: as UTF-8, unless a BOM says UTF-16, as PowerShell's does."""
    text, _ = webencodings.decode(data, "utf-8", errors="replace")
    return text


def lines_of(text: str) -> list[str]:
    """Lines with their ends. Unlike `splitlines`, a form feed or U+2028 ends none."""
    return io.StringIO(text, newline="\n").readlines()


def _read(path: Path) -> str:
    if not path.is_file():
        raise EditError(f"{path.name} is not a file." if path.exists() else f"No file {path.name}.")
    if path.stat().st_size > MAX_BYTES:
        raise EditError(f"{path.name} is over {MAX_BYTES // 10**6} MB, too large to read as text.")
    try:
        return path.read_bytes().decode()
    except UnicodeDecodeError as error:
        byte, line = error.object[error.start], error.object.count(b"\n", 0, error.start) + 1
        raise EditError(
            f"{path.name} is not UTF-8 text (byte 0x{byte:02X} in line {line}). "
            "Only a command can change or convert it."
        ) from None
    except OSError as error:
        raise EditError(f"Cannot read {path.name}: {error.strerror}.") from None


def _in_style_of(old: str, new: str) -> str:
    """A line that was there keeps its own end; a new one gets the file's usual end."""
    ends: dict[str, list[str]] = {}
    for line in reversed(lines_of(old.removeprefix(_BOM))):
        end = "\r\n" if line.endswith("\r\n") else "\n"
        ends.setdefault(line.removesuffix(end), []).append(end)
    usual = Counter(end for each in ends.values() for end in each).most_common(1)
    *whole, last = new.split("\n")
    styled = (line + (ends.get(line) or [usual[0][0] if usual else "\n"]).pop() for line in whole)
    return (_BOM if old.startswith(_BOM) else "") + "".join(styled) + last
