"""What release 1 made of a root's files. FROZEN: runs that it sent are known again by this, and keep their ids."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from bridge.adapters import Role
from bridge.errors import FormatError
from bridge.model import Facts, Run
from bridge.model.points import by_key, held
from bridge.model.settings import differing
from bridge.reading.entry import Entry
from bridge.reading.filling import not_in_run
from bridge.reading.restarts import Chains, restart_of
from bridge.reading.roots import Root
from bridge.reading.sources import Source, Sources
from bridge.reading.timeline import Timeline


class ReleasedChains(Chains):
    """It knew no ranks, kept only the last of the attempts that start over, and cut every key at one step."""

    def jobs(self, pieces: list[Source]) -> list[Timeline]:
        return list(map(Timeline.of, pieces))

    def is_another_training(self, earlier: Timeline, later: Timeline) -> bool:
        restarts = _begins_no_later(earlier, later) and self.restart_steps(earlier, later)
        return bool(restarts and (earlier.finished or differing(earlier.settings, later.settings)))

    def resumes(self, earlier: Timeline, later: Timeline) -> bool:
        if any(timeline.sources[0].facts.stream is None for timeline in (earlier, later)):
            return False
        alike = bool(earlier.settings and later.settings) and not differing(earlier.settings, later.settings)
        if not (earlier.history and later.history):
            return alike
        if _begins_no_later(earlier, later):
            return alike and earlier.finished is False
        return alike or self.is_shown_to_resume(earlier, later)

    def restart_steps(self, earlier: Timeline, later: Timeline) -> dict[str, int]:
        firsts = {key: int(series.steps[0]) for key, series in later.history.items()}
        start = later.sources[0].facts.restarts_at
        if start is None and (start := firsts.get(restart_of(earlier, later) or "")) is None:
            return {}
        steps = {key: min(start, firsts.get(key, start)) for key in earlier.history}
        return {key: step for key, step in steps.items() if earlier.history[key].steps[-1] >= step}


def _begins_no_later(earlier: Timeline, later: Timeline) -> bool:
    return bool(earlier.history and later.history) and later.first_step <= earlier.first_step


def may_differ(sources: Sources) -> bool:
    """Most roots are read as they were, and need not be assembled twice."""
    read = [source for entry in sources.root.entries if sources.was_read(entry) and (source := sources.read(entry))]
    pieces = [source for source in read if source.facts.series and not source.facts.snapshot]
    elsewhere = any(entry.claim.root != sources.root.home for entry in sources.root.entries)
    return elsewhere or len(pieces) > 1 or any(source.facts.as_released for source in read)


def released_roots(sources: Sources) -> Iterator[Sources]:
    """It had a root for each one that the claims name."""

    def facts_of(entry: Entry) -> Facts:
        source = sources.read(entry)
        if source is None:
            raise FormatError("unreadable")
        return source.facts.as_released or source.facts.model_copy(update={"trial": None})

    groups = defaultdict(list)
    for entry in (entry for entry in sources.root.entries if entry.claim.role is not Role.CONSOLE):
        groups[entry.claim.root].append(entry)
    for home, entries in groups.items():
        if any(entry.claim.role is not Role.SETTINGS for entry in entries):
            yield Sources(Root(sources.root.real(home), home, entries), facts_of)


def inherit(run: Run, root: Root, former: list[Run], has_rivals: bool) -> None:
    """`former` are the runs that release 1 made of this one's files. The id is that of the one with most points.

    With `has_rivals`, what it took for abandoned is likely another of the root's trainings.
    """
    main = max(former, key=lambda one: sum(map(len, one.metrics.values())))
    run.origin = main.origin
    run.former_arrays = sum(array.bytes is not None for array in main.sharding.arrays) if main.sharding else 0
    run.origin.place = "" if main.path == root.path else posixpath.relpath(f"/{main.path}", f"/{root.path}")
    history = [series for one in former for series in one.metrics.values()]
    history += [series for one in former for series in one.abandoned.values() if not has_rivals]
    wrong = not_in_run([series for series in history if series.key in run.metrics], run)
    run.misread = by_key(series.take(~held(series, run.abandoned.get(key))) for key, series in wrong.items())
    if len(former) > 1 or not_in_run(list(main.metrics.values()), run) or main.first_logged != run.first_logged:
        kept = {"metrics", "abandoned", "scores", "first_logged", "saved_step"}
        run.former += [
            Run(name="", path="", **{name: getattr(one, name) for name in kept}) for one in former if one.metrics
        ]
