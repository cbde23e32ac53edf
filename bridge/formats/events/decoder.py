"""Decodes one TensorBoard event file, knowing nothing of who wrote it."""

from __future__ import annotations

from array import array
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from bridge.errors import FormatError
from bridge.formats.events.media import Logged, MediaCollector
from bridge.formats.events.schema import message_class
from bridge.link.cut import unwrapped
from bridge.model import Param, Precision, Series
from bridge.model.points import Column, Mask
from bridge.parsing import limits
from bridge.parsing.files import File, check_present
from bridge.parsing.records import Batch, Record, Records
from bridge.parsing.resuming import fed
from bridge.support.words import listed

_SESSION_START = 1
_DOUBLE, _BFLOAT16, _HALF = 2, 14, 19
_RAW_TYPES = {1: "<f4", _DOUBLE: "<f8", 3: "<i4", 9: "<i8", _HALF: "<f2"}


@dataclass
class Events:
    scalars: list[Series] = field(default_factory=list)
    purged: list[Series] = field(default_factory=list)
    """Points that a restart declared void."""
    in_logged_order: dict[str, Series] = field(default_factory=dict)
    """Only those scalars whose step goes back somewhere."""
    counted_on: str | None = None
    """The key whose step starts again with each epoch, and was counted on."""
    texts: dict[str, bytes] = field(default_factory=dict)
    changing_texts: set[str] = field(default_factory=set)
    settings: dict[str, Param] = field(default_factory=dict)
    """What the texts say of the training's arguments."""
    hparams: dict[str, Param] | None = None
    media: list[Logged] = field(default_factory=list)
    other_tags: set[str] = field(default_factory=set)
    """Those of a kind that is not read."""
    restarts_at: int | None = None
    started: float | None = None
    warnings: list[str] = field(default_factory=list)


def read_events(file: File) -> Events:
    """Keeps all that is intact; raises FormatError where nothing is."""
    decoder = fed(file, partial(_Decoder, file), "events")
    holes = decoder.close()
    if holes and decoder.events.started is None:
        raise FormatError(f"not a readable event file: {holes[0]}")
    if holes:
        decoder.events.warnings.append(f"{listed(holes, 2)}; read the intact events")
    return decoder.result()


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


class _Decoder:
    def __init__(self, file: File) -> None:
        self.events, self.media = Events(), MediaCollector(file)
        self.columns: dict[bytes, array[float]] = {}  # step, value and time of each point, in a row
        self.plugins: dict[bytes, bytes] = {}  # only a tag's first value need name its plugin
        self.tags_of_doubles: set[bytes] = set()
        self.purges: list[tuple[int, dict[bytes, int]]] = []  # a restart's step, and each tag's points until then
        self.records, self.undecodable, self.has_begun = Records(), 0, False

    def feed(self, block: bytes) -> None:
        if not self.has_begun:
            check_present(block)
        self.has_begun = True
        self.add_batch(self.records.completed_by(block))

    def close(self) -> list[str]:
        """Returns what was damaged."""
        self.add_batch(self.records.rest())
        undecodable = [f"{self.undecodable} entries that are no events"] if self.undecodable else []
        return self.records.holes + undecodable

    def add_batch(self, batch: Batch) -> None:
        if self.add_plain_scalars(batch.data):
            return
        for record in batch.records():
            try:
                self.add_event(record)
            except DecodeError:
                self.undecodable += 1

    def column(self, tag: bytes) -> array[float]:
        if tag not in self.columns:
            limits.check(len(self.columns) + 1, limits.METRIC_KEYS, "metric keys")
            self.columns[tag] = array("d")
        return self.columns[tag]

    def add_plain_scalars(self, batch: list[bytes]) -> bool:
        """The fast path. It adds nothing and returns False unless every event is one `simple_value` with its step."""
        if self.events.started is None:
            return False
        joined = b"".join(batch)
        try:
            events, summaries = (message_class(name).FromString(joined) for name in ("Events", "RawSummaries"))
        except DecodeError:
            return False
        values = events.summary.value
        fields = events.step, values.simple_value, events.wall_time
        lengths = {len(field) for field in (*fields, values.tag, summaries.summary)}
        if lengths != {len(batch)} or not all(summaries.summary):
            return False
        numbers: dict[bytes, int] = {}
        owners = np.array([numbers.setdefault(tag, len(numbers)) for tag in values.tag])
        points = np.array([list(field) for field in fields], dtype=np.float64).T
        for tag, number in numbers.items():
            self.column(tag).frombytes(points[owners == number].tobytes())
        return True

    def add_event(self, record: Record) -> None:
        event = message_class("Event").FromString(record.data)
        if self.events.started is None:
            self.events.started = event.wall_time
        if event.session_log.status == _SESSION_START:
            self.purges.append((event.step, {tag: len(column) // 3 for tag, column in self.columns.items()}))
            self.media.purge(event.step)
        for value in event.summary.value:
            scalar = value.simple_value if value.HasField("simple_value") else self.add_other(value, event, record)
            if scalar is not None:
                self.column(value.tag).extend((event.step, scalar, event.wall_time))

    def add_other(self, value: Any, event: Any, record: Record) -> float | None:
        """Takes note of a value that is not a `simple_value`, and returns it if it is a scalar all the same."""
        data = value.metadata.plugin_data
        if data.plugin_name:
            self.plugins[value.tag] = data.plugin_name
        plugin = self.plugins.get(value.tag)
        if plugin == b"scalars" and (scalar := _scalar(value.tensor)) is not None:
            if value.tensor.dtype == _DOUBLE:
                self.tags_of_doubles.add(value.tag)
            return scalar
        tag = _text(value.tag)
        is_media = self.media.add(tag, plugin, value, event, record)
        if plugin == b"text" and value.tensor.string_val:
            text = value.tensor.string_val[0]
            if self.events.texts.get(tag, text) != text:
                self.events.changing_texts.add(tag)
            self.events.texts[tag] = text
        elif value.tag == b"_hparams_/session_start_info":
            start = message_class("Hparams").FromString(data.content).session_start_info
            self.events.hparams = (self.events.hparams or {}) | {_text(h.name): _hparam(h.value) for h in start.hparams}
        elif plugin != b"hparams" and not is_media:
            self.events.other_tags.add(tag)
        return None

    def purged_points(self, tag: bytes, steps: Column) -> Mask:
        """A restart voids what was logged before it, from its step on."""
        is_purged = np.zeros(len(steps), dtype=bool)
        for step, counts in self.purges:
            before = counts.get(tag, 0)
            is_purged[:before] |= steps[:before] >= step
        return is_purged

    def result(self) -> Events:
        events, too_far = self.events, 0
        events.media = self.media.found
        events.warnings += self.media.warnings()
        events.restarts_at = min((step for step, _ in self.purges), default=None)
        for tag, column in self.columns.items():
            steps, values, times = np.frombuffer(column).reshape(-1, 3).T
            steps = unwrapped(steps)
            in_range = np.abs(steps) <= limits.STEP
            too_far += int((~in_range).sum())
            is_purged = self.purged_points(tag, steps)
            precision = Precision(float32=tag not in self.tags_of_doubles)
            for target, which in ((events.scalars, ~is_purged & in_range), (events.purged, is_purged & in_range)):
                if which.any():
                    target.append(Series.of(_text(tag), steps[which], values[which], times[which], precision=precision))
            if (steps[1:] < steps[:-1]).any() and in_range.all() and not is_purged.any():
                columns = {"steps": steps.astype(np.int64), "values": values, "times": times}
                events.in_logged_order[_text(tag)] = events.scalars[-1].but(**columns)
        if too_far:
            events.warnings.append(f"left out {too_far} point(s): {limits.past(limits.STEP, 'a step')}")
        return events


def _scalar(tensor: Any) -> float | None:
    for values in (tensor.float_val, tensor.double_val, tensor.int_val, tensor.int64_val):
        if values:
            return float(values[0])
    raw = (tensor.half_val[0] & 0xFFFF).to_bytes(2, "little") if tensor.half_val else tensor.tensor_content
    if tensor.dtype == _BFLOAT16 and len(raw) == 2:
        return float(np.frombuffer(b"\0\0" + raw, "<f4")[0])
    kind = _RAW_TYPES.get(tensor.dtype)
    return float(np.frombuffer(raw, kind)[0]) if kind and len(raw) == np.dtype(kind).itemsize else None


def _hparam(value: Any) -> Param:
    if value.HasField("number"):  # every number is a double here
        return int(value.number) if value.number.is_integer() and abs(value.number) < 2**53 else value.number
    if value.HasField("text"):
        return _text(value.text)
    return value.flag if value.HasField("flag") else None
