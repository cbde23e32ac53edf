"""Finds the output folder of each recorded run, without reading much of either."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bridge.adapters import Role
from bridge.link.steps import begins_midway
from bridge.link.thresholds import TELLING_POINTS
from bridge.model import Series
from bridge.parsing.files import upwards
from bridge.reading.curve_index import CurveIndex
from bridge.reading.entry import recency
from bridge.reading.neighbours.pairs import files_to_compare
from bridge.reading.openings import Opening, Openings
from bridge.reading.output_folders import path_digest
from bridge.reading.roots import Root
from bridge.recorded import Listed
from bridge.support.digests import short

_MOST_FILES = 20
_CLOCKS_APART_SECONDS = 86400  # a log's times may have no zone


def place_recorded(runs: Sequence[Listed], roots: Sequence[Root], openings: Openings) -> list[Listed]:
    """Adds each run to the root that has the same training, where there is one. Returns the others."""
    roots = [root for root in roots if not root.errors]
    if not roots or not runs:
        return list(runs)
    placing = _Placing(roots, openings)
    homes = {run: home for run in runs if (home := placing.by_points(run))}
    homes |= placing.without_a_history([run for run in runs if run not in homes])
    for run, home in homes.items():
        home.recorded.append(run)
    return [run for run in runs if run not in homes]


def _by_position(curve: Series) -> Series:
    """A tracker may count its own calls where a log has epochs."""
    first = curve.take(slice(TELLING_POINTS))
    return first.but(steps=np.arange(len(first)))


class _Placing:
    def __init__(self, roots: Sequence[Root], openings: Openings) -> None:
        self._openings = openings
        self._seen = {root: self._beginnings(root) for root in roots}
        curves = [(root, curve) for root, seen in self._seen.items() for one in seen for curve in one.curves.values()]
        self._by_step = CurveIndex(curves)
        self._by_position = CurveIndex((root, _by_position(curve)) for root, curve in curves)
        self._named: dict[str | None, set[Root]] = defaultdict(set)
        self._at: dict[str, set[Root]] = defaultdict(set)
        self._called: dict[str, set[Root]] = defaultdict(set)
        for root in roots:
            self._named[path_digest(root.folder)].add(root)
            self._named[short(root.folder)].add(root)
            self._at[root.folder].add(root)
            self._called[posixpath.basename(root.folder)].add(root)

    def _beginnings(self, root: Root) -> list[Opening]:
        if root.histories:
            return [self._openings.beginning(entry) for entry in files_to_compare(root)[:_MOST_FILES]]
        return [self._openings.console(one) for one in root.entries[:_MOST_FILES] if one.claim.role is Role.CONSOLE]

    def _named_by(self, run: Listed) -> set[Root]:
        """By its settings. Or Lightning and many scripts name a folder after the run's id."""
        named = (self._called.get(run.id), *map(self._named.get, self._openings.recorded(run).outputs))
        return next(filter(None, named), set())

    def by_points(self, run: Listed) -> Root | None:
        opening, named = self._openings.recorded(run), self._named_by(run)
        curves = list(opening.curves.values())
        alike = self._by_step.roots_like(curves) or self._by_position.roots_like(map(_by_position, curves))
        if not alike and any(begins_midway(one.steps) for one in curves):  # a resume that was given a new id
            samples = ((root, curve) for root in named for curve in self._whole_sample(root))
            alike = CurveIndex(samples).roots_like(curves)
        # Trainings with one seed are alike in every point.
        apart = {root: self._seconds_apart(root, opening) for root in alike}
        ranks = {
            root: (root not in named, seconds, -len({*upwards(root.folder)} & {*upwards(run.path)}))
            for root, seconds in apart.items()
            if seconds < _CLOCKS_APART_SECONDS or any(begins_midway(one.steps) for one in curves)
        }
        best = [root for root, rank in ranks.items() if rank == min(ranks.values())]
        return best[0] if len(best) == 1 else None

    def _whole_sample(self, root: Root) -> list[Series]:
        latest = sorted(root.histories, key=recency)[-_MOST_FILES:]
        return [curve for entry in latest for curve in self._openings.sample(entry).curves.values()]

    def _seconds_apart(self, root: Root, opening: Opening) -> float:
        starts = [one.span[0] for one in self._seen[root] if one.span]
        return min(abs(start - opening.span[0]) for start in starts) if starts and opening.span else 0

    def without_a_history(self, runs: Sequence[Listed]) -> dict[Listed, Root]:
        """A folder with a model or settings and no curve, and the only run with curves that names it or lies in it."""
        claims = defaultdict(list)
        for run in (run for run in runs if self._openings.recorded(run).curves):
            if len(roots := self._named_by(run) or self._at.get(run.folder, set())) == 1:
                claims[next(iter(roots))].append(run)
        return {
            run: root
            for root, (run, *rivals) in claims.items()
            if not (rivals or root.histories or any(one.curves for one in self._seen[root]))
        }
