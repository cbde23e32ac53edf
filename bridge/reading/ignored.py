"""Keeps the list of what was ignored short enough to read."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable

from bridge.model import Ignored
from bridge.model.redaction import Secrets
from bridge.parsing.files import parent_of

_MOST_IN_A_FOLDER = 10
_MOST_BELOW_A_FOLDER = 100


def folded(ignored: Iterable[Ignored], secrets: Secrets) -> list[Ignored]:
    """Redacted and sorted. Where a folder has many entries with one reason, the folder stands for them."""
    by_reason: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for one in ignored:
        by_reason[one.reason, one.lost].add(one.path)
    return sorted(
        Ignored(
            secrets.path(path), secrets.text(reason if number == 1 else f"{reason} ({number:,} in this folder)"), lost
        )
        for (reason, lost), paths in by_reason.items()
        for path, number in _fold(paths).items()
    )


def _fold(paths: set[str]) -> dict[str, int]:
    """For each path that is left, how many it stands for."""
    groups = {path: {path: 1} for path in paths}
    for depth in range(max(path.count("/") for path in paths), 0, -1):
        above: dict[str, dict[str, int]] = defaultdict(dict)
        for path, group in groups.items():
            above[parent_of(path) if path.count("/") == depth and posixpath.basename(path) else path].update(group)
        groups = {
            folder: {folder: sum(group.values())} if _too_many(folder, group) else group
            for folder, group in above.items()
        }
    return {path: number for group in groups.values() for path, number in group.items()}


def _too_many(folder: str, paths: Collection[str]) -> bool:
    return len(paths) > _MOST_BELOW_A_FOLDER or sum(parent_of(path) == folder for path in paths) > _MOST_IN_A_FOLDER
