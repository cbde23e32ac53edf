"""How a framework's file declares what runbridge knows of it. The general readers do the reading."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bridge.adapters import Claim, Refusal
from bridge.formats.console.grammar import Grammar
from bridge.formats.events.decoder import Events
from bridge.model import Facts, Precision, Series
from bridge.model.job import Gauge
from bridge.model.series import EXACT
from bridge.parsing.files import File, Folder
from bridge.parsing.frames import Frame

Document = dict[Any, Any]
Placer = Callable[[File], Claim | Refusal | None]
"""Decides by the names of a file and its neighbours, as `Adapter.claim` does."""


@dataclass(frozen=True)
class Table:
    """A log with rows."""

    format: str
    fits: Callable[[File, list[str]], object] = field(default=lambda file, columns: False)
    """Whether a table with these columns is the framework's."""
    names: tuple[str, ...] = ()
    """Globs for the files that `place` is asked about."""
    place: Placer = field(default=lambda file: None)
    """A file for which this gives None is judged by its rows."""
    steps: tuple[str, ...] = ()
    """A row's step is in the first of these columns that it has. With none, it is found from the rows."""
    first_epoch: int | None = None
    """Where the step may start again with each epoch: what the epochs count from."""
    steps_yield: bool = False
    """Its steps count from a start of their own, so those of another log with the same values are preferred."""
    process: str | None = None
    """A column that changes with each start of the job."""
    ignored: frozenset[str] = frozenset()
    separator: str = "."
    """Joins the keys of nested objects."""
    precision: Precision = EXACT
    prepare: Callable[[File, Frame], Frame] = field(default=lambda file, rows: rows)
    part: Callable[[File], str | None] = field(default=lambda file: None)
    """See `Facts.part`."""
    chart: Callable[[Series], Series] = field(default=lambda series: series)
    search: Callable[[File], str | None] = field(default=lambda file: None)
    """See `Facts.search`."""
    trials: Callable[[File, Frame], list[Facts]] | None = None
    """Reads a table that has a row for each training."""
    finished: Callable[[Frame], bool | None] = field(default=lambda rows: None)


@dataclass(frozen=True)
class SettingsFile:
    """A JSON or YAML file with settings or scores."""

    fits: Callable[[File, Document], object]
    read: Callable[[File, Document], Facts]
    place: Placer | None = None
    marker: str = ""
    """A regular expression that identifies the file by its first few kilobytes, whatever its name."""
    makes_run: bool = False
    """The file may be evidence of a run. Otherwise it only adds to one."""


@dataclass(frozen=True)
class EventFiles:
    """What a framework means by its TensorBoard files."""

    fits: Callable[[File, Events], object] = field(default=lambda file, events: False)
    adapt: Callable[[Facts, Events], Facts] = field(default=lambda facts, events: facts)
    refuse: Callable[[File], Refusal | None] = field(default=lambda file: None)
    is_part: Callable[[Folder], object] = field(default=lambda folder: False)
    """Whether the folder is one of a run's splits, though its name does not say so."""


@dataclass(frozen=True)
class Framework:
    table: Table | None = None
    settings: SettingsFile | None = None
    events: EventFiles | None = None
    console: type[Grammar] | None = None
    gauges: Mapping[str, Gauge] = field(default_factory=dict)
    """Its event files' keys that measure speed or memory. Each must be a key that no other framework has."""
    with_arguments: Callable[[Facts], None] = field(default=lambda facts: None)
    """Adds to an event file's facts what its arguments say, if they are this framework's."""
    job_files: tuple[str, ...] = ()
    """A folder that holds one of these is a run's own, whatever it is called."""
    log_folders: tuple[str, ...] = ()
    """Event files in a folder of this name are of the run above it."""
    other_files: tuple[str, ...] = ()
    """Globs for what it leaves beside a run that is neither settings nor scores."""


def has_reached(curves: list[Series], last_step: int) -> bool:
    """Whether the longest curve is complete: its next point would lie beyond `last_step`."""
    steps = max(curves, key=len).steps
    return bool(steps[-1] + (steps[-1] - steps[-2] if len(steps) > 1 else 1) > last_step)


def with_step_key(facts: Facts, step_key: Callable[[Series], str]) -> Facts:
    facts.series, facts.abandoned = (
        [series.but(step_key=step_key(series)) for series in history] for history in (facts.series, facts.abandoned)
    )
    return facts
