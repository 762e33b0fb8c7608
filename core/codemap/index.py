"""Which files hold which terms, kept on disk so that a large repository is read only once.

A file is known by its size and times. When those differ, as in a fresh clone, it is read, and
indexed again only if its checksum differs too.
"""

import sqlite3
import zlib
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock

from prefect_gitea.codemap.languages import defined_names
from prefect_gitea.codemap.sources import Sources
from prefect_gitea.codemap.words import vocabulary

VERSION = 1
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS files (
        path BLOB PRIMARY KEY, id INTEGER, stamp INTEGER, checksum INTEGER
    ) WITHOUT ROWID;
    CREATE VIRTUAL TABLE IF NOT EXISTS terms USING fts5(
        words, content='', columnsize=0, detail=none, tokenize=ascii
    );
"""
_READ_BYTES = 100_000
_ALL_WORDS_UP_TO = 25_000_000
"""Of a repository with more bytes than this, only paths and defined names are indexed."""
_SKIMMED_BYTES = 16_000


def holders(
    sources: Sources, paths: Sequence[str], wanted: Collection[str], cache: Path
) -> dict[str, list[str]]:
    """The files that hold each wanted term. A cache that cannot be used only costs time."""
    stamps, size = {}, 0
    for path in paths:
        if found := sources.status(path):
            stamps[path] = hash((found.st_size, found.st_mtime_ns, found.st_ctime_ns))
            size += min(found.st_size, _READ_BYTES)
    skim = size > _ALL_WORDS_UP_TO
    file = cache / f"{'names' if skim else 'words'}-{VERSION}.sqlite"

    def search(place: Path | str) -> tuple[dict[str, list[str]], int]:
        with closing(sqlite3.connect(place)) as database, database:
            database.executescript(_SCHEMA)
            ids = _refresh(database, sources, stamps, skim)
            return {term: _match(database, term, ids) for term in wanted}, max(ids, default=0)

    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{file}.lock"):
            try:
                matches, last_id = search(file)
            except sqlite3.DatabaseError:
                file.unlink()
            else:
                if last_id > 4 * len(stamps):  # mostly the terms of files as they once were
                    file.unlink()
                return matches
    return search(":memory:")[0]


def _refresh(
    database: sqlite3.Connection, sources: Sources, stamps: dict[str, int], skim: bool
) -> dict[int, str]:
    """Bring the index up to date, and say which of its rows stand for which of these files."""
    known = {row[0]: row for row in database.execute("SELECT * FROM files")}
    last_id = max((row[1] for row in known.values()), default=0)
    ids, changed = {}, []
    for path, stamp in stamps.items():
        key = path.encode(errors="surrogatepass")
        _, row, old_stamp, old_checksum = known.get(key) or (key, 0, None, None)
        if stamp != old_stamp:
            text = sources.read(path, _SKIMMED_BYTES if skim else _READ_BYTES)
            if (checksum := zlib.crc32(text)) != old_checksum:
                row = last_id = last_id + 1
                words = vocabulary(key + b" " + (defined_names(path, text) if skim else text))
                database.execute(
                    "INSERT INTO terms(rowid, words) VALUES (?, ?)", (row, " ".join(words))
                )
            changed.append((key, row, stamp, checksum))
        ids[row] = path
    # Written last, because each write to another table makes FTS5 flush its buffer.
    database.executemany("REPLACE INTO files VALUES (?, ?, ?, ?)", changed)
    return ids


def _match(database: sqlite3.Connection, term: str, ids: dict[int, str]) -> list[str]:
    query = "SELECT group_concat(rowid) FROM terms WHERE terms MATCH ?"
    (rows,) = database.execute(query, (f'"{term}"',)).fetchone()
    return list(filter(None, map(ids.get, map(int, rows.split(","))))) if rows else []
