"""Reads the runs of an MLflow server over REST. It never writes, and never uses the login in MLflow's variables."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import requests
from numpy.typing import NDArray

from bridge.errors import TerminalError, UsageError
from bridge.formats.recorded import Contents, Files, Loaded
from bridge.formats.recorded.mlflow import stores
from bridge.formats.recorded.mlflow.stored import LISTED_TAGS, TRACKER, Experiment, ListedRun, Stored
from bridge.live.base import (
    Choice,
    LaggingError,
    RunStore,
    Tracker,
    add_predecessors,
    first_id,
    is_replaced_or_unfinished,
)
from bridge.model import Ignored
from bridge.model.findings import is_sortable_figure
from bridge.model.own_tags import STATE_TAG
from bridge.model.recording import DataSet
from bridge.model.redaction import redacted_text
from bridge.parsing import jsons, limits
from bridge.sinks.mlflow import rest
from bridge.sinks.mlflow.api import Api, as_dict
from bridge.sinks.mlflow.batching import batches
from bridge.sinks.mlflow.failures import InternalError, NotFoundError, RefusedError
from bridge.sinks.mlflow.lineage import MODEL_TAG
from bridge.sinks.pace import Pace
from bridge.support.digests import digest
from bridge.support.words import counted

Json = dict[str, Any]
Rows = NDArray[np.float64]
"""Of step, time and value, in the server's order."""

_PAGE, _PAGE_POINTS, _EXPERIMENTS_AT_ONCE = 1000, 25_000, 200
_TIMEOUT_SECONDS = 120
_LINK = re.compile(r"/experiments/(?P<experiment>\d+)(?:/runs/(?P<run>\w+))?")
_VARIABLES = "RUNBRIDGE_SOURCE_TOKEN, or RUNBRIDGE_SOURCE_USERNAME and RUNBRIDGE_SOURCE_PASSWORD"


class MlflowServer(Tracker):
    def __init__(self, path: str, choice: Choice) -> None:
        parts = urlsplit(path.removeprefix("mlflow+"))
        self._url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        super().__init__(f"mlflow+{self._url}", choice)
        self._query, self._link = parse_qs(parts.query), _LINK.match(parts.fragment)
        if self._query.keys() - {"experiment", "run"}:
            raise UsageError(redacted_text(f"{path}: after the `?` may stand only experiment=NAME and run=ID"))
        self._session = requests.Session()
        user = unquote(parts.username or "") or os.environ.get("RUNBRIDGE_SOURCE_USERNAME")
        if user:
            self._session.auth = user, unquote(parts.password or "") or os.environ.get("RUNBRIDGE_SOURCE_PASSWORD", "")
        elif token := os.environ.get("RUNBRIDGE_SOURCE_TOKEN"):
            self._session.auth = partial(_with_token, token)
        self._pace = Pace()
        self.api = Api(self._send, False, self._pace, lambda: 0)

    def close(self) -> None:
        self._pace.close()
        self.api.close()
        self._session.close()

    def _send(self, method: str, path: str, consume: rest.Consumer | None = None, **options: Any) -> bytes:
        try:
            response = self._session.request(
                method, self._url + path, timeout=_TIMEOUT_SECONDS, stream=bool(consume), **options
            )
        except requests.exceptions.SSLError as error:
            advice = "if its certificate is not trusted, set REQUESTS_CA_BUNDLE to its issuer's"
            raise TerminalError(f"the TLS connection failed; {advice} ({error})") from None
        except requests.RequestException as error:
            raise rest.unreachable(str(error)) from None
        if response.status_code == 401:
            raise TerminalError(f"it wants a login (HTTP 401); set {_VARIABLES}")
        return rest.content_of(response, consume)

    def call(self, method: str, endpoint: str, **fields: Any) -> Json:
        return self.patiently(partial(self.api.call, method, endpoint, **fields))

    def pages(self, method: str, endpoint: str, field: str, token: str | None = None, **fields: Any) -> Iterator[Json]:
        """A page that fails is asked for again, and not those before it."""
        while True:
            reply = self.call(method, endpoint, page_token=token, **fields)
            yield from reply.get(field, [])
            if not (token := reply.get("next_page_token")):
                return

    def contents(self) -> Contents:
        run_ids = self._query.get("run") or list(filter(None, [self._link and self._link["run"]]))
        found = [self.call("GET", "runs/get", run_id=run_id)["run"] for run_id in run_ids]
        numbers = [run["info"]["experiment_id"] for run in found] or ([self._link["experiment"]] if self._link else [])
        experiments = self._experiments(numbers)
        found = found or self._runs_in(list(experiments))
        contents, runs = Contents(), list[_Run]()
        tags = {run["info"]["run_id"]: as_dict(run.get("data", {}).get("tags", [])) for run in found}
        if run_ids:
            add_predecessors(tags, self._tags_of)
        current = [run for run in found if not is_replaced_or_unfinished(tags[run["info"]["run_id"]])]
        for run in (run for run in current if run["info"].get("lifecycle_stage") != "deleted"):
            run_id, experiment = run["info"]["run_id"], experiments[run["info"]["experiment_id"]]
            runs.append(self._listed(run, first_id(run_id, tags), experiment, tags[run_id]))
        if deleted := len(current) - len(runs):
            contents.ignored.append(Ignored(self.address, f"left behind {counted(deleted, 'deleted run')}"))
        stores.add_linked({run.on_the_server: run for run in runs}, contents)
        named = [f"{self.address}/{one.name}" for one in experiments.values()]
        contents.covers = [] if run_ids else named if self._query or self._link else [self.address]
        return contents

    def _tags_of(self, run_id: str) -> dict[str, str]:
        with contextlib.suppress(NotFoundError):
            return as_dict(self.call("GET", "runs/get", run_id=run_id)["run"].get("data", {}).get("tags", []))
        return {}

    def _experiments(self, numbers: list[str]) -> dict[str, Experiment]:
        found = [self.call("GET", "experiments/get", experiment_id=one)["experiment"] for one in set(numbers)]
        for name in () if numbers else self._query.get("experiment", ()):
            found.append(self.call("GET", "experiments/get-by-name", experiment_name=name)["experiment"])
        found = found or list(self.pages("POST", "experiments/search", "experiments", max_results=_PAGE))
        return {one["experiment_id"]: Experiment(one["name"], as_dict(one.get("tags", []))) for one in found}

    def _runs_in(self, numbers: list[str]) -> list[Json]:
        """The oldest first, and with the deleted ones, so that few runs slip from one page to another meanwhile."""
        query: Json = {"run_view_type": "ALL", "order_by": ["attributes.start_time ASC"], "max_results": _PAGE}
        parts = batches(numbers, _EXPERIMENTS_AT_ONCE)
        runs = (
            run for part in parts for run in self.pages("POST", "runs/search", "runs", experiment_ids=part, **query)
        )
        return list({run["info"]["run_id"]: run for run in runs}.values())

    def _listed(self, run: Json, run_id: str, experiment: Experiment, tags: dict[str, str]) -> _Run:
        info, data = run["info"], run.get("data", {})
        moments = [
            info.get("start_time"),
            info.get("end_time"),
            *(one.get("timestamp") for one in data.get("metrics", [])),
        ]
        unordered = {part: sorted(map(repr, entries)) for part, entries in data.items()}
        return _Run(
            tracker=TRACKER,
            id=run_id,
            path=f"{self.address}/{experiment.name}/{run_id}",
            stamp=digest(run | {"data": unordered}, vars(experiment), self.choice.stamp),
            modified=max(int(moment or 0) for moment in moments) / 1000,
            size=0,
            folder=self.address,
            experiment=experiment,
            tags={key: tags[key] for key in LISTED_TAGS if key in tags},
            artifacts={},
            server=self,
            listed=run,
        )


def _with_token(token: str, request: requests.PreparedRequest) -> requests.PreparedRequest:
    request.headers["Authorization"] = f"Bearer {token}"
    return request


@dataclass(eq=False)
class _Run(ListedRun):
    server: MlflowServer
    listed: Json
    """As the server's search gave it."""
    is_live = True

    @property
    def on_the_server(self) -> str:
        return str(self.listed["info"]["run_id"])

    @cached_property
    def _phase(self) -> object:
        """The server does not show a point that is added at an earlier step, nor a file that is written anew in its
        old size. So all is loaded again whenever this changes.
        """
        info, tags = self.listed["info"], as_dict(self.listed.get("data", {}).get("tags", []))
        state = jsons.beginning(tags.get(STATE_TAG, ""))
        is_running = info.get("status") == "RUNNING" and not isinstance(state, dict)
        return self.on_the_server, is_running or (info.get("status"), info.get("end_time"), state)

    def _store(self) -> RunStore:
        return RunStore(self.server, self.path, (self.on_the_server, self.listed["info"].get("start_time")))

    def load(self, most_rows: int | None = None) -> list[Loaded]:
        trouble = None
        try:
            self.artifacts = {} if most_rows else self._artifacts(self._store())
        except ConnectionError:
            raise
        except OSError as error:
            trouble = f"left out its artifacts, which the server does not list ({error})"
        try:
            (loaded,) = super().load(most_rows)
        finally:
            self.artifacts = {}  # with them goes what was downloaded, once the run is sent
        if trouble:
            loaded.run.warnings.append(trouble)
            loaded.run.unsettled.growing = True
        return [loaded]

    def stored(self, most_rows: int | None) -> Stored:
        info, data = self.listed["info"], self.listed.get("data", {})
        started, ended = (int(info[name]) if name in info else None for name in ("start_time", "end_time"))
        stored = Stored(info.get("run_name", ""), info.get("user_id", ""), info.get("status", ""), "", started, ended)
        stored.params, stored.tags = as_dict(data.get("params", [])), as_dict(data.get("tags", []))
        stored.data_sets = sorted(map(_data_set, self.listed.get("inputs", {}).get("dataset_inputs", [])))
        store, is_a_copy = self._store(), STATE_TAG in stored.tags
        latest = {
            one["key"]: one for one in data.get("metrics", []) if not (is_a_copy and is_sortable_figure(one["key"]))
        }
        known: dict[str, tuple[Json, Rows]] = store.kept("", self._phase) or {}

        def history(key: str) -> tuple[Json, Rows]:
            before, rows = known.get(key, (None, np.empty((0, 3))))
            return latest[key], rows if before == latest[key] else self._history(latest[key], rows)

        histories = dict(zip(latest, self.server.api.concurrently(history, latest), strict=True))
        if info.get("status") == "RUNNING" or sum(len(rows) for _, rows in histories.values()) > _PAGE_POINTS:
            store.keep("", self._phase, histories)
        for key, (_, rows) in histories.items():
            stored.add_points(key, rows)
        return stored

    def _history(self, latest: Json, known: Rows) -> Rows:
        """Asks only for the points from the last known one on, if the server then begins with that very point."""
        if len(known):
            token = base64.b64encode(json.dumps({"offset": len(known) - 1}).encode()).decode()
            with contextlib.suppress(OSError):
                rest = self._points(latest["key"], token)
                if np.array_equal(rest[:1], known[-1:], equal_nan=True) and _has(rest, latest):
                    return np.concatenate([known[:-1], rest])

        def whole() -> Rows:
            if not _has(rows := self._points(latest["key"], None), latest):
                raise LaggingError(f"the history of {latest['key']} lacks its latest point; try again later")
            return rows

        return self.server.patiently(whole)

    def _points(self, key: str, token: str | None) -> Rows:
        query = {"run_id": self.on_the_server, "metric_key": key, "max_results": _PAGE_POINTS}
        points = self.server.pages("GET", "metrics/get-history", "metrics", token, **query)
        # MySQL also gives `Loss` for `loss`.
        cells = (one.get(name, 0) for one in points if one.get("key") == key for name in ("step", "timestamp", "value"))
        return np.fromiter(map(float, cells), np.float64).reshape(-1, 3)

    def _artifacts(self, store: RunStore) -> Files:
        files: dict[str, Any] = {}
        if not self.server.takes(f"{self.path}/artifacts"):
            return files

        def add(top: str, list_folder: Callable[[str | None], Json], endpoint: str, field: str, **query: str) -> None:
            for name, size in _walk(list_folder):
                fetch = partial(self._download, endpoint, query | {field: name})
                files[top + name] = store.file(f"artifacts/{top}{name}", size, digest(size, self._phase), fetch)

        for output in self.listed.get("outputs", {}).get("model_outputs", []):
            model = f"logged-models/{output['model_id']}"
            info = self._ask_of_files(model).get("model", {}).get("info")
            if info and MODEL_TAG not in as_dict(info.get("tags", [])):
                listing = partial(self._ask_of_files, f"{model}/artifacts/directories", "artifact_directory_path")
                add(
                    f"models/{info['name']}/",
                    listing,
                    f"/ajax-api/2.0/mlflow/{model}/artifacts/files",
                    "artifact_file_path",
                )
        listing = partial(self._ask_of_files, "artifacts/list", "path", run_id=self.on_the_server)
        add("", listing, "/get-artifact", "path", run_uuid=self.on_the_server)
        return {name: file for name, file in files.items() if file}

    def _ask_of_files(self, endpoint: str, field: str = "path", folder: str | None = None, **query: str) -> Json:
        def ask() -> Json:
            with _as_the_stores_fault(), contextlib.suppress(NotFoundError):  # a model may have been deleted
                return self.server.api.call("GET", endpoint, **query, **{field: folder})
            return {}

        return self.server.patiently(ask)

    def _download(self, endpoint: str, query: dict[str, str], target: IO[bytes]) -> None:
        start = target.tell()

        def write(stream: IO[bytes]) -> bytes:
            target.seek(start)
            target.writelines(iter(partial(stream.read, limits.MIB), b""))
            return b""

        with _as_the_stores_fault():
            self.server.api.request("GET", endpoint, params=query, consume=write)


@contextlib.contextmanager
def _as_the_stores_fault() -> Iterator[None]:
    """A server that cannot reach its bucket fails each time, and still has its runs. So that is no outage."""
    try:
        yield
    except (InternalError, RefusedError) as error:
        raise TerminalError(str(error)) from None


def _walk(list_folder: Callable[[str | None], Json], folder: str | None = None) -> Iterator[tuple[str, int]]:
    for entry in list_folder(folder).get("files", []):
        if not entry.get("is_dir"):
            yield entry["path"], int(entry.get("file_size", 0))
        elif len(entry["path"]) > len(folder or "") and entry["path"].count("/") < limits.FOLDER_DEPTH:
            yield from _walk(list_folder, entry["path"])


def _has(rows: Rows, point: Json) -> bool:
    return bool((rows[:, 0] == int(point.get("step", 0))).any())


def _data_set(given: Json) -> DataSet:
    fields, context = given["dataset"], as_dict(given.get("tags", [])).get("mlflow.data.context", "")
    return DataSet(fields["name"], fields["digest"], fields.get("source_type", ""), fields.get("source", ""), context)
