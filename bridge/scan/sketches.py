"""A sketch is a few points and settings of a file: enough to tell whether it belongs with a neighbour. It is cached."""

from __future__ import annotations

import contextlib
import math
import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from bridge.adapters import Role, registry
from bridge.errors import FormatError
from bridge.formats.recorded import Listed, names_in_path
from bridge.link.curves import is_measured
from bridge.link.steps import begins_midway
from bridge.link.thresholds import TELLING_POINTS
from bridge.link.training import Training
from bridge.model import Facts, Param, Series
from bridge.model.job import Job, Start
from bridge.model.piece import Piece, Trust
from bridge.model.points import by_key, count, distinct, is_curve
from bridge.model.redaction import redacted_params
from bridge.model.settings import canonical, lasting, settings_of
from bridge.parsing import hints, limits
from bridge.parsing.checkpoint_names import split_at_checkpoint
from bridge.parsing.files import File, Folder, is_url, parent_of, upwards
from bridge.scan.roots import Entry, Root, recency
from bridge.scan.walk import resolved
from bridge.support.cache import Cache
from bridge.support.digests import digest, short

_FIRST_LOOK_BYTES = 2048
_CURVES, _SAMPLED_CURVES = 24, 3
_RECORDED_ROWS = 2000
_MOST_FILES = 100
_MOST_POINTS_KEPT, _POINTS_FOR_EACH_FILE = 4_000_000, 500
"""About 100 MB. Beyond that, a file is parsed again."""
_DEEPEST_OUTPUT = 4
_FOLDER = frozenset({"dir", "directory", "folder", "path", "logdir"})


class Sketch:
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
        self.job_id: str | None = stored.get("job")
        self.start: Start | None = Start(*stored["start"]) if "start" in stored else None
        """For the console of `runbridge run`, with a digest of each resolved output."""
        self.jobs: int = stored.get("jobs", 1)
        """How many a console log holds."""
        self.evaluates: list[str] = stored.get("evaluates", [])
        """For results: `endings_of` the folder of the run that they are of."""
        self.has_scores: bool = stored.get("has_scores", False)
        self.hyperparameters: dict[str, str] = stored.get("hyperparameters", {})
        """By their own names, whichever section they lie in."""

    @cached_property
    def trainings(self) -> dict[int, Sketch]:
        """For a console log with several: each job that is a whole training, by its number."""
        return {number: Sketch(stored) for number, stored in self._stored.get("trainings", ())}

    @cached_property
    def curves(self) -> dict[str, Series]:
        """Some points of the measured curves, the most often logged first."""
        stored = zip(self._stored.get("curves", ()), self._stored.get("step_keys", ()), strict=True)
        return {key: Series.of(key, *columns, step_key=step_key) for (key, *columns), step_key in stored}


class Sketches:
    def __init__(self, cache: Cache | None) -> None:
        self._cache = cache
        self._room = _MOST_POINTS_KEPT
        self._seen: dict[tuple[str, str], Sketch] = {}

    def beginning(self, entry: Entry) -> Sketch:
        """With each curve's first points. A console log may print at another pace, so it gives round steps too."""
        if entry.claim.role is Role.CONSOLE:
            sketch = self._remembered("console", entry.file, lambda: self._first_jobs(entry), with_round_steps=True)
            own = (one for number, one in sketch.trainings.items() if number in (entry.jobs or ()))
            return sketch if entry.jobs is None else next(own, Sketch({}))
        return self._remembered("beginning", entry.file, lambda: self._first_facts(entry), with_round_steps=False)

    def whole(self, entry: Entry) -> Sketch:
        """Of its last training, also with the points at round steps and at the end. This reads all of the file."""
        return self._remembered("whole", entry.file, lambda: self._last_facts(entry), with_round_steps=True)

    def recorded(self, run: Listed) -> Sketch:
        """Like `whole`, for the first rows of a recorded run."""
        file = File(run.path, Folder(run.folder), run.size, stamp=run.stamp)
        return self._remembered("recorded", file, lambda: _first_rows(run), with_round_steps=True)

    def beginnings_of(self, root: Root) -> list[Sketch]:
        """Of its logs and its first snapshot, or else of its console logs."""
        snapshots = sorted(root.snapshots, key=lambda entry: (entry.claim.step or 0, -entry.file.size))
        return list(map(self.beginning, (root.logs + snapshots[:1] or root.consoles)[:_MOST_FILES]))

    def of_each_training(self, root: Root) -> list[Sketch]:
        """Like `beginnings_of`, also for the later trainings in a console log."""
        sketches = self.beginnings_of(root)
        return [*sketches, *(one for sketch in sketches for one in list(sketch.trainings.values())[1:])]

    def wholes_of(self, root: Root) -> list[Sketch]:
        """Of its latest logs and snapshots, or else of its console logs."""
        entries = root.logs[-_MOST_FILES:] + sorted(root.snapshots, key=recency)[-2:]
        return list(map(self.whole, entries or root.consoles[:2]))

    def of_settings(self, root: Root) -> list[Sketch]:
        """Of the files that may say how the job was started."""
        entries = [one for one in root.entries if one.claim.role is not Role.WEIGHTS and not one.claim.checkpoint]
        return list(map(self.beginning, entries[:_MOST_FILES]))

    def settings(self, root: Root) -> dict[str, str]:
        return {key: value for sketch in self.of_settings(root) for key, value in sketch.settings.items()}

    def _remembered(self, what: str, file: File, read: Callable[[], Facts], with_round_steps: bool) -> Sketch:
        if (what, file.path) not in self._seen:
            key, stamp = digest(what, file.path, length=32), digest(registry.installed().version, file.stamp)
            stored = self._cache.get(key, stamp) if self._cache else None
            if stored is None:
                stored = {}
                with contextlib.suppress(Exception):  # reading the root will name the fault
                    facts = read()
                    stored = _of_a_log(facts, file) if what == "console" else _summary(facts, with_round_steps)
                    stored |= _job_outputs(facts.job, file.folder.path) if facts.job and what != "console" else {}
                    if self._cache and not facts.growing:
                        self._cache.put(key, stored, stamp)
            self._seen[what, file.path] = Sketch(stored)
        return self._seen[what, file.path]

    def _first_facts(self, entry: Entry) -> Facts:
        """Looks further until a curve has a few points: a graph or a long header may come first."""
        file, size = entry.file, _FIRST_LOOK_BYTES * (16 if is_url(entry.file.path) else 1)
        while entry.reads_beginnings and size < file.size:
            with contextlib.suppress(FormatError):
                facts = entry.reader.read(file.beginning(size))
                facts = facts.earlier[0] if facts.earlier else facts
                if any(len(series) > TELLING_POINTS and is_measured(series) for series in facts.series):
                    return facts
            size *= 8
        facts = self._read_whole(entry)
        return facts.earlier[0] if facts.earlier else facts

    def _last_facts(self, entry: Entry) -> Facts:
        facts = self._read_whole(entry)
        return next((one for one in (facts, *facts.earlier[::-1]) if one.series), facts)

    def _first_jobs(self, entry: Entry) -> Facts:
        """The last of them, with the others in `earlier`. Of a long log, only the first."""
        file = entry.file
        if file.size <= limits.CONSOLE_LOOK_BYTES or not entry.reads_beginnings:
            return self._read_whole(entry)
        for size in (limits.MIB, limits.CONSOLE_LOOK_BYTES):
            last = entry.reader.read(replace(file, size=size, parsed_cache=None))
            first = next((one for one in (*last.earlier, last) if one.series), last)
            if any(len(series) > TELLING_POINTS for series in first.series):
                break
        return first.model_copy(update={"earlier": []})

    def _read_whole(self, entry: Entry) -> Facts:
        """Keeps the result for the reading of the run, while there is room."""
        file, liveness = entry.file, entry.file.liveness
        facts = entry.facts()
        points = sum(count(one.series) for one in (*facts.earlier, facts)) + _POINTS_FOR_EACH_FILE
        if not file.kept_facts and points <= self._room:
            file.kept_facts, self._room = (liveness, facts), self._room - points
        return facts


def as_training(
    sketches: Iterable[Sketch], path: str = "", trust: Trust = Trust.LOGGED, settings: Mapping[str, str] | None = None
) -> Training[Piece]:
    """The sketches of one history's files, in the form that `relate` takes."""
    listed = list(sketches)
    curves = by_key(curve for sketch in listed for curve in sketch.curves.values())
    job = Job(id=next(filter(None, (sketch.job_id for sketch in listed)), None))
    facts = Facts(format="sketch", series=list(map(distinct, curves.values())), params=dict(settings or {}), job=job)
    return Training.of(Piece(facts, path, trust=trust))


def _first_rows(listed: Listed) -> Facts:
    run = listed.load(_RECORDED_ROWS)[0].run
    curves = [series for series in run.history.values() if not series.summary]
    # A relative path is from where the script ran, which is where its tracker made its store.
    job = Job(outputs=_outputs_in(run.params))
    return Facts(format=listed.tracker, series=curves, started=run.started or None, job=job)


def _most_telling(curves: list[Series]) -> list[Series]:
    """The longest losses, and a gradient's norm: a printed loss may be a mean."""
    curves = sorted(curves, key=lambda one: (-len(one), len(one.key), one.key))
    losses = [series for series in curves if hints.is_loss(series.key)][:_SAMPLED_CURVES]
    norms = [series for series in curves if {"grad", "norm"} <= set(hints.words(series.key))][:1]
    return losses + norms or curves[:_SAMPLED_CURVES]


def _thinned(series: Series, with_its_end: bool, with_round_steps: bool) -> Series:
    """A round step has two digits and then zeros, whether it counts from 0 or from 1."""
    steps, is_kept = series.steps, np.arange(len(series)) < TELLING_POINTS
    is_kept[-1] |= with_its_end
    if with_round_steps:
        units = 10 ** np.maximum(np.log10(np.maximum(steps + 1, 1)).astype(np.int64) - 1, 0)
        is_kept |= (steps % units == 0) | ((steps + 1) % units == 0)
    return series.take(is_kept)


def _axis(series: Series) -> str | None:
    if hints.counter_rank(series.step_key) is None:
        return None
    return "epochs" if "epoch" in hints.words(series.step_key) else "batches"


def _of_a_log(last: Facts, file: File) -> dict[str, Any]:
    """Of its first job with rows. And of each, where none resumes another."""
    jobs = [*last.earlier, last]
    with_rows = [(number, job) for number, job in enumerate(jobs) if job.series]
    first = with_rows[0][1] if with_rows else last
    stored = _summary(first, True) | (_job_outputs(first.job, file.folder.path) if first.job else {})
    if start := last.job and last.job.start:
        outputs = [short(resolved(posixpath.join(file.folder.path, one))) for one in start.outputs]
        stored["start"] = start._replace(outputs=outputs)
    resumes = [begins_midway(steps) and len(steps) > 1 for _, job in with_rows for steps in [job.series[0].steps]]
    if 1 < len(with_rows) <= _MOST_FILES and not any(resumes):
        stored |= {"jobs": len(jobs), "trainings": [(number, _summary(job, True)) for number, job in with_rows]}
    return stored


def _summary(facts: Facts, with_round_steps: bool) -> dict[str, Any]:
    measured = [series for series in facts.series if len(series) and is_measured(series)]
    sampled = {series.key for series in _most_telling(measured)} if with_round_steps else set()
    curves = sorted(measured, key=lambda series: (series.key not in sampled, -len(series), series.key))[:_CURVES]
    parts = [_thinned(series, with_round_steps, series.key in sampled) for series in curves]
    times = [facts.started or math.nan, *(time for series in facts.series for time in series.times[[0, -1]].tolist())]
    times = [time for time in times if math.isfinite(time)]
    params = redacted_params(facts.params or facts.derived_params)
    settings = lasting(settings_of(params))
    return {
        "keys": [short(series.key) for series in facts.series if is_curve(series.key)],
        "curves": [(short(one.key), one.steps.tolist(), one.values.tolist(), one.times.tolist()) for one in parts],
        "step_keys": [short(one.step_key) for one in parts],
        "axis": _axis(curves[0]) if curves and not facts.session else None,
        "span": (min(times), max(times)) if times else None,
        "settings": {short(key): f"#{short(canonical(value))}" for key, value in settings.items()},
        "job": facts.job and facts.job.id and short(facts.job.id),
        "evaluates": _endings_of_the_run(facts.evaluates or ""),
        "has_scores": any(hints.is_score(score.key) for score in facts.scores),
        "hyperparameters": {
            short(name): short(canonical(value))
            for key, value in params.items()
            if hints.is_hyperparameter(name := key.rpartition(".")[2])
        },
        "continues": facts.continues and digest(facts.continues),
        "outputs": list(filter(None, map(path_digest, _outputs_in(params)))),
    }


# The folders that a training says it writes to. They are compared by digest, so that the cache holds no path.


def path_digest(path: str) -> str | None:
    """A digest of the path's last two names, which stay the same when the tree is copied elsewhere."""
    names = names_in_path(path)
    return short(names[-2:]) if len(names) > 1 else None


def endings_of(names: list[str], fewest: int = 1) -> list[str]:
    """A digest of each of a path's last few names, the most first."""
    return [short(names[-length:]) for length in range(min(len(names), _DEEPEST_OUTPUT), fewest - 1, -1)]


def _endings_of_the_run(model: str) -> list[str]:
    """A single name, as in `openai/gpt2`, may as well be that of a fine-tuning of that model."""
    names = split_at_checkpoint(names_in_path(model))[0]
    return endings_of(names, 1 if len(names) < len(names_in_path(model)) or model.startswith(".") else 2)


def _outputs_in(params: Mapping[str, Param]) -> list[str]:
    """The values of params such as `output_dir`."""
    return [
        value
        for key, value in params.items()
        if hints.has(key, hints.OUTPUT) and hints.has(key, _FOLDER) and isinstance(value, str)
    ]


def _job_outputs(job: Job, folder: str) -> dict[str, list[str]]:
    """`Sketch.outputs` and `Sketch.named` for a job whose log lies in `folder`.

    A path may be a checkpoint's, so the folders above it count too, the nearest first.
    A relative path starts at the submit directory, which is the log's folder or the one above.
    """
    paths = [posixpath.normpath(path) for path in job.outputs]
    found: list[str | None] = []
    for level in range(_DEEPEST_OUTPUT):
        for path in (above for named in paths for above in islice(upwards(named), level, level + 1)):
            places = [] if path.startswith(("/", ".")) else [f"{start}/{path}" for start in (folder, parent_of(folder))]
            found += [*map(short, places), path_digest(path)]
    return {"outputs": list(filter(None, dict.fromkeys(found))), "named": [short(path) for path in paths]}
