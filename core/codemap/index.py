"""Which files hold which terms, kept on disk so that a large repository is read only once.

A file is known by its size and time of change. When those differ, as in a fresh clone, it is read,
and indexed again only if its checksum differs too. SQLite splits the text into words, and a term,
being a stem, is looked up as the start of a word.
"""

import re
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from zlib import crc32

from filelock import FileLock

from prefect_gitea.codemap.languages import defined_names
from prefect_gitea.codemap.sources import Sources

VERSION = 2
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, stamp INTEGER, checksum INTEGER);
    CREATE VIRTUAL TABLE IF NOT EXISTS terms USING fts5(
        words, content='', columnsize=0, detail=none, tokenize=ascii
    );
"""
_ADD_TERMS = "INSERT INTO terms(rowid, words) VALUES (?, ?)"
_HUMP = re.compile(rb"[A-Z][a-z]+")
_READ_BYTES = 100_000
_ALL_WORDS_UP_TO = 40_000_000
"""Of a repository with more bytes than this, only paths and defined names are indexed."""
_SKIMMED_BYTES = 16_000


def holders(
    sources: Sources, paths: Sequence[str], wanted: Collection[str], cache: Path
) -> dict[str, list[str]]:
    """The files that hold each wanted term. A cache that cannot be used only costs time."""
    stamps, sizes = sources.stamps(paths)
    skim = sum(size if size < _READ_BYTES else _READ_BYTES for size in sizes) > _ALL_WORDS_UP_TO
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
    database: sqlite3.Connection, sources: Sources, stamps: dict[int, str], skim: bool
) -> dict[int, str]:
    """Bring the index up to date, and say which of its rows stand for which of these files."""
    by_stamp = dict(database.execute("SELECT stamp, id FROM files"))
    if unknown := [stamp for stamp in stamps if stamp not in by_stamp]:
        by_checksum, rows = dict(database.execute("SELECT checksum, id FROM files")), []
        for stamp in unknown:
            path = stamps[stamp]
            name = path.encode(errors="surrogateescape")
            text = sources.read(path, _SKIMMED_BYTES if skim else _READ_BYTES)
            if (checksum := crc32(name) << 31 ^ crc32(text)) not in by_checksum:
                row = by_checksum[checksum] = len(by_checksum) + 1
                words = name + b" " + (defined_names(path, text) if skim else text)
                database.execute(_ADD_TERMS, (row, b" ".join([words, *_HUMP.findall(words)])))
            by_stamp[stamp] = by_checksum[checksum]
            rows.append((by_stamp[stamp], stamp, checksum))
        # Written last, because a write to another table can make FTS5 flush its buffer.
        database.executemany("REPLACE INTO files VALUES (?, ?, ?)", rows)
    return {by_stamp[stamp]: path for stamp, path in stamps.items()}


def _match(database: sqlite3.Connection, term: str, ids: dict[int, str]) -> list[str]:
    query = "SELECT group_concat(rowid) FROM terms WHERE terms MATCH ?"
    (rows,) = database.execute(query, (f'"{term}"' + "*" * (len(term) > 2),)).fetchone()
    return list(filter(None, map(ids.get, map(int, rows.split(","))))) if rows else []
