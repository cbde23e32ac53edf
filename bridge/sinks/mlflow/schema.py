"""What MLflow's database looks like, how one is created safely, and why none is ever migrated."""

from __future__ import annotations

import contextlib
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from bridge.errors import SinkError, TerminalError, TransientError
from bridge.model import Series
from bridge.model.points import comparable
from bridge.sinks.mlflow import library
from bridge.sinks.mlflow.batching import milliseconds
from bridge.sinks.mlflow.failures import brief
from bridge.sinks.mlflow.uris import sqlite_path
from bridge.support.digests import digest
from bridge.support.locks import locked, machine_lock_file
from bridge.support.memory import without_garbage_collection

_TRANSIENT = re.compile(
    r"locked|busy|deadlock|UNIQUE|duplicate|connect|timeout|timed out|starting up|shutting down", re.I
)
_REFUSED = re.compile(r"authentication failed|Access denied|does not exist|no password")


def _migrations_folder() -> Path:
    spec = find_spec("mlflow")
    assert spec and spec.origin
    return Path(spec.origin).parent / "store" / "db_migrations"


@cache
def _revisions() -> tuple[set[str], set[str]]:
    """All that the installed MLflow knows, and those with a successor.

    Read off the migrations' text, which is a hundred times quicker than loading them.
    """
    found: dict[str, set[str]] = {"": set(), "down_": set()}
    for file in (_migrations_folder() / "versions").glob("*.py"):
        for kind, value in re.findall(r"^(down_|)revision\b[^=\n]*=(.*)", file.read_text("utf-8"), re.MULTILINE):
            found[kind].update(re.findall(r"""["'](\w+)["']""", value))
    return found[""], found["down_"]


@cache
def installed_revision() -> str:
    known, succeeded = _revisions()
    if len(heads := known - succeeded) == 1:
        return heads.pop()
    from alembic.script import ScriptDirectory

    return str(ScriptDirectory(str(_migrations_folder())).get_current_head())


def is_current(tables: Sequence[str], first_row: Callable[[str], Any], exclusive: bool) -> bool:
    """False for a database without MLflow's tables. Raises for one that another version of MLflow made.

    The client would create or migrate a database on first contact, so it is used only where this is true.
    `exclusive` says that a database of this kind is never shared with another program.
    """
    if not {"experiments", "alembic_version"}.intersection(tables):
        if tables and exclusive:
            raise TerminalError("this database is not MLflow's; name another with --tracking-uri")
        return False
    row = first_row("SELECT version_num FROM alembic_version") if "alembic_version" in tables else None
    if (found := row and row[0]) != installed_revision():
        raise TerminalError(_mismatch(str(found)))
    return True


def takes_our_rows(is_required_by_column: Mapping[str, bool], written: Iterable[str]) -> bool:
    """Whether a table has the columns that runbridge writes, and needs a value in no other."""
    required = {name for name, is_required in is_required_by_column.items() if is_required}
    return required <= set(written) <= is_required_by_column.keys()


def _mismatch(revision: str) -> str:
    is_older, releases = revision in _revisions()[0], library.TESTED_REVISIONS.get(revision, ())
    maker = f"{'an older' if is_older else 'another'} MLflow (schema revision {revision})"
    ways = ["sync through a server that runs on it"]
    if releases:
        maker = "MLflow " + " to ".join(dict.fromkeys([releases[0], releases[-1]]))
        ways.append(f"install runbridge in a new environment with 'mlflow-skinny=={releases[-1]}.*'")
    else:
        ways.append("install runbridge beside that MLflow")
    if is_older:
        ways.append("back it up and run `mlflow db upgrade` on it")
    return (
        f"the database was made by {maker}, and {library.version()} is installed. "
        f"runbridge never migrates a database: {', or '.join(ways)}"
    )


def database_error(error: Exception) -> SinkError:
    text = brief(error)
    return (TransientError if _TRANSIENT.search(text) and not _REFUSED.search(text) else TerminalError)(text)


def creation_lock(uri: str) -> contextlib.AbstractContextManager[None]:
    """A SQLite database needs none: the sync holds its lock, and it appears whole."""
    return contextlib.nullcontext() if sqlite_path(uri) else locked(machine_lock_file(f"create-{digest(uri)}"))


def artifact_root(uri: str) -> Path:
    """MLflow's default lies under the current directory, which under cron is anywhere."""
    path = sqlite_path(uri)
    return (Path(path).parent if path else Path(platformdirs.user_data_dir("runbridge"))) / "mlartifacts"


def new_artifact_location(uri: str) -> str:
    return (artifact_root(uri) / uuid.uuid4().hex[:8]).as_uri()


def store_class() -> Any:
    library.fit_to_sqlalchemy()
    with without_garbage_collection():
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    library.quieten()
    return SqlAlchemyStore


def as_series(key: str, cells: np.ndarray) -> Series:
    """From rows of `metrics` with the columns value, timestamp, step and is_nan, one after the other."""
    values, times, steps, is_nan = cells.reshape(-1, 4).T
    return Series.of(key, steps, np.where(is_nan != 0, np.nan, values), times / 1000)


def stored_columns(series: Series) -> tuple[list[float], list[int], list[int], list[int]]:
    """Values, times, steps and NaN flags as MLflow stores them: NaN as 0, and an infinity as the largest float."""
    nan = np.isnan(series.values)
    values = np.where(nan, 0.0, comparable(series.values)).tolist()
    return values, milliseconds(series), series.steps.tolist(), nan.astype(int).tolist()


def latest_of(series: Series) -> Series:
    """The point that `latest_metrics` has: that of the highest step, then time, then value."""
    return series.take(np.lexsort((np.nan_to_num(series.values), series.times, series.steps))[-1:])
