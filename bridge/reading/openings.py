"""A cheap look into a file, to tell whether it belongs with a neighbour. What it shows is cached."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bridge.adapters import registry
from bridge.errors import FormatError
from bridge.link.curves import is_measured
from bridge.link.thresholds import TELLING_POINTS
from bridge.model import Facts, Series
from bridge.model.job import Job
from bridge.model.points import is_curve
from bridge.model.redaction import redacted_params
from bridge.model.series import Steps
from bridge.model.settings import canonical, settings_of
from bridge.parsing import hints, limits
from bridge.parsing.files import Beginning, File, Folder, is_url
from bridge.reading.entry import Entry
from bridge.reading.output_folders import job_outputs, outputs_in, path_digest
from bridge.recorded import Listed
from bridge.support.cache import Cache
from bridge.support.digests import digest, short

_FIRST_LOOK_BYTES = 2048
_CURVES, _SAMPLED_CURVES = 24, 3
_RECORDED_ROWS = 2000
_CHANGES_ON_RESUME = re.compile(r"epoch|iter|step|resum|load|restore|checkpoint|ckpt|start|name|date|time")

_PointChooser = Callable[[Steps], Any]
"""Which of a curve's points to keep."""


class Opening:
    """A summary of a file. Keys and settings are digests, so that the cache holds no secret."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self._stored = stored
        self.keys = frozenset[str](stored.get("keys", ()))
        self.axis: str | None = stored.get("axis")
        """For a table: whether it counts `epochs` or `batches`."""
        self.span: tuple[float, float] | None = stored.get("span")
        """The first and last wall time."""
        self.settings: dict[str, str] = stored.get("settings", {})
        """The settings that a resume does not change."""
        self.outputs: list[str] = stored.get("outputs", [])
        """`path_digest` of each folder that the settings say the training writes to."""
        self.named: list[str] = stored.get("named", [])
        """For a console log: a digest of each path that it says it writes to."""
        self.continues: str | None = stored.get("continues")
        """A digest of `Facts.continues`."""

    @cached_property
    def curves(self) -> dict[str, Series]:
        """Some points of the measured curves, the most often logged first."""
        return {key: Series.of(key, *columns) for key, *columns in self._stored.get("curves", ())}


class Openings:
    def __init__(self, cache: Cache | None) -> None:
        self._cache = cache
        self._seen: dict[tuple[str, str], Opening] = {}

    def beginning(self, entry: Entry) -> Opening:
        """With each curve's first points."""
        return self._remembered("beginning", entry.file, lambda: _first_facts(entry), _first_points)

    def whole(self, entry: Entry) -> Opening:
        """With each curve's first and last points. This reads all of the file."""
        return self._remembered("whole", entry.file, lambda: _last_facts(entry), _first_and_last)

    def sample(self, entry: Entry) -> Opening:
        """With the losses at round steps, which a record at another pace has too. This reads all of the file."""
        return self._remembered("sample", entry.file, lambda: _with_few_curves(_last_facts(entry)), _first_and_round)

    def console(self, entry: Entry) -> Opening:
        """Like `sample`, for the first training in a console log."""
        return self._remembered("console", entry.file, lambda: _with_few_curves(_first_job(entry)), _first_and_round)

    def recorded(self, run: Listed) -> Opening:
        """Like `sample`, for the first rows of a recorded run."""
        file = File(run.path, Folder(run.folder), run.size, stamp=run.stamp)
        return self._remembered("recorded", file, lambda: _with_few_curves(_first_rows(run)), _first_and_round)

    def _remembered(self, what: str, file: File, read: Callable[[], Facts], points: _PointChooser) -> Opening:
        if (what, file.path) not in self._seen:
            key, stamp = digest(what, file.path, length=32), digest(registry.installed().version, file.stamp)
            stored = self._cache.get(key, stamp) if self._cache else None
            if stored is None:
                stored = {}
                with contextlib.suppress(Exception):  # reading the root will name the fault
                    facts = read()
                    stored = _summary(facts, points) | (job_outputs(facts.job, file.folder.path) if facts.job else {})
                    if self._cache and not facts.growing:
                        self._cache.put(key, stored, stamp)
            self._seen[what, file.path] = Opening(stored)
        return self._seen[what, file.path]


def _first_facts(entry: Entry) -> Facts:
    """Looks further until a curve has a few points: a graph or a long header may come first."""
    file, size = entry.file, _FIRST_LOOK_BYTES * (16 if is_url(entry.file.path) else 1)
    while entry.reads_beginnings and size < file.size:
        with contextlib.suppress(FormatError):
            part = Beginning(file.path, file.folder, size, modified=math.inf, included=file.included)
            part.line_patterns = file.line_patterns
            facts = entry.reader.read(part)
            facts = facts.earlier[0] if facts.earlier else facts
            if any(len(series) > TELLING_POINTS and is_measured(series) for series in facts.series):
                return facts
        size *= 8
    facts = entry.reader.read(file)
    return facts.earlier[0] if facts.earlier else facts


def _last_facts(entry: Entry) -> Facts:
    facts = entry.reader.read(entry.file)
    return next((one for one in (facts, *facts.earlier[::-1]) if one.series), facts)


def _first_job(entry: Entry) -> Facts:
    file = entry.file
    for size in (limits.MIB, limits.CONSOLE_LOOK_BYTES):
        last = entry.reader.read(replace(file, size=min(file.size, size), parsed_cache=None))
        facts = next((one for one in (*last.earlier, last) if one.series), last)
        if size >= file.size or any(len(series) > TELLING_POINTS for series in facts.series):
            break
    return facts


def _first_rows(listed: Listed) -> Facts:
    run = listed.load(_RECORDED_ROWS)[0].run
    curves = [series for series in run.history.values() if not series.summary]
    # A relative path is from where the script ran, which is where its tracker made its store.
    job = Job(outputs=outputs_in(run.params))
    return Facts(format=listed.tracker, series=curves, started=run.started or None, job=job)


def _with_few_curves(facts: Facts) -> Facts:
    """The longest losses, and a gradient's norm: a printed loss may be a mean."""
    curves = sorted(filter(is_measured, facts.series), key=lambda one: (-len(one), len(one.key), one.key))
    losses = [series for series in curves if hints.is_loss(series.key)][:_SAMPLED_CURVES]
    norms = [series for series in curves if {"grad", "norm"} <= set(hints.words(series.key))][:1]
    return facts.model_copy(update={"series": losses + norms or curves[:_SAMPLED_CURVES]})


def _first_points(steps: Steps) -> Any:
    return slice(TELLING_POINTS)


def _first_and_last(steps: Steps) -> Any:
    return np.r_[:TELLING_POINTS, -1]


def _first_and_round(steps: Steps) -> Any:
    """A round step has two digits and then zeros, whether it counts from 0 or from 1."""
    units = 10 ** np.maximum(np.log10(np.maximum(steps + 1, 1)).astype(np.int64) - 1, 0)
    return (steps % units == 0) | ((steps + 1) % units == 0) | (np.arange(len(steps)) < TELLING_POINTS)


def _axis(series: Series) -> str | None:
    if hints.counter_rank(series.step_key) is None:
        return None
    return "epochs" if "epoch" in hints.words(series.step_key) else "batches"


def _summary(facts: Facts, which: _PointChooser) -> dict[str, Any]:
    curves = sorted(filter(is_measured, facts.series), key=lambda series: (-len(series), series.key))[:_CURVES]
    parts = [series.take(which(series.steps)) if len(series) > TELLING_POINTS else series for series in curves]
    times = [facts.started or math.nan, *(time for series in facts.series for time in series.times[[0, -1]].tolist())]
    times = [time for time in times if math.isfinite(time)]
    params = redacted_params(facts.params or facts.derived_params)
    settings = {
        key: canonical(value)
        for key, value in settings_of(params).items()
        if not _CHANGES_ON_RESUME.search(key.lower())
    }
    return {
        "keys": [short(series.key) for series in facts.series if is_curve(series.key)],
        "curves": [(short(one.key), one.steps.tolist(), one.values.tolist(), one.times.tolist()) for one in parts],
        "axis": _axis(curves[0]) if curves and not facts.session else None,
        "span": (min(times), max(times)) if times else None,
        "settings": {short(key): short(value) for key, value in settings.items() if "/" not in value},
        "continues": facts.continues and digest(facts.continues),
        "outputs": list(filter(None, map(path_digest, outputs_in(params)))),
    }
