"""Whether a folder's run is one on the tracker. `matching.py` and `resolve.py` weigh these rules.

A history is the training curves, without epochs, final scores and the machine's load. The learning rate can tell two
runs apart, but cannot show that they are one. Two histories agree if they share a point, share a value wherever both
have a key at a step (at the coarser one's precision), and their first point does not have two wall times. Gaps do not
count against that, nor do points after the last checkpoint that a resume trained over, nor a last number that was cut
short. They also agree if all measured values that were sent are in the files under another key or step.

A folder continues the run that was sent from it if their histories agree. Provided that no setting differs, it also
does:

- if one has no history, and they have a setting, the number of arrays or the syncing machine in common;
- if the run has only a first learning rate or a score, which is still in the files;
- if the history on disk lies wholly later, they share a key, and they share a setting, the steps follow on, or the same
  machine sent the run;
- if SLURM has emptied the log, the job id is the same, and the history on disk begins later.

A folder continues a run that was sent from another if that one no longer holds it or cannot be seen, and no setting
differs. Curves must then agree at two steps, or at one with its wall time. One row needs two values, and the name or a
setting in common. Without a history, the params, hardware and arrays must be equal. Moved folders are matched one to
one: existing runs before deleted ones, and then by the most similar path.

A folder is a copy of a run whose own folder still has it if their first points have one wall time, they agree at two
steps, and no setting differs. Any other folder is a new run.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

import numpy as np

from bridge.identity.disk_run import DiskRun
from bridge.identity.state import Reader, State, is_among, settings_digests, this_machine
from bridge.identity.tracker_run import TrackerRun
from bridge.link.curves import found_by_value, is_measured, lies_within, same_in_order
from bridge.link.steps import stride
from bridge.model import Series
from bridge.model.edited import chosen_params
from bridge.model.job import JOB_TAG
from bridge.model.own_tags import PATH_TAG, SUPERSEDED_TAG, location_of
from bridge.model.points import count, exactly_in, held, overlap
from bridge.model.redaction import MASK
from bridge.model.settings import canonical, is_same_setting
from bridge.sinks.names import is_stored
from bridge.support.digests import short

_SAME_MOMENT_SECONDS = 0.01
_SAME_TRAINING_SECONDS = 60
_MOST_ROWS_BETWEEN = 3


# What the state alone shows, without a request to the tracker.


def _starts_apart(disk: DiskRun, state: State) -> list[float]:
    """For each format in which both have a wall time for the same first step, the seconds between the two.

    A file with a still earlier point may have arrived since, so any key's first point can be the one that was sent.
    """
    apart = []
    for format, (step, moment) in disk.run.dating.first_logged.items():
        sent_step, sent_moment = state.first_logged.get(format, (None, 0.0))
        if sent_step == step:
            firsts = (series for series in disk.every_curve if series.steps[0] == step)
            apart.append(_seconds_from(sent_moment, moment, firsts))
    return apart


def _seconds_from(sent_moment: float, moment: float, curves: Iterable[Series]) -> float:
    firsts = (float(series.times[0]) for series in curves)
    return min(abs(one - sent_moment) for one in (moment, *filter(math.isfinite, firsts)))


def began_at_another_time(disk: DiskRun, tracker: TrackerRun) -> bool:
    return any(seconds > _SAME_MOMENT_SECONDS for seconds in _starts_apart(disk, tracker.state))


def began_at_the_same_time(disk: DiskRun, tracker: TrackerRun) -> bool:
    return bool(_starts_apart(disk, tracker.state)) and not began_at_another_time(disk, tracker)


def is_a_copy(disk: DiskRun, tracker: TrackerRun) -> bool:
    """No two trainings log the same values at the same wall times."""
    if not began_at_the_same_time(disk, tracker):
        return False
    has_two_steps = tracker.state.first_step != tracker.state.last_step
    if not has_two_steps or a_setting_differs(disk, tracker) or _have_no_setting_in_common(disk, tracker):
        return False
    if holds_all_that_was_sent(disk, tracker):
        return True
    both = overlap(disk.measured, tracker.known_points(disk))
    return both.agrees and len(both.shared) > 1


def began_with_another_value(disk: DiskRun, tracker: TrackerRun) -> bool:
    state = tracker.state
    conflicts = overlap(disk.identifying, tracker.sample(disk)).conflicts
    return state.first_step in conflicts and state.first_step != state.open_step


def holds_all_that_was_sent(disk: DiskRun, tracker: TrackerRun) -> bool:
    counts = disk.counts_sent(tracker.state)
    return bool(counts) and disk.history_digest(counts) == tracker.state.history


def was_sent_from_this_machine(tracker: TrackerRun) -> bool:
    return tracker.state.machine == this_machine()


# Where both have points at the same steps.


def shares_a_point_before(step: float, disk: DiskRun, tracker: TrackerRun) -> bool:
    return any(overlap(disk.measured, tracker.known_points(disk)).shared[:1] < step)


def resumed_from_the_last_checkpoint(conflict: int, tracker: TrackerRun) -> bool:
    """What an unfinished run logged after its last checkpoint may have been trained over."""
    state = tracker.state
    return state.status != "finished" and state.saved_step is not None and conflict > state.saved_step


def files_show_the_restart(conflict: int, disk: DiskRun, tracker: TrackerRun) -> bool:
    """The files still have the tracker's other values, as abandoned ones, and no checkpoint had saved them."""
    unsaved = conflict > (tracker.state.saved_step or 0)
    return unsaved and not len(overlap(disk.identifying, tracker.known_points(disk), disk.run.abandoned).conflicts)


def is_copy_from_before_a_resume(conflict: int, disk: DiskRun, tracker: TrackerRun) -> bool:
    """The copy lacks a later checkpoint, so what it logged after its own last one may have been trained over."""
    saved = disk.run.saved_step
    return saved is not None and saved < (tracker.state.saved_step or 0) and conflict > saved


def holds_what_was_taken_back(disk: DiskRun, tracker: TrackerRun) -> bool:
    """A copy from before a mend: where it first parts from the tracker, it has the points that were taken back."""
    if (disk.run.saved_step or 0) > (tracker.state.saved_step or 0):
        return False
    taken = tracker.taken_back_of(disk)
    found = overlap(disk.measured, taken).shared
    if not len(found):
        return False
    known = tracker.known_points(disk)
    standing = {key: series.take(~exactly_in(series, taken.get(key))) for key, series in known.items()}
    # A second resume may repeat the values of the first attempt. Its files then show the tracker's as trained over.
    return bool(np.isin(overlap(disk.measured, standing, disk.run.abandoned).conflicts[:1], found).any())


def completes_a_cut_number(conflict: int, disk: DiskRun, tracker: TrackerRun) -> bool:
    """A last row that was read as `2,0.2` has become `2,0.25`."""
    if conflict != tracker.state.open_step:
        return False
    for key, sent in tracker.known_points(disk).items():
        mine = disk.run.metrics[key]
        for cut in sent.values[(sent.steps == conflict) & ~held(sent, mine)]:
            if not all(_digits(whole).startswith(_digits(cut)) for whole in mine.values[mine.steps == conflict]):
                return False
    return True


def _digits(value: float) -> str:
    return repr(float(value)).partition("e")[0].replace(".", "").strip("-0")


def is_the_same_job_requeued(disk: DiskRun, tracker: TrackerRun) -> bool:
    """SLURM empties a job's log when it starts the job again, so nothing is left from before the resume."""
    job = disk.run.tags.get(JOB_TAG)
    is_same = job is not None and is_stored(job, tracker.run.tags.get(JOB_TAG))
    return is_same and (disk.first_step or 0) > (tracker.state.first_step or 0)


# Where no point can be compared.


def lies_wholly_later(disk: DiskRun, tracker: TrackerRun) -> bool:
    """As when a log or checkpoints were rotated."""
    return (disk.first_step or 0) > (tracker.state.last_step or 0)


def follows_on(disk: DiskRun, tracker: TrackerRun) -> bool:
    """Its first step is about the one that comes after the tracker's last."""
    first, last = tracker.state.first_step or 0, tracker.state.last_step or 0
    rows = max((number for _, number in tracker.state.ends), default=0)
    pace = (last - first) / (rows - 1) if rows > 1 else max(stride(series.steps) for series in disk.measured.values())
    return (disk.first_step or 0) - last <= _MOST_ROWS_BETWEEN * pace


def shares_a_key(disk: DiskRun, tracker: TrackerRun) -> bool:
    return not disk.measured.keys().isdisjoint(tracker.sample(disk))


def was_sent_before_its_curves(disk: DiskRun, tracker: TrackerRun) -> bool:
    """All that the tracker has is at one step, such as a first learning rate or a score, and is still in the files."""
    state = tracker.state
    if state.first_step != state.last_step or shares_a_key(disk, tracker):
        return False
    sent = tracker.points(disk, disk.history)
    return 0 < state.points == sum(int(held(series, disk.history[key]).sum()) for key, series in sent.items())


def has_the_same_facts(disk: DiskRun, tracker: TrackerRun) -> bool:
    """For two runs without a history. Where there is no param and no array, the name must stand in."""
    run = disk.run
    same = bool(run.origin.facts) and run.origin.facts == tracker.state.facts
    return same and bool(run.params or run.sharding or run.name == tracker.run.name)


def shares_a_fact(disk: DiskRun, tracker: TrackerRun) -> bool:
    """That no setting differs proves nothing, unless there is one to compare, or a model of the same size."""
    arrays = disk.run.tags.get("sharding.arrays")
    same_model = arrays is not None and is_stored(arrays, tracker.run.tags.get("sharding.arrays"))
    return same_model or bool(_compared_settings(disk, tracker))


# Where keys and steps are not what they were: a reader has changed, or files have arrived that put them right.


def has_its_values_elsewhere(disk: DiskRun, tracker: TrackerRun) -> bool:
    """A measured curve that was sent is in the files, whatever its key and its steps are now."""
    state, is_read_anew = tracker.state, tracker.reader is not Reader.SAME
    begun = [(point, tracker.curves_beginning_with(point[2], disk)) for point in state.sample if point[3]]
    # With the same reader, files that lack one of the curves are a part of the run, or another run.
    if not (is_read_anew or all(curves for _, curves in begun)):
        return False
    telling = [
        curve
        for (name, step, _, _), curves in begun
        for curve in curves
        if is_measured(curve) and (is_read_anew or _lies_elsewhere(curve, name, step, disk, state))
    ]
    if not telling or _began_apart_at_any_step(disk, state):
        return False
    stored = [series for series in tracker.every_curve(disk).values() if len(series)]
    if not stored:  # it was deleted, or its first sync was killed
        return True
    return any(
        _is_the_same_curve(sent, curve, disk, tracker)
        for curve in telling
        for sent in stored
        if held(curve.take(slice(1)).but(steps=sent.steps[:1]), sent)[0]
    )


def _lies_elsewhere(curve: Series, name: str, step: int, disk: DiskRun, state: State) -> bool:
    """`curve` begins with the first value that was sent of the key whose digest is `name`."""
    if curve is not disk.history.get(disk.key_of.get(name, "")) or curve.steps[0] != step:
        return True
    lasts = (Series.of("", [at], [value]) for one, at, value, is_first in state.sample if one == name and not is_first)
    return any(last.values[0] in curve.values and not held(last, curve)[0] for last in lasts)


def _began_apart_at_any_step(disk: DiskRun, state: State) -> bool:
    both = disk.run.dating.first_logged.keys() & state.first_logged.keys()
    moments = ((state.first_logged[format][1], disk.run.dating.first_logged[format][1]) for format in both)
    return any(_seconds_from(sent, mine, disk.every_curve) > _SAME_MOMENT_SECONDS for sent, mine in moments)


def _is_the_same_curve(sent: Series, curve: Series, disk: DiskRun, tracker: TrackerRun) -> bool:
    """A rerun with the same seed begins alike, and so does a fork. So each step that was sent must be accounted for."""
    state, is_read_anew = tracker.state, tracker.reader is not Reader.SAME
    sent = sent.take(sent.steps <= (state.last_step or 0))
    found = same_in_order(sent, curve)
    if is_read_anew and 1 < len(curve) == found.sum():  # an older copy, or the first of two that were sent as one
        return True
    trained_over = (one.take(one.steps > (state.saved_step or 0)) for one in disk.run.abandoned.values())
    for other in () if found.all() else (curve, *disk.every_curve, *trained_over):
        found |= held(sent, other) | (is_read_anew & found_by_value(sent, other))
    unknown, known = np.setdiff1d(sent.steps, sent.steps[found]), np.unique(sent.steps[found])
    if len(unknown) == 1 and len(known) > 1 and is_read_anew:  # a row that a kill had spoilt lies far from the others
        return bool(np.abs(known - unknown[0]).min() > _MOST_ROWS_BETWEEN * stride(known))
    return not len(unknown)


def has_all_its_values_at_other_steps(disk: DiskRun, tracker: TrackerRun) -> bool:
    """Then a lower last step does not mean an older copy."""
    return any(
        same_in_order(sent, curve).all() and not np.array_equal(sent.steps, curve.steps[: len(sent)])
        for sent in tracker.every_curve(disk).values()
        if len(sent) > 1 and is_measured(sent)
        for curve in disk.curves_beginning_with(sent.values[0], sent.precision)
    )


def holds_it_as_a_part(disk: DiskRun, tracker: TrackerRun) -> bool:
    """The run's main curve is a stretch of one in the files, such as an epoch that was once taken for a training."""
    sent = max(filter(is_measured, tracker.every_curve(disk).values()), key=len, default=None)
    return sent is not None and any(lies_within(sent, curve) for curve in disk.measured.values())


def was_sent_from_these_very_files(disk: DiskRun, tracker: TrackerRun) -> bool:
    """None of them has changed since another reader made the run of them."""
    is_its_place = tracker.state.locations[-1] == disk.location and SUPERSEDED_TAG not in tracker.listed.tags
    if not is_its_place or tracker.reader is Reader.SAME:
        return False
    # Every container may have a `/workspace/output`.
    return disk.changed < tracker.state.created and was_sent_from_this_machine(tracker)


# Settings.


def _compared_settings(disk: DiskRun, tracker: TrackerRun) -> list[bool]:
    """For each setting that both have, whether it is or was the same."""
    if (hashed := tracker.state.hashed_settings) is not None:
        theirs = dict(pair.split("=") for pair in hashed.split())
        return [theirs[key] == value for key, value in settings_digests(disk.given_settings).items() if key in theirs]
    names, derived = tracker.param_names(disk.run.params).of, set(disk.run.derived_params)
    chosen = chosen_params(tracker.with_its_edits(disk).run)
    return [
        any(is_stored(value, one) or is_same_setting(value, one) for one in stored)
        for key, value in disk.settings.items()
        if key not in chosen and (stored := tracker.values_of(names[key]))
        # A param as given (-1 steps) and the same param as resolved (500 steps) are not compared.
        if (key in derived) == is_among(short(key), tracker.state.derived)
    ]


def _have_no_setting_in_common(disk: DiskRun, tracker: TrackerRun) -> bool:
    both_have_some = disk.settings and tracker.state.settings[-1:] != [short({})]
    return (
        bool(both_have_some)
        and disk.settings_digest not in tracker.state.settings
        and not _compared_settings(disk, tracker)
    )


def a_setting_differs(disk: DiskRun, tracker: TrackerRun) -> bool:
    return disk.settings_digest not in tracker.state.settings and not all(_compared_settings(disk, tracker))


# Moves.


def has_been_here(disk: DiskRun, tracker: TrackerRun) -> bool:
    """In format 1, a location is the digest of the path as it was redacted."""
    path, locations = str(tracker.listed.tags.get(PATH_TAG, "")), tracker.state.locations
    is_redacted_here = re.fullmatch("[^/]+".join(map(re.escape, path.split(MASK))), disk.root.path)
    return disk.location in locations or bool(is_redacted_here and location_of(path) in locations)


def shares_enough_to_have_moved(disk: DiskRun, tracker: TrackerRun) -> bool:
    """Trainings with one seed share their first row, so that is not enough, unless with its wall time."""
    if not disk.history or _starts_apart(disk, tracker.state):
        return True
    sample = tracker.sample(disk)
    if tracker.state.first_step == tracker.state.last_step:  # there is no more
        return count(sample.values()) > 1 and (disk.run.name == tracker.run.name or shares_a_fact(disk, tracker))
    by_sample = overlap(disk.measured, sample).shared
    if len(by_sample) > 1 or len(overlap(disk.measured, tracker.known_points(disk)).shared) > 1:
        return True
    return disk.first_step != disk.last_step and has_its_values_elsewhere(disk, tracker)


def likeness(path: str, other: str) -> tuple[int, int]:
    """How many folder names two paths share at their end, and anywhere. It decides between equal histories."""
    mine, theirs = path.split("/")[::-1], other.split("/")[::-1]
    pairs = enumerate(zip(mine, theirs, strict=False))
    return next((index for index, (a, b) in pairs if a != b), len(mine)), len(set(mine) & set(theirs))


# Recorded runs.


def has_another_recorded_id(disk: DiskRun, tracker: TrackerRun) -> bool:
    theirs = tracker.state.recorded
    return bool(disk.recorded and theirs) and set(disk.recorded).isdisjoint(theirs)


def ran_at_another_time(disk: DiskRun, tracker: TrackerRun) -> bool:
    """A tracker's recording and an output folder share no format, so only their spans can be compared."""
    state, run = tracker.state, disk.run
    if not (disk.recorded or state.recorded) or run.times_estimated or state.ended is None or not state.anchor:
        return False
    return run.started > state.ended + _SAME_TRAINING_SECONDS or run.ended < state.anchor[0][1] - _SAME_TRAINING_SECONDS


# Other runs.


def was_logged_live(disk: DiskRun, tracker: TrackerRun) -> bool:
    """For a run that is not runbridge's."""
    marked = all(
        canonical(tracker.listed.params.get(key)) == value for key, value in disk.run.own_logger.logged_under.items()
    )
    return marked and overlap(disk.identifying, tracker.points(disk, disk.identifying), disk.run.abandoned).agrees


def can_be_superseded(tracker: TrackerRun) -> bool:
    return not tracker.deleted and SUPERSEDED_TAG not in tracker.listed.tags


def was_overwritten(disk: DiskRun, tracker: TrackerRun) -> bool:
    """For a run whose root holds a later one. Logs lie side by side, but checkpoints take each other's place."""
    return tracker.state.saved_step is not None and disk.run.trial is None


def was_created_before(moment: float, tracker: TrackerRun) -> bool:
    """An older copy that comes back supersedes nothing, and neither do two trainings of one sync."""
    return tracker.state.created < moment
