"""Shares a root's files out among its trainings, and fills each run as far as its id depends on it."""

from __future__ import annotations

import contextlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bridge.compose.commands import commands_by_training
from bridge.compose.console_jobs import printed_trainings
from bridge.compose.explaining import by_cause
from bridge.compose.filling import fill, makes_run
from bridge.compose.own_files import Shares, leftovers
from bridge.compose.printed import join
from bridge.compose.sources import Damage, Source, Sources
from bridge.link.link import as_one, link
from bridge.link.training import Training
from bridge.model import Run
from bridge.model.origin import origin_of
from bridge.parsing.files import is_url
from bridge.scan.roots import Root


class Draft(NamedTuple):
    """A run with the files that it was made of. It has no attachments yet, and is not redacted."""

    run: Run
    training: Training[Source]
    extra: list[Source]
    """Its files besides those of the training: settings, scores, arrays and console logs."""
    left_out: dict[str, str]
    """For the path of each file that is not this training's after all, the reason."""
    printed: Training[Source] | None = None
    """The same training in a console log, where better files have its history."""

    @property
    def sources(self) -> list[Source]:
        return self.training.pieces + self.extra

    @property
    def paths(self) -> set[str]:
        return {source.entry.file.path for source in self.sources}


def drafts_of(sources: Sources, histories: list[Source]) -> list[Draft]:
    trainings, loose = _trainings(histories)
    logs = printed_trainings(jobs := sources.jobs())
    if sources.root.is_one_run:
        trainings, logs = as_one(trainings), as_one(logs)
    consoles = join(logs, trainings, sources.root.is_one_run)
    if consoles.only_printed and not trainings:  # the last printed training is the one that the other files describe
        trainings.append(consoles.only_printed.pop())
    trainings = trainings or [Training()]
    shares = Shares(trainings, sources)
    commands = commands_by_training(jobs, [*consoles.only_printed, *trainings], consoles.jobs)
    drafts = [
        _printed_draft(one, commands[one], sources.root)
        for one in consoles.only_printed
        if makes_run(one.pieces + commands[one])
    ]
    for training in trainings:
        extra = _extra_sources(training, loose, sources, shares) + consoles.jobs.get(training, []) + commands[training]
        if not makes_run(extra + training.pieces):
            continue
        run = _empty_run(sources.root)
        _warn_of_damage(run, [damage for damage in sources.damaged if shares.concerns(training, damage.entry)])
        left_out = leftovers(extra, training, run)
        extra = [source for source in extra if source.entry.file.path not in left_out]
        fill(run, training, extra, shares.checkpoints[training])
        run.origin = origin_of(run)
        printed = consoles.as_printed.get(training)
        run.provenance.printed = printed.history if printed else {}
        drafts.append(Draft(run, training, extra, left_out, printed))
    return drafts


def _trainings(histories: list[Source]) -> tuple[list[Training[Source]], list[Source]]:
    """The trainings, the oldest first, and the files that have no history to place them by."""
    pieces = [one for one in histories if one.facts.series or (one.facts.stream and not one.facts.snapshot)]
    placed = set(pieces)
    loose = [one for one in histories if one not in placed]
    linked = link(sorted(pieces, key=lambda one: (one.facts.started or 0, one.entry.claim.step or 0, one.number)))
    trainings, empty = [one for one in linked if one.history], [one for one in linked if not one.history]
    # A process that logged nothing is a run only where nothing else is.
    if empty and not trainings:
        loose += empty[-1].pieces
        # It may have begun two files, of which only the earlier says how it ended.
        loose += [source for log in empty[-2:-1] for source in log.pieces if source.facts.exit]
    return trainings, loose


def _printed_draft(training: Training[Source], commands: list[Source], root: Root) -> Draft:
    """For a training that only a console log has."""
    run = _empty_run(root)
    fill(run, training, commands, {})
    run.origin = origin_of(run)
    return Draft(run, training, commands, {})


def _extra_sources(training: Training[Source], loose: list[Source], sources: Sources, shares: Shares) -> list[Source]:
    """Trials may have settings in common, but never scores."""
    extra = [source for source in loose if shares.preference(training, source.entry)]
    extra += sources.others(partial(shares.preference, training))
    return [source for source in extra if not (source.facts.scores and shares.is_shared(training, source.entry))]


def _warn_of_damage(run: Run, damaged: list[Damage]) -> None:
    run.warnings += by_cause((one.entry.short_path, one.cause) for one in damaged if not one.half_written)
    run.unsettled.half_written += by_cause((one.entry.short_path, one.cause) for one in damaged if one.half_written)


def _empty_run(root: Root) -> Run:
    return Run(name=root.name, path=root.path, owner=_owner(root.path))


def _owner(path: str) -> str | None:
    with contextlib.suppress(OSError, KeyError, NotImplementedError):
        return None if is_url(path) else Path(path).owner()
    return None
