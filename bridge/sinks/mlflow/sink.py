"""The Sink for MLflow: names, limits and experiments, over one of several ways to reach a store."""

from __future__ import annotations

import contextlib
import logging
import os
import posixpath
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bridge.errors import LimitLearntError, SinkError, TerminalError, TransientError
from bridge.model import Attachment, Series
from bridge.model.own_tags import LOCATION_TAG, PATH_TAG
from bridge.model.redaction import redacted_text
from bridge.sinks.base import DEFAULT_COLLECTION, Destination, Handover, Lack, Lineage, NewRun, RemoteRun, Sink, Update
from bridge.sinks.mlflow import attachments as attached
from bridge.sinks.mlflow import library, lineage, succession
from bridge.sinks.mlflow.artifacts import local_folder
from bridge.sinks.mlflow.batching import batches
from bridge.sinks.mlflow.client import ClientStore
from bridge.sinks.mlflow.failures import ForbiddenError, InternalError, RefusedError, translated
from bridge.sinks.mlflow.lessons import Keys, lesson
from bridge.sinks.mlflow.new_sqlite import NewSqliteStore
from bridge.sinks.mlflow.runs import DESCRIPTION_TAG, EXPERIMENTS_PER_SEARCH, PARENT_TAG, Experiment
from bridge.sinks.mlflow.services import DATABRICKS, Service, service_at
from bridge.sinks.mlflow.sqlite import SqliteStore
from bridge.sinks.mlflow.uris import (
    is_database,
    is_server,
    link,
    mistake_in,
    sqlite_path,
    tracking_uri,
    ui_address,
    ui_command,
)
from bridge.sinks.names import cut

_log = logging.getLogger("runbridge")
_NAME_CHARS = 250
_SOURCE_TAG, _COMMIT_TAG = "mlflow.source.name", "mlflow.source.git.commit"
_WHO_AM_I = "/api/2.0/preview/scim/v2/Me"


class MlflowSink(Sink):
    name = "mlflow"

    def __init__(self, destination: Destination) -> None:
        self._uri = tracking_uri(destination.tracking_uri)
        self._has_login = not destination.without_login
        self.address = redacted_text(self._uri)
        self._home: str | None = None
        """On Databricks, the user's own folder. Empty where there is none, and None until it is asked for."""
        self._not_to_be_shared: set[str] = set()
        self._opened: ClientStore | None = None
        self._ui: str | None = None
        self._experiments: dict[str, Experiment] = {}
        self._experiments_by_id: dict[str, Experiment] = {}
        self._news: list[str] = []
        self._creating, self._learning = threading.Lock(), threading.Lock()
        self._recording_lineage = threading.Lock()
        self._adopt(service_at(self._uri))

    def _adopt(self, service: Service) -> None:
        database = sqlite_path(self._uri)
        in_place = bool(self._opened and self._opened.removes_points)
        self._service = service
        self.limits = replace(service.limits, lock_file=database and f"{database}.lock", removes_points=in_place)
        if self._opened:
            self._opened.service = service

    @property
    def _store(self) -> ClientStore:
        assert self._opened, "the sink is not open"
        return self._opened

    def open(self) -> None:
        if mistake := mistake_in(self._uri):
            raise TerminalError(mistake)
        library.check_importable()
        if not library.allows_colons() and not is_server(self._uri):  # its client checks keys by itself
            self._service = replace(self._service, colons_in_keys=False)
        self._news += filter(None, [library.overlay_warning()])
        self._experiments.clear()
        self._experiments_by_id.clear()
        self._connect()
        with translated():
            self._ui = ui_address(self._uri)

    def _connect(self) -> None:
        self._opened = _store_for(self._uri, self._has_login)
        self._adopt(self._service)

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def collection(self, wanted: Destination) -> str:
        name = wanted.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (number := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            if number not in self._experiments_by_id:
                self._experiments_by_id[number] = self._store.experiment_by_id(number)
            return self._experiments_by_id[number].name
        return name or DEFAULT_COLLECTION

    def place_for_new_runs(self, collection: str, is_named: bool) -> str:
        """Databricks shows `/Shared` to the whole workspace, so a run goes there only by its user's wish."""
        may_be_databricks = self._service.experiment_folder or (
            is_server(self._uri) and collection not in self._experiments
        )
        if is_named or collection.startswith("/") or not may_be_databricks:
            return collection
        if self._home is None:
            self._home = _databricks_home(self._uri, self._has_login, is_certain=bool(self._service.experiment_folder))
        if not self._home:
            self._not_to_be_shared.add(collection)
            return collection
        if not self._service.experiment_folder:
            self._adopt(DATABRICKS)
        return f"{self._home}/{collection}"

    def local_paths(self) -> list[str]:
        path = sqlite_path(self._uri) or local_folder(self._uri)
        return [os.path.realpath(path)] if path else []

    def legal_key(self, key: str) -> str:
        most, colons = self.limits.key_chars, self._service.colons_in_keys and os.name != "nt"
        key = re.sub(r"[^\w/.\- :]" if colons else r"[^\w/.\- ]", "_", key)[:most]
        # It must also be a normal relative path.
        parts = [part.replace(".", "_") or "_" if part in ("", ".", "..") else part for part in key.split("/")]
        key = re.sub(r"^\.\.", "__", "/".join(parts))
        return key if len(key) <= most else key[: most - 1] + "_"

    @contextlib.contextmanager
    def _refusals(self, collection: str, keys: Keys | None = None) -> Iterator[None]:
        """Says what a refusal means. Where it shows a limit, the sync is made to plan again with that."""
        before = self._service
        try:
            yield
        except ForbiddenError as error:
            raise TerminalError(
                f"access to the experiment {collection!r} was denied ({error}); "
                "ask its owner for the right to edit it, or name another with --experiment"
            ) from None
        except SinkError as error:
            with self._learning:
                if learnt := lesson(self._service, error, keys or Keys((), (), ())):
                    self._adopt(learnt)
                elif isinstance(error, RefusedError) and error.batch.points:  # smaller batches did not help
                    self._adopt(replace(self._service, batch_points=service_at(self._uri).batch_points))
                    raise
            if not learnt and self._service == before:  # else this thread or another has learnt something
                raise
            raise LimitLearntError(str(error)) from None

    def _experiment(self, name: str) -> Experiment | None:
        if name not in self._experiments and (found := self._look_up(name)):
            self._experiments[name] = found
        return self._experiments.get(name)

    def _look_up(self, name: str) -> Experiment | None:
        found = self._store.experiment(self._service.experiment_name(name))
        # Behind a proxy, Databricks is recognised only when it refuses a name. An earlier sync that was refused
        # has created the experiment under /Shared.
        shared = DATABRICKS.experiment_name(name)
        if not found and is_server(self._uri) and shared != self._service.experiment_name(name):
            with contextlib.suppress(RefusedError, ForbiddenError):
                if found := self._store.experiment(shared):
                    self._adopt(DATABRICKS)
        return found

    def _with_link(self, run: RemoteRun, collection: str) -> RemoteRun:
        run.collection, run.url = collection, link(self._ui, self._service, run.handle.experiment_id, run.id)
        return run

    def find_runs(
        self, collection: str, location: str | None = None, params: Sequence[str] = ()
    ) -> Iterable[RemoteRun]:
        with self._refusals(collection):
            if (experiment := self._experiment(collection)) is None:
                return []
            found = self._store.search([experiment.id], (LOCATION_TAG, location) if location else None, params)
        return [self._with_link(run, collection) for run in found if run.handle.experiment_id == str(experiment.id)]

    def _other_experiments(self, collection: str) -> dict[str, str]:
        """Their names by their ids."""
        own = self._experiment(collection) if collection else None
        return {one.id: one.name for one in self._store.experiments() if not own or one.id != own.id}

    def _with_their_experiments(self, runs: Iterable[RemoteRun], names: Mapping[str, str]) -> list[RemoteRun]:
        return [self._with_link(run, name) for run in runs if (name := names.get(run.handle.experiment_id))]

    def find_elsewhere(self, collection: str, params: Sequence[str]) -> Iterable[RemoteRun]:
        names = self._other_experiments(collection)
        found = self._store.newest_with(list(names)[:EXPERIMENTS_PER_SEARCH], params) if names else []
        return self._with_their_experiments(found, names)

    def find_sent_elsewhere(self, collection: str) -> Iterable[RemoteRun]:
        names = self._other_experiments(collection)
        pages = (self._store.search(ids, (LOCATION_TAG, None), ()) for ids in batches(names, EXPERIMENTS_PER_SEARCH))
        return self._with_their_experiments((run for page in pages for run in page if LOCATION_TAG in run.tags), names)

    def get_run(self, collection: str, run_id: str) -> RemoteRun | None:
        with self._refusals(collection):
            run = self._store.get(run_id)
        return run and self._with_link(run, collection)

    def read_points(self, run: RemoteRun, step_keys: Mapping[str, str]) -> dict[str, Series]:
        histories = self._store.histories(run.id, list(step_keys))
        for series in histories:  # taking a short answer for whole would send the rest twice
            if (latest := run.handle.latest_steps.get(series.key)) is not None and latest not in series.steps:
                raise TransientError(f"the history of {series.key} comes back without its latest step, {latest}")
        return {series.key: series for series in histories if len(series)}

    def read_file(self, run: RemoteRun, name: str) -> bytes | None:
        # Many servers answer 500 for a missing file (mlflow/mlflow#24535), so its folder is listed first.
        files = self._store.files_of(run)
        folder, base = posixpath.split(name)
        return files.fetch(name) if base in files.sizes(folder) else None

    def lacking_attachments(self, run: RemoteRun, attachments: Sequence[Attachment], thorough: bool) -> dict[str, Lack]:
        return attached.lacking(self._store.files_of(run), attachments, thorough)

    def writing_one_run(self, more_may_follow: Callable[[], bool]) -> contextlib.AbstractContextManager[None]:
        return self._store.writing_one_run(more_may_follow)

    def create(self, collection: str, new: NewRun) -> RemoteRun:
        tags = new.tags | {_SOURCE_TAG: cut(new.source, 1000), "mlflow.source.type": "LOCAL"}
        if new.user:
            tags["mlflow.user"] = new.user
        if collection in self._not_to_be_shared and self._service.experiment_folder:
            raise TerminalError("Databricks does not say whose login this is; give --experiment /Users/<you>/<name>")
        with self._refusals(collection):
            with self._creating:
                experiment = self._experiment(collection) or self._new_experiment(collection)
            if experiment.deleted:
                raise TerminalError(f"the experiment {collection!r} is deleted; restore it, or name another")
            run = self._store.create(experiment.id, new.name[:_NAME_CHARS], round(new.started * 1000), tags)
        return self._with_link(run, collection)

    def _new_experiment(self, name: str) -> Experiment:
        if not self._store.exists():
            self._store.create_database()
            self._store.close()
            self._news.append(f"Made a new MLflow database: {sqlite_path(self._uri) or self.address}")
            self._connect()
        try:
            self._store.create_experiment(self._service.experiment_name(name))
        except TerminalError:
            if not self._experiment(name):  # else another sync was quicker
                raise
        experiment = self._experiment(name)
        if experiment is None:
            raise TransientError(f"the new experiment {name!r} is not listed")
        return experiment

    def append(self, run: RemoteRun, update: Update, progress: Callable[[int], None]) -> None:
        # MLflow sorts by the value with the highest step, and then the latest time.
        figures = [Series.of(name, [0], [value], [round(time.time(), 3)]) for name, value in update.summary.items()]
        metrics = {*run.metric_keys, *(series.key for series in update.series), *update.summary}
        shown = attached.tags_for(run, update, self.limits.tag_chars)
        tags = _fields_as_tags(update) | update.tags | shown
        with self._refusals(run.collection, Keys(metrics, run.params | update.params, run.tags | tags)):
            self._store.log(run.id, update.series, update.params, tags, progress)
            if figures:
                self._store.log(run.id, figures, {}, {}, lambda points: None)
            run.tags |= shown  # the next update's tables are added to these
            if update.lineage:
                self._record_lineage(run, update.lineage)
            if update.status != run.status or update.status != "running" or update.name:
                ended = None if update.status == "running" else round(update.ended * 1000)
                self._store.set_status(run.id, update.status.upper(), ended, update.name and update.name[:_NAME_CHARS])
            # Last, since the artifact store may be unusable.
            if files := attached.files_of(update):
                self._store.upload(run, files)

    def _record_lineage(self, run: RemoteRun, wanted: Lineage) -> None:
        try:
            with self._recording_lineage:  # runs share their data set and base model
                lineage.record(self._store, run, wanted)
        except (TerminalError, InternalError) as error:
            _log.debug("%s has no field for a data set or a model, which its tags name: %s", self._service.name, error)

    def set_tags(self, run: RemoteRun, tags: Mapping[str, str | None]) -> None:
        if tags.get(PATH_TAG) and run.tags.get(_SOURCE_TAG) == run.tags.get(PATH_TAG, ""):  # its folder has moved
            tags = {_SOURCE_TAG: tags[PATH_TAG], **tags}
        with self._refusals(run.collection, Keys((), (), {*run.tags, *tags})), self._undeleted(run):
            self._store.set_tags(run.id, {key: value for key, value in tags.items() if value is not None})
            for key in (key for key, value in tags.items() if value is None):
                self._store.delete_tag(run.id, key)

    @contextlib.contextmanager
    def _undeleted(self, run: RemoteRun) -> Iterator[None]:
        """A deleted run takes no tag."""
        if run.deleted:
            self._store.restore(run.id)
        try:
            yield
        finally:
            if run.deleted:
                self._store.delete(run.id)

    def take_back(self, run: RemoteRun, going: Sequence[Series], staying: Mapping[str, Series]) -> None:
        self._store.take_back(run.id, going, staying)

    def why_irreplaceable(self, run: RemoteRun) -> str | None:
        return succession.obstacle(self._store, run)

    def carry_over(self, handover: Handover) -> None:
        with self._refusals(handover.new.collection):
            succession.carry_over(self._store, handover)

    def retire(self, old: RemoteRun, new: RemoteRun, tags: Mapping[str, str], description: str) -> None:
        with self._refusals(old.collection):
            succession.retire(self._store, old, new, {DESCRIPTION_TAG: description, **tags})

    def delete(self, run: RemoteRun) -> None:
        self._store.delete(run.id)

    def announcements(self) -> list[str]:
        news, self._news = self._news, []
        return news

    def delete_collection(self, collection: str) -> None:
        """For `bridge.testing.account`, to remove the experiment that it has made."""
        if experiment := self._experiment(collection):
            self._store.delete_experiment(experiment.id)

    def directions(self, collection: str) -> list[str]:
        experiment = self._experiments.get(collection)
        url = experiment and link(self._ui, self._service, experiment.id)
        if not url:
            return []
        lines = [f"Start the UI: {ui_command(self.address)}"] if is_database(self._uri) else []
        return [*lines, f"See the runs: {url}"]


def _store_for(uri: str, has_login: bool) -> ClientStore:
    """The quickest way that is safe. The imports wait, since each takes a second or more."""
    if (path := sqlite_path(uri)) and not (os.path.exists(path) and os.path.getsize(path)):
        return NewSqliteStore(uri, path)
    if path and (store := SqliteStore.where_possible(uri, path)):
        return store
    if is_database(uri):
        from bridge.sinks.mlflow.database import DatabaseStore

        return DatabaseStore(uri)
    from bridge.sinks.mlflow import rest
    from bridge.sinks.mlflow.server import ServerStore

    if is_server(uri) and rest.is_possible():
        return ServerStore(uri, has_login)
    if is_server(uri) and not has_login:
        raise TerminalError(f"this MLflow would send it your login; {rest.NAME_THE_FILE}")
    return ClientStore(uri)


def _databricks_home(uri: str, has_login: bool, is_certain: bool) -> str:
    """The user's own folder, or empty. `is_certain` is False where the server is not known to be Databricks."""
    from bridge.sinks.mlflow import api, rest

    try:
        user = rest.is_possible() and api.parsed(rest.request(uri, "GET", _WHO_AM_I, has_login=has_login)).get(
            "userName"
        )
    except SinkError as error:
        if is_certain and isinstance(error, TransientError):
            raise
        return ""
    return f"/Users/{user}" if user else ""


def _fields_as_tags(update: Update) -> dict[str, str]:
    """MLflow keeps these fields of a run as tags."""
    fields = {DESCRIPTION_TAG: update.description, PARENT_TAG: update.group, _COMMIT_TAG: update.tags.get("git.commit")}
    return {tag: value for tag, value in fields.items() if value}
