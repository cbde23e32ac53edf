"""Shares a root's files out among its trainings, and fills each run as far as its id depends on it."""

from __future__ import annotations

import contextlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bridge.model import Run
from bridge.model.origin import origin_of
from bridge.parsing.files import is_url
from bridge.reading.consoles.chaining import trainings_of
from bridge.reading.consoles.joining import join
from bridge.reading.explaining import by_cause
from bridge.reading.filling import fill, makes_run
from bridge.reading.grouping import trainings
from bridge.reading.leftovers import leftovers
from bridge.reading.roots import Root
from bridge.reading.shares import Shares
from bridge.reading.sources import Damage, Source, Sources
from bridge.reading.timeline import Timeline


class Draft(NamedTuple):
    """A run with the files that it was made of. It has no attachments yet, and is not redacted."""

    run: Run
    timeline: Timeline
    extra: list[Source]
    """Its files besides those of the timeline: settings, scores, arrays and console logs."""
    left_out: dict[str, str]
    """For the path of each file that is not this training's after all, the reason."""
    printed: Timeline | None = None
    """The same training in a console log, where better files have its history."""

    @property
    def sources(self) -> list[Source]:
        return self.timeline.sources + self.extra

    @property
    def paths(self) -> set[str]:
        return {source.entry.file.path for source in self.sources}


def drafts_of(sources: Sources, histories: list[Source]) -> list[Draft]:
    timelines, loose = trainings(histories)
    consoles = join(trainings_of(sources.jobs()), timelines)
    if consoles.only_printed and not timelines:  # the last printed training is the one that the other files describe
        timelines.append(consoles.only_printed.pop())
    timelines = timelines or [Timeline()]
    shares = Shares(timelines, sources)
    drafts = [_printed_draft(one, sources.root) for one in consoles.only_printed if makes_run(one.sources)]
    for timeline in timelines:
        extra = _extra_sources(timeline, loose, sources, shares) + consoles.sources.get(timeline, [])
        if not makes_run(extra + timeline.sources):
            continue
        run = _empty_run(sources.root)
        _warn_of_damage(run, [damage for damage in sources.damaged if shares.concerns(timeline, damage.entry)])
        left_out = leftovers(extra, timeline, run)
        extra = [source for source in extra if source.entry.file.path not in left_out]
        fill(run, timeline, extra, shares.checkpoints[timeline])
        run.origin = origin_of(run)
        printed = consoles.as_printed.get(timeline)
        run.printed = printed.history if printed else {}
        drafts.append(Draft(run, timeline, extra, left_out, printed))
    return drafts


def _printed_draft(timeline: Timeline, root: Root) -> Draft:
    """For a training that only a console log has."""
    run = _empty_run(root)
    fill(run, timeline, [], {})
    run.origin = origin_of(run)
    return Draft(run, timeline, [], {})


def _extra_sources(timeline: Timeline, loose: list[Source], sources: Sources, shares: Shares) -> list[Source]:
    """Trials may have settings in common, but never scores."""
    extra = [source for source in loose if shares.preference(timeline, source.entry)]
    extra += sources.others(partial(shares.preference, timeline))
    return [source for source in extra if not (source.facts.scores and shares.is_shared(timeline, source.entry))]


def _warn_of_damage(run: Run, damaged: list[Damage]) -> None:
    run.warnings += by_cause((one.entry.short_path, one.cause) for one in damaged if not one.half_written)
    run.half_written += by_cause((one.entry.short_path, one.cause) for one in damaged if one.half_written)


def _empty_run(root: Root) -> Run:
    return Run(name=root.name, path=root.path, owner=_owner(root.path))


def _owner(path: str) -> str | None:
    with contextlib.suppress(OSError, KeyError, NotImplementedError):
        return None if is_url(path) else Path(path).owner()
    return None
