"""Attachments as W&B has them: a file, a row that shows it, or both.

The SDK's own classes would need Pillow, and make an artifact of each table.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from bridge.model import Attachment
from bridge.model.attachment import Content
from bridge.sinks.base import Lack
from bridge.sinks.names import safe_path

_PNG = b"\x89PNG"
_FORMATS = {b"\xff\xd8": "jpg", b"GI": "gif"}
_ID = "runbridge_id"


class Wanted(NamedTuple):
    """What it takes to look for an attachment."""

    id: str
    has_row: bool
    path: str | None
    md5: str

    @classmethod
    def of(cls, one: Attachment) -> Wanted:
        return cls(one.id, one.kind != "file", path_of(one), one.md5)


def path_of(one: Attachment) -> str | None:
    name = safe_path(one.key)
    paths = {
        "image": f"media/images/{name}_{one.step}_{one.id}.png",  # a browser goes by the content
        "table": f"media/table/{name}_{one.step}_{one.id}.table.json",
        "file": f"files/{name}",
    }
    return paths.get(one.kind)


def files_of(attachments: Iterable[Attachment]) -> dict[str, Content]:
    return {path: one.content() for one in attachments if (path := path_of(one))}


def rows_of(attachments: Iterable[Attachment], step_key: str) -> Iterator[dict[str, Any]]:
    """For images, histograms and tables. What was logged at one step shares a row."""
    row: dict[str, Any] = {}
    for one in attachments:
        if row and (row[step_key] != one.step or one.key in row):
            yield row
            row = {}
        row |= {one.key: _cell(one) | {_ID: one.id}, step_key: one.step}
        if one.time:
            row["_timestamp"] = one.time
    if row:
        yield row


def _cell(one: Attachment) -> dict[str, Any]:
    content = one.read()
    if one.kind == "histogram":
        return {"_type": "histogram", **json.loads(content)}
    file = {"path": path_of(one), "sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
    if one.kind == "table":
        table = json.loads(content)
        return file | {"_type": "table-file", "ncols": len(table["columns"]), "nrows": len(table["data"])}
    if content.startswith(_PNG) and len(content) >= 24:
        file |= dict(zip(("width", "height"), struct.unpack_from(">II", content, 16), strict=True))
    return file | {"_type": "image-file", "format": _FORMATS.get(content[:2], "png")}


def is_media(value: Any) -> bool:
    return isinstance(value, Mapping) and "_type" in value


def is_own(value: Any) -> bool:
    return is_media(value) and _ID in value


def lacks(wanted: list[Wanted], rows: Iterable[dict[str, Any]], sums: Mapping[str, str]) -> dict[str, Lack]:
    """`sums` has the md5 of each file. Only what is `missing` is logged again."""
    logged = {value.get(_ID) for row in rows for value in row.values() if is_media(value)}
    found: dict[str, Lack] = {}
    for one in wanted:
        if not (one.id in logged if one.has_row else one.path in sums):
            found[one.id] = "missing"
        elif one.path and sums.get(one.path) != one.md5:
            found[one.id] = "changed" if one.path in sums else "incomplete"
    return found
