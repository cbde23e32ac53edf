"""Makes the pieces of one root comparable: finds a table's rounding, its true steps, and keys that only look alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bridge.link.curves import at_common_steps, digits_of, is_copy, is_measured, rounding_of
from bridge.model import Facts, Series
from bridge.model.piece import P, Piece
from bridge.model.points import History, count, is_curve, overlap
from bridge.parsing import hints

_MOST_COMPARED = 50


def fitted(pieces: list[P]) -> list[P]:
    """The same pieces, in the same order. Those that had to change have new Facts."""
    if len(pieces) < 2:
        return pieces
    pieces = _with_parts_apart(pieces)
    pairs = _tables_and_their_peers(pieces)
    for table, peer in pairs:
        pieces[table] = replace(pieces[table], facts=_fitted_to(pieces[peer], pieces[table]))
    for table, peer in pairs:
        if keys := _keys_summarised_by_epoch(pieces[table].facts, pieces[peer].facts):
            for at in [at for at, piece in enumerate(pieces) if _repeats(piece.facts, pieces[table].facts)]:
                pieces[at] = replace(pieces[at], facts=_with_prefix(pieces[at].facts, "epoch", keys))
    return pieces


def _tables_and_their_peers(pieces: list[P]) -> list[tuple[int, int]]:
    """The position of each table, with that of each other file that has one of its curves."""
    holders: dict[str, list[int]] = defaultdict(list)
    for at, piece in enumerate(pieces):
        for series in piece.facts.series:
            holders[series.key].append(at)
    pairs = []
    for at, piece in enumerate(pieces):
        facts = piece.facts
        curves = [series.key for series in facts.series if is_curve(series.key)] if _is_table(facts) else []
        peers = {peer for key in curves for peer in holders[key] if pieces[peer].path != piece.path}
        pairs += [(at, peer) for peer in sorted(peers)[:_MOST_COMPARED]]
    return pairs


def _curves_in_both(mine: Facts, theirs: Facts) -> list[tuple[Series, Series]]:
    others = {series.key: series for series in theirs.series}
    return [(series, others[series.key]) for series in mine.series if series.key in others]


def _repeats(mine: Facts, theirs: Facts) -> bool:
    return mine is theirs or any(
        is_measured(one) and is_copy(one, other) for one, other in _curves_in_both(mine, theirs)
    )


def _is_table(facts: Facts) -> bool:
    return bool(facts.series) and not facts.snapshot and not facts.session


def _changed(facts: Facts, change: Callable[[Series], Series]) -> Facts:
    return facts.model_copy(
        update={"series": list(map(change, facts.series)), "abandoned": list(map(change, facts.abandoned))}
    )


def _with_prefix(facts: Facts, prefix: str, keys: set[str]) -> Facts:
    def change(series: Series) -> Series:
        key = f"{prefix}/{series.key}"
        return series.but(key=key, chart_key=key) if series.key in keys else series

    return _changed(facts, change)


def _with_parts_apart(pieces: list[P]) -> list[P]:
    """`loss` in `val.csv` becomes `val/loss`, where `train.csv` has another one."""
    owners: dict[str, list[tuple[str | None, Series]]] = defaultdict(list)
    result = list(pieces)
    parts = [piece.facts.part for piece in pieces]
    for at in sorted(range(len(pieces)), key=lambda at: (parts[at] not in (None, hints.TRAIN), parts[at] or "")):
        facts = pieces[at].facts
        part = None if facts.part == hints.TRAIN else facts.part
        rivals = {
            series.key: [theirs for owner, theirs in owners[series.key] if owner != part] for series in facts.series
        }
        copies = any(is_copy(one, theirs) for one in facts.series if is_measured(one) for theirs in rivals[one.key])
        if part and not copies and (taken := {key for key, found in rivals.items() if found}):
            result[at] = replace(pieces[at], facts=_with_prefix(facts, part, taken))
        for series in result[at].facts.series:
            owners[series.key].append((part, series))
    return result


def _fitted_to(reference: Piece, table: Piece) -> Facts:
    """The table's facts, with the steps and the rounding that show when it is compared with the reference."""
    facts, theirs = table.facts, {series.key: series for series in reference.facts.series}
    measured = [(mine, other) for mine, other in _curves_in_both(facts, reference.facts) if is_measured(mine)]
    agreeing = sum(len(at_common_steps(*pair)[0]) for pair in measured if rounding_of(*pair))
    copies = [pair for pair in measured if _is_a_copy_at_other_steps(*pair)]
    # A few points may agree as they are: at the first step, or on a curve that hardly moves.
    if not agreeing or agreeing < sum(len(at_common_steps(mine, mine)[0]) for mine, _ in copies):
        # The parts of one training may have a curve in common, such as one that counts from each start.
        are_telling = 2 * len(copies) > len(measured) or any(hints.is_loss(mine.key) for mine, _ in copies)
        if are_telling and _repeats_its_steps(*copies[0]):
            return _without_their_keys(facts, theirs)
        if are_telling and (
            not _is_table(reference.facts) or _has_less_trusted_steps(facts, reference.facts, *copies[0])
        ):
            facts = _at_their_steps(facts, copies)
        elif not agreeing:
            return facts
    facts = _with_rounding(facts, theirs)
    if not _is_table(reference.facts) and (keys := _keys_of_other_measures(facts, theirs)):
        return _with_prefix(facts, table.path.rpartition("/")[2].rsplit(".", 1)[0], keys)
    return facts


def _is_a_copy_at_other_steps(mine: Series, theirs: Series) -> bool:
    length = min(len(mine), len(theirs))
    return length > 1 and not np.array_equal(mine.steps[:length], theirs.steps[:length]) and is_copy(mine, theirs)


def _repeats_its_steps(mine: Series, theirs: Series) -> bool:
    """As a table does that has a row for each batch, but counts only the epochs."""
    return 2 * len(np.unique(mine.steps)) <= min(len(mine), len(np.unique(theirs.steps)))


def _without_their_keys(facts: Facts, theirs: History) -> Facts:
    own = [series for series in facts.series if series.key not in theirs]
    note = "left out a table's rows that count only epochs, as another file has them by step"
    return facts.model_copy(update={"series": own, "abandoned": [], "notes": [*facts.notes, note]})


def _with_rounding(facts: Facts, theirs: History) -> Facts:
    found = {one.key: rounding_of(one, theirs[one.key]) for one in facts.series if one.key in theirs}
    return _changed(facts, lambda one: one.but(precision=one.precision.coarser(found.get(one.key) or one.precision)))


def _keys_of_other_measures(facts: Facts, theirs: History) -> set[str]:
    """Where one curve is the same in both files, another that differs at every step only shares its name."""
    overlaps = [(one, overlap({one.key: one}, theirs)) for one in facts.series]
    if not any(len(both.shared) > 2 and hints.is_measure(one.key) and is_measured(one) for one, both in overlaps):
        return set()
    return {one.key for one, both in overlaps if both.conflicts.size and not both.shared.size}


def _has_less_trusted_steps(mine: Facts, theirs: Facts, my_copy: Series, their_copy: Series) -> bool:
    """Of two tables with the same values at other steps, the one that names its steps is right."""

    def trust(facts: Facts, series: Series) -> tuple[object, ...]:
        return not facts.steps_counted, digits_of(series.values), int(series.steps[0])

    return trust(mine, my_copy) < trust(theirs, their_copy)


def _at_their_steps(facts: Facts, copies: list[tuple[Series, Series]]) -> Facts:
    """The same values in the same order are the same points, though one file counts from 1 or within each epoch."""

    def moved(series: Series) -> Series:
        mine, theirs = next(
            (pair for pair in copies if pair[0].key == series.key), max(copies, key=lambda pair: len(pair[0]))
        )
        if series.step_key != mine.step_key:
            return series
        length = min(len(mine), len(theirs))
        shifts = theirs.steps[:length] - mine.steps[:length]
        before = np.maximum(np.searchsorted(mine.steps[:length], series.steps, side="right") - 1, 0)
        # Beyond the other file's end, a step is known only if the last shifts between the two were equal.
        known = (series.steps <= mine.steps[length - 1]) | (shifts[-1] == shifts[-2])
        return series.but(steps=series.steps + shifts[before]).take(known)

    result = _changed(facts, moved)
    if waiting := count(facts.series) - count(result.series):
        result.notes = [*facts.notes, f"left out {waiting:,} points whose steps only a later event would give"]
    return result


def _keys_summarised_by_epoch(table: Facts, finer: Facts) -> set[str]:
    """A log by epoch beside a finer one is the same training's summary, and not another training."""

    def is_summary(mine: Series, theirs: Series) -> bool:
        by_epoch = [hints.has(series.step_key, frozenset({"epoch"})) for series in (mine, theirs)]
        longer = theirs.steps[-1] > 2 * (mine.steps[-1] + 1)
        return by_epoch == [True, False] and longer and not rounding_of(mine, theirs)

    pairs = _curves_in_both(table, finer)
    curves = [pair for pair in pairs if is_measured(pair[0])]
    summary = curves and all(is_summary(*pair) for pair in curves) and not _repeats(table, finer)
    return {mine.key for mine, _ in pairs} if summary else set()
