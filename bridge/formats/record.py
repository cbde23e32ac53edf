"""`runbridge.json`: what a callback or `bridge.record` recorded.

The main process replaces `runbridge.json` atomically. Its params and tags are redacted. A new training in the same
folder first renames it to `runbridge-<time>.json`, which is still read. A resume turns format 1 into format 2.
"""

from __future__ import annotations

import contextlib
import fnmatch
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bridge.adapters import Adapter, Claim, Refusal
from bridge.errors import CutShortError, FormatError
from bridge.formats import record_rows, trainer
from bridge.formats.spellings import LIGHTNING_NAMES, LIGHTNING_STEP_KEY
from bridge.link.training import UNKNOWN_CAUSE
from bridge.model import Exit, Facts, Hardware, Param, Series, Sharding, Tag
from bridge.model.edits import Edits
from bridge.model.live_names import LiveNames
from bridge.model.points import by_key
from bridge.model.run import SAMPLE_KEY, Span
from bridge.model.series import is_a_time
from bridge.model.sharding import LIVE_ITEM
from bridge.parsing import jsons, limits
from bridge.parsing.cells import whole
from bridge.parsing.columns import not_numbers_warnings
from bridge.parsing.files import File, Folder, parent_of
from bridge.parsing.flatten import flatten
from bridge.parsing.resuming import fed

FILE_NAME = "runbridge.json"
VERSION = 2
RANK = 4
"""The `Facts.rank` of a record, whether a callback or `runbridge run` wrote it."""
_RECORDS = (FILE_NAME, "runbridge-[0-9]*.json")
_INLINE_FIELDS = {"rows", "abandoned", "system", "not_numbers"}
_CONVERTED_FIELDS = {"format", "abandoned", "params", "derived_params", "system", "search", "continues", "step"}
_COPIED_FIELDS = Facts.model_fields.keys() - _CONVERTED_FIELDS
"""A record's field of one of these names goes into its Facts as it is."""


class LoggedRow(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    step: int
    time: float | None = None
    values: dict[str, float]


class Part(BaseModel):
    """The rows of one start of the training."""

    file: str = Field(pattern=f"^{record_rows.ROWS_FILE}$")
    resumed_at: int | None = None
    """What earlier parts logged from this step on is abandoned."""
    started: float | None = None
    ended: float | None = None
    stopped_by: str | None = None
    """The last two are filled in by the start that follows, as far as this one had recorded its end."""


class TrainingRecord(BaseModel):
    """The file's schema. Fields may be added; a change of meaning needs a new `format`."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    format: int = VERSION
    framework: Literal["huggingface", "lightning", "loop", "command"]
    name: str | None = None
    started: float
    ended: float | None = None
    finished: bool = False
    exit: Exit | None = None
    step: int = 0
    """The furthest step when this file was written. The rows may go beyond it."""
    parts: list[Part] = []
    next_sample: int = 0
    lost_rows: int = 0
    """How many rows could not be written."""
    rows: list[LoggedRow] = []
    abandoned: list[LoggedRow] = []
    system: list[LoggedRow] = []
    not_numbers: list[str] = []
    """Format 1 has these four in place of `parts`."""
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
    drop: list[str] = []
    rename: dict[str, str] = {}
    group: str | None = None
    search: str | None = None
    """Like `continues`, a path from this file's folder."""
    continues: str | None = None
    """The folder in which the training went on before it was resumed, with `resumes_after` as its last step."""
    resumes_after: int | None = None
    parent: str | None = None
    """The checkpoint or run that the training started from, as its user gave it."""
    checkpoints: str | None = None
    """Where they are saved, by which a resume knows its predecessor."""

    def as_json(self) -> str:
        return self.model_dump_json(exclude=_INLINE_FIELDS)


def inline_lines(record: TrainingRecord) -> Iterator[bytes]:
    """The rows that format 1 holds itself, as a part has them."""
    yield from (record_rows.row_line(row.step, row.time, row.values) for row in record.rows)
    yield from (record_rows.row_line(row.step, row.time, row.values, is_abandoned=True) for row in record.abandoned)
    yield from (record_rows.sample_line(row.step, row.time, row.values) for row in record.system)
    yield record_rows.not_numbers_line(record.not_numbers)


def refuse_if_newer(document: object, known: int) -> None:
    if isinstance(document, dict) and (whole(document.get("format")) or 0) > known:
        raise FormatError(f"it has format {document['format']}, from a newer runbridge; upgrade to read it")


def load_record(file: File) -> TrainingRecord:
    document = jsons.load_object(file, limits.LOG_BYTES)
    refuse_if_newer(document, VERSION)
    try:
        return TrainingRecord.model_validate({"format": 1} | document)
    except ValidationError as error:
        first = error.errors()[0]
        raise FormatError(f"not runbridge's record: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


class Record(Adapter):
    patterns = (*_RECORDS, "runbridge-*.rows")
    names_predecessors = True

    def claim(self, file: File) -> Claim | Refusal | None:
        if file.suffix == ".rows":
            if any(fnmatch.filter(file.folder.names, pattern) for pattern in _RECORDS):
                return Refusal(f"it is read along with {FILE_NAME}", routine=True)
            return Refusal(f"it has the rows of a {FILE_NAME}, which is not beside it", lost=not file.fresh)
        # The record grows with its rows, while the file itself stays as it is.
        for name in sorted(filter(re.compile(record_rows.ROWS_FILE).fullmatch, file.folder.names)):
            with contextlib.suppress(FileNotFoundError):
                rows = file.sibling(name)
                file.stamp += f" {rows.stamp}"
                file.modified = max(file.modified, rows.modified if file.name == FILE_NAME else 0)
        return Claim(file.folder.path)

    def read(self, file: File) -> Facts:
        record = load_record(file)
        _place_on_the_whole_mesh(record.sharding)
        parts = [_inline_rows(record), *(_rows_of(file, part) for part in record.parts)]
        logged, abandoned = list[Series](), list[Series]()
        for rows, resumed_at in zip(parts, [None, *(part.resumed_at for part in record.parts)], strict=True):
            if resumed_at is not None:
                abandoned += [series.take(series.steps >= resumed_at) for series in logged]
                logged = [series.take(series.steps < resumed_at) for series in logged]
            logged += rows.logged.series()
            abandoned += rows.abandoned.series()
        samples = by_key(series for rows in parts for series in rows.system.series())
        left_out = {
            limits.past(limits.STEP, "a step"): sum(rows.too_far for rows in parts),
            "they are damaged": sum(rows.damaged for rows in parts),
            "the training could not write them": record.lost_rows,
        }
        return Facts(
            format="runbridge",
            rank=RANK,
            step=max(record.step, parts[-1].last_step or 0),
            live_names=_live_names(record),
            edits=Edits(drop=tuple(record.drop), rename=record.rename),
            stream=file.path,
            item=LIVE_ITEM,
            attempts=_attempts(record, parts[1:]),
            restarts=[part.stopped_by or UNKNOWN_CAUSE for part in record.parts[:-1]],
            warnings=[f"left out {number} row(s): {cause}" for cause, number in left_out.items() if number],
            notes=not_numbers_warnings({key for rows in parts for key in rows.not_numbers}),
            series=_named(logged, record.framework),
            abandoned=_named(abandoned, record.framework),
            system=[series.but(step_key=SAMPLE_KEY) for series in samples.values()],
            search=_resolved(file.folder, record.search),
            continues=_resolved(file.folder, record.continues),
            params=flatten(record.params),
            derived_params=flatten(record.derived_params),
            **{name: value for name, value in record if name in _COPIED_FIELDS},
        )


def _place_on_the_whole_mesh(sharding: Sharding | None) -> None:
    """The file does not list the mesh's devices again for each array."""
    devices = tuple(sharding.mesh_devices) if sharding else ()
    for array in (one for one in (sharding.arrays if sharding else ()) if not one.on_host):
        array.devices = tuple(map(str, array.devices)) or devices


def _attempts(record: TrainingRecord, logged: list[record_rows.Rows]) -> list[Span]:
    """A start that was killed has recorded no end. Its last row or sample stands for that."""
    spans = []
    for part, rows in zip(record.parts, logged, strict=True):
        is_first, is_last = part is record.parts[0], part is record.parts[-1]
        known = [part.started, part.ended, record.started if is_first else None, record.ended if is_last else None]
        known += [time for one in (*rows.logged.series(), *rows.system.series()) for time in one.times[[0, -1]]]
        if moments := [float(moment) for moment in known if moment and is_a_time(moment)]:
            spans.append((min(moments), max(moments)))
    return spans


def _inline_rows(record: TrainingRecord) -> record_rows.Rows:
    rows = record_rows.Rows()
    for row in record.rows:
        rows.add(vars(row))
    for row in record.abandoned:
        rows.add(vars(row) | {"abandoned": True})
    for row in record.system:
        rows.add(vars(row) | {"sample": row.step})
    rows.not_numbers.update(record.not_numbers)
    return rows


def _rows_of(record: File, part: Part) -> record_rows.Rows:
    try:
        rows = fed(record.sibling(part.file), record_rows.Rows, "record")
    except FileNotFoundError:
        raise CutShortError(f"its rows are missing: {part.file} belongs beside it") from None
    rows.take_last_line()
    return rows


def _live_names(record: TrainingRecord) -> LiveNames | None:
    names = {"huggingface": trainer.LIVE_NAMES, "lightning": LIGHTNING_NAMES}.get(record.framework)
    return names and replace(names, more=flatten(record.live_params))


def _resolved(folder: Folder, relative: str | None) -> str | None:
    path = folder.path
    for name in (relative or "").split("/"):
        path = parent_of(path) if name == ".." else posixpath.join(path, name)
    return path if relative else None


def _named(pieces: list[Series], framework: str) -> list[Series]:
    history = by_key(series for series in pieces if len(series)).values()
    if framework == "huggingface":
        return list(map(trainer.charted, history))
    step_key = LIGHTNING_STEP_KEY if framework == "lightning" else "step"
    return [series.but(step_key=step_key) for series in history]
