"""Bundles the claimed files into roots: joins neighbours, and gives each root its settings, scores and console logs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from bridge.adapters import Claim, Role
from bridge.parsing import hints
from bridge.parsing.files import File, upwards
from bridge.scan import neighbours, places
from bridge.scan.claims import Declared
from bridge.scan.homes import place_consoles
from bridge.scan.places import NEAR, RunsByPlace, depth_below, logs_below
from bridge.scan.roots import Entry, Join, Root, claimed_roots, joined
from bridge.scan.sketches import Sketches, endings_of, path_digest
from bridge.scan.walk import resolved

DOCUMENTS = (".json", ".txt", ".yaml", ".yml")
_MOST_PARTS, _MOST_FILES_OF_A_RESULT, _MOST_COMPARED = 5, 20, 100
_RESULTS, _MOST_RESULTS_IN_VAIN = hints.SCORES | hints.MEASURES, 200
_BY_NAME = "its name and its folder fit no other run"


class Bundling:
    def __init__(self, unclaimed: list[File], second_look: Callable[[File], Entry | None], sketches: Sketches) -> None:
        """`second_look` is asked about those of `unclaimed` that lie near a run."""
        self.roots: list[Root] = []
        self.loose: list[Entry] = []
        """The settings that belong to no root."""
        self.ambiguous: list[Entry] = []
        """The checkpoints that suit several."""
        self._unclaimed, self._second_look, self._sketches = unclaimed, second_look, sketches

    def bundle(self, entries: list[Entry], declared: Callable[[str], Declared | None]) -> None:
        """`declared` gives the run that the user has put a file into."""
        of_the_user, entries = _declared_roots(entries, declared)
        self.roots, self.loose = claimed_roots([entry for entry in entries if entry.claim.role is not Role.CONSOLE])
        self._add_declared(of_the_user)
        self._join(places.at_one_place(self.roots))
        self._join(neighbours.copies(self.roots, self._sketches))
        self._attach_evaluations()
        self._attach_by_name()  # a resume is known by its settings too
        before = len(self.roots)
        self._join(neighbours.said_to_resume(self.roots, self._sketches))
        self._join(neighbours.resumes(neighbours.in_natural_order(self.roots), self._sketches))
        self._join(self._only_other_logs())
        self._place_checkpoint_files()
        self._join(self._nested())
        self._join(self._named_by_a_job())
        if len(self.roots) < before:
            self._attach_by_name()
        self._attach_by_output()
        consoles = [entry for entry in entries if entry.claim.role is Role.CONSOLE]
        if consoles and (of_their_own := place_consoles(consoles, self.roots, self._sketches)):
            self.roots += of_their_own
            self._attach_evaluations()
            self._attach_by_name()
        self.roots += self._with_only_scores()

    def _join(self, joins: Iterable[Join]) -> None:
        self.roots = joined(self.roots, joins)

    def _add_declared(self, of_the_user: list[Root]) -> None:
        """A root that the user has declared takes what else is claimed for its very folder."""
        at_path = {root.path: root for root in of_the_user}
        for root in (root for root in self.roots if root.path in at_path):
            at_path[root.path].entries += root.entries
        self.roots = [root for root in self.roots if root.path not in at_path] + of_the_user

    # Roots of which one lies in the other.

    def _nested(self) -> Iterator[Join]:
        """A job's folder and the only log below it. Or a log, and those below it that were written at the same time."""
        below = logs_below(self.roots)
        for outer in (root for root in self.roots if root.home in below):
            inner = below[outer.home]
            if outer.histories:
                near = [root for root in inner if depth_below(outer.home, root) < NEAR]
                why = "it lies in the run's folder, and has logged other keys at the same time"
                yield from (Join(outer, part, why) for part in self._written_along(outer, near))
            elif len(inner) == 1 and depth_below(outer.home, inner[0]) <= NEAR:
                yield Join(outer, inner[0], "it is the only log below the job's folder")

    def _written_along(self, outer: Root, inner: list[Root]) -> Iterator[Root]:
        """The inner roots that were written at the same time as the outer, and whose keys no other has."""
        if len(inner) > _MOST_PARTS:
            return
        seen = {root: self._sketches.beginnings_of(root) for root in (outer, *inner)}
        keys = {root: {key for one in found for key in one.keys} for root, found in seen.items()}
        spans = {root: [one.span for one in found if one.span] for root, found in seen.items()}
        for root in inner:
            has_own_keys = all(keys[root].isdisjoint(keys[other]) for other in seen if other is not root)
            overlaps = (mine[0] <= end and start <= mine[1] for mine in spans[root] for start, end in spans[outer])
            if has_own_keys and any(overlaps):
                yield root

    def _only_other_logs(self) -> Iterator[Join]:
        """A run's folder, and the only log in it that has a name of its own.

        Where the run has such a table already, one must have by batch what the other has by epoch.
        """
        files: dict[str, list[Root]] = defaultdict(list)
        for root in (root for root in self.roots if root.is_file and root.histories):
            files[root.folder].append(root)
        for folder in (root for root in self.roots if len(files.get(root.home, ())) == 1):
            (file,) = files[folder.home]
            log, beside = file.histories[0], [one for one in folder.histories if one.file.folder.path == folder.home]
            alike = [self._sketches.beginning(one) for one in folder.histories if one.adapter == log.adapter]
            theirs = self._sketches.beginning(log)
            by_other_axis = (
                one.axis and theirs.axis not in (None, one.axis) and one.keys & theirs.keys for one in alike
            )
            if any(by_other_axis) or (beside and not alike):
                yield Join(folder, file, "it is the only other log in the run's folder")

    # Settings that name a folder.

    def _by_path_digest(self) -> dict[str | None, list[Root]]:
        named = defaultdict(list)
        for root in (root for root in self.roots if root.histories and not root.is_file):
            named[path_digest(root.home)].append(root)
        return named

    def _named_by_a_job(self) -> Iterator[Join]:
        """A job without a history, and the log in the folder that its settings name. No other job may name that one."""
        named, jobs = self._by_path_digest(), defaultdict(list)
        for job in (root for root in self.roots if named and not root.histories):
            for output in {output for sketch in self._sketches.of_settings(job) for output in sketch.outputs}:
                jobs[output].append(job)
        for output, naming in jobs.items():
            if len(naming) == len(named.get(output, ())) == 1:
                yield Join(named[output][0], naming[0], "its job's settings name the log's folder")

    def _attach_by_output(self) -> None:
        """Settings elsewhere, as in `configs/`, belong to the run whose folder they alone name as their output."""
        if not (named := self._by_path_digest()):
            return
        documents = [file for file in self._unclaimed if file.suffix in DOCUMENTS]
        recipes = (self._second_look(file) for file in documents if hints.has(file.folder.name, hints.SETTINGS))
        naming = defaultdict(list)
        for entry in [*self.loose, *filter(None, recipes)]:
            for output in set(self._sketches.beginning(entry).outputs):
                naming[output].append(entry)
        taken = set()
        for output, (entry, *rivals) in naming.items():
            if not rivals and len(named.get(output, ())) == 1 and entry.file.path not in taken:
                named[output][0].take([entry], "it alone names the run's folder as its output")
                taken.add(entry.file.path)
        self.loose = [entry for entry in self.loose if entry.file.path not in taken]

    def _attach_evaluations(self) -> None:
        """Results that name a run's folder or one of its checkpoints belong to it, wherever they lie."""
        named = [file for file in self._unclaimed if hints.has(file.stem, _RESULTS) and file.suffix in DOCUMENTS]
        loose = [entry for entry in self.loose if hints.has(entry.file.stem, _RESULTS)]
        by_ending: dict[str, set[Root]] = defaultdict(set)
        for root in self.roots if named or loose else ():
            folders = {root.folder, *(entry.claim.root for entry in root.histories)}
            for ending in (one for path in folders for one in endings_of(path.split("/"))):
                by_ending[ending].add(root)
        taken, misses = set(), 0
        for entry in chain(loose, map(self._second_look, named)) if by_ending else ():
            endings = self._sketches.beginning(entry).evaluates if entry else []
            if entry and len(roots := next(filter(None, map(by_ending.get, endings)), set())) == 1:
                (root,) = roots
                root.take([entry._replace(claim=replace(entry.claim, root=root.folder))], "it evaluates the run")
                taken.add(entry.file.path)
            elif (misses := misses + 1) > _MOST_RESULTS_IN_VAIN + len(self.roots):
                break
        self.loose = [entry for entry in self.loose if entry.file.path not in taken]
        self._unclaimed = [file for file in self._unclaimed if file.path not in taken]

    # Files without a history.

    def _attach_by_name(self) -> None:
        by_place, loose, unclaimed = RunsByPlace(self.roots), [], []
        for entry in self.loose:
            claimed_for = entry.claim.root if entry.claim.root != entry.file.folder.path else ""
            if root := by_place.root_of(entry.file) or by_place.only_run_in(claimed_for):
                root.take([entry], _BY_NAME)
            else:
                loose.append(entry)
        checkpoints = {entry.claim.checkpoint for root in self.roots for entry in root.entries}
        for file in self._unclaimed:
            root = by_place.root_of(file) if file.folder.path not in checkpoints else None
            if root is None:
                unclaimed.append(file)
            elif taken := self._second_look(file):
                root.take([taken], _BY_NAME)
        self.loose, self._unclaimed = loose, unclaimed

    def _with_only_scores(self) -> list[Root]:
        """A folder with a model's settings and its scores is a run, though it has no curve. Not within another run."""
        homes = {root.home for root in self.roots} | {root.folder for root in self.roots}
        runs = {root.home for root in self.roots if not root.is_file}
        by_folder: dict[str, list[File]] = defaultdict(list)
        for file in [*(entry.file for entry in self.loose), *self._unclaimed]:
            by_folder[file.folder.path].append(file)
        loose, found, below = {entry.file.path: entry for entry in self.loose}, [], logs_below(self.roots)
        for folder, files in by_folder.items():
            is_named = any(hints.has(file.stem, hints.SETTINGS | hints.SCORES) for file in files)
            if (
                not is_named
                or len(files) > _MOST_FILES_OF_A_RESULT
                or folder in homes
                or not runs.isdisjoint(islice(upwards(folder), NEAR))
            ):
                continue
            entries = [entry for file in files if (entry := loose.get(file.path) or self._second_look(file))]
            seen = [self._sketches.beginning(entry) for entry in entries]
            scored = [entry for entry, sketch in zip(entries, seen, strict=True) if sketch.has_scores]
            # Files with names of their own are of several models.
            is_of_one_model = len({hints.own_words(entry.file.stem) for entry in scored} - {()}) < 2
            settings = {name: value for sketch in seen for name, value in sketch.hyperparameters.items()}
            named = (
                one for entry, one in zip(entries, seen, strict=True) if hints.has(entry.file.stem, hints.SETTINGS)
            )
            has_settings = settings or any(sketch.settings for sketch in named)
            if scored and is_of_one_model and has_settings and not self._may_be_of_a_log(folder, settings, below):
                job = scored[0]._replace(claim=Claim(folder, Role.JOB))
                found.append(Root(resolved(folder), folder, [job, *(one for one in entries if one is not scored[0])]))
        taken = {entry.file.path for root in found for entry in root.entries}
        self.loose = [entry for entry in self.loose if entry.file.path not in taken]
        return found

    def _may_be_of_a_log(self, folder: str, settings: dict[str, str], below: dict[str, list[Root]]) -> bool:
        """A training may keep its scores with its model, and its log elsewhere. That log has the same settings."""
        near = next(filter(None, map(below.get, islice(upwards(folder), NEAR + 1))), [])
        for root in near[:_MOST_COMPARED]:
            theirs = {
                name: value for one in self._sketches.of_settings(root) for name, value in one.hyperparameters.items()
            }
            if len(common := settings.keys() & theirs.keys()) > 1 and all(
                settings[key] == theirs[key] for key in common
            ):
                return True
        return False

    def _place_checkpoint_files(self) -> None:
        """One that was saved beside its log's folder, and not in it, goes to the one job nearby with its settings."""
        below = logs_below(self.roots)
        for root in (root for root in self.roots if all(one.claim.checkpoint == one.file.path for one in root.entries)):
            folders = (folder for folder in islice(upwards(root.home), NEAR) if folder in below)
            near = next(([log for log in below[one] if depth_below(one, log) <= NEAR] for one in folders), [])
            jobs = [log for log in near if log.has_role(Role.JOB)]
            for entry in list(root.entries) if jobs and not root.is_one_run else ():
                if suiting := [log for log in jobs if self._has_the_settings_of(entry, log)]:
                    root.entries.remove(entry)
                    if len(suiting) == 1:
                        suiting[0].take([entry], "no other job nearby has its settings")
                    else:
                        self.ambiguous.append(entry)
        self.roots = [root for root in self.roots if root.entries]

    def _has_the_settings_of(self, checkpoint: Entry, log: Root) -> bool:
        """If the checkpoint has none, a job file must have none too."""
        if settings := self._sketches.beginning(checkpoint).settings:
            return settings.items() <= self._sketches.settings(log).items()
        return any(one.claim.role is Role.JOB and not self._sketches.beginning(one).settings for one in log.entries)


def _declared_roots(entries: list[Entry], declared: Callable[[str], Declared | None]) -> tuple[list[Root], list[Entry]]:
    """The roots that `run = "one"` and `run = "each"` make, and the other files."""
    groups: dict[object, list[tuple[Entry, Declared]]] = defaultdict(list)
    for entry in entries:
        if said := declared(entry.file.path):
            groups[said.glob, said.match if said.run == "each" else None].append((entry, said))
    roots = []
    for group in (group for group in groups.values() if any(one.claim.role is not Role.SETTINGS for one, _ in group)):
        # The first match gives the run its place, which then stays the same as more follow.
        matches = [Root(resolved(path), path, []) for path in {said.match for _, said in group}]
        root, said = neighbours.in_natural_order(matches)[0], group[0][1]
        root.is_one_run = True
        root.take((entry for entry, _ in group), f'the table for `{said.glob}` says run = "{said.run}"')
        roots.append(root)
    taken = {path for root in roots for path in root.reasons}
    return roots, [entry for entry in entries if entry.file.path not in taken]
