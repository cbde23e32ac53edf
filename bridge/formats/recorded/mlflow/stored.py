"""A run as either kind of store has it, and how it becomes a Run."""

from __future__ import annotations

import contextlib
import re
import sys
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bridge.errors import FormatError
from bridge.formats import trainer
from bridge.formats.recorded.base import Copied, Files, Listed, Loaded, as_a_copy, image_in, table_in
from bridge.model import Group, Run, Series, Status
from bridge.model.own_tags import FORMATS_TAG, GROUP_TAG, LOCATION_TAG, OWN_PREFIX
from bridge.model.recording import COLLECTION_TAG, ID_TAG, TRACKER_TAG, DataSet, Parent, Recording, recorded_key
from bridge.model.run import SAMPLE_KEY, SYSTEM_PREFIX
from bridge.model.series import is_a_time
from bridge.parsing import jsons, limits
from bridge.support.words import counted

TRACKER = "mlflow"
PARENT_TAG, NAME_TAG, NOTES_TAG = "mlflow.parentRunId", "mlflow.runName", "mlflow.note.content"
LISTED_TAGS = (PARENT_TAG, NAME_TAG, LOCATION_TAG, GROUP_TAG, TRACKER_TAG, ID_TAG, COLLECTION_TAG)
"""What a listing needs to know of each run."""

_USER_TAG, _PROGRAM_TAG, _TABLES_TAG = "mlflow.user", "mlflow.source.name", "mlflow.loggedArtifacts"
_RENAMED_TAGS = {"mlflow.source.git.commit": "git.commit"}
# These become fields of the run, name ids and paths that only the store has, or hold uncommitted source.
_NOT_CARRIED = {PARENT_TAG, NAME_TAG, NOTES_TAG, _USER_TAG, _PROGRAM_TAG, _TABLES_TAG, "mlflow.source.type"}
_NOT_CARRIED |= {"mlflow.loggedImages", "mlflow.rootRunId", "mlflow.log-model.history", "mlflow.source.git.diff"}
_STATUSES: dict[str, Status] = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "killed"}
_IS_REMOTE = re.compile(r"(?!file:)[\w-]{2,}:/")
# MLflow 2 has `%` for `+`, and `#` for `~`.
_IMAGE = re.compile(r"images/([^/]+)[+%]step[+%](-?\d{1,15})[+%]timestamp[+%](\d{1,14})[+%][^/]*\.png")


@dataclass
class Stored:
    """Times are in milliseconds."""

    name: str = ""
    user: str = ""
    status: str = ""
    artifact_uri: str = ""
    started: float | None = None
    ended: float | None = None
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    points: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """For each key, rows of step, time and value."""
    data_sets: list[DataSet] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_growing: bool = False
    """A last line was held back."""

    @property
    def last_time(self) -> float:
        return max((float(np.nanmax(rows[:, 1], initial=0)) for rows in self.points.values()), default=0.0)

    def add_points(self, key: str, rows: NDArray[np.float64]) -> None:
        """From a database, which stores an infinity as the largest float."""
        self.points[key] = kept = rows[np.abs(rows[:, 0]) <= limits.STEP]
        kept[np.abs(kept[:, 2]) == sys.float_info.max, 2] *= np.inf
        if lost := len(rows) - len(kept):
            self.warnings.append(f"left out {counted(lost, 'point')} of {key}: {limits.past(limits.STEP, 'a step')}")

    def add_what_it_lacks(self, copy: Stored) -> None:
        """From the same run in another store."""
        if copy.last_time > self.last_time:
            self.status, self.ended = copy.status, copy.ended
        self.params = copy.params | self.params
        self.is_growing |= copy.is_growing
        for key, theirs in copy.points.items():
            ours = self.points.get(key, theirs[:0])
            is_there = np.isin(theirs[:, 0] + 1j * theirs[:, 1], ours[:, 0] + 1j * ours[:, 1])  # by step and time
            self.points[key] = np.concatenate([ours, theirs[~is_there]])


@dataclass(frozen=True)
class Experiment:
    name: str = ""
    tags: Mapping[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class ListedRun(Listed):
    experiment: Experiment
    tags: dict[str, str]
    """Those of LISTED_TAGS."""
    artifacts: Files
    parent: tuple[Group, Parent | None] | None = field(default=None, init=False)
    copies: list[ListedRun] = field(default_factory=list, init=False)
    """The same run in other stores."""

    @abstractmethod
    def stored(self, most_rows: int | None) -> Stored: ...

    @property
    def copy_of(self) -> Copied | None:
        return Copied.named_in(self.tags)

    @property
    def key(self) -> str:
        """A run that runbridge once copied here stays the run that it was."""
        if self.copy_of and self.copy_of.tracker and self.copy_of.id:
            return recorded_key(self.copy_of.tracker, self.copy_of.id, self.tags.get(COLLECTION_TAG, ""))
        return recorded_key(TRACKER, self.id)

    @property
    def is_a_group(self) -> bool:
        """It is an empty parent that runbridge made."""
        return GROUP_TAG in self.tags

    def load(self, most_rows: int | None = None) -> list[Loaded]:
        stored = self.stored(most_rows)
        for copy in () if most_rows else self.copies:
            with contextlib.suppress(FormatError):  # a damaged backup takes nothing from the run
                stored.add_what_it_lacks(copy.stored(None))
        tags, name = stored.tags, stored.tags.get(NAME_TAG) or stored.name
        run = Run(name=name or self.id, path=self.path, formats=[TRACKER], warnings=stored.warnings, notes=stored.notes)
        run.recording = Recording(
            TRACKER,
            self.id,
            self.key,
            self.experiment.name,
            is_named=bool(name),
            program=tags.get(_PROGRAM_TAG),
            notes=tags.get(NOTES_TAG),
            data_sets=stored.data_sets,
        )
        if self.parent:
            run.group, run.recording.parent = self.parent
        run.params, run.owner = dict(sorted(stored.params.items())), tags.get(_USER_TAG) or stored.user or None
        run.tags = {**_tags(stored, self.experiment)}
        run.metrics = {key: _series(key, rows, stored) for key, rows in sorted(stored.points.items()) if len(rows)}
        run.unsettled.growing = stored.is_growing
        if _IS_REMOTE.match(stored.artifact_uri) and not self.artifacts:
            run.notes.append(f"any artifacts stay in {stored.artifact_uri}")
        _add_end(run, stored)
        theirs = {key: value for key, value in tags.items() if not key.startswith(OWN_PREFIX)}
        loaded = Loaded(run, are_artifacts=True, left_behind=theirs)
        if not most_rows:
            _add_artifacts(loaded, self.artifacts, tags)
        if self.copy_of:
            as_a_copy(loaded, self.copy_of, tags)
        # Another tracker may have the same run from its folder, under the Trainer's names for its charts.
        if self.copy_of and "huggingface" in tags.get(FORMATS_TAG, "").split(","):
            run.metrics |= {key: trainer.charted(series) for key, series in run.history.items()}
        return [loaded]


def _tags(stored: Stored, experiment: Experiment) -> dict[str, str]:
    carried = (key for key in sorted(stored.tags) if key not in _NOT_CARRIED and not key.startswith(OWN_PREFIX))
    tags = {_RENAMED_TAGS.get(key, key): stored.tags[key] for key in carried}
    for key, value in sorted(experiment.tags.items()):
        if key == NOTES_TAG or not key.startswith("mlflow."):
            tags.setdefault(f"experiment.{'notes' if key == NOTES_TAG else key}", value)
    if names := dict.fromkeys(one.name for one in stored.data_sets):
        tags.setdefault("dataset", ",".join(names))
    return tags


def _series(key: str, rows: NDArray[np.float64], stored: Stored) -> Series:
    """Equal values at one step are points of their own, unless their time is the same too."""
    rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
    if not np.diff(rows[:, :2], axis=0).any(axis=1).all():
        rows = rows[np.sort(np.unique(rows.view(np.int64), axis=0, return_index=True)[1])]
    step_key = SAMPLE_KEY if key.startswith(SYSTEM_PREFIX) else "mlflow_step" if "step" in stored.points else "step"
    return Series.of(key, rows[:, 0], rows[:, 2], rows[:, 1] / 1000, step_key=step_key)


def _add_end(run: Run, stored: Stored) -> None:
    run.status = _STATUSES.get(stored.status, "running")
    logged = [float(moment) for series in run.metrics.values() for moment in (series.times.min(), series.times.max())]
    given = [moment / 1000 if moment and 0 < moment < 1e14 else None for moment in (stored.started, stored.ended)]
    if moments := [moment for moment in (*logged, *given) if moment and is_a_time(moment)]:
        run.started, run.times_estimated = given[0] or min(moments), False
        run.ended = max(run.started, given[1] if given[1] and run.status != "running" else max(moments))


def _add_artifacts(loaded: Loaded, artifacts: Files, tags: Mapping[str, str]) -> None:
    """What cannot be read as a picture or a table is a file like any other."""
    loaded.saved, tables = dict(artifacts), _tables_in(tags)
    for name, file in artifacts.items():
        with contextlib.suppress(FormatError):
            if image := _IMAGE.fullmatch(name):
                loaded.media.append(image_in(file, re.sub("[~#]", "/", image[1]), int(image[2]), int(image[3]) / 1000))
                for mark in "+%":
                    loaded.saved.pop(f"{name.removesuffix('.png')}{mark}compressed.webp", None)
                del loaded.saved[name]
            elif name in tables and table_in(file, name, 0, 0.0):
                loaded.tables.add(name)


def _tables_in(tags: Mapping[str, str]) -> list[Any]:
    entries = jsons.beginning(tags.get(_TABLES_TAG, ""))
    objects = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    return [entry.get("path") for entry in objects if entry.get("type") == "table"]
