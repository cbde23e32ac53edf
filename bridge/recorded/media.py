"""Attachments from the pictures and tables that a tracker stored as files."""

from __future__ import annotations

import json

from bridge.errors import FormatError
from bridge.model import Attachment
from bridge.parsing import jsons, limits
from bridge.parsing.files import File, Span
from bridge.support.digests import md5_of

_IMAGE_STARTS = (b"\x89PNG", b"\xff\xd8", b"GIF8")


def image_in(file: File, key: str, step: int, time: float) -> Attachment:
    content = file.read(limits.EVENT_RECORD_BYTES)
    if not content.startswith(_IMAGE_STARTS):
        raise FormatError("it is no PNG, JPEG or GIF")
    md5 = md5_of(content)
    return Attachment("image", key, len(content), md5, Span(file, 0, len(content), md5).read, step, time)


def table_in(file: File, key: str, step: int, time: float) -> Attachment:
    table = jsons.load_object(file)
    columns, rows = table.get("columns"), table.get("data")
    if not (isinstance(columns, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows)):
        raise FormatError("it is no table with `columns` and `data`")
    # As text, a nested cell is redacted like any other.
    cells = [[json.dumps(cell) if isinstance(cell, dict | list) else cell for cell in row] for row in rows]
    return Attachment.table(key, list(map(str, columns)), cells, step, time)
