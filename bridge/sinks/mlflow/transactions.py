"""One connection to a SQLite file, on which several threads' runs share a commit."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait

from bridge.errors import TransientError
from bridge.sinks.mlflow import schema

_LONGEST_WAIT_SECONDS = 0.25
"""How long a run waits for the next to share its commit. Other programs cannot write meanwhile."""


class Transactions:
    def __init__(self, path: str) -> None:
        self._lock, self._is_gathering = threading.RLock(), False
        self._waiting: list[Future[None]] = []
        """One for each run that is written, and not committed."""
        with _sqlite_errors():
            self._db = sqlite3.connect(path, timeout=20, isolation_level=None, check_same_thread=False)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock, _sqlite_errors():
            yield self._db

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A failure takes back all writes since the last commit."""
        with self.reading() as db:
            if not db.in_transaction:
                db.execute("PRAGMA cache_size = -32768")
                db.execute("BEGIN IMMEDIATE")
            with self._rolled_back_on_failure():
                yield db
            if not self._is_gathering:
                self.commit()

    def commit(self) -> None:
        with self.reading() as db, self._rolled_back_on_failure():
            db.commit()
            while self._waiting:
                self._waiting.pop().set_result(None)

    @contextlib.contextmanager
    def gathering(self, more_may_follow: Callable[[], bool]) -> Iterator[None]:
        """A commit costs more than a small run's rows. This is left only once the writes within it are committed."""
        committed: Future[None] = Future()
        with self._lock:
            self._is_gathering = True
            try:
                yield
            except BaseException:
                self.commit()  # what was written is a state that the next sync goes on from
                raise
            finally:
                self._is_gathering = False
            self._waiting.append(committed)
        if not wait([committed], _LONGEST_WAIT_SECONDS if more_may_follow() else 0).done:
            with self._lock:
                if not committed.done():
                    self.commit()
        committed.result()

    @contextlib.contextmanager
    def _rolled_back_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            while self._waiting:
                self._waiting.pop().set_exception(TransientError("its writes were taken back with another run's"))
            self._db.rollback()
            raise


@contextlib.contextmanager
def _sqlite_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise schema.database_error(error) from None
