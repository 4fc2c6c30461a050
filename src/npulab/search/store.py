"""Finished points, kept in SQLite so that they outlive the process that computed them."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from npulab.errors import InputError
from npulab.files import StrPath

FILE = "finished.sqlite"
_APPLICATION = int.from_bytes(b"npul")

Figures = dict[str, Any]


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, key: bytes) -> Figures | None:
        row = self._database.execute("SELECT figures FROM points WHERE key = ?", (key,)).fetchone()
        return msgspec.json.decode(row[0], type=Figures) if row else None

    def put(self, points: Iterable[tuple[bytes, Figures]]) -> None:
        rows = ((key, msgspec.json.encode(figures)) for key, figures in points)
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO points VALUES (?, ?)", rows)


def _prepare(database: sqlite3.Connection) -> None:
    (application,) = database.execute("PRAGMA application_id").fetchone()
    if application != _APPLICATION and database.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise sqlite3.DatabaseError("npulab did not write it")
    # With an exclusive lock the log needs no shared memory, so it also works on network disks.
    database.executescript(
        f"""
        PRAGMA locking_mode = EXCLUSIVE;
        PRAGMA application_id = {_APPLICATION};
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        CREATE TABLE IF NOT EXISTS points (key BLOB PRIMARY KEY, figures BLOB NOT NULL);
        """
    )


@contextmanager
def open_store(folder: StrPath | None) -> Iterator[Store]:
    """The store in `folder` or, with no folder, one that lasts as long as the sweep."""
    path = None if folder is None else Path(folder) / FILE
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        mend = "choose a writable folder for --out"
        raise InputError(f"cannot be made: {error.strerror}", path=folder, mend=mend) from error
    try:
        with closing(sqlite3.connect(path or ":memory:", timeout=1)) as database:
            _prepare(database)
            yield Store(database)
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise InputError(
            f"finished points cannot be kept here: {error}",
            path=path,
            mend="choose a folder with free space, which no other sweep is using",
        ) from error
