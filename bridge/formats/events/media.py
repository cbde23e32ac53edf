"""The images, histograms and texts of an event file. Images and histograms stay in the file until they are sent."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from bridge.errors import FormatError
from bridge.formats.events.schema import message_class
from bridge.model import Attachment
from bridge.model.attachment import Kind
from bridge.parsing import assignments, limits
from bridge.parsing.files import File, Span
from bridge.parsing.records import Record
from bridge.support.digests import md5_of
from bridge.support.words import counted

_MOST_BINS = 512
_RAW_TYPES = {1: "<f4", 2: "<f8"}
_WRITERS_SUFFIX = re.compile(r"/text_summary$|/image(?=(/\d+)?$)")


class Logged(NamedTuple):
    tag: str
    attachment: Attachment


class MediaCollector:
    def __init__(self, file: File) -> None:
        self._file = file
        self.found: list[Logged] = []
        self._counts: Counter[Kind] = Counter()
        self._text_bytes = self._too_many = 0

    def add(self, tag: str, plugin: bytes | None, value: Any, event: Any, record: Record) -> bool:
        """False where the value is of no kind that is known here."""
        key, strings = _WRITERS_SUFFIX.sub("", tag), value.tensor.string_val
        moment = event.step, event.wall_time

        def keep(kind: Kind, name: str, data: bytes, convert: Any = None) -> None:
            if self._count_and_admit(kind):
                span = Span(self._file, record.start + record.data.index(data), len(data), md5_of(data))
                read = partial(convert, span) if convert else span.read
                self.found.append(Logged(tag, Attachment(kind, name, len(data), span.md5, read, *moment)))

        if abs(event.step) > limits.STEP:
            return False
        if value.image.encoded:
            keep("image", key, value.image.encoded)
        elif plugin == b"images" and len(strings) > 2:  # the width and the height come first
            for number, image in enumerate(strings[2:]):
                keep("image", f"{key}/{number}" if len(strings) > 3 else key, image)
        elif value.histogram:
            keep("histogram", key, value.histogram, _from_buckets)
        elif plugin == b"histograms" and (serialized := _tensor_bytes(value, record)):
            keep("histogram", key, serialized, _from_tensor)
        elif plugin == b"text" and strings:
            self._text_bytes += sum(map(len, strings))
            if self._count_and_admit("table"):
                self.found.append(Logged(tag, Attachment.table(key, *_cells(value.tensor), *moment)))
        else:
            return False
        return True

    def _count_and_admit(self, kind: Kind) -> bool:
        self._counts[kind] += 1
        is_full = self._counts[kind] > limits.MEDIA_ITEMS or (kind == "table" and self._text_bytes > limits.TEXT_BYTES)
        self._too_many += is_full
        return not is_full

    def purge(self, step: int) -> None:
        self.found = [one for one in self.found if one.attachment.step < step]

    def warnings(self) -> list[str]:
        if not self._too_many:
            return []
        budget = f"{limits.MEDIA_ITEMS:,} of a kind, and {limits.TEXT_BYTES // limits.MIB} MiB of text"
        return [f"left out {counted(self._too_many, 'media item')}: past the budget of {budget}"]


def _cells(tensor: Any) -> tuple[list[str], list[list[str]]]:
    """TensorBoard draws a matrix of strings as a table, and a text as Markdown."""
    texts = [text.decode(errors="replace") for text in tensor.string_val]
    sizes = [dimension.size for dimension in tensor.shape.dimensions]
    if len(sizes) == 2 and sizes[1] > 1 and math.prod(sizes) == len(texts):
        rows = [texts[start : start + sizes[1]] for start in range(0, len(texts), sizes[1])]
        return [f"column {number + 1}" for number in range(sizes[1])], rows
    table = assignments.markdown_cells(texts[0]) if len(texts) == 1 else []
    return (table[0], table[1:]) if table else (["text"], [[text] for text in texts])


def _tensor_bytes(value: Any, record: Record) -> bytes | None:
    values = message_class("RawEvent").FromString(record.data).summary.value
    return next((raw.tensor for raw in values if raw.tag == value.tag), None)


def _parsed(name: str, span: Span) -> Any:
    try:
        return message_class(name).FromString(span.read())
    except DecodeError:
        raise FormatError("the histogram is damaged") from None


def _from_buckets(span: Span) -> bytes:
    """Each bucket has its right edge. The outer ones reach to infinity, so the extremes take their place."""
    histogram = _parsed("Histogram", span)
    counts, edges = np.array(histogram.counts), np.array([-math.inf, *histogram.right_edges])
    filled = np.flatnonzero(counts)
    if len(edges) != len(counts) + 1 or not len(filled):
        return _as_json(np.zeros(1), np.array([histogram.min, histogram.max]))
    first, last = filled[0], filled[-1] + 1
    return _as_json(counts[first:last], np.clip(edges[first : last + 1], histogram.min, histogram.max))


def _from_tensor(span: Span) -> bytes:
    """Each row has a bucket's left edge, right edge and count."""
    tensor = _parsed("Tensor", span)
    try:
        raw = np.frombuffer(tensor.tensor_content, _RAW_TYPES.get(tensor.dtype, "<f8"))
        rows = np.array([*tensor.double_val, *tensor.float_val, *raw]).reshape(-1, 3)
    except ValueError:
        raise FormatError("the histogram is damaged") from None
    return _as_json(rows[:, 2], np.append(rows[:, 0], rows[-1, 1])) if len(rows) else _as_json(np.zeros(1), np.zeros(2))


def _as_json(counts: np.ndarray, edges: np.ndarray) -> bytes:
    """Neighbouring bins are added up where there are more than W&B draws."""
    starts = np.arange(0, len(counts), math.ceil(len(counts) / _MOST_BINS))
    counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    return json.dumps({"values": np.nan_to_num(counts).tolist(), "bins": np.nan_to_num(edges).tolist()}).encode()
