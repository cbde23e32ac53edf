"""Joins a recorded run with the same training as its output folder has it. Both are redacted."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bridge.compose.figures import first_known
from bridge.link.compare import Comparison
from bridge.link.link import pair_up
from bridge.link.thresholds import LATER_JOB_SECONDS
from bridge.link.training import Training
from bridge.model import Facts, Run, Series
from bridge.model.ending import EXIT_TAGS, REASON_TAG
from bridge.model.piece import Piece, Trust
from bridge.model.points import held
from bridge.scan.roots import Root

_ONLY_CURVES = "the folder has no curves, and this run names it or lies in it"


def with_recorded(runs: list[Run], alone: list[Run], root: Root) -> list[Run]:
    """The root's runs, each joined with its recorded twin. A recorded run that has no twin is a run of its own."""
    if not (runs and alone):
        return runs + alone
    in_folder, recorded = _as_trainings(runs, Trust.LOGGED), _as_trainings(alone, Trust.RECORDED)
    twins = [
        (in_folder[one.better], recorded[one.lesser], one.relation.why) for one in pair_up([*in_folder], [*recorded])
    ]
    if len(runs) == 1 and in_folder and not runs[0].history:
        twins = [(runs[0], one, _ONLY_CURVES) for one in [*recorded.values()][-1:]]
    # All are compared before any is joined. A resume has the last word.
    compared = [(run, twin, why, _compare(twin, run)) for run, twin, why in twins]
    for run, twin, why, comparison in sorted(compared, key=lambda one: -one[1].started):
        _join(run, twin, comparison, root)
        run.joined_because |= dict.fromkeys(twin.files, why)
    return runs + [one for one in alone if all(one is not twin for _, twin, _ in twins)]


def _as_trainings(runs: list[Run], trust: Trust) -> dict[Training[Piece], Run]:
    def piece(run: Run) -> Piece:
        started = None if run.times_estimated else run.started
        return Piece(Facts(format=run.formats[0], series=[*run.history.values()], started=started), trust=trust)

    readable = [run for run in runs if not run.error]
    in_order = sorted(readable, key=lambda run: run.started) if trust is Trust.RECORDED else readable
    return {Training.of(piece(run)): run for run in in_order}


def _compare(recorded: Run, run: Run) -> Comparison:
    return Comparison(recorded.history, run.history, recorded.recording.other_keys if recorded.recording else {})


def _join(run: Run, recorded: Run, comparison: Comparison, root: Root) -> None:
    assert recorded.recording
    if run.recording:
        run.recording.more.append(recorded.recording)
    else:
        _take_end(run, recorded, comparison)
        run.recording = replace(recorded.recording, is_alone=False, other_keys={}, on_own_steps={}, more=[])
        run.name = recorded.name if recorded.recording.is_named and run.name == root.name else run.name
    _add_curves(run, recorded, comparison)
    run.params = dict(sorted((recorded.params | run.params).items()))
    run.hardware = first_known([run.hardware, recorded.hardware])
    run.tags = {key: value for key, value in recorded.tags.items() if key not in EXIT_TAGS} | run.tags
    run.ancestor = run.ancestor or recorded.ancestor
    run.group, run.owner = run.group or recorded.group, recorded.owner or run.owner
    taken = {one.key for one in run.attachments} | run.metrics.keys()
    run.attachments += [one for one in recorded.attachments if one.key not in taken]
    run.attachments.sort(key=lambda one: one.time)
    if not recorded.times_estimated:
        moments = [recorded.started, recorded.ended, *([] if run.times_estimated else [run.started, run.ended])]
        run.dating.attempts = recorded.dating.attempts + ([] if run.times_estimated else run.dating.attempts)
        run.started, run.ended, run.times_estimated = min(moments), max(moments), False
    run.modified = max(run.modified, recorded.modified)
    run.unsettled.growing |= recorded.unsettled.growing
    run.formats = sorted({*run.formats, *recorded.formats})
    run.warnings += recorded.warnings
    run.notes += [note for note in recorded.notes if note not in run.notes]
    run.files |= recorded.files


def _take_end(run: Run, recorded: Run, comparison: Comparison) -> None:
    """The tracker saw the process end. But the training may have gone on without it, and a scheduler knows why."""
    if run.times_estimated:
        went_on = recorded.status != "running" and comparison.theirs_goes_further
    else:
        went_on = run.ended > recorded.ended + LATER_JOB_SECONDS
    has_ended = run.status == "finished" and run.says_finished
    if not (went_on or has_ended or REASON_TAG in run.tags):
        run.status = recorded.status
        run.tags |= {key: recorded.tags[key] for key in EXIT_TAGS if key in recorded.tags}


def _add_curves(run: Run, recorded: Run, found: Comparison) -> None:
    """The folder's keys, steps and values stay, since they may have been sent."""
    assert run.recording and recorded.recording
    for mine in recorded.metrics.values():
        # A curve that the folder lacks gets the key that it will have there.
        key = found.namesakes.get(mine.key) or recorded.recording.other_keys.get(mine.key, mine.key)
        key, is_a_curve = found.matches[mine.key].key if mine.key in found.matches else key, mine.key in found.mine
        if key not in run.metrics:
            run.metrics[key] = found.on_their_steps(mine).but(key=key)
        elif is_a_curve and not run.metrics[key].summary:
            key = _add_points(run, run.metrics[key], mine, found, recorded.formats[0])
        if key != mine.key:
            run.recording.other_keys[key] = mine.key
        if is_a_curve and not np.array_equal(run.metrics[key].steps, mine.steps):
            run.recording.on_own_steps.setdefault(key, mine.but(key=key, chart_key=run.metrics[key].chart_key))


def _add_points(run: Run, theirs: Series, mine: Series, found: Comparison, tracker: str) -> str:
    """Adds the recorded points to the folder's curve, or as a new one. Returns the key that has them."""
    placed, match = found.on_their_steps(mine), found.matches.get(mine.key)
    if match and not found.can_place(mine):
        if (more := len(mine) - len(theirs)) > 0:
            run.warnings.append(
                f"left out {more:,} of the other tracker's point(s) of {mine.key}: their steps cannot be told"
            )
    elif match or (found.has_a_rule_for(mine) and not np.isin(placed.steps, theirs.steps).any()):
        placed = placed.but(precision=match.precision) if match else placed
        run.metrics[theirs.key] = _completed(theirs, placed, run.abandoned.get(theirs.key))
    else:  # another measure under the same name, such as a mean
        key = f"{tracker}/{mine.key}"
        run.metrics[key] = placed.but(key=key, chart_key=key)
        return key
    return theirs.key


def _completed(theirs: Series, recorded: Series, abandoned: Series | None) -> Series:
    """The folder's curve, with the recorded times and points that it lacks."""
    at = np.minimum(np.searchsorted(recorded.steps, theirs.steps), len(recorded) - 1)
    is_undated = np.isnan(theirs.times) & (recorded.steps[at] == theirs.steps)
    whole = theirs.but(times=np.where(is_undated, recorded.times[at], theirs.times))
    return whole.followed_by([recorded.take(~np.isin(recorded.steps, theirs.steps) & ~held(recorded, abandoned))])
