"""Reads and writes a SQLite store directly, leaving the rows that MLflow's client would.

It serves only a database whose revision is the installed MLflow's, and whose tables take rows of the columns below.
It avoids loading MLflow, which takes seconds, and its client's 60 ms for each run.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from bridge.errors import TerminalError
from bridge.model import Series
from bridge.model.attachment import Content
from bridge.model.own_tags import LOCATION_TAG, OWN_PREFIX
from bridge.model.points import to_remove
from bridge.sinks.base import RemoteRun
from bridge.sinks.mlflow import schema
from bridge.sinks.mlflow.batching import transaction_parts
from bridge.sinks.mlflow.client import ClientStore, Progress
from bridge.sinks.mlflow.failures import translated
from bridge.sinks.mlflow.runs import EXPERIMENT_TAGS, PAGE_RUNS, Experiment, Tagged, remote_run, slimmed
from bridge.sinks.mlflow.transactions import Transactions

T = TypeVar("T")

_POINT = "key value timestamp step is_nan run_uuid"
_LAYOUT = {
    "metrics": _POINT,
    "latest_metrics": _POINT,
    "params": "key value run_uuid",
    "tags": "key value run_uuid",
    "runs": "run_uuid name source_type source_name entry_point_name user_id status start_time end_time "
    "source_version lifecycle_stage artifact_uri experiment_id deleted_time",
}
_RUN_FIELDS = "run_uuid AS run_id, name AS run_name, experiment_id, status, lifecycle_stage, artifact_uri"
_KEEP_LATEST = """
    INSERT INTO latest_metrics (key, run_uuid, value, timestamp, step, is_nan) VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (key, run_uuid) DO UPDATE
    SET value = excluded.value, timestamp = excluded.timestamp, step = excluded.step, is_nan = excluded.is_nan
    WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)
"""
_REMOVE_POINT = """
    DELETE FROM metrics WHERE key = ? AND run_uuid = ? AND value = ? AND timestamp = ? AND step = ? AND is_nan = ?
"""
_NAME_TAG = "mlflow.runName"
_STATEMENT_POINTS = (200, 50, 10, 1)
"""Many rows in a statement are quicker than one. An older SQLite takes 999 values at most."""
_EXPERIMENT_COLUMNS = "experiment_id name artifact_location lifecycle_stage creation_time last_update_time"
_EXPERIMENT_CHARS = 256


@cache
def _insert_points(number: int) -> str:
    rows = (f"(?1, ?2, ?{n}, ?{n + 1}, ?{n + 2}, ?{n + 3})" for n in range(3, 4 * number + 3, 4))
    # OR FAIL spares SQLite a journal for the statement. A failure rolls the whole transaction back anyway.
    return f"INSERT OR FAIL INTO metrics (key, run_uuid, value, timestamp, step, is_nan) VALUES {', '.join(rows)}"


class SqliteStore(ClientStore):
    @classmethod
    def where_possible(cls, uri: str, path: str) -> SqliteStore | None:
        # Workspaces and options in the URI are the client's to honour.
        if "?" in uri or os.environ.get("MLFLOW_WORKSPACE") or not os.path.isfile(path):
            return None
        store = cls(uri, path)
        try:
            if store._has_known_layout():
                return store
        except BaseException:
            store.close()
            raise
        store.close()
        return None

    def __init__(self, uri: str, path: str) -> None:
        super().__init__(uri)
        self._transactions = Transactions(path)
        self._session, self._commit = self._transactions.reading, self._transactions.commit

    def close(self) -> None:
        super().close()
        self._transactions.close()

    @contextlib.contextmanager
    def _transaction(self, run_id: str | None = None) -> Iterator[sqlite3.Connection]:
        with self._transactions.writing() as db:
            stage = db.execute("SELECT lifecycle_stage FROM runs WHERE run_uuid = ?", [run_id]).fetchone()
            if run_id and stage != ("active",):
                raise TerminalError(f"the run {run_id} is deleted")
            yield db

    def writing_one_run(self, more_may_follow: Callable[[], bool]) -> contextlib.AbstractContextManager[None]:
        return self._transactions.gathering(more_may_follow)

    def _ask(self, method: Callable[..., T], *args: Any, **options: Any) -> T:
        self._commit()  # the client has a connection of its own
        return super()._ask(method, *args, **options)

    def upload(self, run: RemoteRun, files: Mapping[str, Content]) -> None:
        self._commit()  # other writers are not to wait for an upload
        super().upload(run, files)

    def _has_known_layout(self) -> bool:
        with self._session() as db:
            tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
            is_current = schema.is_current(tables, lambda query: db.execute(query).fetchone(), exclusive=True)
        return is_current and all(self._takes(table, names) for table, names in _LAYOUT.items())

    def _takes(self, table: str, names: str) -> bool:
        query = 'SELECT name, "notnull" AND dflt_value IS NULL FROM pragma_table_info(?)'
        with self._session() as db:
            return schema.takes_our_rows(dict(db.execute(query, [table])), names.split())

    def _records(self, query: str, values: Sequence[Any]) -> list[dict[str, Any]]:
        with self._session() as db:
            cursor = db.execute(query, values)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

    def experiment(self, name: str) -> Experiment | None:
        for found in self._records("SELECT * FROM experiments WHERE name = ?", [name]):
            if found.get("workspace", "default") == "default":
                return Experiment(str(found["experiment_id"]), name, found["lifecycle_stage"] == "deleted")
        return None

    def experiments(self) -> list[Experiment]:
        found = self._records("SELECT * FROM experiments WHERE lifecycle_stage = 'active'", [])
        ours = (one for one in found if one.get("workspace", "default") == "default")
        return [Experiment(str(one["experiment_id"]), one["name"], False) for one in ours]

    @translated()
    def create_experiment(self, name: str) -> None:
        folder, now = schema.new_artifact_location(self.uri), round(time.time() * 1000)
        if self._takes("experiments", _EXPERIMENT_COLUMNS) and len(name) <= _EXPERIMENT_CHARS:
            with self._transaction() as db:
                made = db.execute(
                    "INSERT INTO experiments (name, artifact_location, creation_time, last_update_time, "
                    "lifecycle_stage) VALUES (?, ?, ?, ?, 'active')",
                    [name, folder, now, now],
                )
                tags = [(key, value, made.lastrowid) for key, value in EXPERIMENT_TAGS.items()]
                db.executemany("INSERT INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)", tags)
        self._commit()
        if not self.experiment(name):
            self.client.create_experiment(name, folder, EXPERIMENT_TAGS)

    def search(self, experiment_ids: list[str], tagged: Tagged, params: Sequence[str]) -> list[RemoteRun]:
        chosen, values = f"experiment_id IN ({', '.join('?' * len(experiment_ids))})", list[str | None](experiment_ids)
        if tagged:
            chosen += " AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = coalesce(?, value))"
            values += tagged
        with self._session() as db:
            infos = self._records(f"SELECT {_RUN_FIELDS} FROM runs WHERE {chosen}", values)
            runs = {info["run_id"]: remote_run(info, {}, {}, {}) for info in infos}
            query = f"SELECT run_uuid, key, value FROM {{}} JOIN runs USING (run_uuid) WHERE {chosen} AND {{}}"
            for run_id, key, value in db.execute(query.format("tags", "key GLOB ?"), [*values, f"{OWN_PREFIX}*"]):
                if run_id in runs:
                    runs[run_id].tags[key] = value
            for name in params:
                for run_id, key, value in db.execute(query.format("params", "key = ?"), [*values, name]):
                    if run_id in runs:
                        runs[run_id].params[key] = value
        return list(runs.values())

    def newest_with(self, experiment_ids: list[str], params: Sequence[str]) -> list[RemoteRun]:
        query = (
            "SELECT run_uuid, experiment_id FROM params JOIN runs USING (run_uuid) WHERE key = ? "
            "AND run_uuid NOT IN (SELECT run_uuid FROM tags WHERE key = ?) ORDER BY start_time DESC"
        )
        found = self._records(query, [params[0], LOCATION_TAG])
        ids = [one["run_uuid"] for one in found if str(one["experiment_id"]) in experiment_ids][:PAGE_RUNS]
        return [slimmed(run, params) for run in map(self.get, ids) if run]

    def get(self, run_id: str) -> RemoteRun | None:
        with self._session() as db:
            infos = self._records(f"SELECT {_RUN_FIELDS} FROM runs WHERE run_uuid = ?", [run_id])
            tags, params = (
                dict(db.execute(f"SELECT key, value FROM {table} WHERE run_uuid = ?", [run_id]))
                for table in ("tags", "params")
            )
            latest = db.execute("SELECT key, value, is_nan FROM latest_metrics WHERE run_uuid = ?", [run_id])
            metrics = {key: np.nan if is_nan else value for key, value, is_nan in latest}
        return remote_run(infos[0], tags, params, metrics) if infos else None

    def histories(self, run_id: str, keys: list[str]) -> list[Series]:
        with self._session() as db:
            # Left to itself, SQLite goes by the primary key, and so through that key in every run.
            query = "SELECT name FROM pragma_index_list('metrics') WHERE name GLOB 'index_metrics_run_uuid*'"
            index = max((f"INDEXED BY {name}" for (name,) in db.execute(query)), default="")
            query = f"SELECT value, timestamp, step, is_nan FROM metrics {index} WHERE run_uuid = ? AND key = ?"
            cells = (np.fromiter(chain.from_iterable(db.execute(query, [run_id, key])), np.float64) for key in keys)
            return list(map(schema.as_series, keys, cells))

    @property
    def removes_points(self) -> bool:
        return True

    def take_back(self, run_id: str, going: Sequence[Series], staying: Mapping[str, Series]) -> None:
        with self._transaction(run_id) as db:
            for wrong, stored in zip(going, self.histories(run_id, [one.key for one in going]), strict=True):
                gone = to_remove(stored, wrong, staying.get(wrong.key))
                db.executemany(_REMOVE_POINT, _rows(run_id, stored.take(gone)))
                db.execute("DELETE FROM latest_metrics WHERE key = ? AND run_uuid = ?", [wrong.key, run_id])
                db.executemany(_KEEP_LATEST, _rows(run_id, schema.latest_of(stored.take(~gone))))

    def create(self, experiment_id: str, name: str, started: int, tags: dict[str, str]) -> RemoteRun:
        run_id = uuid.uuid4().hex
        with self._transaction() as db:
            query = "SELECT artifact_location FROM experiments WHERE experiment_id = ? AND lifecycle_stage = 'active'"
            if (experiment := db.execute(query, [experiment_id]).fetchone()) is None:
                raise TerminalError("the experiment is deleted; restore it, or name another")
            folder, mark, options = experiment[0].partition("?")
            artifacts = f"{folder.rstrip('/')}/{run_id}/artifacts{mark}{options}"
            db.execute(
                f"INSERT INTO runs ({', '.join(_LAYOUT['runs'].split())}) "
                "VALUES (?, ?, 'UNKNOWN', '', '', ?, 'RUNNING', ?, NULL, '', 'active', ?, ?, NULL)",
                [run_id, name, tags.get("mlflow.user", "unknown"), started, artifacts, experiment_id],
            )
            _put_tags(db, run_id, tags | {_NAME_TAG: name})
        run = self.get(run_id)
        assert run
        return run

    def log(
        self, run_id: str, history: list[Series], params: Mapping[str, str], tags: Mapping[str, str], progress: Progress
    ) -> None:
        for number, parts in enumerate(transaction_parts(history) or [[]]):
            if number:
                self._commit()
            with self._transaction(run_id) as db:
                rows = [(key, value, run_id) for key, value in params.items()]
                db.executemany("INSERT INTO params (key, value, run_uuid) VALUES (?, ?, ?)", rows)
                _put_tags(db, run_id, tags)
                for part in parts:
                    _put_points(db, run_id, part)
            params = tags = {}
            progress(sum(map(len, parts)))

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        with self._transaction(run_id) as db:
            _put_tags(db, run_id, tags)

    def delete_tag(self, run_id: str, key: str) -> None:
        with self._transaction(run_id) as db:
            db.execute("DELETE FROM tags WHERE run_uuid = ? AND key = ?", [run_id, key])

    def set_status(self, run_id: str, status: str, ended: int | None, name: str | None) -> None:
        with self._transaction(run_id) as db:
            query = "UPDATE runs SET status = ?, end_time = coalesce(?, end_time) WHERE run_uuid = ?"
            db.execute(query, [status, ended, run_id])
            _put_tags(db, run_id, {_NAME_TAG: name} if name else {})


def _put_tags(db: sqlite3.Connection, run_id: str, tags: Mapping[str, str]) -> None:
    rows = [(key, value, run_id) for key, value in tags.items()]
    db.executemany("INSERT OR REPLACE INTO tags (key, value, run_uuid) VALUES (?, ?, ?)", rows)
    if _NAME_TAG in tags:
        db.execute("UPDATE runs SET name = ? WHERE run_uuid = ?", [tags[_NAME_TAG], run_id])


def _rows(run_id: str, series: Series) -> list[tuple[Any, ...]]:
    return [(series.key, run_id, *cells) for cells in zip(*schema.stored_columns(series), strict=True)]


def _put_points(db: sqlite3.Connection, run_id: str, series: Series) -> None:
    cells: list[Any] = [0] * (4 * len(series))
    cells[0::4], cells[1::4], cells[2::4], cells[3::4] = schema.stored_columns(series)
    done = 0
    for points in _STATEMENT_POINTS:
        if starts := range(done, len(cells) - 4 * points + 1, 4 * points):
            db.executemany(
                _insert_points(points), ((series.key, run_id, *cells[at : at + 4 * points]) for at in starts)
            )
            done = starts[-1] + 4 * points
    db.execute(_KEEP_LATEST, (series.key, run_id, *cells[-4:]))
