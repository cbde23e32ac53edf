"""Gives each training what `runbridge run` has recorded of the commands that made it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

from bridge.compose.sources import Source
from bridge.link.training import Training
from bridge.parsing import hints
from bridge.scan.places import launch_of


def commands_by_training(
    jobs: list[Source], trainings: list[Training[Source]], printed: Mapping[Training[Source], list[Source]]
) -> dict[Training[Source], list[Source]]:
    """The latest first. `trainings` are the oldest first, and `printed` has the jobs of those with better files."""
    holders = {(job.path, job.number): one for one in trainings for job in (*one.pieces, *printed.get(one, ()))}
    launches: dict[tuple[Training[Source], object], list[Source]] = defaultdict(list)
    for job in jobs:
        if command := job.facts.command:
            holder = holders.get((job.path, job.number)) if job.facts.series else None
            holder = holder or _trained_next(command.started or 0, trainings)
            launches[holder, launch_of(job.entry.file)].append(Source.of(job.entry, command, job.number))
    commands: dict[Training[Source], list[Source]] = {training: [] for training in trainings}
    for (training, _), ranks in launches.items():
        commands[training] += _of_the_first_rank(ranks)
    return {training: _with_only_the_last_end(own) for training, own in commands.items()}


def _trained_next(moment: float, trainings: list[Training[Source]]) -> Training[Source]:
    """For a command that printed no rows."""
    return next((one for one in trainings if one.span and one.span[1] >= moment), trainings[-1])


def _of_the_first_rank(commands: list[Source]) -> list[Source]:
    """With the exit of the rank that stopped first: a launcher then stops the others."""
    lowest = min(hints.rank_in(one.entry.file.name) or 0 for one in commands)
    *earlier, last = (one for one in commands if (hints.rank_in(one.entry.file.name) or 0) == lowest)
    stopped = (one.facts for one in commands if one.facts.exit)
    if first := min(stopped, key=lambda facts: facts.ended or math.inf, default=None):
        last = last.with_facts(exit=first.exit, finished=False)
    return [*earlier, last]


def _with_only_the_last_end(commands: list[Source]) -> list[Source]:
    latest_first = sorted(commands, key=lambda one: -(one.facts.started or 0))
    return latest_first[:1] + [one.with_facts(exit=None, finished=None) for one in latest_first[1:]]
