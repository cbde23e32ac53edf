"""A run on disk, with the digests that identify it."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, reduce

import numpy as np

from bridge.identity.state import State
from bridge.link.curves import is_schedule
from bridge.model import Param, Precision, Run, Series
from bridge.model.edited import digest_of_effect
from bridge.model.origin import run_key
from bridge.model.own_tags import location_of, without_password
from bridge.model.points import coarse, comparable, first_step, is_curve, last_step, same_values
from bridge.model.series import EXACT
from bridge.model.settings import canonical, settings_of
from bridge.parsing.files import marks_on_disk
from bridge.scan.roots import Root
from bridge.support.digests import digest, short

_SAMPLED_KEYS = 5
_MOST_KEYS = 200
_MOST_ENDS = 8
_ANY_NUMBER = 0


class DiskRun:
    def __init__(self, run: Run, root: Root) -> None:
        self.run, self.root = run, root
        self.recorded = [one.key for one in run.recording.every] if run.recording else []
        """The keys of the recordings that trackers left of this run."""
        earlier_key = run.recording.earlier_key if run.recording else None
        self.recorded_keys = self.recorded + ([earlier_key] if earlier_key else [])
        """`recorded`, and the key that the run may have been sent under before its project was known."""
        self.is_only_recorded = bool(run.recording and run.recording.is_alone)
        self.location = self.recorded[0] if self.is_only_recorded else location_of(root.path)
        self.losses: list[str] = []
        """What `aligning.py` had to leave out."""
        self.curves = {key: series for key, series in run.metrics.items() if not series.summary}
        self.history = run.history
        self.first_step, self.last_step = first_step(self.history.values()), last_step(self.history.values())
        self._history_digests: dict[tuple[tuple[str, int], ...], str | None] = {}
        self.reach = max(self.last_step or 0, run.checkpoint_step or 0)
        """The furthest step that the files show."""

    @cached_property
    def edits_digest(self) -> str:
        return digest_of_effect(self.run)

    @cached_property
    def marks(self) -> set[object]:
        return marks_on_disk(self.root.path)

    @cached_property
    def key_of(self) -> dict[str, str]:
        """Each key by its digest."""
        return {short(key): key for key in self.run.metrics}

    @cached_property
    def sampled_key_of(self) -> dict[str, str]:
        """Like `key_of`, and also by the names that `other_key` gives."""
        return {short(self.other_key(key)): key for key in self.run.metrics} | self.key_of

    @cached_property
    def identifying(self) -> dict[str, Series]:
        """The points that tell this training from another.

        Those are its curves. Evaluating again replaces final scores and single values, and an epoch is any training's.
        """
        logged = {
            key: series.take(slice(len(series) - self.run.provenance.scores.get(key, 0)))
            for key, series in self.history.items()
            if is_curve(key) and not series.summary
        }
        logged = {key: series for key, series in logged.items() if len(series)}
        lasting = {key: series for key, series in logged.items() if series.steps[0] < series.steps[-1]}
        return lasting or logged or self.history

    @cached_property
    def measured(self) -> dict[str, Series]:
        """`identifying` without schedules: different trainings share those, so equal ones prove nothing."""
        return {key: series for key, series in self.identifying.items() if not is_schedule(key)} or self.identifying

    @cached_property
    def every_curve(self) -> list[Series]:
        """All that a sync of some of these files may have sent as a curve."""
        run = self.run
        return [*self.history.values(), *run.provenance.set_aside.values(), *run.provenance.printed.values()]

    @cached_property
    def first_values(self) -> np.ndarray:
        """The first value of each of `every_curve`."""
        return comparable(np.array([series.values[0] for series in self.every_curve]))

    def curves_beginning_with(self, value: float, precision: Precision) -> list[Series]:
        sought = comparable(np.full(len(self.first_values), value))
        same = same_values(self.first_values, sought, precision.coarser(self.precision))
        return [self.every_curve[at] for at in np.flatnonzero(same)]

    @cached_property
    def beginnings(self) -> list[str]:
        return beginnings_of(self.run.dating.first_logged)

    @cached_property
    def changed(self) -> float:
        """When one of its files, or their place, last changed, whatever date they were given. Infinite for a URL."""
        try:
            return max(
                os.stat(path).st_ctime for path in (self.root.path, *(one.file.path for one in self.root.entries))
            )
        except (OSError, ValueError):
            return math.inf

    @cached_property
    def sample(self) -> list[tuple[str, int, float, bool]]:
        # A loss differs between trainings, where a learning rate or an epoch need not.
        keys = sorted(self.identifying, key=lambda key: ("loss" not in key.lower(), -len(self.identifying[key]), key))
        return [
            (short(key), int(series.steps[end]), float(series.values[end]), end == 0)
            for key in keys[:_SAMPLED_KEYS]
            for series in [self.identifying[key]]
            for end in (0, -1)[: len(series)]
        ]

    @property
    def second_points(self) -> list[tuple[str, int, float, bool]]:
        """Of the curves in `sample`, in the same form."""
        curves = ((name, self.identifying[self.key_of[name]]) for name, _, _, is_first in self.sample if is_first)
        return [
            (name, int(series.steps[1]), float(series.values[1]), False) for name, series in curves if len(series) > 2
        ]

    @cached_property
    def precision(self) -> Precision:
        return reduce(Precision.coarser, (series.precision for series in self.run.metrics.values()), EXACT)

    @cached_property
    def settings(self) -> dict[str, Param]:
        return settings_of(self.run.params)

    @cached_property
    def given_settings(self) -> dict[str, Param]:
        """Without those that the training resolved."""
        derived = set(self.run.derived_params)
        return {key: value for key, value in self.settings.items() if key not in derived}

    @cached_property
    def settings_digest(self) -> str:
        return short({key: canonical(value) for key, value in self.settings.items()})

    @cached_property
    def detail(self) -> int:
        """How much the files say. A partial copy says less."""
        arrays = self.run.sharding.arrays if self.run.sharding else []
        given = len(self.run.params) - len(self.run.derived_params)
        of_arrays = len(arrays) + sum(array.bytes is not None for array in arrays)
        return given + len(self.run.formats) + of_arrays

    @cached_property
    def counts(self) -> dict[str, int]:
        return {short(key): len(series) for key, series in sorted(self.curves.items())}

    @cached_property
    def ends(self) -> list[tuple[int, int]]:
        """The last steps of the curves, each with its number of points. Keys that are logged together share one.

        Where there are too many, the highest step stands for all.
        """
        ends = sorted({(int(series.steps[-1]), len(series)) for series in self.curves.values() if len(series)})
        return ends if len(ends) <= _MOST_ENDS else [(ends[-1][0], _ANY_NUMBER)]

    def counts_sent(self, state: State) -> dict[str, int]:
        """`counts` as they were when that state was stored, provided that `history_digest` confirms them."""
        if not state.ends:
            return state.counts
        counts = {}
        for key, series in self.curves.items():
            numbers = (_points_until(series, step, number) for step, number in state.ends)
            if longest := max(numbers):
                counts[short(key)] = longest
        return counts

    def history_digest(self, counts: Mapping[str, int]) -> str | None:
        """A digest of each key's first `counts` points. None where this run has fewer."""
        if (asked := tuple(sorted(counts.items()))) not in self._history_digests:
            self._history_digests[asked] = self._digest_of_first(asked)
        return self._history_digests[asked]

    def _digest_of_first(self, counts: Iterable[tuple[str, int]]) -> str | None:
        hashed = hashlib.sha256()
        for name, number in counts:
            series = self.curves.get(self.key_of.get(name, ""))
            if series is None or len(series) < number:
                return None
            part = series.take(slice(number))
            values = coarse(part.values).astype("<f8")
            hashed.update(name.encode() + part.steps.astype("<i8").tobytes() + values.tobytes())
        return hashed.hexdigest()[:16]

    def other_key(self, key: str) -> str:
        """That curve's name in the training's other source: a tracker's recording, or the output folder."""
        others = self.run.recording.other_keys if self.run.recording else {}
        return others.get(key, self.run.metrics[key].chart_key)

    def key(self, counter: int) -> str:
        if self.is_only_recorded:
            return digest(self.location, counter, length=20)
        return run_key(without_password(self.root.path), self.run.origin, counter)

    def possible_keys(self) -> Iterator[str]:
        """A new run takes the first that is free."""
        return map(self.key, range(_MOST_KEYS))


def beginnings_of(first_logged: Mapping[str, tuple[int, float]]) -> list[str]:
    """Digests of the wall times of a run's first points, which only a copy of it shares."""
    return sorted(short(format, round(moment, 3)) for format, (_, moment) in first_logged.items())


def _points_until(series: Series, step: int, number: int) -> int:
    """How many points the series had when it ended as this entry of `ends` says. 0 where it cannot have."""
    if number == _ANY_NUMBER:
        return int(np.searchsorted(series.steps, step, side="right"))
    return number if number <= len(series) and series.steps[number - 1] == step else 0
