"""Roots whose logs begin with the same measurements."""

from __future__ import annotations

import math
import posixpath
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from bridge.adapters import Role
from bridge.link.curves import is_copy
from bridge.link.thresholds import COARSEST_ROUNDING
from bridge.model import Series
from bridge.parsing import hints
from bridge.parsing.files import upwards
from bridge.reading.entry import Entry
from bridge.reading.neighbours.pairs import MOST_FILES, NEAR, Pair, are_trials, files_to_compare
from bridge.reading.openings import Openings
from bridge.reading.roots import Root

Kinds = frozenset[tuple[str, str]]


class _Curve(NamedTuple):
    root: Root
    entry: Entry
    series: Series


def sharing_points(roots: list[Root], openings: Openings) -> Iterator[Pair]:
    """A table and an event file; copies in one folder. Two folders with the same kind of record stay two runs."""
    kinds = {root: _kinds(root) for root in roots if root.histories}
    curves = [
        _Curve(root, entry, series)
        for root in _worth_a_look(kinds)
        for entry in files_to_compare(root)
        for series in openings.beginning(entry).curves.values()
        if not math.isnan(series.values[0])
    ]
    homes, judged = {root.home for root in roots}, set[tuple[str, str]]()
    for mine, theirs in _with_close_first_values(curves):
        left, right, files = mine.root, theirs.root, (mine.entry.file.path, theirs.entry.file.path)
        may_be_one = left is not right and (left.folder == right.folder or kinds[left].isdisjoint(kinds[right]))
        if not may_be_one or files in judged or not _begin_alike(mine.series, theirs.series):
            continue
        judged.add(files)
        stay_apart = not _are_related(left, right) or _are_two_jobs(left, right, homes) or are_trials(left, right)
        if not stay_apart and _mostly_agree(mine.entry, theirs.entry, openings):
            first, second = sorted((left, right), key=lambda root: (root.is_file, root.home))
            yield first, second


def _kinds(root: Root) -> Kinds:
    """A training writes one record of each kind, so two roots with the same kind are two trainings or two splits."""
    return frozenset((entry.adapter, entry.file.suffix if entry.adapter == "logs" else "") for entry in root.histories)


def _worth_a_look(kinds: dict[Root, Kinds]) -> list[Root]:
    """Those near a root with another kind of record, or in one folder with another. A plain sweep has none."""
    around: dict[str, list[Root]] = defaultdict(list)
    for root in kinds:
        for folder in islice(upwards(root.folder), NEAR + 1):
            around[folder].append(root)
    found: set[Root] = set()
    for folder, group in around.items():
        present = {kinds[root] for root in group}
        unlike_another = {one for one in present if any(one.isdisjoint(other) for other in present)}
        found.update(root for root in group if kinds[root] in unlike_another)
        if len(in_the_folder := [root for root in group if root.folder == folder]) > 1:
            found.update(in_the_folder)
    return [root for root in kinds if root in found]


def _with_close_first_values(curves: list[_Curve]) -> Iterator[tuple[_Curve, _Curve]]:
    """Sorting saves comparing each curve with every other."""
    curves = sorted(curves, key=lambda curve: curve.series.values[0])
    firsts = [float(curve.series.values[0]) for curve in curves]
    for at, (curve, value) in enumerate(zip(curves, firsts, strict=True)):
        end = bisect_left(firsts, value + COARSEST_ROUNDING * max(1, abs(value)))
        yield from ((curve, other) for other in curves[at + 1 : min(end, at + MOST_FILES)])


def _begin_alike(left: Series, right: Series) -> bool:
    length = min(len(left), len(right))
    if left.key != right.key and length <= 2:  # under other keys it takes more points to tell
        return False
    distance = abs(left.values[length - 1] - right.values[length - 1])
    return distance <= COARSEST_ROUNDING * max(1, abs(left.values).max()) and is_copy(left, right)


def _mostly_agree(left: Entry, right: Entry, openings: Openings) -> bool:
    """Trainings with one seed have the same batch sizes or token counts, though other losses."""
    mine, theirs = openings.beginning(left).curves, openings.beginning(right).curves
    common = [key for key in mine if key in theirs and len(mine[key]) > 1 < len(theirs[key])]
    return 2 * sum(is_copy(mine[key], theirs[key]) for key in common) > len(common) or not common


def _are_two_jobs(left: Root, right: Root, homes: set[str]) -> bool:
    """Each has job settings of its own, and they lie neither in one job's folder nor among logs."""
    both = all(root.has_role(Role.JOB) for root in (left, right))
    around = list(islice(upwards(left.home), NEAR + 1))
    among_logs = any(hints.has(posixpath.basename(folder), hints.LOGS) for folder in around[:NEAR])
    return both and not among_logs and not homes.intersection(around, upwards(right.home))


def _are_related(left: Root, right: Root) -> bool:
    """Near each other, and not merely two experiments of one folder: those may repeat each other with one seed."""
    mine, theirs = (root.folder.split("/") for root in (left, right))
    common = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(mine, theirs, strict=False)))
    ways = mine[common:], theirs[common:]
    own = [{word for name in way for word in hints.own_words(name) if not word.isdigit()} for way in ways]
    sorted_by_kind = any(way and hints.is_kind_of_folder(way[0]) for way in ways)
    return max(map(len, ways)) <= NEAR and (own[0] <= own[1] or own[1] <= own[0] or sorted_by_kind)
