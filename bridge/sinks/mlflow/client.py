"""Reaches any store through MlflowClient. The database and the server have quicker ways built on this one."""

from __future__ import annotations

import contextlib
import logging
import posixpath
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, repeat
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bridge.errors import SinkError, TerminalError, TransientError
from bridge.model import Series, Status
from bridge.sinks.base import LOCATION_TAG, OWN_PREFIX, RemoteRun

T = TypeVar("T")
Point = tuple[str, float, int, int]
"""Key, value, milliseconds and step."""
Progress = Callable[[int], None]

PAGE_RUNS = 500
_BATCH_POINTS = 1000
_BATCH_PAIRS = 100
_BATCH_BYTES = 400_000
_STATUSES: dict[str, Status] = {"RUNNING": "running", "FINISHED": "finished", "KILLED": "killed"}


class Experiment(NamedTuple):
    id: str
    name: str
    deleted: bool


class Handle(NamedTuple):
    experiment_id: str
    artifact_uri: str


class NotFoundError(TerminalError):
    pass


class RefusedError(TerminalError):
    """The request was too large or not valid, and nothing of it was stored."""


def error_for(status: int, detail: str, retry_after: float | None = None) -> SinkError:
    if status in (401, 403):
        return TerminalError(
            f"the login was refused (HTTP {status}); check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
            "or MLFLOW_TRACKING_TOKEN"
        )
    if status in (408, 429) or status >= 500:
        return TransientError(detail, retry_after)
    return {404: NotFoundError, 400: RefusedError, 413: RefusedError}.get(status, TerminalError)(detail)


def brief(error: BaseException) -> str:
    return " ".join(str(error).partition("[SQL:")[0].partition("(Background on")[0].split())[:400]


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TerminalError(brief(error)) from None
    except Exception as error:
        if not hasattr(error, "get_http_status_code"):  # an MlflowException, told without importing MLflow
            raise
        raise error_for(error.get_http_status_code(), brief(error)) from None


def quiet_mlflow() -> None:
    """It logs each migration, and the traceback of each error that it raises anyway."""
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def milliseconds(series: Series) -> list[int]:
    return np.rint(series.times * 1000).astype(np.int64).tolist()  # type: ignore[no-any-return]


def points_of(history: Iterable[Series]) -> Iterator[Point]:
    for series in history:
        yield from zip(repeat(series.key), series.values.tolist(), milliseconds(series), series.steps.tolist())


def remote_run(
    info: Mapping[str, Any], tags: Mapping[str, str], params: Mapping[str, str], keys: Iterable[str]
) -> RemoteRun:
    return RemoteRun(
        id=info["run_id"],
        collection="",
        deleted=info["lifecycle_stage"] == "deleted",
        name=info.get("run_name"),
        status=_STATUSES.get(info["status"]),
        tags=dict(tags),
        params=dict(params),
        metric_keys=frozenset(keys),
        handle=Handle(str(info["experiment_id"]), info["artifact_uri"]),
    )


def slimmed(run: RemoteRun, params: Sequence[str]) -> RemoteRun:
    """A listing of thousands of runs keeps only what identifies them."""
    run.tags = {key: value for key, value in run.tags.items() if key.startswith(OWN_PREFIX)}
    run.params, run.metric_keys = {key: run.params[key] for key in params if key in run.params}, frozenset()
    return run


def location_filter(location: str | None) -> str:
    return f"tags.`{LOCATION_TAG}` = '{location}'" if location else ""


class ClientStore:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.batch_points = _BATCH_POINTS

    @cached_property
    def client(self) -> Any:
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        quiet_mlflow()
        try:
            return MlflowClient(self.uri, registry_uri=self.uri)
        except (MlflowException, OSError) as error:
            raise TerminalError(brief(error)) from None

    def exists(self) -> bool:
        """False for a database that the first run will create."""
        return True

    def close(self) -> None:
        """MLflow keeps its connections for good, and they would go on reading a file that was deleted or replaced."""
        with contextlib.suppress(AttributeError, KeyError):
            self.__dict__["client"]._tracking_client.store.engine.dispose()

    @translated()
    def experiment(self, name: str) -> Experiment | None:
        found = self.client.get_experiment_by_name(name)
        return found and Experiment(found.experiment_id, found.name, found.lifecycle_stage == "deleted")

    @translated()
    def experiment_by_id(self, number: str) -> Experiment:
        found = self.client.get_experiment(number)
        return Experiment(found.experiment_id, found.name, found.lifecycle_stage == "deleted")

    @translated()
    def create_experiment(self, name: str) -> None:
        self.client.create_experiment(name)

    @translated()
    def search(self, experiment_id: str, location: str | None, params: Sequence[str]) -> list[RemoteRun]:
        from mlflow.entities import ViewType

        found, token = [], None
        while True:
            page = self.client.search_runs(
                [experiment_id], location_filter(location), ViewType.ALL, PAGE_RUNS, page_token=token
            )
            found += [slimmed(self._remote(run), params) for run in page]
            if not (token := page.token):
                return found

    def _remote(self, run: Any) -> RemoteRun:
        return remote_run(dict(run.info), run.data.tags, run.data.params, run.data.metrics)

    def get(self, run_id: str) -> RemoteRun | None:
        with contextlib.suppress(NotFoundError, RefusedError), translated():
            return self._remote(self.client.get_run(run_id))
        return None

    @translated()
    def histories(self, run_id: str, keys: list[str]) -> list[Series]:
        read = ((key, self.client.get_metric_history(run_id, key)) for key in keys)
        return [Series.of(key, [one.step for one in found], [one.value for one in found]) for key, found in read]

    @translated()
    def create(self, experiment_id: str, name: str, started: int, tags: dict[str, str]) -> RemoteRun:
        return self._remote(self.client.create_run(experiment_id, started, tags, name))

    def log(
        self, run_id: str, history: list[Series], params: Mapping[str, str], tags: Mapping[str, str], progress: Progress
    ) -> None:
        self.log_pairs(run_id, params, tags)
        for batch in batches(points_of(history), _BATCH_POINTS):
            self.log_points(run_id, batch)
            progress(len(batch))

    def log_pairs(self, run_id: str, params: Mapping[str, str], tags: Mapping[str, str]) -> None:
        some_params: dict[str, str] = {}
        some_tags: dict[str, str] = {}
        size = 0
        for source, target in ((params, some_params), (tags, some_tags)):
            for key, value in source.items():
                if len(target) == _BATCH_PAIRS or size > _BATCH_BYTES:
                    self.log_batch(run_id, [], some_params, some_tags)
                    some_params.clear()
                    some_tags.clear()
                    size = 0
                target[key] = value
                size += len(ascii(key + value))
        if some_params or some_tags:
            self.log_batch(run_id, [], some_params, some_tags)

    def log_points(self, run_id: str, points: list[Point]) -> None:
        """Some hosted servers take smaller batches than MLflow's own, and do not say how small."""
        while points:
            batch = points[: self.batch_points]
            try:
                self.log_batch(run_id, batch, {}, {})
            except RefusedError:
                if len(batch) <= 10:
                    self.batch_points = _BATCH_POINTS  # so its size was not the fault
                    raise
                self.batch_points = next(size for size in (500, 200, 100, 50, 10) if size < len(batch))
            else:
                points = points[len(batch) :]

    @translated()
    def log_batch(self, run_id: str, points: list[Point], params: Mapping[str, str], tags: Mapping[str, str]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        self.client.log_batch(
            run_id,
            metrics=[Metric(*point) for point in points],
            params=[Param(*pair) for pair in params.items()],
            tags=[RunTag(*pair) for pair in tags.items()],
            synchronous=True,
        )

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        self.log_pairs(run_id, {}, tags)

    def delete_tag(self, run_id: str, key: str) -> None:
        with contextlib.suppress(NotFoundError), translated():
            self.client.delete_tag(run_id, key)

    @translated()
    def set_status(self, run_id: str, status: str, ended: int | None, name: str | None) -> None:
        if name or ended is None:
            self.client.update_run(run_id, status, name)
        if ended is not None:
            self.client.set_terminated(run_id, status, ended)

    @translated()
    def delete(self, run_id: str) -> None:
        self.client.delete_run(run_id)

    @translated()
    def upload(self, run: RemoteRun, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory(prefix="runbridge-") as folder:
            for name, content in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
                self.client.log_artifact(run.id, Path(folder, name), posixpath.dirname(name) or None)

    @translated()
    def download(self, run: RemoteRun, name: str) -> bytes | None:
        if name not in [entry.path for entry in self.client.list_artifacts(run.id, posixpath.dirname(name) or None)]:
            return None
        with tempfile.TemporaryDirectory(prefix="runbridge-") as folder:
            return Path(self.client.download_artifacts(run.id, name, folder)).read_bytes()
