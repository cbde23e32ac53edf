"""Places final results, which have no step, in a run's history."""

from __future__ import annotations

import numpy as np

from bridge.link.curves import rounding
from bridge.model import Run, Series
from bridge.model.points import comparable, last_step, same_values
from bridge.reading.sources import Source


def _is_logged(score: Series, series: Series | None) -> bool:
    if series is None:
        return False
    wanted = np.full(len(series), comparable(score.values)[0])
    return bool(same_values(wanted, comparable(series.values), series.precision).any())


def _apart_from_curves(score: Series, source: Source, run: Run) -> Series:
    """A freely named file may mean something else by `loss` than the log does. Then its name prefixes the key."""
    known = run.metrics.get(score.key)
    if known is None or _is_logged(score, known) or _is_rounded(score, known) or source.facts.part is None:
        return score
    key = f"{source.entry.file.stem}/{score.key}"
    return score.but(key=key, chart_key=key)


def _is_ahead_of_its_curve(score: Series, source: Source, run: Run) -> bool:
    """A file with the latest values may be read a moment after the log, which will have them too."""
    curve, step = run.metrics.get(score.key), source.facts.step
    return bool(curve and step is not None and source.facts.part and step > curve.steps[-1])


def _is_rounded(score: Series, series: Series) -> bool:
    return bool(rounding(score.values, series.values[-1:]) or rounding(series.values[-1:], score.values))


def add_scores(run: Run, sources: list[Source], end: int) -> None:
    """A score that the history lacks becomes a point at the last step."""
    end = max(end, last_step(run.metrics.values()) or 0)
    # The smallest files go first: one that gathers the others is updated key by key, and may mix trainings.
    placed: set[tuple[str, int]] = set()
    for source in sorted(sources, key=lambda source: len(source.facts.scores)):
        step = end if source.entry.claim.step is None else source.entry.claim.step
        for score in source.facts.scores:
            if _is_ahead_of_its_curve(score, source, run):
                run.notes.append(f"left out {score.key} in {source.entry.file.name}, which is ahead of its log")
                continue
            score = _apart_from_curves(score, source, run)
            known = run.metrics.get(score.key)
            repeated = _is_logged(score, known) or _is_logged(score, run.abandoned.get(score.key))
            repeated |= bool(known and source.facts.part and _is_rounded(score, known))
            if (score.key, step) not in placed and not repeated and not (known and score.key == "epoch"):
                point = score.but(steps=np.array([step], dtype=np.int64))
                run.metrics[score.key] = known.followed_by([point]) if known else point
                run.scores[score.key] = run.scores.get(score.key, 0) + (step == end)
                run.stepless += [score.key] if source.entry.claim.step is None else []
            placed.add((score.key, step))
