"""Which roots the numbers show to be one training. Paths suggest a pair, and `relate` judges their sketches."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from bridge.adapters import Role
from bridge.link.candidates import Candidates
from bridge.link.link import are_numbered
from bridge.link.relate import Copy, Nearness, Relation, Resume, relate
from bridge.link.steps import begins_midway, is_at_the_start
from bridge.link.thresholds import TELLING_POINTS
from bridge.link.training import Training
from bridge.model import Series
from bridge.model.piece import Piece
from bridge.model.settings import differing
from bridge.parsing import hints
from bridge.parsing.files import parent_of, upwards
from bridge.scan.places import NEAR, are_trials, launch_order
from bridge.scan.roots import Entry, Join, Root
from bridge.scan.sketches import Sketch, Sketches, as_training
from bridge.support.digests import digest

Kinds = frozenset[tuple[str, str]]

_MOST_TRIED = 20


# Copies.


def copies(roots: list[Root], sketches: Sketches) -> Iterator[Join]:
    """A table and an event file; two logs in one folder. Two folders with the same kind of log stay two runs."""
    kinds = {root: kind for root in roots if (kind := _kinds(root))}
    seen = {root: sketches.of_each_training(root) for root in _worth_a_look(kinds)}
    curves = (((root, one), curve) for root in seen for one in seen[root] for curve in one.curves.values())
    index = Candidates(curves, at_any_pace=False)
    homes, order = {root.home for root in roots}, {root: number for number, root in enumerate(seen)}

    def may_be_one(left: Root, right: Root) -> bool:
        is_possible = order[left] < order[right] and (
            left.folder == right.folder or _is_picked_from(left, right) or kinds[left].isdisjoint(kinds[right])
        )
        return is_possible and are_related(left, right)

    joins = []
    for left, mine in ((root, sketch) for root in seen for sketch in seen[root]):
        for right, theirs in index.like(mine.curves.values(), lambda owner: may_be_one(left, owner[0])):  # noqa: B023
            is_possible = not (_are_two_jobs(left, right, homes) or are_trials(left, right))
            if is_possible and (copy := _as_copies(left, [mine], right, [theirs])):
                first, second = sorted((left, right), key=lambda root: (root.is_file, root.home))
                joins.append(Join(first, second, copy.why))
    # Trainings with one seed may begin alike. Where two logs of one kind would be joined, all their values decide.
    partners = Counter((one, kinds[other]) for join in joins for one, other in (join[:2], join[1::-1]))
    for first, second, why in joins:
        is_in_doubt = (
            kinds[first] == kinds[second] or max(partners[first, kinds[second]], partners[second, kinds[first]]) > 1
        )
        must_be_read = is_in_doubt and first.histories and second.histories
        if not must_be_read or _as_copies(first, sketches.wholes_of(first), second, sketches.wholes_of(second)):
            yield Join(first, second, why)


def _as_copies(left: Root, mine: list[Sketch], right: Root, theirs: list[Sketch]) -> Copy | None:
    relation = relate(as_training(mine, left.home), as_training(theirs, right.home), Nearness.NEIGHBOURS)
    return relation if isinstance(relation, Copy) else None


def _kinds(root: Root) -> Kinds:
    """A training writes one log of each kind, so two roots with the same kind are two trainings or two splits."""
    return frozenset(map(_kind, root.histories or root.consoles))


def _kind(entry: Entry) -> tuple[str, str]:
    """No training writes a notebook, so one with another's values is a copy wherever it lies."""
    if entry.claim.role is Role.CONSOLE and not entry.reads_beginnings:
        return entry.adapter, entry.file.path
    if entry.claim.role is Role.CONSOLE:  # a scheduler keeps what a program also writes to a log of its own
        return entry.adapter, "scheduler" if launch_order(entry.file)[0] or "slurm" in entry.file.folder.name else ""
    return entry.adapter, entry.file.suffix if entry.traits.reads_any_name else ""


def _is_picked_from(left: Root, right: Root) -> bool:
    """One of a folder's many logs may be saved again just above it, as the best."""
    upper, lower = sorted((left, right), key=lambda root: len(root.folder))
    return lower.is_file and parent_of(lower.folder) == upper.folder


def _worth_a_look(kinds: dict[Root, Kinds]) -> list[Root]:
    """Those near a root with another kind of log, or in one folder with another. A plain sweep has none."""
    around: dict[str, list[Root]] = defaultdict(list)
    for root in kinds:
        for folder in islice(upwards(root.folder), NEAR + 1):
            around[folder].append(root)
    found: set[Root] = set()
    for folder, group in around.items():
        present = {kinds[root] for root in group}
        unlike_another = {one for one in present if any(one.isdisjoint(other) for other in present)}
        found.update(root for root in group if kinds[root] in unlike_another)
        in_the_folder = [root for root in group if root.folder == folder]
        just_below = [root for root in group if in_the_folder and _is_picked_from(in_the_folder[0], root)]
        if len(in_the_folder + just_below) > 1:
            found.update(in_the_folder + just_below)
    return [root for root in kinds if root in found]


def _are_two_jobs(left: Root, right: Root, homes: set[str]) -> bool:
    """Each has job settings of its own, and they lie neither in one job's folder nor among logs."""
    both = all(root.has_role(Role.JOB) for root in (left, right))
    around = list(islice(upwards(left.home), NEAR + 1))
    among_logs = any(hints.has(posixpath.basename(folder), hints.LOGS) for folder in around[:NEAR])
    return both and not among_logs and not homes.intersection(around, upwards(right.home))


def are_related(left: Root, right: Root) -> bool:
    """Near each other, and not merely two experiments of one folder: those may repeat each other with one seed."""
    mine, theirs = (root.folder.split("/") for root in (left, right))
    common = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(mine, theirs, strict=False)))
    ways = mine[common:], theirs[common:]
    own = [{word for name in way for word in hints.own_words(name) if not word.isdigit()} for way in ways]
    sorted_by_kind = any(way and hints.is_kind_of_folder(way[0]) for way in ways)
    return max(map(len, ways)) <= NEAR and (own[0] <= own[1] or own[1] <= own[0] or sorted_by_kind)


# Resumes.


def said_to_resume(roots: list[Root], sketches: Sketches) -> Iterator[Join]:
    """A file that names the folder of the training's earlier part."""
    histories = ((root, entry) for root in roots for entry in root.histories)
    naming = [(root, entry) for root, entry in histories if entry.traits.names_predecessors]
    homes: dict[str | None, Root] = {digest(entry.file.folder.path): root for root, entry in naming}
    for later, entry in naming if len(homes) > 1 else ():
        if earlier := homes.get(sketches.beginning(entry).continues):
            yield Join(earlier, later, "it names the folder of the training's earlier part")


def resumes(roots: list[Root], sketches: Sketches) -> Iterator[Join]:
    """A resume that wrote a new folder or file, or moved the earlier one aside. Each log is continued by one other.

    Give the roots in the order in which they probably began.
    """
    continued: set[Root] = set()
    resuming: set[Root] = set()
    for family in _families(roots):
        firsts = {root: first for root in family if (first := _first_curve(root, sketches))}
        for later, curve in sorted(firsts.items(), key=lambda pair: pair[1].steps[0]):
            if later in resuming or (len(curve) > 1 and not begins_midway(curve.steps[:TELLING_POINTS])):
                continue
            position = family.index(later)
            nearest_first = (root for root in (*family[:position][::-1], *family[position + 1 :]) if root in firsts)
            free = (root for root in nearest_first if root not in continued and firsts[root].steps[0] < curve.steps[0])
            found = list(_resumed_by(later, curve, list(islice(free, _MOST_TRIED)), sketches))
            if found:
                before = set(family[:position])
                earlier, _, relation = max(found, key=lambda one: (one[1], one[0] in before, one[2].strength))
                continued.add(earlier)
                resuming.add(later)
                yield Join(earlier, later, relation.why)


def in_natural_order(roots: Iterable[Root]) -> list[Root]:
    """`version_2` before `version_10`."""

    def parts(root: Root) -> list[tuple[int, str]]:
        return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", root.home)]

    return sorted(roots, key=parts)


def _families(roots: list[Root]) -> list[list[Root]]:
    """The logs in each folder, with the folder's own; and files of one name in sibling folders.

    Snapshots are no pieces of a log: they hold it from its start.
    """
    logs = [root for root in roots if (root.histories or root.consoles) and not root.snapshots]
    families: dict[object, list[Root]] = defaultdict(list)
    for root in logs:
        families[parent_of(root.home)].append(root)
    for root in logs:
        if root.is_file:
            families[parent_of(root.folder), posixpath.basename(root.home)].append(root)
        elif root.home in families and root.home != parent_of(root.home):
            families[root.home].append(root)
    return [family for family in families.values() if len(family) > 1]


def _first_curve(root: Root, sketches: Sketches) -> Series | None:
    """The most often logged one, in the file that begins earliest."""
    found = (next(iter(sketch.curves.values()), None) for sketch in sketches.beginnings_of(root))
    return min(filter(None, found), key=lambda series: series.steps[0], default=None)


def _resumed_by(
    later: Root, curve: Series, candidates: list[Root], sketches: Sketches
) -> Iterator[tuple[Root, bool, Relation]]:
    """Each that it may resume, whether the two name the same output, and their relation. `curve` is its first."""
    if not candidates:
        return
    after, theirs = _sketched(later, sketches)
    for earlier in (root for root in candidates if not are_trials(root, later)):
        before, mine = _sketched(earlier, sketches)
        # Only after these checks is the earlier log read to its end.
        if curve.key not in before.history or is_at_the_start(curve.steps, before.history[curve.key].steps):
            continue
        if differing(before.settings, after.settings) or (mine and theirs and not (mine & theirs or before.settings)):
            continue
        nearness = Nearness.NEIGHBOURS
        if mine & theirs:
            nearness = Nearness.ONE_ROOT
        elif earlier.is_file and later.is_file and are_numbered(earlier.home, later.home):
            nearness = Nearness.NUMBERED
        seen = [*sketches.beginnings_of(earlier), *sketches.wholes_of(earlier)]
        relation = relate(as_training(seen, _path(earlier), settings=before.settings), after, nearness)
        if isinstance(relation, Resume):
            yield earlier, bool(mine & theirs), relation


def _sketched(root: Root, sketches: Sketches) -> tuple[Training[Piece], set[str]]:
    """Its beginning, and the outputs that it names."""
    seen = sketches.beginnings_of(root)
    training = as_training(seen, _path(root), settings=sketches.settings(root))
    return training, {output for sketch in seen for output in sketch.named}


def _path(root: Root) -> str:
    return root.home if root.is_file else f"{root.home}/"
