"""What goes with a run besides numbers: its pictures, tables and files."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from bridge.support.digests import digest, md5_of

Kind = Literal["image", "histogram", "table", "file"]
KINDS: frozenset[Kind] = frozenset({"image", "histogram", "table", "file"})
Content = bytes | Path
BY_STEP: frozenset[Kind] = frozenset({"image", "histogram"})
"""These are added as a training goes on, where a table or a file is replaced."""


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image, histogram, table or file of a run. Its content stays on disk until `read` is called.

    An image is a PNG, JPEG or GIF file. A table is JSON with `columns` and `data`. A histogram is JSON with `values`
    and `bins`, the bins' edges.
    """

    kind: Kind
    key: str
    """What it was logged under. For a file, the path below the run's folder."""
    size: int
    md5: str
    """Of the content. For a histogram, `size` and `md5` may be those of the event that it is made from."""
    read: Callable[[], bytes] = field(compare=False, repr=False)
    """Raises OSError, or FormatError where the file has changed meanwhile."""
    step: int = 0
    time: float = field(default=0.0, compare=False)
    path: str | None = None
    """Where a file or a table lay among an MLflow run's artifacts."""
    on_disk: Callable[[], AbstractContextManager[Path]] | None = field(default=None, compare=False, repr=False)
    """For a file that may be too large for memory: gives a local path to its content. Raises like `read`."""
    local_path: Path | None = field(default=None, compare=False, repr=False)
    """Set while such a file is being sent."""

    @classmethod
    def of(cls, kind: Kind, key: str, content: bytes, step: int = 0, time: float = 0.0) -> Attachment:
        return cls(kind, key, len(content), md5_of(content), partial(bytes, content), step, time)

    @classmethod
    def table(cls, key: str, columns: Sequence[str], rows: Sequence[Any], step: int, time: float) -> Attachment:
        content = json.dumps({"columns": columns, "data": rows}, ensure_ascii=False).encode(errors="replace")
        return cls.of("table", key, content, step, time)

    @property
    def id(self) -> str:
        """The same on every machine. It changes with the content."""
        return digest(self.kind, self.key, self.step, self.md5, length=20)

    def in_memory(self) -> Attachment:
        return replace(self, read=partial(bytes, self.read()), on_disk=None)

    def content(self) -> Content:
        """For a sink that can send a file without reading all of it into memory."""
        return self.local_path or self.read()
