"""Puts a run's data set, base model and best checkpoint into MLflow's own fields. Nothing is uploaded."""

from __future__ import annotations

import json
import posixpath
import re
from typing import NamedTuple, Protocol

from bridge.model.recording import DataSet
from bridge.sinks.base import Lineage, RemoteRun
from bridge.sinks.names import cut
from bridge.support.digests import digest, short

MODEL_TAG = "runbridge.model"
"""Hex digits, by which a model is found again."""
_NAME_CHARS = 200
_LOCATION_CHARS = 1000


class Model(NamedTuple):
    id: str
    is_ready: bool


class NewModel(NamedTuple):
    name: str
    source_run_id: str | None
    tags: dict[str, str]
    params: dict[str, str]


class Store(Protocol):
    def add_dataset(self, run_id: str, data_set: DataSet) -> None:
        """Adding it again changes nothing."""

    def models_of(self, run_id: str) -> set[str]:
        """The ids of the run's inputs and outputs."""

    def find_model(self, experiment_id: str, mark: str) -> Model | None:
        """The oldest with that MODEL_TAG."""

    def create_model(self, experiment_id: str, new: NewModel) -> Model: ...

    def set_ready(self, model_id: str) -> None: ...

    def add_input(self, run_id: str, model_id: str) -> None: ...

    def add_output(self, run_id: str, model_id: str, step: int) -> None: ...


def fields_and_tags(data_set: DataSet) -> tuple[dict[str, str], dict[str, str]]:
    fields = data_set._asdict()
    context = fields.pop("context")
    return fields, {"mlflow.data.context": context} if context else {}


def model_filter(mark: str) -> str:
    return f"tags.`{MODEL_TAG}` = '{mark}'"


def record(store: Store, run: RemoteRun, lineage: Lineage) -> None:
    """May be repeated after an interruption. Before MLflow 3, the first call about a model is refused."""
    for data_set in lineage.data_sets:
        store.add_dataset(run.id, data_set)
    if lineage.dataset and not lineage.data_sets:
        name = cut(lineage.dataset, _NAME_CHARS)
        store.add_dataset(run.id, DataSet(name, short(lineage.dataset), "code", json.dumps({"tags": {"name": name}})))
    if lineage.base_model:
        model = _model(store, run, lineage.base_model, lineage.base_model, made_by=None)
        if model not in store.models_of(run.id):
            store.add_input(run.id, model)
    if lineage.checkpoint:
        folder = posixpath.basename(lineage.checkpoint)
        model = _model(store, run, f"{lineage.name} {folder}", lineage.checkpoint, made_by=run.id)
        if model not in store.models_of(run.id):
            store.add_output(run.id, model, lineage.checkpoint_step or 0)


def _model(store: Store, run: RemoteRun, name: str, location: str, made_by: str | None) -> str:
    """An external model has no files on the tracker, and can be registered all the same."""
    experiment_id = run.handle.experiment_id
    mark = digest(made_by, posixpath.basename(location) if made_by else location)  # a run's folder may move
    tags = {MODEL_TAG: mark, "mlflow.model.isExternal": "true"}
    params = {"location": cut(location, _LOCATION_CHARS)}  # a model's page shows no tags
    legal_name = re.sub(r"""[/\\:.%"']""", "_", name)[-_NAME_CHARS:]
    new = NewModel(legal_name, made_by, tags, params)
    model = store.find_model(experiment_id, mark) or store.create_model(experiment_id, new)
    if not model.is_ready:
        store.set_ready(model.id)
    return model.id
