"""What each kind of store gives: a list of its runs, each of which can be loaded alone."""

from __future__ import annotations

import contextlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from bridge.errors import FileStoreError, FormatError
from bridge.model import Attachment, Ignored, Param, Run, taken_back
from bridge.model.findings import PARENT_RUN_TAG, is_sortable_figure
from bridge.model.own_tags import LOCATION_TAG, STATE_TAG
from bridge.model.points import by_key, held
from bridge.model.recording import ID_TAG, TRACKER_TAG
from bridge.parsing import jsons, limits
from bridge.parsing.files import File, Span
from bridge.support.digests import digest, md5_of

Files = dict[str, File]
"""Files by their path below some folder. A path that a store names is only looked up here, so it cannot escape."""
_IMAGE_STARTS = (b"\x89PNG", b"\xff\xd8", b"GIF8")


@dataclass
class Loaded:
    """Nothing here is redacted yet."""

    run: Run
    media: list[Attachment] = field(default_factory=list)
    saved: Files = field(default_factory=dict)
    """What the training gave its tracker to keep."""
    are_artifacts: bool = False
    """The saved files keep their paths on the tracker, as programs find them by those."""
    optional: Files = field(default_factory=dict)
    """What `--files` may choose from."""
    console: str = ""
    """The end of what the training printed, where no file has that."""
    tables: set[str] = field(default_factory=set)
    """The saved files that the tracker showed as tables."""
    left_behind: dict[str, Param] = field(default_factory=dict)
    """Settings that are not carried over, or not as they are. They may name a secret that stands elsewhere too."""


class Copied(NamedTuple):
    """The original of a run that runbridge itself sent to this store."""

    location: str
    tracker: str | None
    id: str | None

    @classmethod
    def named_in(cls, tags: Mapping[str, Any]) -> Copied | None:
        return cls(tags[LOCATION_TAG], tags.get(TRACKER_TAG), tags.get(ID_TAG)) if LOCATION_TAG in tags else None


@dataclass(eq=False)
class Listed(ABC):
    """One run, as far as its store shows it without reading its history."""

    tracker: str
    id: str
    path: str
    stamp: str
    """Changes whenever the run may have."""
    modified: float
    size: int
    """In bytes, of what `load` parses. 0 for a run in a database."""
    folder: str
    """The folder that holds its store."""
    depth: int = field(default=0, init=False)
    """How many parents it has above it."""
    is_live: ClassVar[bool] = False
    """It is loaded over the network, by a client that only this process has."""

    @property
    def copy_of(self) -> Copied | None:
        return None

    @property
    def bytes_to_parse(self) -> int:
        return self.size

    @abstractmethod
    def load(self, most_rows: int | None = None) -> list[Loaded]:
        """One run, unless its id was used in several projects. With `most_rows`, just that much of its history.

        Raises OSError or FormatError, whose message names the file.
        """


@dataclass
class Contents:
    runs: list[Listed] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """For each store that cannot be read, the cause."""
    covers: list[str] = field(default_factory=list)
    """For a `LiveStore`: the paths that were listed in full, so that no other run lies below them."""


class LiveStore(ABC):
    """A tracker that is up."""

    address: str
    """The paths of its runs begin with it."""

    @abstractmethod
    def contents(self) -> Contents:
        """Raises OSError where it cannot be listed."""


def as_a_copy(loaded: Loaded, copy: Copied, tags: Mapping[str, Any]) -> None:
    """Leaves out what runbridge added when it sent the run. What it took back there is to go from any copy too."""
    run = loaded.run
    assert run.recording
    run.recording.original = (copy.tracker, copy.id) if copy.tracker and copy.id else None
    if isinstance(state := jsons.beginning(str(tags.get(STATE_TAG, ""))), dict):
        run.recording.copied_from = copy.location, str(state.get("key"))
    run.metrics = {key: series for key, series in run.metrics.items() if not is_sortable_figure(key)}
    run.tags.pop(PARENT_RUN_TAG, None)  # an id on this tracker means nothing on another
    if file := loaded.saved.pop(taken_back.FILE_NAME, None):
        with contextlib.suppress(FileStoreError):
            wrong = taken_back.points_in(taken_back.from_file(file.read(limits.LOG_BYTES)))
            run.abandoned = by_key(one.take(~held(one, run.metrics.get(key))) for key, one in wrong.items())


def stamp_of(files: Iterable[File], *more: object) -> str:
    return digest(sorted((file.path, file.stamp) for file in files), more)


def names_in_path(path: str) -> list[str]:
    """Splits a path that a training wrote down, perhaps on Windows. Leaves out `.` and `..`."""
    return [name for name in re.split(r"[\\/]", path) if name.strip(".")]


def below(files: Files, folder: str) -> Files:
    return {name[len(folder) + 1 :]: file for name, file in files.items() if name.startswith(f"{folder}/")}


# Attachments from the pictures and tables that a tracker stored as files.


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
