"""Joins a recorded run with the same training as its output folder has it. Both are redacted."""

from __future__ import annotations

from dataclasses import replace

from bridge.model import Run
from bridge.model.ending import EXIT_TAGS, REASON_TAG
from bridge.reading.layout import first_known
from bridge.reading.roots import Root
from bridge.reading.twins.curves import Comparison

_SAME_END_SECONDS = 60


def with_recorded(runs: list[Run], alone: list[Run], root: Root) -> list[Run]:
    """The root's runs, each joined with its recorded twin. A recorded run that has no twin is a run of its own."""
    comparisons = [Comparison(run, recorded) for run in runs for recorded in alone if not (run.error or recorded.error)]
    twins: dict[int, list[Comparison]] = {id(run): [] for run in runs}
    for one in sorted(comparisons, key=_closeness, reverse=True):
        is_alike = one.agrees or (len(runs) == 1 and not one.run.history)
        if is_alike and any(one.recorded is other for other in alone) and _is_a_new_part(one, twins[id(one.run)]):
            twins[id(one.run)].append(one)
            alone = [other for other in alone if other is not one.recorded]
    for found in twins.values():
        for one in sorted(found, key=lambda one: -one.recorded.started):  # a resume has the last word
            _join(one, root)
    return runs + alone


def _closeness(one: Comparison) -> tuple[float, ...]:
    """Trainings with one seed share all their points. Then the nearest in time wins, or else the latest."""
    apart = 0 if one.run.times_estimated else abs(one.run.started - one.recorded.started)
    return one.shared, -apart, one.recorded.started


def _is_a_new_part(one: Comparison, others: list[Comparison]) -> bool:
    """A resume, or the same run on another tracker. A second run on one tracker from the same step is neither."""
    return all(one.recorded.formats != other.recorded.formats or one.first_step != other.first_step for other in others)


def _join(comparison: Comparison, root: Root) -> None:
    run, recorded = comparison.run, comparison.recorded
    assert recorded.recording
    if run.recording:
        run.recording.more.append(recorded.recording)
    else:
        _take_end(comparison)
        run.recording = replace(recorded.recording, is_alone=False, other_keys={}, on_own_steps={}, more=[])
        run.name = recorded.name if recorded.recording.is_named and run.name == root.name else run.name
    comparison.add_curves()
    run.params = dict(sorted((recorded.params | run.params).items()))
    run.hardware = first_known([run.hardware, recorded.hardware])
    run.tags = {key: value for key, value in recorded.tags.items() if key not in EXIT_TAGS} | run.tags
    run.group, run.owner = run.group or recorded.group, recorded.owner or run.owner
    taken = {one.key for one in run.attachments} | run.metrics.keys()
    run.attachments += [one for one in recorded.attachments if one.key not in taken]
    run.attachments.sort(key=lambda one: one.time)
    if not recorded.times_estimated:
        moments = [recorded.started, recorded.ended, *([] if run.times_estimated else [run.started, run.ended])]
        run.started, run.ended, run.times_estimated = min(moments), max(moments), False
    run.modified, run.growing = max(run.modified, recorded.modified), run.growing or recorded.growing
    run.formats = sorted({*run.formats, *recorded.formats})
    run.warnings += recorded.warnings
    run.notes += [note for note in recorded.notes if note not in run.notes]
    run.files |= recorded.files


def _take_end(comparison: Comparison) -> None:
    """The tracker saw the process end. But the training may have gone on without it, and a scheduler knows why."""
    run, recorded = comparison.run, comparison.recorded
    if run.times_estimated:
        went_on = recorded.status != "running" and comparison.folder_goes_further
    else:
        went_on = run.ended > recorded.ended + _SAME_END_SECONDS
    has_ended = run.status == "finished" and run.says_finished
    if not (went_on or has_ended or REASON_TAG in run.tags):
        run.status = recorded.status
        run.tags |= {key: recorded.tags[key] for key in EXIT_TAGS if key in recorded.tags}
