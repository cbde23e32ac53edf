"""A local store of things that are slow to work out again. A sync works without it.

Entries with a stamp can be worked out again: which files belong to which run, and which folders were in sync, with
short digests of their secrets. Those without one cannot, and so stay beyond the size limit: what `--quiet` has said,
what `status` shows of the last sync, where new runs went, and the identity of each run that went to W&B.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Container, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import platformdirs

from bridge.errors import UsageError

_log = logging.getLogger("runbridge")
_FILE_NAME = "cache-1.sqlite"
KEEP_SECONDS = 90 * 86400
_DEFAULT_MEGABYTES = 1000
_BYTES_AROUND_AN_ENTRY = 64
_ENTRIES_PER_BATCH = 1000


def folder() -> Path:
    return Path(os.environ.get("RUNBRIDGE_CACHE_DIR") or platformdirs.user_cache_dir("runbridge"))


def most_bytes() -> int:
    given = os.environ.get("RUNBRIDGE_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not given.isdecimal():
        raise UsageError(f"RUNBRIDGE_CACHE_MB must be a whole number of megabytes, not {given!r}")
    return int(given) * 10**6


def most_bytes_of_entries() -> int:
    """The share of `most_bytes` for `Cache`. The rest is for `ParsedCache`."""
    return most_bytes() // 4


class Cache:
    """Maps a key to a JSON value that holds as long as its stamp does. Writes are gathered and stored in batches."""

    def __init__(self, read_only: bool = False) -> None:
        self._path, self._most_bytes = folder() / _FILE_NAME, most_bytes_of_entries()
        self.read_only = read_only
        self._lock = threading.RLock()
        self._unsaved: list[tuple[str, str, str, float]] = []
        self._db: sqlite3.Connection | None = None
        self._rebuilt = False
        if not read_only or os.path.exists(self._path):
            self._connect()

    def _connect(self) -> None:
        with contextlib.suppress(sqlite3.Error, OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(self._path, timeout=2, check_same_thread=False)
            self._db.execute("PRAGMA synchronous = OFF")  # a file that a power cut damages is replaced
        self._execute(
            "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, stamp TEXT, value TEXT, saved REAL)", ()
        )

    def _execute(self, statement: str, *rows: Sequence[Any]) -> list[Any]:
        """Runs the statement once for each row, in one transaction. A damaged file is replaced."""
        with self._lock:
            if self._db is None:
                return []
            try:
                with self._db:
                    return [found for row in rows for found in self._db.execute(statement, row)]
            except sqlite3.OperationalError as error:  # busy, full or read-only
                _log.debug("the cache cannot be used now: %s", error)
                return []
            except sqlite3.DatabaseError as error:
                _log.debug("the cache is damaged: %s", error)
            self._db.close()
            self._db = None
            if not self.read_only and not self._rebuilt:
                self._rebuilt = True
                with contextlib.suppress(OSError):
                    self._path.unlink()
                self._connect()
            return self._execute(statement, *rows)

    def _values(self, condition: str, *values: str) -> Iterator[Any]:
        for (text,) in self._execute(f"SELECT value FROM entries WHERE {condition}", values):
            with contextlib.suppress(ValueError, TypeError):
                yield json.loads(text)

    def get(self, key: str, stamp: str = "") -> Any:
        return next(self._values("key = ? AND stamp = ?", key, stamp), None)

    def below(self, prefix: str, but: Container[str] = (), since: float = 0) -> list[Any]:
        """The values under the keys `<prefix>/<name>`, except for the names in `but` and those saved before `since`."""
        query = "SELECT key FROM entries WHERE key > ? AND key < ? AND saved >= ?"
        keys = self._execute(query, (f"{prefix}/", f"{prefix}0", since))  # `0` is the character after `/`
        return [value for (key,) in keys if key[len(prefix) + 1 :] not in but for value in self._values("key = ?", key)]

    def put(self, key: str, value: Any, stamp: str = "") -> None:
        with self._lock:
            if not self.read_only:
                self._unsaved.append((key, stamp, json.dumps(value), time.time()))
            if len(self._unsaved) >= _ENTRIES_PER_BATCH:
                self._save()

    def _save(self) -> None:
        unsaved, self._unsaved = self._unsaved, []
        self._execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", *unsaved)

    def _shrink(self) -> None:
        """Removes the oldest entries down to half the limit. Those without a stamp stay: nothing can restore them."""
        sizes = "SELECT key, length(key || stamp || value) FROM entries WHERE stamp != '' ORDER BY saved DESC"
        entries = self._execute(sizes, ())
        totals = accumulate(size + _BYTES_AROUND_AN_ENTRY for _, size in entries)
        if spare := [[key] for (key, _), total in zip(entries, totals, strict=True) if total > self._most_bytes / 2]:
            self._execute("DELETE FROM entries WHERE key = ?", *spare)
            self._execute("VACUUM", ())

    def close(self) -> None:
        with self._lock:
            if self._unsaved:
                self._execute("DELETE FROM entries WHERE saved < ?", [time.time() - KEEP_SECONDS])
                self._save()
            with contextlib.suppress(OSError):
                if not self.read_only and self._path.stat().st_size > self._most_bytes:
                    self._shrink()
            if self._db:
                self._db.close()
                self._db = None
