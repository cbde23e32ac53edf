"""A SQLite database that is not there yet, and how it is made.

MLflow's migrations take seconds, and replaying the SQL of their result takes none. That SQL is shipped for each tested
release. For any other, MLflow makes one database, and its SQL is kept in the cache.
"""

from __future__ import annotations

import contextlib
import json
import lzma
import os
import sqlite3
import tempfile
import time
from pathlib import Path

from bridge.errors import TerminalError
from bridge.sinks.base import RemoteRun
from bridge.sinks.mlflow import library, schema
from bridge.sinks.mlflow.client import ClientStore
from bridge.sinks.mlflow.failures import brief, no_experiment_with_id
from bridge.sinks.mlflow.runs import Experiment
from bridge.support.cache import Cache
from bridge.support.child import Child, ChildError
from bridge.support.versions import minor

SHIPPED = Path(__file__).with_name("blank_databases.json.xz")
"""From a release, such as `3.18`, to SQL. `python -m tests.versions --store-schemas` writes it."""


class NewSqliteStore(ClientStore):
    def __init__(self, uri: str, path: str) -> None:
        super().__init__(uri)
        library.version()  # raises where MLflow is missing or too old
        self._path = path

    def exists(self) -> bool:
        return False

    def experiment(self, name: str) -> Experiment | None:
        return None

    def experiment_by_id(self, number: str) -> Experiment:
        raise no_experiment_with_id(number)

    def experiments(self) -> list[Experiment]:
        return []

    def get(self, run_id: str) -> RemoteRun | None:
        return None

    def create_database(self) -> None:
        """The file gets its name only once it is whole."""
        path, draft = self._path, Path(f"{self._path}.draft")
        try:
            draft.unlink(missing_ok=True)
            self._write(draft, shipped_sql() or _remembered_sql())
        except (ChildError, OSError, sqlite3.Error) as error:
            raise TerminalError(f"the database cannot be made ({brief(error)})") from None
        try:
            os.link(draft, path)
        except OSError:
            # No hard links here, or an empty file has the name. A database that someone else just made stays.
            if not os.path.exists(path) or not os.path.getsize(path):
                os.replace(draft, path)
        draft.unlink(missing_ok=True)

    def _write(self, draft: Path, sql: str) -> None:
        with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db:
            db.executescript(f"PRAGMA journal_mode = OFF; {sql}")
            db.execute(
                "UPDATE experiments SET artifact_location = ?1 || '/' || experiment_id, "
                "creation_time = ?2, last_update_time = ?2",
                [schema.artifact_root(self.uri).as_uri(), round(time.time() * 1000)],
            )


def shipped_sql() -> str | None:
    release = ".".join(map(str, minor(library.version())))
    sql: str = json.loads(lzma.decompress(SHIPPED.read_bytes())).get(release, "")
    return sql if f"'{schema.installed_revision()}'" in sql else None  # a patch release may have another migration


def _remembered_sql() -> str:
    key, stamp = "blank mlflow database", f"{library.version()} {schema.installed_revision()}"
    with contextlib.closing(Cache()) as cache:
        if not (sql := cache.get(key, stamp)):
            # In a helper, so that the memory of MLflow's modules is freed again.
            with contextlib.closing(Child(scratch=tempfile.mkdtemp(prefix="runbridge-"))) as helper:
                cache.put(key, sql := helper.call(sql_by_migrating), stamp)
    return str(sql)


def sql_by_migrating() -> str:
    """Lets MLflow make a database in the current directory, and dumps it."""
    path = Path("blank.db").resolve()
    try:
        schema.store_class()(f"sqlite:///{path}", path.parent.as_uri()).engine.dispose()
    except Exception as error:
        raise TerminalError(f"MLflow cannot make a database ({brief(error)})") from None
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("UPDATE experiments SET artifact_location = '', creation_time = 0, last_update_time = 0")
        return "\n".join(db.iterdump())
