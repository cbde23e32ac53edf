"""Checkpoint files that a training saved beside its log's folder, and not in it."""

from __future__ import annotations

from itertools import islice

from bridge.adapters import Role
from bridge.parsing.files import upwards
from bridge.reading.entry import Entry
from bridge.reading.neighbours.pairs import NEAR, depth_below, logs_below, setting_digests
from bridge.reading.openings import Openings
from bridge.reading.roots import Root


def place_checkpoint_files(roots: list[Root], openings: Openings) -> tuple[list[Root], list[Entry]]:
    """Gives each to the one job nearby that has its settings. Returns the roots, and the files that suit several."""
    below, ambiguous = logs_below(roots), list[Entry]()
    for root in (root for root in roots if all(one.claim.checkpoint == one.file.path for one in root.entries)):
        folders = (folder for folder in islice(upwards(root.home), NEAR) if folder in below)
        near = next(([log for log in below[one] if depth_below(one, log) <= NEAR] for one in folders), [])
        jobs = [log for log in near if log.has_role(Role.JOB)]
        for entry in list(root.entries) if jobs else ():
            own = openings.beginning(entry).settings
            if suiting := [log for log in jobs if _has_all(own, log, openings)]:
                root.entries.remove(entry)
                (suiting[0].entries if len(suiting) == 1 else ambiguous).append(entry)
    return [root for root in roots if root.entries], ambiguous


def _has_all(settings: dict[str, str], log: Root, openings: Openings) -> bool:
    """Whether the job has all of the checkpoint's settings. If that has none, a job file must have none too."""
    if settings:
        return settings.items() <= setting_digests(log, openings).items()
    return any(one.claim.role is Role.JOB and not openings.beginning(one).settings for one in log.entries)
