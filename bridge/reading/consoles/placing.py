"""Finds the root of each console log. A scheduler writes it where the job was submitted, which may be anywhere."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise

from bridge.link.steps import begins_midway, leaves_a_gap, share_kept
from bridge.model import Series
from bridge.parsing import hints
from bridge.parsing.files import upwards
from bridge.reading import neighbours
from bridge.reading.belongings import Belongings
from bridge.reading.consoles.launches import launch_of, launch_order
from bridge.reading.curve_index import CurveIndex
from bridge.reading.entry import Entry, recency
from bridge.reading.neighbours.pairs import NEAR, Pair, are_trials
from bridge.reading.openings import Opening, Openings
from bridge.reading.output_folders import path_digest
from bridge.reading.roots import Root
from bridge.reading.walk import resolved
from bridge.support.digests import short

_MOST_TRIED = 20


def place_consoles(entries: list[Entry], roots: list[Root], openings: Openings) -> list[Root]:
    """Adds each log to its run's root, where there is one. Returns the roots of the others."""
    launches: dict[object, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.file.suffix == ".err", entry.file.path)):
        launches[launch_of(entry.file)].append(entry)
    logs = [Root(resolved(files[0].file.path), files[0].file.path, files) for files in launches.values()]
    logs.sort(key=lambda log: launch_order(log.entries[0].file))
    placing = _Placing(roots, openings)
    homes = {log: home for log in logs if (home := placing.by_place(log))}
    for rule in (placing.by_output, placing.by_points) if roots else ():
        homes |= rule([log for log in logs if log not in homes])
    pairs = list(placing.of_one_training(logs)) if len(logs) > 1 and len(homes) < len(logs) else []
    # Where one log of a training has a root, the logs before and after it go there too.
    for earlier, later in [*pairs, *(pair[::-1] for pair in pairs[::-1])]:
        if earlier in homes:
            homes.setdefault(later, homes[earlier])
    for log, home in homes.items():
        home.entries += log.entries
    unplaced = [log for log in logs if log not in homes]
    return neighbours.joined(unplaced, [pair for pair in pairs if homes.keys().isdisjoint(pair)])


class _Placing:
    def __init__(self, roots: list[Root], openings: Openings) -> None:
        self._roots, self._openings, self._belongings = roots, openings, Belongings(roots)
        self._at_home = {root.home: root for root in roots}
        self._below: dict[str, list[Root]] = defaultdict(list)
        for root in roots:
            for folder in islice(upwards(root.folder), 2 * NEAR):
                self._below[folder].append(root)

    def _openings_of(self, log: Root) -> list[Opening]:
        return [self._openings.console(entry) for entry in log.entries[:_MOST_TRIED]]

    def _curves(self, log: Root) -> dict[str, Series]:
        return next((one.curves for one in self._openings_of(log) if one.curves), {})

    def by_place(self, log: Root) -> Root | None:
        """The run whose folder holds the log and no other run, or whose log has the same name."""
        file = log.entries[0].file
        for folder in (file.folder, file.folder.parent):
            root = self._at_home.get(folder.path)
            if root and len(self._below[folder.path]) == 1:
                return root
            if not (hints.has(folder.name, hints.LOGS | {"slurm", "run"}) or hints.is_kind_of_folder(folder.name)):
                break
        root = self._belongings.root_of(file)
        # Another experiment's table may be the only one beside it.
        own_words = set(hints.own_words(file.stem))
        return root if root and own_words <= set(hints.words(root.home)) else None

    def _near(self, log: Root) -> list[Root]:
        """The runs below the nearest folder that has any."""
        return next(filter(None, map(self._below.get, islice(upwards(log.folder), NEAR))), [])

    def by_output(self, logs: list[Root]) -> dict[Root, Root]:
        """For each log, the one run nearby whose folder it says that it writes to."""
        named: dict[str | None, set[Root]] = defaultdict(set)
        for root in self._roots if logs else ():
            for folder in _folders_of(root):
                named[path_digest(folder)].add(root)
                named[short(folder)].add(root)
        homes = {}
        for log in logs:
            above = set(islice(upwards(log.folder), NEAR))
            for output in (output for opening in self._openings_of(log) for output in opening.outputs):
                near = [root for root in named.get(output, ()) if not above.isdisjoint(upwards(root.folder))]
                below = [root for root in near if log.folder in upwards(root.folder)]
                if len(below or near) == 1:
                    homes[log] = (below or near)[0]
                    break
        return homes

    def by_points(self, logs: list[Root]) -> dict[Root, Root]:
        """For each log, the one run nearby that has its values."""
        logs = [log for log in logs if self._near(log) and self._curves(log)]
        near = {root for folder in {log.folder: log for log in logs}.values() for root in self._near(folder)}
        index = CurveIndex((root, curve) for root in near for curve in self._samples(root))
        homes = {}
        for log in logs:
            if len(alike := index.roots_like(self._curves(log).values())) == 1:
                homes[log] = alike.pop()
        return homes

    def _samples(self, root: Root) -> Iterator[Series]:
        for entry in root.logs[:_MOST_TRIED] + sorted(root.snapshots, key=recency)[-2:]:
            yield from self._openings.sample(entry).curves.values()

    def of_one_training(self, logs: list[Root]) -> Iterator[Pair]:
        """Logs in one folder: they name the same outputs, one copies the other, or one goes on from the other."""
        by_folder: dict[str, list[Root]] = defaultdict(list)
        for log in logs:
            by_folder[log.folder].append(log)
        for family in (family for family in by_folder.values() if len(family) > 1):
            continued: set[Root] = set()
            yield from self._copies(family)
            for at, later in enumerate(family):
                nearest_first = [*family[:at][::-1][:_MOST_TRIED], *family[at + 1 :][:_MOST_TRIED]]
                candidates = [log for log in nearest_first if log not in continued]
                if earlier := self._predecessor(later, candidates, before=family[:at]):
                    if self._curves(later):
                        continued.add(earlier)
                    yield earlier, later

    def _copies(self, family: list[Root]) -> Iterator[Pair]:
        """A scheduler's log, and the program's own that begins with the same values."""
        alike: dict[object, list[Root]] = defaultdict(list)
        for log in family:
            if curve := next(iter(self._curves(log).values()), None):
                alike[curve.key, curve.values[:3].tobytes()].append(log)
        pairs = (pair for group in alike.values() for pair in pairwise(group))
        return (pair for pair in pairs if sum(bool(hints.job_id_in(log.entries[0].file.name)) for log in pair) == 1)

    def _predecessor(self, later: Root, candidates: list[Root], before: list[Root]) -> Root | None:
        curve, outputs = next(iter(self._curves(later).values()), None), self._outputs(later)
        if curve is None:  # it died before its first row, or has not come to it
            same = (log for log in before[::-1][:_MOST_TRIED] if outputs and self._curves(log))
            return next((log for log in same if outputs <= self._outputs(log)), None)
        if not begins_midway(curve.steps):
            return None
        kept = {log: self._share_kept_by(curve, later, log) for log in candidates}
        shares_outputs = {log: bool(outputs & self._outputs(log)) for log in kept}
        best = max(kept, key=lambda log: (bool(kept[log]) and shares_outputs[log], round(kept[log], 1)), default=None)
        return best if best and kept[best] else None

    def _outputs(self, log: Root) -> set[str]:
        return {output for opening in self._openings_of(log) for output in opening.named}

    def _share_kept_by(self, curve: Series, later: Root, earlier: Root) -> float:
        """How much of the earlier log stands if the later one resumes it; 0 where it does not."""
        start = self._curves(earlier).get(curve.key)
        if start is None or start.steps[0] >= curve.steps[0] or are_trials(earlier, later):
            return 0
        mine, theirs = (
            {key: value for one in self._openings_of(log) for key, value in one.settings.items()}
            for log in (earlier, later)
        )
        outputs = self._outputs(earlier), self._outputs(later)
        if any(mine[key] != theirs[key] for key in mine.keys() & theirs.keys()):
            return 0
        if all(outputs) and outputs[0].isdisjoint(outputs[1]) and not mine:
            return 0
        ends = (self._openings.whole(entry).curves.get(curve.key) for entry in earlier.entries[:2])
        end = next(filter(None, ends), None)
        if end is None or leaves_a_gap(end.steps, curve.steps):
            return 0
        return share_kept(start.take(slice(2)).followed_by([end]), curve) or 0


def _folders_of(root: Root) -> set[str]:
    """The root's folder, and those in it that a job may name as its output."""
    inner = (folder for entry in root.entries for folder in (entry.claim.root, entry.claim.checkpoint) if folder)
    return {root.folder, *inner, *(entry.file.folder.path for entry in root.histories)}
