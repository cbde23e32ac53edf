"""Joins pairs of roots, and has the helpers that several rules use."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from bridge.adapters import Role
from bridge.parsing import hints
from bridge.parsing.files import upwards
from bridge.reading.entry import Entry
from bridge.reading.openings import Openings
from bridge.reading.output_folders import path_digest
from bridge.reading.roots import Root

Pair = tuple[Root, Root]
NEAR = 3
"""Roots are neighbours where each lies at most so many folders below a common one."""
MOST_FILES = 100


def joined(roots: list[Root], pairs: Iterable[Pair]) -> list[Root]:
    """The outermost root of each group takes the others' files. Among equals, the first of a pair does."""
    leaders = {root: root for root in roots}

    def leader_of(root: Root) -> Root:
        while leaders[root] is not root:
            root = leaders[root]
        return root

    for pair in list(pairs):
        first, second = map(leader_of, pair)
        if first is not second:
            first, second = (second, first) if first.home.startswith(f"{second.home}/") else (first, second)
            leaders[second] = first
            first.entries += second.entries
    return [root for root in roots if leaders[root] is root]


def are_trials(left: Root, right: Root) -> bool:
    """Whether the paths differ in a seed, a fold or the like."""
    own = [{name for name in root.home.split("/") if hints.is_one_of_several(name)} for root in (left, right)]
    numbers = [{tuple(re.findall(r"\d+", name)) for name in names} for names in (own[0] - own[1], own[1] - own[0])]
    return all(numbers) and numbers[0] != numbers[1]


def files_to_compare(root: Root) -> list[Entry]:
    """Its logs, and its first snapshot."""
    snapshots = sorted(root.snapshots, key=lambda entry: (entry.claim.step or 0, -entry.file.size))
    return (root.logs + snapshots[:1])[:MOST_FILES]


def settings_files(root: Root) -> list[Entry]:
    """The files that may say how the job was started."""
    return [entry for entry in root.entries if entry.claim.role is not Role.WEIGHTS and not entry.claim.checkpoint]


def setting_digests(root: Root, openings: Openings) -> dict[str, str]:
    entries = settings_files(root)[:MOST_FILES]
    return {key: value for entry in entries for key, value in openings.beginning(entry).settings.items()}


def logs_below(roots: Iterable[Root]) -> dict[str, list[Root]]:
    """For each folder, the roots with a history that lie anywhere below it."""
    below = defaultdict(list)
    for root in (root for root in roots if root.histories):
        for folder in islice(upwards(root.home), 1, None):
            below[folder].append(root)
    return below


def depth_below(folder: str, root: Root) -> int:
    return root.folder[len(folder) :].count("/")


def by_path_digest(roots: Iterable[Root]) -> dict[str | None, list[Root]]:
    named = defaultdict(list)
    for root in (root for root in roots if root.histories and not root.is_file):
        named[path_digest(root.home)].append(root)
    return named
