"""Reaches any store through MlflowClient. The database and the server have quicker ways built on this one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

from bridge.errors import TerminalError
from bridge.model import Series
from bridge.model.attachment import Content
from bridge.model.recording import DataSet
from bridge.sinks.base import RemoteRun
from bridge.sinks.mlflow import artifacts, library
from bridge.sinks.mlflow.batching import Batch, Point, batches, pair_batches, points_of
from bridge.sinks.mlflow.failures import NotFoundError, RefusedError, brief, translated
from bridge.sinks.mlflow.lineage import Model, NewModel, fields_and_tags, model_filter
from bridge.sinks.mlflow.runs import (
    EXPERIMENT_TAGS,
    MOST_EXPERIMENTS,
    PAGE_RUNS,
    Experiment,
    Links,
    Tagged,
    param_filter,
    remote_run,
    slimmed,
    tag_filter,
)
from bridge.sinks.mlflow.services import Service
from bridge.sinks.mlflow.uris import is_database
from bridge.sinks.pace import Pace

T = TypeVar("T")
Progress = Callable[[int], None]

_PLUGINS = {"azureml": "azureml-mlflow", "arn": "sagemaker-mlflow"}


class ClientStore:
    def __init__(self, uri: str) -> None:
        self.uri, self.pace = uri, Pace()
        self.service = Service()
        """Kept up to date by the sink."""

    @cached_property
    def client(self) -> Any:
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        library.quieten()
        if is_database(self.uri):
            library.fit_to_sqlalchemy()
        try:
            with library.without_mlruns() if is_database(self.uri) else contextlib.nullcontext():
                return MlflowClient(self.uri, registry_uri=self.uri)
        except (MlflowException, OSError) as error:
            raise TerminalError(_why_unusable(self.uri, error)) from None

    def _ask(self, method: Callable[..., T], *args: Any, **options: Any) -> T:
        return self.pace.call(partial(translated()(method), *args, **options))

    def exists(self) -> bool:
        """False for a database that the first run will create."""
        return True

    def create_database(self) -> None:
        """Called only where `exists` is false. The sink then opens another store on the new database."""
        raise NotImplementedError

    def writing_one_run(self, more_may_follow: Callable[[], bool]) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def close(self) -> None:
        """MLflow keeps its connections for good, and they would go on reading a file that was deleted or replaced."""
        self.pace.close()
        with contextlib.suppress(AttributeError, KeyError):
            self.__dict__["client"]._tracking_client.store.engine.dispose()

    def experiment(self, name: str) -> Experiment | None:
        found = self._ask(self.client.get_experiment_by_name, name)
        return found and _experiment(found)

    def experiment_by_id(self, number: str) -> Experiment:
        return _experiment(self._ask(self.client.get_experiment, number))

    def experiments(self) -> list[Experiment]:
        """The newest that are not deleted."""
        return list(map(_experiment, self._ask(self.client.search_experiments, max_results=MOST_EXPERIMENTS)))

    def create_experiment(self, name: str) -> None:
        self._ask(self.client.create_experiment, name, tags=EXPERIMENT_TAGS)

    def delete_experiment(self, number: str) -> None:
        self._ask(self.client.delete_experiment, number)

    def search(self, experiment_ids: list[str], tagged: Tagged, params: Sequence[str]) -> list[RemoteRun]:
        from mlflow.entities import ViewType

        found, token = [], None
        while True:
            self.pace.take_turn(self.service.seconds_between_searches)
            query = experiment_ids, tag_filter(tagged), ViewType.ALL, PAGE_RUNS
            page = self._ask(self.client.search_runs, *query, page_token=token)
            found += [slimmed(self._remote(run), params) for run in page]
            if not (token := page.token):
                return found

    def newest_with(self, experiment_ids: list[str], params: Sequence[str]) -> list[RemoteRun]:
        """One page of the runs that have the first of these params."""
        page = self._ask(self.client.search_runs, experiment_ids, param_filter(params[0]), max_results=PAGE_RUNS)
        return [slimmed(self._remote(run), params) for run in page]

    def _remote(self, run: Any) -> RemoteRun:
        return remote_run(dict(run.info), run.data.tags, run.data.params, run.data.metrics)

    def get(self, run_id: str) -> RemoteRun | None:
        with contextlib.suppress(NotFoundError, RefusedError):
            return self._remote(self._ask(self.client.get_run, run_id))
        return None

    def histories(self, run_id: str, keys: list[str]) -> list[Series]:
        found = []
        for key in keys:
            points = [one for one in self._ask(self.client.get_metric_history, run_id, key) if one.key == key]
            found.append(
                Series.of(
                    key,
                    [one.step for one in points],
                    [one.value for one in points],
                    [one.timestamp / 1000 for one in points],
                )
            )
        return found

    @property
    def removes_points(self) -> bool:
        return False

    def take_back(self, run_id: str, going: Sequence[Series], staying: Mapping[str, Series]) -> None:
        raise NotImplementedError

    def create(self, experiment_id: str, name: str, started: int, tags: dict[str, str]) -> RemoteRun:
        return self._remote(self._ask(self.client.create_run, experiment_id, started, tags, name))

    def log(
        self, run_id: str, history: list[Series], params: Mapping[str, str], tags: Mapping[str, str], progress: Progress
    ) -> None:
        self.log_pairs(run_id, params, tags)
        for batch in batches(points_of(history), self.service.batch_points):
            self.log_points(run_id, batch)
            progress(len(batch))

    def log_pairs(self, run_id: str, params: Mapping[str, str], tags: Mapping[str, str]) -> None:
        for batch in pair_batches(params, tags, self.service):
            self._log(run_id, batch)

    def log_points(self, run_id: str, points: list[Point]) -> None:
        for some in batches(points, self.service.batch_points):
            self._log(run_id, Batch(some, {}, {}))

    def _log(self, run_id: str, batch: Batch) -> None:
        try:
            self.log_batch(run_id, batch)
        except RefusedError as error:
            error.batch = batch
            raise

    def log_batch(self, run_id: str, batch: Batch) -> None:
        from mlflow.entities import Metric, Param, RunTag

        self._ask(
            self.client.log_batch,
            run_id,
            metrics=[Metric(*point) for point in batch.points],
            params=[Param(*pair) for pair in batch.params.items()],
            tags=[RunTag(*pair) for pair in batch.tags.items()],
            synchronous=True,
        )

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        self.log_pairs(run_id, {}, tags)

    def delete_tag(self, run_id: str, key: str) -> None:
        with contextlib.suppress(NotFoundError):
            self._ask(self.client.delete_tag, run_id, key)

    def set_status(self, run_id: str, status: str, ended: int | None, name: str | None) -> None:
        from mlflow.entities import RunStatus

        if library.is_tested():  # `set_terminated` prints links, which would spoil `--json`
            update = self.client._tracking_client.store.update_run_info
            self._ask(update, run_id, RunStatus.from_string(status), ended, name)
            return
        if name or ended is None:
            self._ask(self.client.update_run, run_id, status, name)
        if ended is not None:
            self._ask(self.client.set_terminated, run_id, status, ended)

    def delete(self, run_id: str) -> None:
        self._ask(self.client.delete_run, run_id)

    def restore(self, run_id: str) -> None:
        self._ask(self.client.restore_run, run_id)

    def files_of(self, run: RemoteRun) -> artifacts.Files:
        def call(method: str, *args: Any) -> Any:
            return self._ask(getattr(self.client, method), run.id, *args)

        uri = run.handle.artifact_uri
        folder = artifacts.local_folder(uri)
        return artifacts.LocalFiles(uri, folder) if folder else artifacts.RemoteFiles(uri, call)

    def upload(self, run: RemoteRun, files: Mapping[str, Content]) -> None:
        self.files_of(run).upload(files)

    def add_dataset(self, run_id: str, data_set: DataSet) -> None:
        from mlflow import entities

        fields, pairs = fields_and_tags(data_set)
        tags = [entities.InputTag(*pair) for pair in pairs.items()]
        self._ask(self.client.log_inputs, run_id, [entities.DatasetInput(entities.Dataset(**fields), tags)])

    def add_data_set_as_it_is(self, run_id: str, data_set: dict[str, Any]) -> None:
        from google.protobuf.json_format import ParseDict
        from mlflow.entities import DatasetInput
        from mlflow.protos import service_pb2

        self._ask(
            self.client.log_inputs, run_id, [DatasetInput.from_proto(ParseDict(data_set, service_pb2.DatasetInput()))]
        )

    def _as_json(self, run_id: str) -> dict[str, Any]:
        from google.protobuf.json_format import MessageToDict

        return dict(MessageToDict(self._ask(self.client.get_run, run_id).to_proto(), preserving_proto_field_name=True))

    def links_of(self, run_id: str) -> Links:
        run = self._as_json(run_id)
        models = (
            [one["model_id"] for one in run.get(side, {}).get(f"model_{side}", [])] for side in ("inputs", "outputs")
        )
        return Links(run.get("inputs", {}).get("dataset_inputs", []), *models)

    def models_of(self, run_id: str) -> set[str]:
        links = self.links_of(run_id)
        return {*links.inputs, *links.outputs}

    def tags_of_model(self, model_id: str) -> dict[str, str]:
        return dict(self._ask(self.client.get_logged_model, model_id).tags)

    def delete_model(self, model_id: str) -> None:
        self._ask(self.client.delete_logged_model, model_id)

    def registered_from(self, run_id: str) -> list[str]:
        """The names of the registered models that have a version from this run."""
        return [one.name for one in self._ask(self.client.search_model_versions, f"run_id = '{run_id}'")]

    def find_model(self, experiment_id: str, mark: str) -> Model | None:
        if not library.has_logged_models():
            raise NotFoundError("there are no logged models before MLflow 3")
        found = self._ask(self.client.search_logged_models, [experiment_id], model_filter(mark))
        return Model(found[-1].model_id, str(found[-1].status) == "READY") if found else None

    def create_model(self, experiment_id: str, new: NewModel) -> Model:
        return Model(self._ask(self.client.create_logged_model, experiment_id, *new).model_id, False)

    def set_ready(self, model_id: str) -> None:
        self._ask(self.client.finalize_logged_model, model_id, "READY")

    def add_input(self, run_id: str, model_id: str) -> None:
        from mlflow.entities import LoggedModelInput

        self._ask(self.client.log_inputs, run_id, [], [LoggedModelInput(model_id)])

    def add_output(self, run_id: str, model_id: str, step: int) -> None:
        from mlflow.entities import LoggedModelOutput

        self._ask(self.client.log_outputs, run_id, [LoggedModelOutput(model_id, step)])


def _experiment(found: Any) -> Experiment:
    return Experiment(found.experiment_id, found.name, found.lifecycle_stage == "deleted")


def _why_unusable(uri: str, error: Exception) -> str:
    if "MLFLOW_ALLOW_FILE_STORE" in str(error):
        return (
            f"MLflow {library.version()} no longer keeps runs in a folder. Use a database, such as "
            "--tracking-uri sqlite:///mlflow.db, or set MLFLOW_ALLOW_FILE_STORE=true"
        )
    if not type(error).__name__.startswith("Unsupported"):
        return brief(error)
    if plugin := _PLUGINS.get(uri.partition(":")[0]):
        return f"this kind of URI needs a package that is not installed: pip install {plugin}"
    return "MLflow knows no such kind of URI; give a server as http://host:port, or a database as sqlite:///mlflow.db"
