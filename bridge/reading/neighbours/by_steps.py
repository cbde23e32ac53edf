"""Roots of which one goes on where the other ends."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from bridge.link.steps import begins_midway, is_at_the_start, leaves_a_gap, share_kept
from bridge.model import Series
from bridge.reading.neighbours.pairs import MOST_FILES, Pair, are_trials, setting_digests
from bridge.reading.openings import Openings
from bridge.reading.roots import Root
from bridge.support.digests import digest

_MOST_TRIED = 5


def said_to_resume(roots: list[Root], openings: Openings) -> Iterator[Pair]:
    """A record that names the folder of the training's earlier part."""
    histories = ((root, entry) for root in roots for entry in root.histories)
    records = [(root, entry) for root, entry in histories if getattr(entry.reader, "names_predecessors", False)]
    homes: dict[str | None, Root] = {digest(entry.file.folder.path): root for root, entry in records}
    for later, entry in records if len(homes) > 1 else ():
        if earlier := homes.get(openings.beginning(entry).continues):
            yield earlier, later


def resumed(roots: list[Root], openings: Openings) -> Iterator[Pair]:
    """A resume that wrote a new folder or file, or moved the earlier one aside. Each log is continued by one other."""
    continued: set[Root] = set()
    for family in _families(roots):
        firsts = {root: first for root in family if (first := _first_curve(root, openings))}
        for later, curve in sorted(firsts.items(), key=lambda pair: pair[1].steps[0]):
            if len(curve) > 1 and not begins_midway(curve.steps):
                continue
            position = family.index(later)
            nearest_first = [*family[:position][::-1], *family[position + 1 :]]
            free = (root for root in nearest_first if root in firsts and root not in continued)
            earlier_ones = [root for root in free if firsts[root].steps[0] < curve.steps[0]][:_MOST_TRIED]
            kept = {root: _share_kept_by(later, curve, root, openings) for root in earlier_ones}
            if any(kept.values()):
                continued.add(earlier := max(kept, key=lambda root: round(kept[root], 1)))
                yield earlier, later


def _families(roots: list[Root]) -> list[list[Root]]:
    """The logs in each folder, with the folder's own. Snapshots are no pieces of a log: they hold it from its start."""
    logs = [root for root in roots if root.histories and not root.snapshots]
    families: dict[str, list[Root]] = defaultdict(list)
    for root in sorted(logs, key=_natural_order):
        families[posixpath.dirname(root.home)].append(root)
    for root in (root for root in logs if root.home in families):
        families[root.home].append(root)
    return [family for family in families.values() if len(family) > 1]


def _natural_order(root: Root) -> list[tuple[int, str]]:
    """`version_2` before `version_10`."""
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", root.home)]


def _first_curve(root: Root, openings: Openings) -> Series | None:
    """The most often logged one, in the file that begins earliest."""
    found = (next(iter(openings.beginning(entry).curves.values()), None) for entry in root.histories[:_MOST_TRIED])
    return min(filter(None, found), key=lambda series: series.steps[0], default=None)


def _share_kept_by(later: Root, curve: Series, earlier: Root, openings: Openings) -> float:
    """How much of the earlier log stands if the later one resumes it; 0 where it does not."""
    having = [entry for entry in earlier.histories[-MOST_FILES:] if curve.key in openings.beginning(entry).curves]
    starts = [openings.beginning(entry).curves[curve.key].steps for entry in having]
    if not having or are_trials(earlier, later) or is_at_the_start(curve.steps, min(starts, key=lambda one: one[0])):
        return 0
    mine, theirs = (setting_digests(root, openings) for root in (earlier, later))
    common = mine.keys() & theirs.keys()
    if any(mine[key] != theirs[key] for key in common):
        return 0
    ends = [whole for entry in having if (whole := openings.whole(entry).curves.get(curve.key))]
    whole = ends[0].followed_by(ends[1:]) if ends else None
    kept = share_kept(whole, curve) if whole and not leaves_a_gap(whole.steps, curve.steps) else 0
    if not kept:
        return 0
    # The more points a resume would replace, the more signs it needs: shared settings, and a similar name.
    signs_needed = 0 if kept == 1 else 1 if kept >= 0.5 else 2
    return kept if bool(common) + _are_named_alike(earlier, later) >= signs_needed else 0


def _are_named_alike(earlier: Root, later: Root) -> bool:
    """Whether the paths differ only in numbers, or the earlier lies in the folder of the later."""
    return re.sub(r"\d+", "", earlier.home) == re.sub(r"\d+", "", later.home) or earlier.folder.startswith(later.folder)
