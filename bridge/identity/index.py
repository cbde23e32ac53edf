"""Narrows a tracker's runs to those that a moved or copied folder may continue, without comparing each pair."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bridge.identity.disk_run import DiskRun
from bridge.identity.state import Reader, State, value_digest
from bridge.identity.tracker_run import TrackerRun
from bridge.link.curves import is_measured
from bridge.model import Series
from bridge.model.points import Mask, held
from bridge.model.series import EXACT, Precision
from bridge.support.digests import short

_FEW_CANDIDATES = 3
_POINTS_READ_BACK = 16

Point = tuple[int, float, int, bool]
"""Its step and value, the number of its run, and whether it is that run's first."""


class _Points(NamedTuple):
    """One key's points in many runs. `owners` has the number of each point's run."""

    series: Series
    owners: NDArray[np.int64]
    are_first: Mask

    @classmethod
    def of(cls, points: list[Point], precision: Precision) -> _Points:
        steps, values, owners, firsts = zip(*sorted(points, key=lambda point: point[0]), strict=True)
        return cls(Series.of("", steps, values, precision=precision), np.array(owners), np.array(firsts))

    def of_runs(self, chosen: Mask) -> _Points:
        kept = chosen[self.owners]
        return _Points(self.series.take(kept), self.owners[kept], self.are_first[kept])


class Index:
    """Compares one run with all the others in a few array operations, so that a backfill stays linear."""

    def __init__(self, states: Mapping[str, State], tracker_run: Callable[[str], TrackerRun]) -> None:
        self._tracker_run, self._lock = tracker_run, threading.Lock()
        self._ids: list[str] = []
        self._without_history: dict[str, list[str]] = defaultdict(list)
        self._by_first_value: dict[float, list[tuple[str, tuple[str, int] | None]]] = defaultdict(list)
        """By the value's digest: a run's id, and the key's digest and the step, if the rest of the index has them."""
        samples: dict[str, list[Point]] = defaultdict(list)
        settings: dict[str, list[int]] = defaultdict(list)
        bounds, self._precision = [], EXACT
        for run_id, state in states.items():
            if state.first_step is None or state.last_step is None:
                self._without_history[state.facts].append(run_id)
                continue
            for name, step, value, _ in (point for point in state.sample if point[3]):
                if state.hashed_settings is not None:
                    self._by_first_value[value].append((run_id, None))
                elif Reader.of(state) is not Reader.SAME:
                    self._by_first_value[value_digest(value)].append((run_id, (name, step)))
            if state.hashed_settings is not None:
                continue
            for name, step, value, first in state.sample:
                samples[name].append((step, value, len(self._ids), first))
            for known in state.settings:
                settings[known].append(len(self._ids))
            bounds.append((state.first_step, state.last_step, state.saved_step or 0, _last_certain_step(state)))
            self._precision = self._precision.coarser(state.precision)
            self._ids.append(run_id)
        self._first, self._last, self._saved, self._certain = np.array(bounds, dtype=np.float64).reshape(-1, 4).T
        """Steps, indexed by a run's number, which is its place in `_ids`."""
        self._was_read_otherwise = np.array([Reader.of(states[one]) is not Reader.SAME for one in self._ids], dtype=int)
        self._settings = {known: np.array(owners) for known, owners in settings.items()}
        self._samples = {name: _Points.of(points, self._precision) for name, points in samples.items()}
        """By a key's digest, like the next two."""
        self._read: dict[str, list[Point]] = defaultdict(list)
        self._read_back: dict[str, _Points] = {}
        self._was_read_back = np.zeros(len(self._ids), dtype=bool)

    def candidates(self, disk: DiskRun) -> list[str]:
        if disk.first_step is None or disk.last_step is None:
            return self._without_history.get(disk.run.origin.facts, [])
        return list(dict.fromkeys([*self._by_keys_and_steps(disk), *self._by_value_alone(disk)]))

    def _by_value_alone(self, disk: DiskRun) -> Iterator[str]:
        """Another reader may have sent a curve under another key, or from another step."""
        for curve in filter(is_measured, disk.every_curve) if self._by_first_value else ():
            place = (short(curve.key), int(curve.steps[0])) if curve is disk.history.get(curve.key) else ("", 0)
            found = self._by_first_value.get(value_digest(curve.values[0]), ())
            yield from (run_id for run_id, sent_at in found if sent_at != place)

    def _by_keys_and_steps(self, disk: DiskRun) -> list[str]:
        if not self._ids:
            return []
        keys = {name: key for name, key in disk.sampled_key_of.items() if name in self._samples}
        keys = {name: key for name, key in keys.items() if key in disk.identifying}
        shares, has_key = np.zeros((2, len(self._ids)), dtype=bool)
        possible = np.ones(len(self._ids), dtype=bool)
        for name, key in keys.items():
            points = self._samples[name].of_runs(possible)
            same = held(points.series, disk.identifying[key])
            has_key[points.owners] = shares[points.owners[same]] = True
            # Only a first point rules a run out, since a last one may have been trained over.
            differs = ~same & np.isin(points.series.steps, disk.identifying[key].steps)
            possible[points.owners[points.are_first & differs]] = False
        # Rotated checkpoints can leave a history that has neither end of the sample.
        alike = np.zeros(len(self._ids), dtype=bool)
        for known in (disk.settings_digest, disk.run.origin.settings):  # as format 2 or format 1 stores it
            alike[self._settings.get(known, [])] = True
        possible &= shares | (
            alike & has_key & (self._first <= (disk.last_step or 0)) & (self._last >= (disk.first_step or 0))
        )
        if possible.sum() > _FEW_CANDIDATES:
            self._look_closer(possible, disk, keys)
        return [self._ids[index] for index in np.flatnonzero(possible)]

    def _contradicted(self, points: _Points, disk: DiskRun, key: str) -> NDArray[np.int64]:
        """The runs with another value at a step that no resume can have trained over."""
        series, owners, saved, mine = points.series, points.owners, disk.run.saved_step, disk.identifying[key]
        differs: Mask = np.isin(series.steps, mine.steps) & (series.steps <= self._certain[owners])
        if saved is not None:  # the folder may be a copy from before a resume
            differs &= (series.steps <= saved) | (self._saved[owners] <= saved)
        for known in (mine, disk.run.abandoned.get(key), disk.run.provenance.set_aside.get(key)):
            differs &= ~held(series, known)
        # Another reader may have sent a spoilt row.
        return np.flatnonzero(np.bincount(owners[differs], minlength=len(self._ids)) > self._was_read_otherwise)

    def _look_closer(self, possible: Mask, disk: DiskRun, keys: dict[str, str]) -> None:
        """Trials with one seed begin alike, and may end anywhere. Each is read back once, and not for each folder."""
        with self._lock:
            if (unread := np.flatnonzero(possible & ~self._was_read_back)).size:
                self._read_more(unread.tolist(), disk, keys)
            read_back = dict(self._read_back)
        for name in keys.keys() & read_back.keys():
            possible[self._contradicted(read_back[name].of_runs(possible), disk, keys[name])] = False

    def _read_more(self, runs: list[int], disk: DiskRun, keys: dict[str, str]) -> None:
        names = set()
        for number in runs:
            tracker = self._tracker_run(self._ids[number])
            name = next(name for name, *_ in tracker.state.sample if name in keys)
            for series in tracker.points(disk, [keys[name]]).values():
                # Where a step has two values, either may be the folder's.
                steps, at, counts = np.unique(series.steps, return_index=True, return_counts=True)
                spread = np.unique(np.geomspace(1, len(steps), _POINTS_READ_BACK).astype(int)) - 1
                chosen = at[spread[counts[spread] == 1]]
                self._read[name] += [(int(series.steps[i]), float(series.values[i]), number, False) for i in chosen]
            names.add(name)
            self._was_read_back[number] = True
        self._read_back |= {name: _Points.of(self._read[name], self._precision) for name in names if self._read[name]}


def _last_certain_step(state: State) -> float:
    """Up to here, the run's points are neither cut short nor unsaved."""
    saved = np.inf if state.status == "finished" or state.saved_step is None else state.saved_step
    return min(saved, np.inf if state.open_step is None else state.open_step - 1)
