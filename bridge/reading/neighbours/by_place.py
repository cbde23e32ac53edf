"""Roots whose paths differ only in words for a kind of thing or a split."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from bridge.adapters import Role
from bridge.parsing import hints
from bridge.reading import places
from bridge.reading.neighbours.pairs import Pair
from bridge.reading.roots import Root


def at_one_place(roots: list[Root]) -> Iterator[Pair]:
    """`train.csv` and `val.csv`; `logs/exp1` and `checkpoints/exp1`."""
    by_place: dict[places.Place, list[Root]] = defaultdict(list)
    for root in roots:
        by_place[places.of_root(root)].append(root)
    for group in (group for group in by_place.values() if len(group) > 1):
        for leader, *others in _trainings(sorted(group, key=_precedence)):
            yield from ((leader, other) for other in others)


def _precedence(root: Root) -> tuple[object, ...]:
    """The folder with the training's own log leads."""
    split = hints.split_in(posixpath.basename(root.entries[0].claim.root))
    return not root.histories, split not in (None, hints.TRAIN), root.is_file, root.home


def _trainings(group: list[Root]) -> list[list[Root]]:
    """All of them as one, unless two folders are rivals. Then each folder is a training."""
    by_folder: dict[str, list[Root]] = defaultdict(list)
    for root in group:
        by_folder[root.folder].append(root)
    has_rivals = any(_are_rivals(*pair) for pair in combinations(by_folder.values(), 2))
    return [group] if group[0].histories and not has_rivals else list(by_folder.values())


def _are_rivals(left: list[Root], right: list[Root]) -> bool:
    """For the roots of two folders: each has a record or a job of the same kind, and they are not two splits."""
    kinds = [
        {entry.adapter for root in roots for entry in root.entries if entry.claim.role in (Role.HISTORY, Role.JOB)}
        for roots in (left, right)
    ]
    splits = {hints.split_in(posixpath.basename(roots[0].folder)) for roots in (left, right)}
    nested = right[0].folder.startswith(f"{left[0].folder}/") or left[0].folder.startswith(f"{right[0].folder}/")
    return bool(kinds[0] & kinds[1]) and (len(splits) == 1 or (None in splits and not nested))
