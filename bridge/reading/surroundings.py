"""Adds a run's system metrics, its group, and the present path of its best checkpoint."""

from __future__ import annotations

import os
import posixpath

from bridge.model import Group, Run
from bridge.model.own_tags import without_password
from bridge.model.points import by_key, distinct
from bridge.parsing.files import is_url
from bridge.reading.naming import name_of_folder
from bridge.reading.roots import Root
from bridge.reading.sources import Source
from bridge.recorded import names_in_path
from bridge.support.digests import digest

_DEEPEST_CHECKPOINT = 3


def add_surroundings(run: Run, root: Root, sources: list[Source]) -> None:
    samples = by_key(series for source in sources for series in source.facts.system)
    run.metrics = {key: distinct(series) for key, series in samples.items()} | run.metrics
    if given := next(filter(None, (source.facts.group for source in sources)), None):
        run.group = Group(given)
    elif search := next(filter(None, (source.facts.search for source in sources)), None):
        folder = root.real(search)
        run.group = Group(name_of_folder(folder), digest(without_password(folder)))
    if recorded := run.tags.get("best_checkpoint"):
        run.best_checkpoint = _where_it_is_now(str(recorded), root)


def _where_it_is_now(recorded: str, root: Root) -> str:
    """The training wrote the path from its own directory, perhaps on another machine."""
    names = names_in_path(recorded)
    checkpoints = {entry.claim.checkpoint for entry in root.entries}
    for depth in range(min(len(names), _DEEPEST_CHECKPOINT), 0, -1):
        for folder in dict.fromkeys([root.folder, *(entry.claim.root for entry in root.histories)]):
            path = posixpath.join(folder, *names[-depth:])
            if path in checkpoints or (not is_url(path) and os.path.exists(path)):
                return root.real(path)
    return recorded
