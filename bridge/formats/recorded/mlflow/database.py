"""A SQLite store, through the columns that have stayed the same since MLflow 1. Its other tables hold secrets."""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from bridge.errors import FormatError
from bridge.formats.recorded.base import Contents, Files, names_in_path, stamp_of
from bridge.formats.recorded.mlflow.stored import LISTED_TAGS, TRACKER, Experiment, ListedRun, Stored
from bridge.model import Ignored
from bridge.model.recording import DataSet
from bridge.parsing import limits
from bridge.parsing.cells import number
from bridge.parsing.files import File, Folder, check_present, is_url, local_stamp, parent_of

SUFFIXES = (".db", ".sqlite", ".sqlite3")
_HEADER = b"SQLite format 3\0"
_WAL_BYTE, _WAL_MODE = 18, b"\x02"
_TABLES = {"experiments", "runs", "metrics", "params", "tags"}
_DEEPEST_ARTIFACTS = 6
_RUNS = "SELECT run_uuid, experiment_id, lifecycle_stage, artifact_uri, start_time, end_time, name, status FROM runs"
_INPUTS_PER_RUN = "SELECT destination_id, count(*) FROM inputs GROUP BY destination_id"
_DATA_SETS = """
    SELECT name, digest, dataset_source_type, dataset_source,
        (SELECT value FROM input_tags WHERE input_uuid = inputs.input_uuid AND name = 'mlflow.data.context')
    FROM inputs JOIN datasets ON dataset_uuid = source_id WHERE destination_id = ? ORDER BY name, digest
"""
_copying = threading.Lock()


@lru_cache(maxsize=2)
def _temporary_copy(path: str, stamp: str) -> tempfile.TemporaryDirectory[str]:
    """A temporary copy of the database. It is removed when it drops out of this cache, or the process ends."""
    copy, (folder, _, name) = tempfile.TemporaryDirectory(prefix="runbridge-"), path.rpartition("/")
    for suffix in ("", "-wal", "-journal"):
        with (
            contextlib.suppress(FileNotFoundError),
            Folder(folder).file(name + suffix).open() as source,
            Path(copy.name, f"db{suffix}").open("wb") as target,
        ):
            shutil.copyfileobj(source, target, 16 * limits.MIB)
    return copy


@dataclass(frozen=True)
class _Database:
    path: str
    stamp: str
    is_in_wal_mode: bool

    @classmethod
    def at(cls, file: File) -> _Database:
        wal = None
        with contextlib.suppress(FileNotFoundError):
            wal = file.folder.file(f"{file.name}-wal")
        is_in_wal_mode = file.head()[_WAL_BYTE : _WAL_BYTE + 1] == _WAL_MODE
        return cls(file.path, f"{file.stamp} {wal and (wal.size, wal.modified)}", is_in_wal_mode)

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.ExitStack() as stack:
                db = stack.enter_context(contextlib.closing(self._in_place(stack) or self._copy(stack)))
                db.text_factory = lambda data: data.decode(errors="replace")
                yield db
        except (sqlite3.Error, UnicodeDecodeError) as error:  # a damaged name may be in the message
            raise FormatError(f"{self.path}: {error}") from None

    def _in_place(self, stack: contextlib.ExitStack) -> sqlite3.Connection | None:
        """None where that would take a write: to undo what a killed writer began, or to index a write-ahead log."""
        if is_url(self.path):
            return None
        # In WAL mode even a reader leaves files beside the database, unless it is promised that nobody writes.
        is_at_rest = self.is_in_wal_mode and not os.path.exists(f"{self.path}-shm")
        if is_at_rest and os.path.exists(f"{self.path}-wal"):
            return None
        if is_at_rest:
            stack.callback(self._check_unchanged, local_stamp(os.stat(self.path)))
        try:
            return _begun(self.path, "mode=ro&immutable=1" if is_at_rest else "mode=ro")
        except sqlite3.OperationalError as error:
            if "readonly" in str(error) or "unable to open" in str(error):
                return None
            raise

    def _check_unchanged(self, stamp: str) -> None:
        if local_stamp(os.stat(self.path)) != stamp:
            raise FormatError(f"{self.path}: a writer began while it was being read; the next sync takes it")

    def _copy(self, stack: contextlib.ExitStack) -> sqlite3.Connection:
        with _copying:
            copy = _temporary_copy(self.path, self.stamp)
        stack.callback(lambda: copy)  # keeps it from being removed meanwhile
        return _begun(f"{copy.name}/db", "mode=rw")


def _begun(path: str, options: str) -> sqlite3.Connection:
    """In a transaction, so that all the queries see one moment."""
    db = sqlite3.connect(f"{Path(path).as_uri()}?{options}", 20, uri=True)
    try:
        db.execute("BEGIN")
        db.execute("SELECT count(*) FROM sqlite_master")
    except BaseException:
        db.close()
        raise
    return db


def _tables(db: sqlite3.Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def _columns(db: sqlite3.Connection, table: str) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])}


def _pairs(rows: Any) -> dict[str, str]:
    return {str(key): "" if value is None else str(value) for key, value in rows}


@dataclass(eq=False)
class _RunRow(ListedRun):
    database: _Database
    rows: tuple[int, int]
    """The first and last rowid of its points. An old database has no index by run."""

    def stored(self, most_rows: int | None) -> Stored:
        with self.database.reading() as db:
            query = "SELECT name, user_id, status, start_time, end_time, artifact_uri FROM runs WHERE run_uuid = ?"
            if (row := db.execute(query, [self.id]).fetchone()) is None:
                raise FormatError(f"{self.database.path}: the run {self.id} was removed meanwhile")
            name, user, status, started, ended, place = row
            stored = Stored(str(name or ""), str(user or ""), str(status), str(place), number(started), number(ended))
            stored.params, stored.tags = (
                _pairs(db.execute(f"SELECT key, value FROM {table} WHERE run_uuid = ?", [self.id]))
                for table in ("params", "tags")
            )
            self._add_points(db, stored, most_rows)
            if {"inputs", "input_tags", "datasets"} <= _tables(db):
                stored.data_sets = [
                    DataSet(*(str(cell or "") for cell in row)) for row in db.execute(_DATA_SETS, [self.id])
                ]
        return stored

    def _add_points(self, db: sqlite3.Connection, stored: Stored, most_rows: int | None) -> None:
        """NaN is stored as 0 with a flag."""
        known = _columns(db, "metrics")
        step, is_nan = (name if name in known else "0" for name in ("step", "is_nan"))
        query = (
            f"SELECT key, {step}, timestamp, CASE WHEN {is_nan} THEN NULL ELSE value END FROM metrics "
            "WHERE run_uuid = ? AND rowid BETWEEN ? AND ? LIMIT ?"
        )
        by_key = defaultdict(list)
        for key, *point in db.execute(query, [self.id, *self.rows, 10 * most_rows if most_rows else -1]):
            by_key[str(key)].append(point)
        for key, points in by_key.items():
            try:
                stored.add_points(key, np.array(points, dtype=np.float64))
            except ValueError:
                stored.warnings.append(f"left out {key}: its points are not numbers")


def may_be_mlflows(file: File) -> bool:
    """Looks only at the file's start, so that another program's large database is not copied.

    Raises FormatError for a file that has MLflow's name and is no database.
    """
    if file.stem.lower() == "mlflow" and file.size and not file.head().startswith(_HEADER):
        check_present(file.head())
        raise FormatError("it is no SQLite database")
    if not file.head().startswith(_HEADER):
        return False
    # The schema comes first, unless it is still in the write-ahead log of a database that is as good as empty.
    return "mlflow" in file.name.lower() or file.size < limits.MIB or b"experiment_id" in file.part(0, limits.MIB)


def list_runs(file: File, files_in: Callable[[str], Files], contents: Contents) -> tuple[list[ListedRun], int]:
    """Returns the runs, and how many more are deleted. Another program's database has neither."""
    database = _Database.at(file)
    with database.reading() as db:
        tables = _tables(db)
        if not tables >= _TABLES or "run_uuid" not in _columns(db, "runs"):
            return [], 0
        if "model_versions" in tables and db.execute("SELECT 1 FROM model_versions").fetchone():
            contents.ignored.append(Ignored(file.path, "the model registry is not carried over"))
        experiments = _experiments(db, tables)
        rows = db.execute(_RUNS).fetchall()
        points, params = _extents(db, "metrics"), _extents(db, "params")
        tags = _by_owner(db.execute("SELECT run_uuid, key, value FROM tags"))
        inputs = dict(db.execute(_INPUTS_PER_RUN) if "inputs" in tables else ())
        models = _models_by_run(db, file, files_in) if "logged_models" in tables else {}
        query = "SELECT timestamp FROM metrics WHERE rowid = ?"
        last_times = {run_id: db.execute(query, [last]).fetchone()[0] for run_id, (_, last, _) in points.items()}
    runs: list[ListedRun] = []
    for row in rows:
        run_id, experiment_id, stage, place, started, ended = row[:6]
        if stage == "deleted" or not (experiment := experiments.get(experiment_id)):
            continue
        artifacts = models.get(run_id, {}) | _artifacts(file, str(place), str(run_id), files_in)
        own_tags, (first, last, size) = tags.get(run_id, {}), points.get(run_id, (0, -1, 0))
        state = row, first, last, size, params.get(run_id), own_tags, inputs.get(run_id), vars(experiment)
        # The file's own date is that of any run's last write.
        moments = [(number(moment) or 0) / 1000 for moment in (started, ended, last_times.get(run_id))]
        runs.append(
            _RunRow(
                tracker=TRACKER,
                id=str(run_id),
                path=f"{file.path}/{str(run_id).replace('/', '_')}",
                stamp=stamp_of(artifacts.values(), state),
                modified=max(moments) or file.modified,
                size=0,
                folder=file.folder.path,
                experiment=experiment,
                tags={key: own_tags[key] for key in LISTED_TAGS if key in own_tags},
                artifacts=artifacts,
                database=database,
                rows=(first, last),
            )
        )
    return runs, len(rows) - len(runs)


def _extents(db: sqlite3.Connection, table: str) -> dict[Any, list[int]]:
    """For each run, its first and last rowid in the table, and its number of rows."""
    rows = db.execute(f"SELECT run_uuid, min(rowid), max(rowid), count(*) FROM {table} GROUP BY run_uuid")
    return {run_id: extent for run_id, *extent in rows}


def _by_owner(rows: Any) -> dict[Any, dict[str, str]]:
    found: dict[Any, dict[str, str]] = defaultdict(dict)
    for owner, *pair in rows:
        found[owner] |= _pairs([pair])
    return found


def _experiments(db: sqlite3.Connection, tables: set[str]) -> dict[Any, Experiment]:
    """Those that are not deleted."""
    query = "SELECT experiment_id, key, value FROM experiment_tags"
    tags = _by_owner(db.execute(query) if "experiment_tags" in tables else ())
    rows = db.execute("SELECT experiment_id, name FROM experiments WHERE lifecycle_stage IS NOT 'deleted'")
    return {number: Experiment(str(name), tags[number]) for number, name in rows}


def _models_by_run(db: sqlite3.Connection, file: File, files_in: Callable[[str], Files]) -> dict[Any, Files]:
    query = (
        "SELECT model_id, name, source_run_id, artifact_location FROM logged_models WHERE lifecycle_stage = 'active'"
    )
    by_run: dict[Any, Files] = defaultdict(dict)
    for model_id, name, run_id, place in db.execute(query):
        artifacts = _artifacts(file, str(place), str(model_id), files_in)
        by_run[run_id] |= {f"models/{name}/{path}": one for path, one in artifacts.items()}
    return by_run


def _artifacts(database: File, place: str, owner: str, files_in: Callable[[str], Files]) -> Files:
    """`place` is a URI of the machine that wrote it. Only its end is used, and only below the database's folder."""
    names = names_in_path(unquote(place))
    if names[-2:] != [owner, "artifacts"]:
        return {}
    ends = [names[-length:] for length in range(2, min(len(names), _DEEPEST_ARTIFACTS) + 1)]
    if names[0] == "mlflow-artifacts:":  # a server's own folder
        ends.append(["mlartifacts", *names[1:]])
    holder = parent_of(database.path)
    # The walk does not list `mlartifacts`, which is no source of runs.
    paths = (f"{holder}/{'/'.join(end)}" for end in ends if end[0] in database.folder.names or end[0] == "mlartifacts")
    return next(filter(None, map(files_in, paths)), {})
