"""Finds the output folder of a console log or a recorded run, which may lie anywhere. It reads little of either.

A log joins a run if it lies in its folder, names that as its output, or shares its points. The run must lie below the
log's folder, or below one of the two above it.

A recorded run joins the folder whose curves agree with its own, even under other keys, steps and rounding. Of several
with the very same curves, the one from the folder's time is taken, or else the last. A folder without curves needs
exactly one that names it as its output, after which it is named, or whose store lies in it.
"""

from __future__ import annotations

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from bridge.formats.recorded import Listed
from bridge.link.candidates import Candidates
from bridge.link.curves import rounding_of
from bridge.link.relate import Copy, Nearness, Relation, relate
from bridge.link.steps import begins_midway
from bridge.link.thresholds import CLOCKS_APART_SECONDS
from bridge.model.piece import Trust
from bridge.parsing import hints
from bridge.parsing.files import upwards
from bridge.scan import neighbours
from bridge.scan.commands import Commands
from bridge.scan.places import NEAR, RunsByPlace, launch_of, launch_order, of_file
from bridge.scan.roots import Entry, Home, Join, Root, joined
from bridge.scan.sketches import Sketch, Sketches, as_training, path_digest
from bridge.scan.walk import resolved
from bridge.support.digests import short

_MOST_TRIED = 20


class _ByPoints:
    """Which of some roots have a sketch's measurements."""

    def __init__(self, roots: Iterable[Root], sketches_of: Callable[[Root], list[Sketch]]) -> None:
        seen = ((root, sketch) for root in roots for sketch in sketches_of(root))
        self._index = Candidates((owner, curve) for owner in seen for curve in owner[1].curves.values())

    def best_for(self, sketch: Sketch, trust: Trust) -> dict[Root, Relation]:
        """Those that share the most points with it. Runs with one seed share only their first ones."""
        mine, found = as_training([sketch], trust=trust), list[tuple[Root, Relation]]()
        for root, theirs in self._index.like(sketch.curves.values()):
            if isinstance(relation := relate(as_training([theirs]), mine, Nearness.NEIGHBOURS), Copy):
                found.append((root, relation))
        most = max((relation.strength for _, relation in found), default=0)
        return {root: relation for root, relation in found if relation.strength == most}


def _by_name(roots: Iterable[Root], folders_of: Callable[[Root], Iterable[str]]) -> dict[str | None, set[Root]]:
    """By the digests under which a sketch may name them as its output."""
    named = defaultdict(set)
    for root in roots:
        for folder in folders_of(root):
            named[path_digest(folder)].add(root)
            named[short(folder)].add(root)
    return named


# Console logs. A scheduler writes them where the job was submitted.


def place_consoles(entries: list[Entry], roots: list[Root], sketches: Sketches) -> list[Root]:
    """Adds each log to its run's root, where there is one. Returns the roots of the others."""
    launches: dict[object, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.file.suffix == ".err", entry.file.path)):
        launches[launch_of(entry.file)].append(entry)
    logs = [Root(resolved(files[0].file.path), files[0].file.path, files) for files in launches.values()]
    logs.sort(key=lambda log: launch_order(log.entries[0].file))
    finder = _ConsoleHomes(roots, sketches)
    rests = finder.share_out(logs) if roots else set()
    logs = [log for log in logs if log.entries]
    commands = Commands([log for log in logs if log not in rests], roots, sketches)
    homes = {log: home for log in logs if log not in rests and log not in commands and (home := finder.by_place(log))}
    for rule in (commands.only_output, finder.by_output, finder.by_points, commands.last_output) if roots else ():
        found = rule([log for log in logs if log not in homes and log not in rests])
        homes |= {log: home for log, home in found.items() if commands.may_have_written(log, home[0])}
    rules = (neighbours.copies, neighbours.resumes, _attempts_without_rows, _evaluations)
    joins = [join for rule in rules for join in rule(logs, sketches)] if len(homes) < len(logs) else []
    joins += commands.joins([log for log in logs if log not in homes])
    # Where one log of a training has a root, the logs before and after it go there too.
    for one, other, why in [*joins, *(Join(later, earlier, why) for earlier, later, why in joins[::-1])]:
        if one in homes:
            homes.setdefault(other, (homes[one][0], why))
    for log, (root, why) in homes.items():
        root.take(log.entries, why)
    unplaced = [log for log in logs if log not in homes]
    return joined(unplaced, [join for join in joins if join.first not in homes and join.second not in homes])


def _attempts_without_rows(logs: list[Root], sketches: Sketches) -> Iterator[Join]:
    """A job that died before its first row, or has not come to it, and an earlier one with the same outputs."""
    earlier_ones: dict[str, list[tuple[Root, set[str]]]] = defaultdict(list)
    in_folder = Counter(log.folder for log in logs)
    for log in (log for log in logs if in_folder[log.folder] > 1):
        seen = sketches.beginnings_of(log)
        outputs = {output for sketch in seen for output in sketch.named}
        same = (other for other, theirs in earlier_ones[log.folder][::-1][:_MOST_TRIED] if outputs <= theirs)
        if any(sketch.curves for sketch in seen):
            earlier_ones[log.folder].append((log, outputs))
        elif outputs and not any(one.start for one in seen) and (earlier := next(same, None)):
            yield Join(earlier, log, "it names the same output as an earlier job")


def _evaluations(logs: list[Root], sketches: Sketches) -> Iterator[Join]:
    """`val.log` beside `train.log`, or `fid.txt` beside `loss.txt`, where they count alike and have other keys."""
    by_place: dict[object, tuple[list[Root], list[Root]]] = defaultdict(lambda: ([], []))
    for log in logs:
        file = log.entries[0].file
        is_of_scores = hints.is_score(file.stem) and not hints.has_objective(file.stem)
        evaluates = is_of_scores or hints.split_in(file.stem) not in (None, hints.TRAIN)
        by_place[log.folder, of_file(file)][evaluates].append(log)

    for trainings, others in by_place.values():
        for other in others if len(trainings) == 1 else ():
            mine, theirs = (as_training(sketches.beginnings_of(log)).history for log in (other, trainings[0]))
            counters = {curve.step_key for curve in mine.values()} & {curve.step_key for curve in theirs.values()}
            if counters and mine.keys().isdisjoint(theirs):
                yield Join(trainings[0], other, "it is named as the run's evaluations")


class _ConsoleHomes:
    def __init__(self, roots: list[Root], sketches: Sketches) -> None:
        self._roots, self._sketches, self._by_place = roots, sketches, RunsByPlace(roots)
        self._at_home = {root.home: root for root in roots}
        self._below: dict[str, list[Root]] = defaultdict(list)
        for root in roots:
            for folder in islice(upwards(root.folder), 2 * NEAR):
                self._below[folder].append(root)

    def by_place(self, log: Root) -> Home | None:
        """The run whose folder holds the log and no other run, or whose log has the same name."""
        file = log.entries[0].file
        for folder in (file.folder, file.folder.parent):
            root = self._at_home.get(folder.path)
            if root and len(self._below[folder.path]) == 1:
                return root, "it lies in the run's folder"
            if not (hints.has(folder.name, hints.LOGS | {"slurm", "run"}) or hints.is_kind_of_folder(folder.name)):
                break
        root = self._by_place.root_of(file)
        # Another experiment's table may be the only one beside it.
        is_its_own = root and set(hints.own_words(file.stem)) <= set(hints.words(root.home))
        return (root, "it lies beside the run, and has no other name") if root and is_its_own else None

    def by_output(self, logs: list[Root]) -> dict[Root, Home]:
        """For each log, the one run nearby whose folder it says that it writes to."""
        named, homes = _by_name(self._roots if logs else (), _possible_outputs), {}
        for log in logs:
            above = set(islice(upwards(log.folder), NEAR))
            for output in (output for sketch in self._sketches.beginnings_of(log) for output in sketch.outputs):
                near = [root for root in named.get(output, ()) if not above.isdisjoint(upwards(root.folder))]
                below = [root for root in near if log.folder in upwards(root.folder)]
                if len(below or near) == 1:
                    homes[log] = (below or near)[0], "it names the run's folder as its output"
                    break
        return homes

    def by_points(self, logs: list[Root]) -> dict[Root, Home]:
        """For each log, the one run nearby that has its values."""
        with_curves = {
            log: (one for one in self._sketches.beginnings_of(log) if one.curves) for log in logs if self._near(log)
        }
        seen = {log: first for log, sketches in with_curves.items() if (first := next(sketches, None))}
        near = {root: None for log in {log.folder: log for log in seen}.values() for root in self._near(log)}
        by_points = _ByPoints((root for root in near if root.histories), self._sketches.wholes_of)
        found = {log: by_points.best_for(sketch, Trust.PRINTED) for log, sketch in seen.items()}
        homes = {log: (root, best[root].why) for log, best in found.items() if len(best) == 1 for root in best}
        return {log: home for log, home in homes.items() if self._may_count_otherwise(log, home[0], seen[log])}

    def _may_count_otherwise(self, log: Root, root: Root, sketch: Sketch) -> bool:
        """A log in what looks like another experiment's folder must have the run's values at the run's steps."""
        if neighbours.are_related(log, root) or not log.entries[0].reads_beginnings:
            return True
        theirs = [curve for one in self._sketches.wholes_of(root) for curve in one.curves.values()]
        return any(rounding_of(mine, other) for mine in sketch.curves.values() for other in theirs)

    def share_out(self, logs: list[Root]) -> set[Root]:
        """Gives each of a log's several trainings to the run that has its values. Returns what is left of them."""
        seen = {log: self._sketches.beginning(log.entries[0]) for log in logs if self._may_be_shared_out(log)}
        seen = {log: sketch for log, sketch in seen.items() if sketch.trainings}
        near = {root: None for log in seen for root in self._near(log) if root.histories}
        by_points, rests = _ByPoints(near, self._sketches.wholes_of), set()
        for log, sketch in seen.items():
            found = {number: by_points.best_for(one, Trust.PRINTED) for number, one in sketch.trainings.items()}
            homes = {number: next(iter(best)) for number, best in found.items() if len(best) == 1}
            by_place = self.by_place(log)
            if not homes or (by_place and set(homes.values()) == {by_place[0]}):
                continue
            (entry,) = log.entries
            for root in dict.fromkeys(homes.values()):
                own = frozenset(number for number, home in homes.items() if home is root)
                root.take([entry._replace(jobs=own)], found[min(own)][root].why)
            left = frozenset(range(sketch.jobs)).difference(homes)
            log.entries = [entry._replace(jobs=left)] if left & sketch.trainings.keys() else []
            rests.add(log)
        return rests

    def _may_be_shared_out(self, log: Root) -> bool:
        """Not where it lies with the only run nearby."""
        near = self._near(log)
        return len(log.entries) == 1 and bool(near) and not (len(near) == 1 and self.by_place(log))

    def _near(self, log: Root) -> list[Root]:
        """The runs below the nearest folder that has any."""
        return next(filter(None, map(self._below.get, islice(upwards(log.folder), NEAR))), [])


def _possible_outputs(root: Root) -> set[str]:
    """The root's folder, and those in it that a job may name as its output."""
    inner = (folder for entry in root.entries for folder in (entry.claim.root, entry.claim.checkpoint) if folder)
    return {root.folder, *inner, *(entry.file.folder.path for entry in root.histories)}


# Recorded runs. A tracker makes its store where the script ran.


def place_recorded(runs: Sequence[Listed], roots: Sequence[Root], sketches: Sketches) -> list[Listed]:
    """Adds each run to the root that has the same training, where there is one. Returns the others."""
    roots = [root for root in roots if not root.errors]
    if not roots or not runs:
        return list(runs)
    finder = _RecordedHomes(roots, sketches)
    homes = {run: home for run in runs if (home := finder.by_points(run))}
    homes |= finder.without_a_history([run for run in runs if run not in homes])
    for run, home in homes.items():
        home.recorded.append(run)
    return [run for run in runs if run not in homes]


class _RecordedHomes:
    def __init__(self, roots: Sequence[Root], sketches: Sketches) -> None:
        self._sketches, self._by_beginnings = sketches, _ByPoints(roots, sketches.beginnings_of)
        self._named = _by_name(roots, lambda root: [root.folder])
        self._at: dict[str, set[Root]] = defaultdict(set)
        self._called: dict[str, set[Root]] = defaultdict(set)
        for root in roots:
            self._at[root.folder].add(root)
            self._called[posixpath.basename(root.folder)].add(root)

    def _named_by(self, run: Listed) -> set[Root]:
        """By its settings. Or Lightning and many scripts name a folder after the run's id."""
        named = (self._called.get(run.id), *map(self._named.get, self._sketches.recorded(run).outputs))
        return next(filter(None, named), set())

    def by_points(self, run: Listed) -> Root | None:
        sketch, named = self._sketches.recorded(run), self._named_by(run)
        is_a_resume = any(begins_midway(curve.steps) for curve in sketch.curves.values())
        alike = self._by_beginnings.best_for(sketch, Trust.RECORDED)
        if not alike and is_a_resume:  # it was given a new id
            alike = _ByPoints(named, self._sketches.wholes_of).best_for(sketch, Trust.RECORDED)
        # Trainings with one seed are alike in every point.
        apart = {root: self._seconds_apart(root, sketch) for root in alike}
        ranks = {
            root: (root not in named, seconds, -len({*upwards(root.folder)} & {*upwards(run.path)}))
            for root, seconds in apart.items()
            if seconds < CLOCKS_APART_SECONDS or is_a_resume
        }
        best = [root for root, rank in ranks.items() if rank == min(ranks.values())]
        return best[0] if len(best) == 1 else None

    def _seconds_apart(self, root: Root, sketch: Sketch) -> float:
        starts = [one.span[0] for one in self._sketches.beginnings_of(root) if one.span]
        return min(abs(start - sketch.span[0]) for start in starts) if starts and sketch.span else 0

    def without_a_history(self, runs: Sequence[Listed]) -> dict[Listed, Root]:
        """A folder with a model or settings and no curve, and the only run with curves that names it or lies in it."""
        claims = defaultdict(list)
        for run in (run for run in runs if self._sketches.recorded(run).curves):
            if len(roots := self._named_by(run) or self._at.get(run.folder, set())) == 1:
                claims[next(iter(roots))].append(run)
        return {
            run: root
            for root, (run, *rivals) in claims.items()
            if not (rivals or root.histories or any(one.curves for one in self._sketches.beginnings_of(root)))
        }
