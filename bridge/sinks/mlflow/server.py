"""Reaches a tracking server over REST, with MLflow's own authentication.

The client is passed over for two reasons: it builds protobuf objects for each point, and it retries by itself, which
can create a run twice and holds a dead server's caller for minutes.
"""

from __future__ import annotations

import contextlib
import json
import math
import posixpath
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from bridge.errors import FileStoreError, TerminalError
from bridge.model import Series
from bridge.model.recording import DataSet
from bridge.model.redaction import non_finite_text
from bridge.sinks.base import RemoteRun
from bridge.sinks.mlflow import artifacts, rest
from bridge.sinks.mlflow.client import (
    MOST_EXPERIMENTS,
    PAGE_RUNS,
    ClientStore,
    Experiment,
    Progress,
    batches,
    location_filter,
    param_filter,
    points_of,
    remote_run,
    slimmed,
)
from bridge.sinks.mlflow.failures import Batch, InternalError, NotFoundError, Point, RefusedError
from bridge.sinks.mlflow.lineage import Model, NewModel, fields_and_tags, model_filter

T = TypeVar("T")
R = TypeVar("R")

_CONNECTIONS = 4
_HEAVY_BATCH = 1000
_PAGE_POINTS = 25_000
_API = "/api/2.0/mlflow/"
_FILES_API = "/api/2.0/mlflow-artifacts/artifacts"
_READY = "LOGGED_MODEL_READY"
_SECOND_TRY_SECONDS = 0.5


def _pairs(mapping: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in mapping.items()]


def _remote(run: dict[str, Any]) -> RemoteRun:
    data = run.get("data", {})
    tags, params = ({pair["key"]: pair.get("value", "") for pair in data.get(part, [])} for part in ("tags", "params"))
    latest_steps = {point["key"]: int(point.get("step", 0)) for point in data.get("metrics", [])}
    return remote_run(run["info"], tags, params, latest_steps)


def _parsed(reply: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(reply))
    except (ValueError, TypeError):
        raise TerminalError("the reply is not MLflow's; is this a tracking server, or a login page?") from None


def _experiment(found: dict[str, Any]) -> Experiment:
    return Experiment(found["experiment_id"], found["name"], found.get("lifecycle_stage") == "deleted")


class ServerStore(ClientStore):
    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        self._pool = ThreadPoolExecutor(_CONNECTIONS, "runbridge-mlflow")

    def close(self) -> None:
        super().close()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _request(self, method: str, path: str, **options: Any) -> bytes:
        return self.pace.call(partial(rest.request, self.uri, method, path, **options))

    def _call(self, method: str, endpoint: str, **fields: Any) -> dict[str, Any]:
        fields = {key: value for key, value in fields.items() if value is not None}
        options: dict[str, Any] = {"params" if method == "GET" else "json": fields}
        if len(fields.get("metrics", ())) >= _HEAVY_BATCH:
            # A connection that is kept stays with one of the server's workers, while the others may be idle.
            options["extra_headers"] = {"Connection": "close"}
        if endpoint == "runs/search":
            self.pace.take_turn(self.service.seconds_between_searches)
        return _parsed(self._request(method, _API + endpoint, **options))

    def _pages(self, method: str, endpoint: str, field: str, **fields: Any) -> Iterator[Any]:
        token = None
        while True:
            reply = self._call(method, endpoint, page_token=token, **fields)
            yield from reply.get(field, [])
            if not (token := reply.get("next_page_token")):
                return

    def _concurrently(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """In order. After a failure it waits for what is in flight, so that a read-back sees all that was stored."""
        flying: deque[Future[R]] = deque()
        try:
            for item in items:
                flying.append(self._pool.submit(work, item))
                if len(flying) > 2 * _CONNECTIONS:
                    yield flying.popleft().result()
            while flying:
                yield flying.popleft().result()
        finally:
            for future in [future for future in flying if not future.cancel()]:
                future.exception()

    def experiment(self, name: str) -> Experiment | None:
        with contextlib.suppress(NotFoundError):
            return _experiment(self._call("GET", "experiments/get-by-name", experiment_name=name)["experiment"])
        return None

    def experiment_by_id(self, number: str) -> Experiment:
        return _experiment(self._call("GET", "experiments/get", experiment_id=number)["experiment"])

    def experiments(self) -> list[Experiment]:
        reply = self._call("POST", "experiments/search", max_results=MOST_EXPERIMENTS)
        return list(map(_experiment, reply.get("experiments", [])))

    def create_experiment(self, name: str) -> None:
        self._call("POST", "experiments/create", name=name)

    def search(self, experiment_id: str, location: str | None, params: Sequence[str]) -> list[RemoteRun]:
        query = {"experiment_ids": [experiment_id], "filter": location_filter(location), "run_view_type": "ALL"}
        runs = self._pages("POST", "runs/search", "runs", max_results=PAGE_RUNS, **query)
        return [slimmed(_remote(run), params) for run in runs]

    def newest_with(self, experiment_ids: list[str], params: Sequence[str]) -> list[RemoteRun]:
        query = {"experiment_ids": experiment_ids, "filter": param_filter(params[0]), "max_results": PAGE_RUNS}
        return [slimmed(_remote(run), params) for run in self._call("POST", "runs/search", **query).get("runs", [])]

    def get(self, run_id: str) -> RemoteRun | None:
        with contextlib.suppress(NotFoundError, RefusedError):
            return _remote(self._call("GET", "runs/get", run_id=run_id)["run"])
        return None

    def histories(self, run_id: str, keys: list[str]) -> list[Series]:
        def read(key: str) -> Series:
            query = {"run_id": run_id, "metric_key": key, "max_results": _PAGE_POINTS}
            steps, values = [], []
            for point in self._pages("GET", "metrics/get-history", "metrics", **query):
                if point.get("key") == key:  # MySQL also gives `Loss` for `loss`
                    steps.append(int(point.get("step", 0)))
                    values.append(float(point.get("value", 0)))
            return Series.of(key, steps, values)

        return list(self._concurrently(read, keys))

    def create(self, experiment_id: str, name: str, started: int, tags: dict[str, str]) -> RemoteRun:
        fields = {"experiment_id": experiment_id, "run_name": name, "start_time": started, "tags": _pairs(tags)}
        return _remote(self._call("POST", "runs/create", user_id=tags.get("mlflow.user"), **fields)["run"])

    def log(
        self, run_id: str, history: list[Series], params: Mapping[str, str], tags: Mapping[str, str], progress: Progress
    ) -> None:
        def send(points: list[Point]) -> int:
            self.log_points(run_id, points)
            return len(points)

        size = self.service.batch_points
        self.log_pairs(run_id, params, tags)
        # Concurrent batches that bring the same new key collide, so the first batch has a point of each key.
        firsts = list(points_of(series.take(slice(1)) for series in history))
        rest = points_of(series.take(slice(1, None)) for series in history)
        firsts += next(batches(rest, -len(firsts) % size), [])
        progress(send(firsts))
        with contextlib.closing(self._concurrently(send, batches(rest, size))) as sent:  # type: ignore[type-var]
            for number in sent:
                progress(number)

    def log_batch(self, run_id: str, batch: Batch) -> None:
        metrics = [
            {
                "key": key,
                "value": value if math.isfinite(value) else non_finite_text(value),
                "timestamp": ms,
                "step": step,
            }
            for key, value, ms, step in batch.points
        ]
        params, tags = _pairs(batch.params), _pairs(batch.tags)
        self._call("POST", "runs/log-batch", run_id=run_id, metrics=metrics, params=params, tags=tags)

    def delete_tag(self, run_id: str, key: str) -> None:
        with contextlib.suppress(NotFoundError):
            self._call("POST", "runs/delete-tag", run_id=run_id, key=key)

    def set_status(self, run_id: str, status: str, ended: int | None, name: str | None) -> None:
        self._call("POST", "runs/update", run_id=run_id, status=status, end_time=ended, run_name=name)

    def delete(self, run_id: str) -> None:
        self._call("POST", "runs/delete", run_id=run_id)

    def upload(self, run: RemoteRun, files: Mapping[str, bytes]) -> None:
        uri = run.handle.artifact_uri
        if (proxied := _proxied(uri)) is not None:

            def put(name: str) -> None:
                self._file_request("PUT", f"/{quote(posixpath.join(proxied, name))}", data=files[name])

            list(self._concurrently(put, files))
        elif folder := artifacts.local_folder(uri):
            self._write_where_shared(run, folder, files)
        else:
            with artifacts.store_errors(uri):
                artifacts.upload_with(_repository(uri).log_artifact, files)

    def sizes(self, run: RemoteRun, folder: str) -> artifacts.Sizes:
        uri = run.handle.artifact_uri
        if (proxied := _proxied(uri)) is not None:
            return _sizes(_parsed(self._file_request("GET", "", params={"path": f"{proxied}/{folder}".rstrip("/")})))
        if artifacts.local_folder(uri):
            return super().sizes(run, folder)
        with artifacts.store_errors(uri):
            return artifacts.sizes_listed(_repository(uri).list_artifacts(folder or None))

    def fetch(self, run: RemoteRun, name: str) -> bytes:
        uri = run.handle.artifact_uri
        if (proxied := _proxied(uri)) is not None:
            return self._file_request("GET", f"/{quote(posixpath.join(proxied, name))}")
        if artifacts.local_folder(uri):
            return super().fetch(run, name)
        with artifacts.store_errors(uri):
            return artifacts.download_with(_repository(uri).download_artifacts, name)

    def _file_request(self, method: str, path: str, **options: Any) -> bytes:
        try:
            with contextlib.suppress(InternalError):
                return self._request(method, _FILES_API + path, **options)
            time.sleep(_SECOND_TRY_SECONDS)
            return self._request(method, _FILES_API + path, **options)
        except (InternalError, TerminalError) as error:
            raise FileStoreError(
                f"the server's artifact store cannot be used ({error}); its log says what it lacks, such as boto3"
            ) from None

    def _write_where_shared(self, run: RemoteRun, folder: Path, files: Mapping[str, bytes]) -> None:
        """The path is one of the server's machine. Only the server can tell whether it is the same folder here."""
        (inner, name), new = posixpath.split(next(iter(files))), list[Path]()
        with contextlib.suppress(OSError):
            new = artifacts.write_into(folder, files)
            if name in _sizes(self._call("GET", "artifacts/list", run_id=run.id, path=inner or None)):
                return
        artifacts.remove(new)
        raise FileStoreError(
            f"the experiment keeps its files in the server's own folder {folder.parents[1]}, which cannot be written "
            "from here; start the server with --serve-artifacts and no --default-artifact-root, and name a new "
            "experiment"
        )

    def add_dataset(self, run_id: str, data_set: DataSet) -> None:
        fields, tags = fields_and_tags(data_set)
        self._call("POST", "runs/log-inputs", run_id=run_id, datasets=[{"dataset": fields, "tags": _pairs(tags)}])

    def models_of(self, run_id: str) -> set[str]:
        run = self._call("GET", "runs/get", run_id=run_id)["run"]
        return {one["model_id"] for side in ("inputs", "outputs") for one in run.get(side, {}).get(f"model_{side}", [])}

    def find_model(self, experiment_id: str, mark: str) -> Model | None:
        reply = self._call("POST", "logged-models/search", experiment_ids=[experiment_id], filter=model_filter(mark))
        oldest = [model["info"] for model in reply.get("models", [])][-1:]
        return next((Model(info["model_id"], info.get("status") == _READY) for info in oldest), None)

    def create_model(self, experiment_id: str, new: NewModel) -> Model:
        fields = new._asdict() | {
            "experiment_id": experiment_id,
            "tags": _pairs(new.tags),
            "params": _pairs(new.params),
        }
        return Model(self._call("POST", "logged-models", **fields)["model"]["info"]["model_id"], False)

    def set_ready(self, model_id: str) -> None:
        self._call("PATCH", f"logged-models/{model_id}", model_id=model_id, status=_READY)

    def add_input(self, run_id: str, model_id: str) -> None:
        self._call("POST", "runs/log-inputs", run_id=run_id, models=[{"model_id": model_id}])

    def add_output(self, run_id: str, model_id: str, step: int) -> None:
        self._call("POST", "runs/outputs", run_id=run_id, models=[{"model_id": model_id, "step": step}])


def _sizes(listed: dict[str, Any]) -> artifacts.Sizes:
    files = (entry for entry in listed.get("files", []) if not entry.get("is_dir"))
    return {posixpath.basename(one["path"]): int(one["file_size"]) if "file_size" in one else None for one in files}


def _proxied(artifact_uri: str) -> str | None:
    """The run's artifact folder, where this server stores artifacts itself."""
    parts = urlsplit(artifact_uri)
    return parts.path.strip("/") if parts.scheme == "mlflow-artifacts" and not parts.netloc else None


def _repository(artifact_uri: str) -> Any:
    """Not through the client, which from 3.0 also asks the server for logged models, and a 2.x server has none."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(artifact_uri)
