"""Vectors on disk, by key, within a limit on their size."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from clozekit.errors import InputError

_MEGABYTE = 10**6
_DEFAULT_MEGABYTES = 2000
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, written REAL, vector BLOB);
    CREATE INDEX IF NOT EXISTS by_age ON vectors (written);
"""
_USED_BYTES = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_DROP_OLDEST = "DELETE FROM vectors WHERE rowid IN (SELECT rowid FROM vectors ORDER BY written LIMIT 64)"


@dataclass(frozen=True)
class VectorCache:
    """One SQLite file, which threads and processes may share. When it is full, the oldest vectors go."""

    path: Path
    most_bytes: int

    @classmethod
    def from_environment(cls) -> "VectorCache | None":
        """None if the user has turned it off."""
        megabytes = os.environ.get("CLOZEKIT_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise InputError(f"CLOZEKIT_CACHE_MB must be a whole number of megabytes, not {megabytes!r}.")
        caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        folder = Path(os.environ.get("CLOZEKIT_CACHE") or caches / "clozekit").expanduser()
        return cls(folder / "features.sqlite", int(megabytes) * _MEGABYTE) if int(megabytes) else None

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The vectors that it has, of those asked for."""
        with self._transaction() as database:
            query = "SELECT key, vector FROM vectors WHERE key = ?"
            return dict(row for key in keys for row in database.execute(query, (key,)))

    def put(self, vectors: Mapping[bytes, bytes]) -> None:
        with self._transaction() as database:
            rows = [(key, time.time(), vector) for key, vector in vectors.items()]
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
            while database.execute(_USED_BYTES).fetchone()[0] > self.most_bytes:
                if not database.execute(_DROP_OLDEST).rowcount:
                    break

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        # A vector tells much about its text, so only its owner may read the file.
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch(mode=0o600)
        with closing(sqlite3.connect(self.path, timeout=60)) as database:
            database.executescript(_SCHEMA)
            with database:
                yield database
