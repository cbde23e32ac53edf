"""Reaches a store through its database: bulk reads and inserts in SQL, and all else through the client."""

from __future__ import annotations

import contextlib
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import sqlalchemy as sql

from bridge.errors import TerminalError, TransientError
from bridge.model import Series
from bridge.model.points import comparable
from bridge.sinks.base import LOCATION_TAG, OWN_PREFIX, RemoteRun
from bridge.sinks.mlflow import schema
from bridge.sinks.mlflow.client import (
    ClientStore,
    Experiment,
    NotFoundError,
    Progress,
    batches,
    brief,
    milliseconds,
    points_of,
    remote_run,
    translated,
)
from bridge.sinks.mlflow.uris import sqlite_path

_TRANSACTION_POINTS = 50_000
_HOPELESS = re.compile(
    r"authentication failed|Access denied|does not exist|not a database|readonly|unable to open|full"
)


def _table(name: str, *columns: str) -> sql.TableClause:
    return sql.table(name, *map(sql.column, columns))


_METRICS = _table("metrics", "key", "value", "timestamp", "step", "is_nan", "run_uuid")
_TAGS = _table("tags", "key", "value", "run_uuid")
_PARAMS = _table("params", "key", "value", "run_uuid")
_RUNS = _table("runs", "run_uuid", "name", "experiment_id", "status", "lifecycle_stage", "artifact_uri")


@contextlib.contextmanager
def _database_errors() -> Iterator[None]:
    try:
        with translated():
            yield
    except ImportError as error:
        raise TerminalError(f"the database's driver is not installed ({error})") from None
    except sql.exc.SQLAlchemyError as error:
        passing = isinstance(error, sql.exc.OperationalError | sql.exc.IntegrityError) and not _HOPELESS.search(
            str(error)
        )
        raise (TransientError if passing else TerminalError)(brief(error)) from None


class DatabaseStore(ClientStore):
    @_database_errors()
    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        self._path = sqlite_path(uri)
        self._engine = sql.create_engine(uri, pool_pre_ping=not self._path)
        if self._path:
            sql.event.listen(self._engine, "connect", _tune_sqlite)
        self._exists = False
        if self._ready():
            self.client  # noqa: B018 - opening it is slow, and happens while files are being read

    def close(self) -> None:
        self._engine.dispose()
        if "client" in self.__dict__:
            schema.disconnect(self.client)

    @_database_errors()
    def _ready(self) -> bool:
        """The client would create or migrate the database on first contact, so it is asked only where this holds."""
        if not self._exists and (not self._path or (os.path.exists(self._path) and os.path.getsize(self._path))):
            self._exists = schema.is_current(self._engine)
        return self._exists

    @cached_property
    def _known_layout(self) -> bool:
        inspector = sql.inspect(self._engine)
        return all(
            {column["name"] for column in inspector.get_columns(table.name)} == set(table.c.keys())
            for table in (_METRICS, _TAGS, _PARAMS)
        )

    def experiment(self, name: str) -> Experiment | None:
        return super().experiment(name) if self._ready() else None

    def experiment_by_id(self, number: str) -> Experiment:
        if not self._ready():
            raise NotFoundError(f"there is no experiment with the id {number} (from MLFLOW_EXPERIMENT_ID)")
        return super().experiment_by_id(number)

    def get(self, run_id: str) -> RemoteRun | None:
        return super().get(run_id) if self._ready() else None

    @_database_errors()
    def create_experiment(self, name: str) -> None:
        # MLflow's default lies under the current directory, which under cron is anywhere.
        home = Path(self._path).parent if self._path else Path(platformdirs.user_data_dir("runbridge"))
        artifacts = home / "mlartifacts"
        if not self._ready():
            self._engine.dispose()
            schema.create(self.uri, artifacts.as_uri())
            self.made_database = self._exists = True
        self.client.create_experiment(name, (artifacts / uuid.uuid4().hex[:8]).as_uri())

    @_database_errors()
    def search(self, experiment_id: str, location: str | None, params: Sequence[str]) -> list[RemoteRun]:
        if not self._known_layout:
            return super().search(experiment_id, location, params)
        chosen = _RUNS.c.experiment_id == int(experiment_id)
        if location:
            tagged = _TAGS.alias()
            here = sql.select(tagged.c.run_uuid).where(tagged.c.key == LOCATION_TAG, tagged.c.value == location)
            chosen &= _RUNS.c.run_uuid.in_(here)
        found: dict[sql.TableClause, dict[str, dict[str, str]]] = {_TAGS: defaultdict(dict), _PARAMS: defaultdict(dict)}
        with self._engine.connect() as db:
            runs = db.execute(sql.select(_RUNS).where(chosen)).mappings().all()
            for table, wanted in ((_TAGS, _TAGS.c.key.like(f"{OWN_PREFIX}%")), (_PARAMS, _PARAMS.c.key.in_(params))):
                query = sql.select(table).join(_RUNS, _RUNS.c.run_uuid == table.c.run_uuid).where(chosen, wanted)
                for key, value, run_id in db.execute(query):
                    found[table][run_id][key] = value
        return [
            remote_run(
                {**run, "run_id": run_id, "run_name": run["name"]}, found[_TAGS][run_id], found[_PARAMS][run_id], ()
            )
            for run in runs
            for run_id in [run["run_uuid"]]
        ]

    @_database_errors()
    def histories(self, run_id: str, keys: list[str]) -> list[Series]:
        if not self._known_layout:
            return super().histories(run_id, keys)
        columns, found = _METRICS.c, []
        query = sql.select(columns.step, columns.value, columns.is_nan)
        query = query.where(columns.run_uuid == run_id, columns.key == sql.bindparam("name"))
        with self._engine.connect() as db:
            for key in keys:
                steps, values, nan = list(zip(*db.execute(query, {"name": key}).all(), strict=True)) or ((), (), ())
                found.append(Series.of(key, steps, np.where(np.array(nan, dtype=bool), np.nan, values)))
        return found

    @_database_errors()
    def log(
        self, run_id: str, history: list[Series], params: Mapping[str, str], tags: Mapping[str, str], progress: Progress
    ) -> None:
        if not self._known_layout:
            super().log(run_id, history, params, tags, progress)
            return
        self.log_pairs(run_id, params, tags)
        for rows in batches(_rows(run_id, history), _TRANSACTION_POINTS):
            with self._engine.begin() as db:
                if self._path:
                    db.exec_driver_sql(
                        f"INSERT INTO metrics ({', '.join(_METRICS.c.keys())}) VALUES (?,?,?,?,?,?)", rows
                    )
                else:
                    db.execute(_METRICS.insert(), [dict(zip(_METRICS.c.keys(), row, strict=True)) for row in rows])
            progress(len(rows))
        # Each key's latest point goes last and through the client, which then keeps `latest_metrics` right.
        self.log_points(run_id, list(points_of(series.take(slice(-1, None)) for series in history)))
        progress(len(history))


def _rows(run_id: str, history: list[Series]) -> Iterator[tuple[Any, ...]]:
    """As MLflow stores them: NaN as 0 with a flag, and an infinity as the largest float."""
    for series in history:
        for start in range(0, len(series) - 1, _TRANSACTION_POINTS):
            part = series.take(slice(start, min(start + _TRANSACTION_POINTS, len(series) - 1)))
            nan = np.isnan(part.values)
            values = np.where(nan, 0.0, comparable(part.values)).tolist()
            yield from zip(
                repeat(part.key), values, milliseconds(part), part.steps.tolist(), nan.tolist(), repeat(run_id)
            )


def _tune_sqlite(connection: Any, _record: Any) -> None:
    """For this connection only; nothing is stored in the user's database."""
    for pragma in ("busy_timeout = 20000", "cache_size = -65536", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
