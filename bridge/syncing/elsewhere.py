"""Narrows a tracker's runs to those that a moved or copied folder may continue, from their tags alone."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from bridge.errors import TerminalError
from bridge.model import Series
from bridge.model.points import held
from bridge.model.series import EXACT
from bridge.sinks import RemoteRun
from bridge.syncing.local import Local
from bridge.syncing.state import state_of


class Index:
    """Compares one run with all the others in a few array operations, so that a backfill stays linear."""

    def __init__(self, runs: Iterable[RemoteRun]) -> None:
        self._ids: list[str] = []
        self._without_history: dict[str, list[str]] = defaultdict(list)
        samples: dict[str, list[tuple[int, float, int, bool]]] = defaultdict(list)
        settings: dict[str, list[int]] = defaultdict(list)
        ranges, precision = [], EXACT
        for run in runs:
            state = None
            with contextlib.suppress(TerminalError):  # that fails the run's own folder, and no other
                state = state_of(run)
            if state is None:
                continue
            if state.first_step is None or state.last_step is None:
                self._without_history[state.facts].append(run.id)
                continue
            for name, step, value, first in state.sample:
                samples[name].append((step, value, len(self._ids), first))
            for known in state.settings:
                settings[known].append(len(self._ids))
            ranges.append((state.first_step, state.last_step))
            precision = precision.coarser(state.precision)
            self._ids.append(run.id)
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

    def candidates(self, local: Local) -> list[str]:
        if local.first_step is None or local.last_step is None:
            return self._without_history.get(local.facts_digest, [])
        shares, contradicts, has_key = (np.zeros(len(self._ids), dtype=bool) for _ in range(3))
        for name, key in local.key_of.items():
            if name in self._samples and key in local.identifying:
                sample, owners, firsts = self._samples[name]
                mine = local.identifying[key]
                same = held(sample, mine)
                has_key[owners] = shares[owners[same]] = True
                # Only a first point rules a run out, since a last one may have been trained over.
                contradicts[owners[firsts & ~same & np.isin(sample.steps, mine.steps)]] = True
        # Rotated checkpoints can leave a history that has neither end of the sample.
        alike = np.zeros(len(self._ids), dtype=bool)
        alike[self._settings.get(local.settings_digest, [])] = True
        alike &= has_key & (self._ranges[:, 0] <= local.last_step) & (self._ranges[:, 1] >= local.first_step)
        return [self._ids[index] for index in np.flatnonzero((shares | alike) & ~contradicts)]


def likeness(path: str, other: str) -> tuple[int, int]:
    """The folder names that two paths share at their end, and anywhere."""
    mine, theirs = path.split("/")[::-1], other.split("/")[::-1]
    ending = next(
        (index for index, pair in enumerate(zip(mine, theirs, strict=False)) if pair[0] != pair[1]), len(mine)
    )
    return ending, len(set(mine) & set(theirs))
