"""Creates an MLflow database safely, and never lets one be migrated."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

import mlflow
import sqlalchemy as sql
from alembic.script import ScriptDirectory
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from bridge.cache import digest
from bridge.errors import TerminalError
from bridge.locks import locked, machine_lock_file
from bridge.sinks.mlflow.uris import sqlite_path


def is_current(engine: sql.Engine) -> bool:
    """False for a database without MLflow's tables. Raises for one that another version of MLflow made."""
    with contextlib.nullcontext() if engine.name == "sqlite" else _creation_lock(engine.url):
        tables = sql.inspect(engine).get_table_names()
        if not {"experiments", "alembic_version"}.intersection(tables):
            if tables and engine.name == "sqlite":
                raise TerminalError("this database is not MLflow's; name another with --tracking-uri")
            return False
        found = None
        if "alembic_version" in tables:
            with engine.connect() as db:
                found = db.execute(sql.text("SELECT version_num FROM alembic_version")).scalar()
    expected = ScriptDirectory(str(Path(mlflow.__file__).parent / "store" / "db_migrations")).get_current_head()
    if found != expected:
        raise TerminalError(
            f"the database has schema revision {found}, but MLflow {mlflow.__version__} needs {expected}. runbridge "
            "never migrates a database: install the MLflow version that made it, or back it up and run "
            "`mlflow db upgrade`"
        )
    return True


def _creation_lock(url: sql.URL) -> contextlib.AbstractContextManager[None]:
    return locked(machine_lock_file(f"create-{digest(str(url))}"))


def create(uri: str, artifact_root: str) -> None:
    path = sqlite_path(uri)
    if path is None:
        with _creation_lock(sql.make_url(uri)):
            SqlAlchemyStore(uri, artifact_root)
        return
    # The migrations survive neither a kill nor a second process, so the file gets its name only once it is whole.
    draft = Path(f"{path}.draft")
    for leftover in (draft, Path(f"{draft}-journal")):
        leftover.unlink(missing_ok=True)
    SqlAlchemyStore(f"sqlite:///{draft}", artifact_root).engine.dispose()
    try:
        os.link(draft, path)
    except OSError:
        # No hard links here, or an empty file has the name. A database that someone else just made stays.
        if not os.path.exists(path) or not os.path.getsize(path):
            os.replace(draft, path)
    draft.unlink(missing_ok=True)


def disconnect(client: Any) -> None:
    """MLflow keeps its connections for good, and they would go on reading a file that was deleted or replaced."""
    with contextlib.suppress(AttributeError):
        client._tracking_client.store.engine.dispose()
