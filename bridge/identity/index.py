"""Narrows a tracker's runs to those that a moved or copied folder may continue, from their states alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from bridge.identity.disk_run import DiskRun
from bridge.identity.state import State
from bridge.model import Series
from bridge.model.points import held
from bridge.model.series import EXACT


class Index:
    """Compares one run with all the others in a few array operations, so that a backfill stays linear."""

    def __init__(self, states: Mapping[str, State]) -> None:
        self._ids: list[str] = []
        self._without_history: dict[str, list[str]] = defaultdict(list)
        samples: dict[str, list[tuple[int, float, int, bool]]] = defaultdict(list)
        settings: dict[str, list[int]] = defaultdict(list)
        ranges, precision = [], EXACT
        for run_id, state in states.items():
            if state.first_step is None or state.last_step is None:
                self._without_history[state.facts].append(run_id)
                continue
            for name, step, value, first in state.sample:
                samples[name].append((step, value, len(self._ids), first))
            for known in state.settings:
                settings[known].append(len(self._ids))
            ranges.append((state.first_step, state.last_step))
            precision = precision.coarser(state.precision)
            self._ids.append(run_id)
        self._ranges = np.array(ranges, dtype=np.int64).reshape(-1, 2)
        self._settings = {known: np.array(owners) for known, owners in settings.items()}
        self._samples = {}
        for name, points in samples.items():
            steps, values, owners, firsts = zip(*sorted(points, key=lambda point: point[0]), strict=True)
            self._samples[name] = (
                Series.of(name, steps, values, precision=precision),
                np.array(owners),
                np.array(firsts),
            )

    def candidates(self, disk: DiskRun) -> list[str]:
        if disk.first_step is None or disk.last_step is None:
            return self._without_history.get(disk.run.origin.facts, [])
        shares, contradicts, has_key = (np.zeros(len(self._ids), dtype=bool) for _ in range(3))
        for name, key in disk.sampled_key_of.items():
            if name in self._samples and key in disk.identifying:
                sample, owners, firsts = self._samples[name]
                mine = disk.identifying[key]
                same = held(sample, mine)
                has_key[owners] = shares[owners[same]] = True
                # Only a first point rules a run out, since a last one may have been trained over.
                contradicts[owners[firsts & ~same & np.isin(sample.steps, mine.steps)]] = True
        # Rotated checkpoints can leave a history that has neither end of the sample.
        alike = np.zeros(len(self._ids), dtype=bool)
        for known in (disk.settings_digest, disk.run.origin.settings):  # as today, or as release 1 stored it
            alike[self._settings.get(known, [])] = True
        alike &= has_key & (self._ranges[:, 0] <= disk.last_step) & (self._ranges[:, 1] >= disk.first_step)
        return [self._ids[index] for index in np.flatnonzero((shares | alike) & ~contradicts)]
