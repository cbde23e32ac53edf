"""`runbridge.json`: what a callback or `bridge.record` recorded."""

from __future__ import annotations

import math
import posixpath
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from bridge.adapters import trainer
from bridge.adapters.base import Adapter, Claim
from bridge.adapters.frameworks import lightning
from bridge.errors import FormatError
from bridge.model import Exit, Facts, Hardware, Param, Series, Sharding, Tag
from bridge.model.live_names import LiveNames
from bridge.model.redaction import redacted_params
from bridge.model.run import SAMPLE_KEY
from bridge.parsing import jsons, limits
from bridge.parsing.cells import whole
from bridge.parsing.columns import not_numbers_warnings, to_columns
from bridge.parsing.files import File, Folder, parent_of
from bridge.parsing.flatten import flatten

FILE_NAME = "runbridge.json"
VERSION = 1
_CONVERTED_FIELDS = {"format", "abandoned", "params", "derived_params", "system", "search", "continues"}
_COPIED_FIELDS = Facts.model_fields.keys() - _CONVERTED_FIELDS
"""A record's field of one of these names goes into its Facts as it is."""


class LoggedRow(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    step: int
    time: float | None = None
    values: dict[str, float]


class TrainingRecord(BaseModel):
    """The file's schema. Fields may be added; a change of meaning needs a new `format`."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    format: int = VERSION
    framework: Literal["huggingface", "lightning", "loop"]
    name: str | None = None
    started: float
    ended: float | None = None
    finished: bool = False
    exit: Exit | None = None
    step: int = 0
    rows: list[LoggedRow] = []
    abandoned: list[LoggedRow] = []
    system: list[LoggedRow] = []
    not_numbers: list[str] = []
    """The keys under which something else was logged."""
    params: dict[str, Param] = {}
    derived_params: dict[str, Param] = {}
    live_params: dict[str, Param] = {}
    """Those that only the framework's own logger sends, such as the defaults that config.json leaves out."""
    tags: dict[str, Tag] = {}
    hardware: Hardware = Hardware()
    software: dict[str, str] = {}
    sharding: Sharding | None = None
    logged_to: list[str] = []
    logged_under: dict[str, str] = {}
    destination: dict[str, str] = {}
    group: str | None = None
    search: str | None = None
    """Like `continues`, a path from this file's folder."""
    continues: str | None = None
    """The folder in which the training went on before it was resumed, with `resumes_after` as its last step."""
    resumes_after: int | None = None
    checkpoints: str | None = None
    """Where they are saved, by which a resume knows its predecessor."""


def load_record(file: File) -> TrainingRecord:
    document = jsons.load_object(file, limits.LOG_BYTES)
    if (whole(document.get("format")) or 0) > VERSION:
        raise FormatError(f"it has format {document['format']}, from a newer runbridge; upgrade to read it")
    try:
        return TrainingRecord.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise FormatError(f"not runbridge's record: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


class Record(Adapter):
    patterns = (FILE_NAME, "runbridge-[0-9]*.json")
    names_predecessors = True

    def claim(self, file: File) -> Claim | None:
        return Claim(file.folder.path)

    def read(self, file: File) -> Facts:
        record = load_record(file)
        too_far = sum(abs(row.step) > limits.STEP for row in record.rows)
        return Facts(
            format="runbridge",
            rank=4,
            live_names=_live_names(record),
            stream=file.path,
            warnings=[f"left out {too_far} row(s): {limits.past(limits.STEP, 'a step')}"] if too_far else [],
            notes=not_numbers_warnings(record.not_numbers),
            series=_series(record.rows, record.framework),
            abandoned=_series(record.abandoned, record.framework),
            system=[series.but(step_key=SAMPLE_KEY) for series in _columns(record.system)],
            search=_resolved(file.folder, record.search),
            continues=_resolved(file.folder, record.continues),
            params=flatten(record.params),
            derived_params=flatten(record.derived_params),
            **{name: value for name, value in record if name in _COPIED_FIELDS},
        )


def _live_names(record: TrainingRecord) -> LiveNames | None:
    names = {"huggingface": trainer.LIVE_NAMES, "lightning": lightning.LIVE_NAMES}.get(record.framework)
    return names and replace(names, more=redacted_params(flatten(record.live_params)))


def _resolved(folder: Folder, relative: str | None) -> str | None:
    path = folder.path
    for name in (relative or "").split("/"):
        path = parent_of(path) if name == ".." else posixpath.join(path, name)
    return path if relative else None


def _columns(rows: list[LoggedRow]) -> list[Series]:
    rows = [row for row in rows if abs(row.step) <= limits.STEP]
    times = [math.nan if row.time is None else row.time for row in rows]
    return to_columns([row.values for row in rows], [row.step for row in rows], times).series


def _series(rows: list[LoggedRow], framework: str) -> list[Series]:
    if framework == "huggingface":
        return list(map(trainer.charted, _columns(rows)))
    step_key = lightning.STEP_KEY if framework == "lightning" else "step"
    return [series.but(step_key=step_key) for series in _columns(rows)]
