"""Joins the files that the processes of one job wrote side by side. The first rank gives a shared key."""

from __future__ import annotations

from bridge.model.points import overlap
from bridge.model.settings import differing
from bridge.parsing import hints
from bridge.reading.sources import Source
from bridge.reading.timeline import Timeline
from bridge.support.words import listed


def jobs(pieces: list[Source]) -> list[Timeline]:
    """One timeline for each job, with its ranks joined. `pieces` are in the order in which they began."""
    groups: list[list[Timeline]] = []
    latest: dict[str, list[Timeline]] = {}
    for piece in pieces:
        timeline, stream = Timeline.of(piece), _ranks_stream(piece)
        if stream in latest and any(_ran_together(one, timeline) for one in latest[stream]):
            latest[stream].append(timeline)
        else:
            groups.append([timeline])
            if timeline.history or stream not in latest:
                latest[stream] = groups[-1]
    for group in groups:
        group.sort(key=lambda timeline: _rank(timeline.sources[0]) or 0)
        for other in group[1:]:
            _add_rank(group[0], other)
    return [group[0] for group in groups]


def _rank(piece: Source) -> int | None:
    file = piece.entry.file
    in_folder = hints.rank_in(file.folder.name) if piece.facts.session != piece.facts.stream else None
    return hints.rank_in(file.name) if in_folder is None else in_folder


def _ranks_stream(piece: Source) -> str:
    """Ranks may each have a folder."""
    own_folder = piece.facts.session and hints.rank_in(piece.entry.file.folder.name) is not None
    return f"{piece.facts.format} {piece.facts.session if own_folder else piece.stream}"


def _ran_together(one: Timeline, other: Timeline) -> bool:
    if one.is_surely_not(other) or differing(one.settings, other.settings):
        return False
    mine, theirs = one.span, other.span
    if mine is None or theirs is None:
        return bool(one.history and other.history) and _rank(one.sources[0]) != _rank(other.sources[0])
    # Two machines' clocks differ a little, so a restart may seem to begin before the end.
    common = min(mine[1], theirs[1]) - max(mine[0], theirs[0])
    began_in_time = other.started <= mine[1]
    return began_in_time and common > 0 and 2 * common > min(mine[1] - mine[0], theirs[1] - theirs[0])


def _add_rank(first: Timeline, other: Timeline) -> None:
    shared = [key for key, series in other.history.items() if len(overlap({key: series}, first.history).conflicts)]
    if shared:
        other.set_aside += [other.history[key] for key in shared]
        other.history = {key: series for key, series in other.history.items() if key not in shared}
        first.sources[0].facts.notes.append(
            f"took {listed(shared, 3)} from the first of several processes that logged it"
        )
    first.extend(other)
