"""Reaches a store through its database: bulk reads and inserts in SQL, and all else through the client."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import sqlalchemy as sql

from bridge.errors import TerminalError
from bridge.model import Series
from bridge.model.own_tags import OWN_PREFIX
from bridge.model.points import count, to_remove
from bridge.sinks.base import RemoteRun
from bridge.sinks.mlflow import schema
from bridge.sinks.mlflow.batching import points_of, transaction_parts
from bridge.sinks.mlflow.client import ClientStore, Progress
from bridge.sinks.mlflow.failures import missing_package, no_experiment_with_id, translated
from bridge.sinks.mlflow.runs import EXPERIMENT_TAGS, Experiment, Tagged, remote_run
from bridge.sinks.mlflow.uris import sqlite_path


def _table(name: str, *columns: str) -> sql.Table:
    return sql.Table(name, sql.MetaData(), *map(sql.Column, columns))


_METRICS = _table("metrics", "key", "value", "timestamp", "step", "is_nan", "run_uuid")
_LATEST = _table("latest_metrics", "key", "value", "timestamp", "step", "is_nan", "run_uuid")
_TAGS = _table("tags", "key", "value", "run_uuid")
_PARAMS = _table("params", "key", "value", "run_uuid")
_RUNS = _table("runs", "run_uuid", "name", "experiment_id", "status", "lifecycle_stage", "artifact_uri")
_UNNEST = sql.text("""
    INSERT INTO metrics (key, run_uuid, value, timestamp, step, is_nan)
    SELECT (CAST(:keys AS text[]))[owner], :run_id, value, time, step, nan
    FROM unnest(
        CAST(:owners AS int[]), CAST(:values AS float8[]), CAST(:times AS bigint[]), CAST(:steps AS bigint[]),
        CAST(:nans AS bool[])
    ) AS points (owner, value, time, step, nan)
""")


@contextlib.contextmanager
def _database_errors() -> Iterator[None]:
    try:
        with translated():
            yield
    except ImportError as error:
        raise TerminalError(missing_package(error, "this database")) from None
    except sql.exc.SQLAlchemyError as error:
        raise schema.database_error(error) from None


class DatabaseStore(ClientStore):
    @_database_errors()
    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        schema.store_class()  # loading MLflow is slow, so it is done now, while files are being read
        from mlflow.store.db.utils import create_sqlalchemy_engine

        self._engine: sql.engine.Engine = create_sqlalchemy_engine(uri)  # honours MLflow's variables, as for SSL
        self._exists = False
        if self.exists():
            _ = self.client

    def close(self) -> None:
        super().close()
        self._engine.dispose()

    @_database_errors()
    def exists(self) -> bool:
        if not self._exists:
            with schema.creation_lock(self.uri), self._engine.connect() as db:
                tables, is_a_file = sql.inspect(db).get_table_names(), bool(sqlite_path(self.uri))
                self._exists = schema.is_current(tables, lambda query: db.execute(sql.text(query)).first(), is_a_file)
        return self._exists

    @_database_errors()
    def create_database(self) -> None:
        with schema.creation_lock(self.uri):
            schema.store_class()(self.uri, schema.artifact_root(self.uri).as_uri())

    @cached_property
    def _known_layout(self) -> bool:
        inspector = sql.inspect(self._engine)

        def required(table: sql.Table) -> dict[str, bool]:
            columns = inspector.get_columns(table.name)
            return {one["name"]: not one["nullable"] and one["default"] is None for one in columns}

        return all(schema.takes_our_rows(required(one), one.c.keys()) for one in (_METRICS, _LATEST, _TAGS, _PARAMS))

    def experiment(self, name: str) -> Experiment | None:
        return super().experiment(name) if self.exists() else None

    def experiment_by_id(self, number: str) -> Experiment:
        if not self.exists():
            raise no_experiment_with_id(number)
        return super().experiment_by_id(number)

    def experiments(self) -> list[Experiment]:
        return super().experiments() if self.exists() else []

    def get(self, run_id: str) -> RemoteRun | None:
        return super().get(run_id) if self.exists() else None

    @_database_errors()
    def create_experiment(self, name: str) -> None:
        self.client.create_experiment(name, schema.new_artifact_location(self.uri), EXPERIMENT_TAGS)

    @_database_errors()
    def search(self, experiment_ids: list[str], tagged: Tagged, params: Sequence[str]) -> list[RemoteRun]:
        if not self._known_layout:
            return super().search(experiment_ids, tagged, params)
        chosen: sql.ColumnElement[bool] = _RUNS.c.experiment_id.in_(list(map(int, experiment_ids)))
        if tagged:
            tags, (name, wanted_value) = _TAGS.alias(), tagged
            having = sql.select(tags.c.run_uuid).where(tags.c.key == name)
            chosen &= _RUNS.c.run_uuid.in_(having.where(tags.c.value == wanted_value) if wanted_value else having)
        found: dict[sql.Table, dict[str, dict[str, str]]] = {_TAGS: defaultdict(dict), _PARAMS: defaultdict(dict)}
        with self._engine.connect() as db:
            runs = db.execute(sql.select(_RUNS).where(chosen)).mappings().all()
            for table, wanted in ((_TAGS, _TAGS.c.key.like(f"{OWN_PREFIX}%")), (_PARAMS, _PARAMS.c.key.in_(params))):
                query = sql.select(table).join(_RUNS, _RUNS.c.run_uuid == table.c.run_uuid).where(chosen, wanted)
                for key, value, run_id in db.execute(query):
                    found[table][run_id][key] = value
        infos = {run["run_uuid"]: {**run, "run_id": run["run_uuid"], "run_name": run["name"]} for run in runs}
        return [remote_run(info, found[_TAGS][run_id], found[_PARAMS][run_id], {}) for run_id, info in infos.items()]

    @_database_errors()
    def histories(self, run_id: str, keys: list[str]) -> list[Series]:
        if not self._known_layout:
            return super().histories(run_id, keys)
        with self._engine.connect() as db:
            return [_history(db, run_id, key) for key in keys]

    @property
    @_database_errors()
    def removes_points(self) -> bool:
        return self.exists() and self._known_layout

    @_database_errors()
    def take_back(self, run_id: str, going: Sequence[Series], staying: Mapping[str, Series]) -> None:
        fields = ("value", "timestamp", "step", "is_nan")
        with self._engine.begin() as db:
            # Whoever else mends the run waits here, and then sees what is left.
            db.execute(sql.select(_RUNS.c.run_uuid).where(_RUNS.c.run_uuid == run_id).with_for_update())
            for wrong in going:
                stored = _history(db, run_id, wrong.key)
                gone = to_remove(stored, wrong, staying.get(wrong.key))
                if rows := _rows(run_id, [stored.take(gone)]):
                    is_the_row = (
                        _METRICS.c[name] == sql.bindparam(f"its_{name}") for name in (*fields, "key", "run_uuid")
                    )
                    db.execute(
                        _METRICS.delete().where(*is_the_row), [{f"its_{k}": v for k, v in row.items()} for row in rows]
                    )
                db.execute(_LATEST.delete().where(_LATEST.c.run_uuid == run_id, _LATEST.c.key == wrong.key))
                if latest := _rows(run_id, [schema.latest_of(stored.take(~gone))]):
                    db.execute(_LATEST.insert(), latest)

    @_database_errors()
    def log(
        self, run_id: str, history: list[Series], params: Mapping[str, str], tags: Mapping[str, str], progress: Progress
    ) -> None:
        if not self._known_layout:
            super().log(run_id, history, params, tags, progress)
            return
        self.log_pairs(run_id, params, tags)
        insert = _insert_as_arrays if self._engine.dialect.name == "postgresql" else _insert_as_rows
        for parts in transaction_parts([series.take(slice(-1)) for series in history]):
            with self._engine.begin() as db:
                insert(db, run_id, parts)
            progress(count(parts))
        # Each key's latest point goes last and through the client, which then keeps `latest_metrics` right.
        self.log_points(run_id, list(points_of(series.take(slice(-1, None)) for series in history)))
        progress(len(history))


def _history(db: sql.engine.Connection, run_id: str, key: str) -> Series:
    columns = _METRICS.c
    query = sql.select(columns.value, columns.timestamp, columns.step, columns.is_nan)
    rows = db.execute(query.where(columns.run_uuid == run_id, columns.key == key))
    return schema.as_series(key, np.fromiter(chain.from_iterable(rows), np.float64))


def _rows(run_id: str, history: list[Series]) -> list[dict[str, object]]:
    return [
        {"key": series.key, "value": value, "timestamp": ms, "step": step, "is_nan": bool(nan), "run_uuid": run_id}
        for series in history
        for value, ms, step, nan in zip(*schema.stored_columns(series), strict=True)
    ]


def _insert_as_rows(db: sql.engine.Connection, run_id: str, history: list[Series]) -> None:
    db.execute(_METRICS.insert(), _rows(run_id, history))


def _insert_as_arrays(db: sql.engine.Connection, run_id: str, history: list[Series]) -> None:
    """Nearly as quick as COPY, for which each driver has another call."""
    columns = [([number] * len(series), *schema.stored_columns(series)) for number, series in enumerate(history, 1)]
    arrays = (",".join(map(repr, chain.from_iterable(parts))) for parts in zip(*columns, strict=True))
    names = "owners", "values", "times", "steps", "nans"
    literals = {name: f"{{{cells}}}" for name, cells in zip(names, arrays, strict=True)}
    db.execute(_UNNEST, {"run_id": run_id, "keys": [series.key for series in history], **literals})
