"""A file store: a folder for each experiment, one in it for each run, and a file for each key."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bridge.errors import FormatError
from bridge.formats.recorded.base import Contents, Files, below, stamp_of
from bridge.formats.recorded.mlflow.stored import LISTED_TAGS, TRACKER, Experiment, ListedRun, Stored
from bridge.model import Ignored
from bridge.model.recording import DataSet
from bridge.parsing import limits, yamls
from bridge.parsing.cells import number
from bridge.parsing.files import File, Folder, check_present, parent_of
from bridge.parsing.text import decode
from bridge.support.words import cause_of, counted, listed

_META, _TRASH = "meta.yaml", ".trash"
_RUN_ID = re.compile("[0-9a-f]{32}")
_IN_A_RUN = re.compile(r"meta\.yaml|metrics|params|tags|artifacts|inputs|outputs|\..*")
_IN_AN_EXPERIMENT = re.compile(r"meta\.yaml|[0-9a-f]{32}|tags|datasets|models|traces|\..*")
_RUNS_FILE = re.compile(rf"((?:.*?/)?(?<!datasets/)(?<!traces/){_RUN_ID.pattern})/(meta\.yaml|(?:[a-z]+)/.*)")
_MODELS_FILE = re.compile(r"(.*/models/m-[0-9a-f]{32})/(.*)")
_NOT_CARRIED = re.compile(r"(?P<traces>.*?/traces/)|.*?/models/(?!m-[0-9a-f]{32}/)")
_THE_STORES_OWN = re.compile(r"/(meta\.yaml$|(tags|datasets|models)/|\.[^/]*$)")
_IS_DELETED = re.compile(rb"^lifecycle_stage: *['\"]?deleted", re.MULTILINE)
_STATUSES = {"3": "FINISHED", "4": "FAILED", "5": "KILLED"}
_SYSTEMS_OWN = (".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep")


def is_store(folder: Folder) -> bool:
    """A store that is not called `mlruns` is recognised by its experiments. PATH may also be a single run."""
    names = folder.names
    if folder.name == "mlruns":
        return True
    if _META not in names:
        return False
    if _RUN_ID.fullmatch(folder.name):
        return len(names) > 1 and all(map(_IN_A_RUN.fullmatch, names))
    return any(map(_RUN_ID.fullmatch, names)) and all(map(_IN_AN_EXPERIMENT.fullmatch, names))


def _text(file: File) -> str:
    return decode(file.read()) if file.size else ""


def _meta(file: File) -> dict[str, Any]:
    """Every value as text, so that an experiment called `1e-4` keeps its name."""
    try:
        return {key: value for key, value in yamls.load_mapping(file, as_text=True).items() if value != "null"}
    except FormatError as error:
        raise FormatError(f"{file.path}: {error}") from None


def _pairs(files: Files, kind: str) -> dict[str, str]:
    return {key: _text(file) for key, file in below(files, kind).items()}


@dataclass(eq=False)
class _RunFolder(ListedRun):
    files: Files

    def stored(self, most_rows: int | None) -> Stored:
        files = self.files
        meta = _meta(files[_META])
        stored = Stored(
            name=str(meta.get("run_name") or meta.get("name") or ""),
            user=str(meta.get("user_id") or ""),
            status=_STATUSES.get(str(meta.get("status")), str(meta.get("status"))),
            artifact_uri=str(meta.get("artifact_uri")),
            started=number(meta.get("start_time")),
            ended=number(meta.get("end_time")),
            params=_pairs(files, "params"),
            tags=_pairs(files, "tags"),
        )
        for key, file in below(files, "metrics").items():
            stored.points[key] = _points(key, file, stored, most_rows)
        for file in (file for name, file in below(files, "inputs").items() if name.endswith(_META)):
            try:
                stored.data_sets += self._data_sets(_meta(file))
            except (FormatError, FileNotFoundError) as error:
                stored.warnings.append(f"left out a data set: {cause_of(error)}")
        if others := sorted({name.partition("/")[0] for name in files if not _IN_A_RUN.match(name)}):
            stored.notes.append(f"left out {listed(others)}: MLflow does not count that as part of the run")
        return stored

    def _data_sets(self, used: dict[str, Any]) -> list[DataSet]:
        source, tags = str(used.get("source_id")), used.get("tags")
        if used.get("source_type") != "DATASET" or not _RUN_ID.fullmatch(source):
            return []
        meta = _meta(Folder(parent_of(self.path)).file(f"datasets/{source}/{_META}"))
        context = tags.get("mlflow.data.context", "") if isinstance(tags, dict) else ""
        fields = (str(meta.get(name, "")) for name in ("name", "digest", "source_type", "source"))
        return [DataSet(*fields, str(context))]  # type: ignore[call-arg]


def _points(key: str, file: File, stored: Stored, most_rows: int | None) -> NDArray[np.float64]:
    """A line has a time, a value and, but for the oldest, a step. MLflow 3 may add a data set."""
    limits.check(file.size, limits.LOG_BYTES, "file size")
    data = file.part(0, min(file.size, 64 * (most_rows or file.size)))
    rows, damaged, lines = [], [], re.split(r"\r\n?|\n", decode(data))
    try:
        check_present(data or b" ")
    except FormatError as error:
        raise FormatError(f"{file.path}: {error}") from None
    if file.may_grow or len(data) < file.size:
        stored.is_growing |= bool(lines.pop())  # it is empty, or may be cut
    for line_number, line in enumerate(lines, 1):
        fields = line.split(None, 3)
        try:
            step = float(fields[2]) if len(fields) > 2 else 0.0  # MLflow writes a float as it is given
            if not step.is_integer() or abs(step) > limits.STEP:
                raise ValueError
            rows.append((step, float(fields[0]), float(fields[1])))
        except (ValueError, IndexError):
            if line.strip("\0 "):
                damaged.append(line_number)
    if damaged:
        lost = counted(len(damaged), "damaged line")
        stored.warnings.append(f"metrics/{key}: left out {lost}, the first at line {damaged[0]}")
    return np.array(rows, dtype=np.float64).reshape(-1, 3)


def _experiment(path: str, tags: Files) -> Experiment | None:
    """None for a deleted one."""
    meta: dict[str, Any] = {}
    with contextlib.suppress(FileNotFoundError):
        meta = _meta(Folder(path).file(_META))
    if parent_of(path).endswith(f"/{_TRASH}") or meta.get("lifecycle_stage") == "deleted":
        return None
    return Experiment(str(meta.get("name", "")), {key: _text(file) for key, file in tags.items()})


def _models_by_run(files: Files, contents: Contents) -> dict[str, Files]:
    """From MLflow 3 on, a logged model lies beside the run that made it."""
    models: dict[str, Files] = defaultdict(dict)
    for found in filter(None, map(_MODELS_FILE.fullmatch, files)):
        models[found[1]][found[2]] = files[found[0]]
    by_run: dict[str, Files] = defaultdict(dict)
    for own in (own for own in models.values() if _META in own):
        try:
            meta = _meta(own[_META])
        except (OSError, FormatError) as error:
            cause = cause_of(error).removeprefix(f"{own[_META].path}: ")
            contents.ignored.append(Ignored(own[_META].path, f"its model is left out: {cause}", lost=True))
            continue
        if meta.get("lifecycle_stage") != "deleted":
            folder, artifacts = f"models/{meta.get('name')}", below(own, "artifacts")
            by_run[str(meta.get("source_run_id"))] |= {f"{folder}/{name}": file for name, file in artifacts.items()}
    return by_run


def list_runs(store: Folder, files: Files, contents: Contents) -> tuple[list[ListedRun], int]:
    """Returns the runs, and how many more are deleted."""
    by_path = {file.path: file for file in files.values() if file.name not in _SYSTEMS_OWN}
    folders: dict[str, Files] = defaultdict(dict)
    others: Files = {}
    start = len(parent_of(store.path).rstrip("/")) + 1
    for path, file in by_path.items():
        if found := _RUNS_FILE.fullmatch(path, start):
            folders[path[: found.end(1)]][found[2]] = file
        else:
            others[path] = file
    experiment_at = cache(lambda path: _experiment(path, below(others, f"{path}/tags")))
    models, runs, deleted = _models_by_run(others, contents), list[ListedRun](), 0
    for path, own in folders.items():
        try:
            if _META not in own:
                contents.ignored += _without_meta(path, own)
            elif (experiment := experiment_at(parent_of(path))) is None or _IS_DELETED.search(own[_META].head()):
                deleted += 1
            else:
                runs.append(_listed_run(path, own, experiment, models))
        except (OSError, FormatError) as error:
            contents.failed[path] = cause_of(error)
    contents.ignored += dict.fromkeys(filter(None, (_why_left_out(path, store) for path in others)))
    return runs, deleted


def _why_left_out(path: str, store: Folder) -> Ignored | None:
    """For a file that belongs to no run."""
    inner = path[len(store.path) :]
    if found := _NOT_CARRIED.match(inner):
        what = "traces are" if found["traces"] else "the model registry is"
        return Ignored(store.path + found[0].rstrip("/"), f"{what} not carried over")
    if _THE_STORES_OWN.search(inner):
        return None
    return Ignored(parent_of(path), "it lies in MLflow's store, but in no run of it", lost=True)


def _without_meta(path: str, files: Files) -> list[Ignored]:
    """A folder with only artifacts is no fault: it belongs to a run in a database."""
    has_more = any(not name.startswith("artifacts/") for name in files)
    return [Ignored(path, f"this run of MLflow's has lost its {_META}", lost=True)] if has_more else []


def _listed_run(path: str, files: Files, experiment: Experiment, models: dict[str, Files]) -> ListedRun:
    run_id = path.rpartition("/")[2]
    tags = {key: _text(files[f"tags/{key}"]).strip() for key in LISTED_TAGS if f"tags/{key}" in files}
    artifacts = models.get(run_id, {}) | below(files, "artifacts")
    return _RunFolder(
        tracker=TRACKER,
        id=run_id,
        path=path,
        stamp=stamp_of([*files.values(), *artifacts.values()], experiment.name, experiment.tags),
        modified=max(file.modified for file in files.values()),
        size=sum(file.size for name, file in files.items() if not name.startswith("artifacts/")),
        folder=path.rsplit("/", 3)[0],
        experiment=experiment,
        tags=tags,
        artifacts=artifacts,
        files=files,
    )
