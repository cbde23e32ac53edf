"""A SQLite database that is not there yet, and how it is made."""

from __future__ import annotations

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bridge.errors import TerminalError
from bridge.sinks.base import RemoteRun
from bridge.sinks.mlflow import library, schema
from bridge.sinks.mlflow.client import ClientStore
from bridge.sinks.mlflow.failures import brief, no_experiment_with_id
from bridge.sinks.mlflow.runs import Experiment
from bridge.support.child import Child, ChildError

_OPTIONAL_FOR_MLFLOW = ("pandas", "pyarrow", "scipy", "sklearn", "matplotlib")


class NewSqliteStore(ClientStore):
    """A helper process runs MLflow's migrations while the files are read. Their memory is freed when it ends."""

    def __init__(self, uri: str, path: str) -> None:
        super().__init__(uri)
        library.version()  # raises where MLflow is missing or too old
        self._path, self._helper = path, Child(scratch=tempfile.mkdtemp(prefix="runbridge-"))
        waiter = ThreadPoolExecutor(1)
        self._content = waiter.submit(self._helper.call, _blank_database, schema.artifact_root(uri).as_uri())
        self._content.add_done_callback(lambda _: self._helper.close())
        waiter.shutdown(wait=False)

    def close(self) -> None:
        super().close()
        self._helper.close()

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
            with draft.open("wb") as stream:
                stream.write(self._content.result())
                stream.flush()
                os.fsync(stream.fileno())
        except (ChildError, OSError) as error:
            raise TerminalError(f"the database cannot be made ({brief(error)})") from None
        try:
            os.link(draft, path)
        except OSError:
            # No hard links here, or an empty file has the name. A database that someone else just made stays.
            if not os.path.exists(path) or not os.path.getsize(path):
                os.replace(draft, path)
        draft.unlink(missing_ok=True)


def _blank_database(artifact_root: str) -> bytes:
    """Runs in the helper. MLflow loads these libraries where they are installed, which takes a second and 90 MB."""
    sys.modules.update(dict.fromkeys(_OPTIONAL_FOR_MLFLOW))  # type: ignore[arg-type]
    path = Path("blank.db").resolve()
    try:
        schema.store_class()(f"sqlite:///{path}", artifact_root).engine.dispose()
    except Exception as error:
        raise TerminalError(f"MLflow cannot make a database ({brief(error)})") from None
    return path.read_bytes()
