"""Fills one run from the files that belong to it: `training` has its history, and `extra` the rest."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

import numpy as np

from bridge.adapters import Role
from bridge.compose.ending import add_status, add_times
from bridge.compose.figures import first_known, joined_sharding
from bridge.compose.sources import Source
from bridge.link.curves import rounding
from bridge.link.training import Training
from bridge.model import Facts, Hardware, Param, Run, Series, Tag
from bridge.model.points import History, abandoned_notes, by_key, comparable, distinct, held, last_step, same_values
from bridge.model.settings import differing, is_same_setting
from bridge.parsing import hints
from bridge.parsing.resuming import BLOCK_BYTES, is_checked_by_samples
from bridge.scan.roots import Entry, recency
from bridge.support.words import listed


def _furthest_first(training: Training[Source]) -> list[Source]:
    return sorted(training.pieces, key=lambda source: source.facts.step or 0)[::-1]


def most_trusted_first(training: Training[Source], extra: list[Source]) -> list[Source]:
    """Among equals, the snapshot that reaches furthest and the latest piece of a log come first."""
    return sorted(_furthest_first(training) + extra, key=lambda source: -source.facts.rank)


def fill(run: Run, training: Training[Source], extra: list[Source], checkpoints: dict[str, Entry]) -> None:
    own, used = _furthest_first(training), most_trusted_first(training, extra)
    ranked = [source.facts for source in used]

    run.metrics = {key: distinct(series) for key, series in training.history.items()}
    run.abandoned = _not_in_run(training.abandoned, run)
    run.provenance.set_aside = _not_in_run(training.set_aside, run)
    run.notes += abandoned_notes(run.abandoned)
    run.saved_step = max((facts.step for facts in ranked if facts.snapshot and facts.step is not None), default=None)
    _add_scores(run, [source for source in extra + own if source.facts.scores], run.saved_step or 0)
    if best := next((facts.best for facts in ranked if facts.best), None):
        run.metrics.setdefault(best.key, best)

    _add_settings(run, _without_clashes(ranked))
    run.notes += _overruled_notes(run, used)
    add_times(run, training, used, checkpoints.values())
    add_status(run, training, extra, used)
    waiting = [source.entry.short_path for source in used if source.facts.growing]
    run.unsettled.half_written += [
        f"{name}: its end may be half-written, so it waits for a later sync" for name in waiting
    ]
    run.unsettled.growing |= bool(run.unsettled.half_written) or any(
        facts.job and facts.job.is_live for facts in ranked
    )
    run.unsettled.growing |= any(
        is_checked_by_samples(source.entry.file) for source in used if source.entry.file.size >= BLOCK_BYTES
    )
    run.unsettled.open_step = max((facts.open_step for facts in ranked if facts.open_step is not None), default=None)
    run.trial = training.trial
    run.formats = sorted({facts.format for facts in ranked})
    in_checkpoints = list(checkpoints.values()) or [source.entry for source in extra if source.checkpoint]
    if latest := max(in_checkpoints, key=lambda one: (recency(one), one.file.modified), default=None):
        run.checkpoint, run.checkpoint_step = posixpath.basename(latest.claim.checkpoint or ""), latest.claim.step
    run.warnings += [f"{source.entry.short_path}: {text}" for source in used for text in source.facts.warnings]
    run.notes += dict.fromkeys(text for facts in ranked for text in facts.notes)


def _without_clashes(ranked: list[Facts]) -> list[Facts]:
    """Where a freely named settings file gives a known param another value, its name prefixes that key."""
    known: dict[str, Param] = {}
    result = []
    for facts in ranked:
        clashing = [
            key for key, value in facts.params.items() if not is_same_setting(value, known.setdefault(key, value))
        ]
        if clashing and facts.part and not facts.series:
            params = {f"{facts.part}.{key}" if key in clashing else key: value for key, value in facts.params.items()}
            facts = facts.model_copy(update={"params": params})
        result.append(facts)
    return result


def _overruled_notes(run: Run, used: list[Source]) -> Iterator[str]:
    """A settings file that is known by name keeps its keys as they are, so a more trusted file can overrule it."""
    for source in used:
        is_known_by_name = source.entry.claim.role is Role.SETTINGS and not source.facts.part
        if is_known_by_name and not source.checkpoint and (keys := differing(source.facts.params, run.params)):
            yield f"left out what {source.entry.short_path} gives for {listed(keys)}, as another file says otherwise"


def _add_settings(run: Run, ranked: list[Facts]) -> None:
    derived, tags = {}, dict[str, Tag]()
    known = [facts for facts in ranked if not (facts.job and facts.job.has_guessed_params)]
    has_better_params = any(facts.params for facts in known)
    for facts in reversed(ranked):
        run.params.update({} if has_better_params and facts.job and facts.job.has_guessed_params else facts.params)
        derived.update(facts.derived_params)
        tags.update(facts.tags | {f"software.{name}": version for name, version in facts.software.items()})
        run.name = facts.name or run.name
        run.own_logger.logged_to = facts.logged_to or run.own_logger.logged_to
        run.own_logger.logged_under = facts.logged_under or run.own_logger.logged_under
        run.own_logger.live_names = facts.live_names or run.own_logger.live_names
        run.edits = facts.edits.on_top_of(run.edits)
        run.own_logger.destination = facts.destination or run.own_logger.destination
    run.derived_params = sorted(derived.keys() - run.params.keys())
    run.params = dict(sorted((derived | run.params).items()))
    run.hardware = first_known([Hardware(), *(facts.hardware for facts in ranked)])
    run.sharding = joined_sharding(ranked)
    run.tags = tags | run.hardware.tags() | (run.sharding.tags() if run.sharding else {})


def makes_run(sources: list[Source]) -> bool:
    """A model's scores make one together with its settings, even where neither file would alone."""
    not_settings = [source.facts for source in sources if source.entry.claim.role is not Role.SETTINGS]
    has_scores = any(hints.is_score(score.key) for facts in not_settings for score in facts.scores)
    has_settings = any(source.facts.params for source in sources if source.entry.claim.role is Role.SETTINGS)
    return any(facts.makes_run for facts in not_settings) or (has_scores and has_settings)


def _not_in_run(history: list[Series], run: Run) -> dict[str, Series]:
    return by_key(distinct(one.take(~held(one, run.metrics.get(key)))) for key, one in by_key(history).items())


# Scores: final results, which have no step, in a run's history.


def _is_logged(score: Series, series: Series | None) -> bool:
    if series is None:
        return False
    wanted = np.full(len(series), comparable(score.values)[0])
    return bool(same_values(wanted, comparable(series.values), series.precision).any())


def _apart_from_curves(score: Series, source: Source, curves: History) -> Series:
    """A freely named file may mean something else by `loss` than the log does. Then its name prefixes the key."""
    known = curves.get(score.key)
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


def _add_scores(run: Run, sources: list[Source], end: int) -> None:
    """A score that the history lacks becomes a point at the last step."""
    end = max(end, last_step(run.metrics.values()) or 0)
    # The smallest files go first: one that gathers the others is updated key by key, and may mix trainings.
    placed: set[tuple[str, int]] = set()
    logged = dict(run.metrics)
    for source in sorted(sources, key=lambda source: len(source.facts.scores)):
        step = end if source.scored_step is None else source.scored_step
        is_one_of_a_curve = source.facts.evaluates and source.scored_step is not None
        for score in source.facts.scores:
            if _is_ahead_of_its_curve(score, source, run):
                run.notes.append(f"left out {score.key} in {source.entry.file.name}, which is ahead of its log")
                continue
            score = _apart_from_curves(score, source, logged if is_one_of_a_curve else run.metrics)
            known = run.metrics.get(score.key)
            repeated = _is_logged(score, known) or _is_logged(score, run.abandoned.get(score.key))
            repeated |= bool(known and source.facts.part and _is_rounded(score, known))
            repeated &= score.key in logged or not is_one_of_a_curve
            if (score.key, step) not in placed and not repeated and not (known and score.key == "epoch"):
                point = score.but(steps=np.array([step], dtype=np.int64))
                run.metrics[score.key] = known.followed_by([point]) if known else point
                run.provenance.scores[score.key] = run.provenance.scores.get(score.key, 0) + (step == end)
                run.provenance.stepless += [score.key] if source.scored_step is None else []
            placed.add((score.key, step))
