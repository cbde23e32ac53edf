"""What one folder says: one start of a run, which a resume may follow."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bridge.formats.recorded.base import Files
from bridge.model.series import is_a_time
from bridge.parsing import limits
from bridge.parsing.cells import leaves, number, whole

STEP, TIME = "_step", "_timestamp"
OWN_KEYS = frozenset({STEP, TIME, "_runtime", "_wandb"})


class Column(NamedTuple):
    rows: array[int]
    values: array[float]

    @classmethod
    def empty(cls) -> Column:
        return cls(array("q"), array("d"))


class Logged(NamedTuple):
    """A value, with the number of the last row up to then."""

    key: str
    value: Any
    row: int


def is_media(value: Any) -> bool:
    """A picture or a table is a dict too, and stays one value."""
    return isinstance(value, dict) and isinstance(value.get("_type"), str)


class Rows:
    """A history, by column. A row's step and time are columns like the others."""

    def __init__(self) -> None:
        self.count = 0
        self.columns: dict[str, Column] = defaultdict(Column.empty)
        self.media: list[Logged] = []
        self.not_numbers: set[str] = set()

    def _add_value(self, name: str, value: Any) -> None:
        for key, leaf in leaves(name, value, is_leaf=is_media) if name != "_wandb" else ():
            if (found := number(leaf)) is not None:
                self.add_number(key, found)
            elif is_media(leaf):
                self.media.append(Logged(key, leaf, self.count))
            elif leaf is not None:
                self.not_numbers.add(key)

    def add_number(self, key: str, value: float) -> None:
        rows, values = self.columns[key]
        rows.append(self.count)
        values.append(value)

    def end_row(self, values: Iterable[tuple[str, Any]]) -> None:
        """Adds these to the row's numbers. A value that cannot be read ends the row too."""
        try:
            for name, value in values:
                self._add_value(name, value)
        finally:
            self.count += 1
            limits.check(len(self.columns), limits.METRIC_KEYS, "metric keys")

    def extend(self, later: Rows) -> None:
        for key, (rows, values) in later.columns.items():
            self.columns[key].rows.extend(self.count + row for row in rows)
            self.columns[key].values.extend(values)
        self.media += [one._replace(row=self.count + one.row) for one in later.media]
        self.not_numbers |= later.not_numbers
        self.count += later.count

    def times(self) -> list[float]:
        """The first and the last."""
        values = self.columns[TIME].values if TIME in self.columns else array("d")
        return [*values[:1], *values[-1:]]


@dataclass
class Start:
    path: str
    files: Files
    """What the SDK keeps as the run's files."""
    id: str
    fields: dict[str, Any] = field(default_factory=dict)
    """project, name, notes, tags, group, job_type, sweep and fork."""
    config: dict[str, Any] = field(default_factory=dict)
    rows: Rows = field(default_factory=Rows)
    stats: Rows = field(default_factory=Rows)
    axes: dict[str, str] = field(default_factory=dict)
    """For a key or a glob, the key that was declared as its step. Empty where that is `_step`."""
    summary: dict[str, Logged] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    software: dict[str, str] = field(default_factory=dict)
    artifacts: list[str] = field(default_factory=list)
    console: str = ""
    """The end of what the training printed."""
    started: float | None = None
    runtime: float = 0.0
    exit_code: int | None = None
    was_preempted: bool = False
    has_history_file: bool = False
    warnings: list[str] = field(default_factory=list)

    def summarise(self, key: str, value: Any) -> None:
        """A value that is set again keeps its place, so that a growing run does not send it again."""
        if key not in self.summary or repr(self.summary[key].value) != repr(value):
            self.summary[key] = Logged(key, value, self.rows.count - 1)

    @property
    def moments(self) -> list[float]:
        begun = [self.started, self.started + self.runtime] if self.started else []
        found = [*begun, *self.rows.times(), *self.stats.times()]
        return [moment for moment in found if is_a_time(moment)]

    @property
    def summary_step(self) -> int:
        return (whole(self.summary[STEP].value) or 0) if STEP in self.summary else 0
