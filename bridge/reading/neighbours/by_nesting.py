"""Roots of which one lies in the other, or is named by its settings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from bridge.reading.neighbours.pairs import (
    NEAR,
    Pair,
    by_path_digest,
    depth_below,
    files_to_compare,
    logs_below,
    settings_files,
)
from bridge.reading.openings import Openings
from bridge.reading.roots import Root

_MOST_PARTS = 5


def nested(roots: list[Root], openings: Openings) -> Iterator[Pair]:
    """A job's folder and the only log below it. Or a log, and those below it that were written at the same time."""
    below = logs_below(roots)
    for outer in (root for root in roots if root.home in below):
        inner = below[outer.home]
        if outer.histories:
            near = [root for root in inner if depth_below(outer.home, root) < NEAR]
            yield from ((outer, part) for part in _written_along(outer, near, openings))
        elif len(inner) == 1 and depth_below(outer.home, inner[0]) <= NEAR:
            yield outer, inner[0]


def _written_along(outer: Root, inner: list[Root], openings: Openings) -> Iterator[Root]:
    """The inner roots that were written at the same time as the outer, and whose keys no other has."""
    if len(inner) > _MOST_PARTS:
        return
    seen = {root: [openings.beginning(entry) for entry in files_to_compare(root)] for root in (outer, *inner)}
    keys = {root: {key for one in found for key in one.keys} for root, found in seen.items()}
    spans = {root: [one.span for one in found if one.span] for root, found in seen.items()}
    for root in inner:
        own_keys = all(keys[root].isdisjoint(keys[other]) for other in seen if other is not root)
        overlaps = (mine[0] <= theirs[1] and theirs[0] <= mine[1] for mine in spans[root] for theirs in spans[outer])
        if own_keys and any(overlaps):
            yield root


def only_other_logs(roots: list[Root], openings: Openings) -> Iterator[Pair]:
    """A run's folder, and the only log in it that has a name of its own.

    Where the run has such a table already, this one must have the same keys by batch and not by epoch, or the reverse.
    """
    files: dict[str, list[Root]] = defaultdict(list)
    for root in (root for root in roots if root.is_file and root.histories):
        files[root.folder].append(root)
    for folder in (root for root in roots if len(files.get(root.home, ())) == 1):
        (file,) = files[folder.home]
        log, beside = file.histories[0], [one for one in folder.histories if one.file.folder.path == folder.home]
        alike = [openings.beginning(one) for one in folder.histories if one.adapter == log.adapter]
        theirs = openings.beginning(log)
        by_other_axis = any(
            one.axis and theirs.axis not in (None, one.axis) and one.keys & theirs.keys for one in alike
        )
        if by_other_axis or (beside and not alike):
            yield folder, file


def named_by_a_job(roots: list[Root], openings: Openings) -> Iterator[Pair]:
    """A job without a history, and the log in the folder that its settings name. No other job may name that one."""
    named, jobs = by_path_digest(roots), defaultdict(list)
    for job in (root for root in roots if named and not root.histories):
        for output in {output for entry in settings_files(job) for output in openings.beginning(entry).outputs}:
            jobs[output].append(job)
    for output, naming in jobs.items():
        if len(naming) == len(named.get(output, ())) == 1:
            yield named[output][0], naming[0]
