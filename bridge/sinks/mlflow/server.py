"""Reaches a tracking server over REST, with MLflow's own authentication.

The client is passed over for two reasons: it builds protobuf objects for each point, and it retries by itself, which
can create a run twice and holds a dead server's caller for minutes.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from bridge.model import Series
from bridge.model.recording import DataSet
from bridge.sinks.base import RemoteRun
from bridge.sinks.mlflow import artifacts, rest, server_files
from bridge.sinks.mlflow.api import Api, as_dict
from bridge.sinks.mlflow.batching import Batch, Point, batches, points_of
from bridge.sinks.mlflow.client import ClientStore, Progress
from bridge.sinks.mlflow.failures import NotFoundError, RefusedError
from bridge.sinks.mlflow.lineage import Model, NewModel, fields_and_tags, model_filter
from bridge.sinks.mlflow.runs import (
    EXPERIMENT_TAGS,
    MOST_EXPERIMENTS,
    PAGE_RUNS,
    Experiment,
    Tagged,
    param_filter,
    remote_run,
    slimmed,
    tag_filter,
)
from bridge.support.words import non_finite_text

_PAGE_POINTS = 25_000
_READY = "LOGGED_MODEL_READY"


def _pairs(mapping: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in mapping.items()]


def _remote(run: dict[str, Any]) -> RemoteRun:
    data = run.get("data", {})
    tags, params = as_dict(data.get("tags", [])), as_dict(data.get("params", []))
    latest_steps = {point["key"]: int(point.get("step", 0)) for point in data.get("metrics", [])}
    values = {point["key"]: float(point.get("value", 0)) for point in data.get("metrics", [])}
    return remote_run(run["info"], tags, params, values, latest_steps)


def _experiment(found: dict[str, Any]) -> Experiment:
    return Experiment(found["experiment_id"], found["name"], found.get("lifecycle_stage") == "deleted")


class ServerStore(ClientStore):
    def __init__(self, uri: str, has_login: bool) -> None:
        super().__init__(uri)
        send = partial(rest.request, uri, has_login=has_login)
        self._api = Api(send, has_login, self.pace, lambda: self.service.seconds_between_searches)

    def close(self) -> None:
        super().close()
        self._api.close()

    def experiment(self, name: str) -> Experiment | None:
        with contextlib.suppress(NotFoundError):
            return _experiment(self._api.call("GET", "experiments/get-by-name", experiment_name=name)["experiment"])
        return None

    def experiment_by_id(self, number: str) -> Experiment:
        return _experiment(self._api.call("GET", "experiments/get", experiment_id=number)["experiment"])

    def experiments(self) -> list[Experiment]:
        reply = self._api.call("POST", "experiments/search", max_results=MOST_EXPERIMENTS)
        return list(map(_experiment, reply.get("experiments", [])))

    def create_experiment(self, name: str) -> None:
        self._api.call("POST", "experiments/create", name=name, tags=_pairs(EXPERIMENT_TAGS))

    def delete_experiment(self, number: str) -> None:
        self._api.call("POST", "experiments/delete", experiment_id=number)

    def search(self, experiment_ids: list[str], tagged: Tagged, params: Sequence[str]) -> list[RemoteRun]:
        query = {"experiment_ids": experiment_ids, "filter": tag_filter(tagged), "run_view_type": "ALL"}
        runs = self._api.pages("POST", "runs/search", "runs", max_results=PAGE_RUNS, **query)
        return [slimmed(_remote(run), params) for run in runs]

    def newest_with(self, experiment_ids: list[str], params: Sequence[str]) -> list[RemoteRun]:
        query = {"experiment_ids": experiment_ids, "filter": param_filter(params[0]), "max_results": PAGE_RUNS}
        return [slimmed(_remote(run), params) for run in self._api.call("POST", "runs/search", **query).get("runs", [])]

    def get(self, run_id: str) -> RemoteRun | None:
        with contextlib.suppress(NotFoundError, RefusedError):
            return _remote(self._api.call("GET", "runs/get", run_id=run_id)["run"])
        return None

    def histories(self, run_id: str, keys: list[str]) -> list[Series]:
        def read(key: str) -> Series:
            query = {"run_id": run_id, "metric_key": key, "max_results": _PAGE_POINTS}
            steps, values, times = [], [], []
            for point in self._api.pages("GET", "metrics/get-history", "metrics", **query):
                if point.get("key") == key:  # MySQL also gives `Loss` for `loss`
                    steps.append(int(point.get("step", 0)))
                    values.append(float(point.get("value", 0)))
                    times.append(int(point.get("timestamp", 0)) / 1000)
            return Series.of(key, steps, values, times)

        return list(self._api.concurrently(read, keys))

    def create(self, experiment_id: str, name: str, started: int, tags: dict[str, str]) -> RemoteRun:
        fields = {"experiment_id": experiment_id, "run_name": name, "start_time": started, "tags": _pairs(tags)}
        return _remote(self._api.call("POST", "runs/create", user_id=tags.get("mlflow.user"), **fields)["run"])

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
        # Fills the last of those batches up.
        firsts += next(batches(rest, -len(firsts) % size), [])
        progress(send(firsts))
        with contextlib.closing(self._api.concurrently(send, batches(rest, size))) as sent:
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
        self._api.call("POST", "runs/log-batch", run_id=run_id, metrics=metrics, params=params, tags=tags)

    def delete_tag(self, run_id: str, key: str) -> None:
        with contextlib.suppress(NotFoundError):
            self._api.call("POST", "runs/delete-tag", run_id=run_id, key=key)

    def set_status(self, run_id: str, status: str, ended: int | None, name: str | None) -> None:
        self._api.call("POST", "runs/update", run_id=run_id, status=status, end_time=ended, run_name=name)

    def delete(self, run_id: str) -> None:
        self._api.call("POST", "runs/delete", run_id=run_id)

    def restore(self, run_id: str) -> None:
        self._api.call("POST", "runs/restore", run_id=run_id)

    def files_of(self, run: RemoteRun) -> artifacts.Files:
        return server_files.files_of(self._api, run)

    def add_dataset(self, run_id: str, data_set: DataSet) -> None:
        fields, tags = fields_and_tags(data_set)
        self.add_data_set_as_it_is(run_id, {"dataset": fields, "tags": _pairs(tags)})

    def add_data_set_as_it_is(self, run_id: str, data_set: dict[str, Any]) -> None:
        self._api.call("POST", "runs/log-inputs", run_id=run_id, datasets=[data_set])

    def _as_json(self, run_id: str) -> dict[str, Any]:
        return dict(self._api.call("GET", "runs/get", run_id=run_id)["run"])

    def tags_of_model(self, model_id: str) -> dict[str, str]:
        info = self._api.call("GET", f"logged-models/{model_id}")["model"]["info"]
        return as_dict(info.get("tags", []))

    def delete_model(self, model_id: str) -> None:
        self._api.call("DELETE", f"logged-models/{model_id}", model_id=model_id)

    def registered_from(self, run_id: str) -> list[str]:
        versions = self._api.call("GET", "model-versions/search", filter=f"run_id = '{run_id}'").get(
            "model_versions", []
        )
        return [one["name"] for one in versions if one.get("run_id") == run_id]

    def find_model(self, experiment_id: str, mark: str) -> Model | None:
        reply = self._api.call(
            "POST", "logged-models/search", experiment_ids=[experiment_id], filter=model_filter(mark)
        )
        oldest = [model["info"] for model in reply.get("models", [])][-1:]
        return next((Model(info["model_id"], info.get("status") == _READY) for info in oldest), None)

    def create_model(self, experiment_id: str, new: NewModel) -> Model:
        fields = new._asdict() | {
            "experiment_id": experiment_id,
            "tags": _pairs(new.tags),
            "params": _pairs(new.params),
        }
        return Model(self._api.call("POST", "logged-models", **fields)["model"]["info"]["model_id"], False)

    def set_ready(self, model_id: str) -> None:
        self._api.call("PATCH", f"logged-models/{model_id}", model_id=model_id, status=_READY)

    def add_input(self, run_id: str, model_id: str) -> None:
        self._api.call("POST", "runs/log-inputs", run_id=run_id, models=[{"model_id": model_id}])

    def add_output(self, run_id: str, model_id: str, step: int) -> None:
        self._api.call("POST", "runs/outputs", run_id=run_id, models=[{"model_id": model_id, "step": step}])
