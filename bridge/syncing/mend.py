"""Decides what becomes of a run's wrong points: they are taken back in place, by replacing the run, later, or never."""

from __future__ import annotations

import time
from collections import Counter
from enum import Enum

import numpy as np

from bridge.commands.options import Options
from bridge.errors import FileStoreError
from bridge.identity.state import Reader, State, note_this_reader
from bridge.model import Series, taken_back
from bridge.model.points import by_key, checksum, count, distinct, exactly_in, held, last_step, to_remove
from bridge.model.taken_back import FILE_NAME, TakenBack, points_in
from bridge.sinks import Update
from bridge.support.digests import short
from bridge.support.properties import cached_property
from bridge.support.words import counted, listed
from bridge.syncing.diff import Diff
from bridge.syncing.position import Position
from bridge.syncing.review import MOVED, TWICE, Review, Wrong
from bridge.syncing.states import highest

MOST_RUNS_UNASKED = 10
"""A change of reader that would mend more runs than this waits for `--yes`. So do `resend` and `retract`."""


class Way(Enum):
    NOTHING = "there is nothing to mend"
    IN_PLACE = "the points are removed"
    REPLACE = "a new run takes this one's place"
    LATER = "that waits for the training's end"
    NEVER = "something stands in the way"


class Mend:
    def __init__(self, diff: Diff, options: Options, thorough: bool, new_reader_may: bool) -> None:
        """`thorough` reads the whole run back. Without `new_reader_may`, a change of reader mends nothing yet."""
        self._diff, self._tracker, self._state, self._options = diff, diff.tracker, diff.state, options
        self._thorough, self._new_reader_may = thorough, new_reader_may
        self._file_trouble: str | None = None

    # What is wrong.

    @cached_property
    def _looks_closely(self) -> bool:
        """Whether to read all of the run back, though the state says that it has only grown."""
        state = self._state
        if state is None or self._thorough:
            return self._thorough
        left_by_another_reader = self._tracker.reader is Reader.EARLIER and state.extras_until is not None
        return left_by_another_reader or (bool(state.due) and self._has_ended and not self._obstacle)

    @cached_property
    def _has_read_curves(self) -> bool:
        return self._looks_closely or not self._diff.only_grew

    @cached_property
    def review(self) -> Review | None:
        diff = self._diff
        if self._state is None:
            return None
        if self._looks_closely or not diff.extends:
            stored = self._tracker.every_curve(diff.disk)
        else:
            stored = {name: series.but(key=name) for name, series in diff.by_tracker_name(diff.stored).items()}
        due = self._entries()[self._state.taken_back :] if self._state.due and self._has_read_curves else []
        return Review(diff, stored, points_in(entry for entry in due if entry.reason != TWICE))

    def _entries(self) -> list[TakenBack]:
        try:
            return self._tracker.taken_back
        except FileStoreError as error:
            self._file_trouble = str(error)
            return []

    @cached_property
    def _reading(self) -> str:
        """A digest of what the files hold, by which they know the points that they took back themselves."""
        disk = self._diff.disk
        return short(disk.history_digest(disk.counts), count(disk.run.abandoned.values()))

    @cached_property
    def _found(self) -> list[Wrong]:
        """What this sync finds wrong."""
        review, found = self.review, []
        if review is None or not review.wrong:
            return []
        wrong = review.wrong
        # A total's earlier values do no harm, as the tracker shows the latest. They only go along with other points.
        if not self._tracker.limits.removes_points and not self._looks_closely:
            has_others = any(one.series.key not in review.totals for one in wrong)
            wrong = wrong if has_others else []
        # If the files that took a point back find it there again, another copy wants it. One of the two must yield.
        before = points_in(entry for entry in self._done if entry.reading == self._reading and entry.reason != TWICE)
        for reason, series in wrong:
            if len(series := series.take(~exactly_in(series, before.get(series.key)) | (reason == TWICE))):
                found.append(Wrong(reason, series))
        return found

    @property
    def _done(self) -> list[TakenBack]:
        return self._entries()[: self._state.taken_back] if self._state else []

    @cached_property
    def _due(self) -> list[TakenBack]:
        """The entries that are yet to be carried out, the new ones included."""
        review, state = self.review, self._state
        if review is None or state is None:
            return []
        entries, twice = [], {series.key for reason, series in self._found if reason == TWICE}
        for entry in (
            self._entries()[state.taken_back :] if state.due and (self._has_read_curves or self._found) else ()
        ):
            # A resume logs a learning rate or an epoch again with the same value, which is then right after all.
            is_logged_again = entry.reason != TWICE and not self._diff.says_less
            series = entry.series.take(~(held(entry.series, review.wanted.get(entry.series.key)) & is_logged_again))
            if len(series) and not (entry.reason == TWICE and series.key in twice):
                entries.append(entry._replace(series=series))
        return entries + [TakenBack.now(reason, series, self._reading) for reason, series in self._found]

    @cached_property
    def staying(self) -> dict[str, Series]:
        """Of the points that were sent twice, one stays."""
        wrong, kept = points_in(entry for entry in self._due if entry.reason != TWICE), []
        for name, twice in points_in(entry for entry in self._due if entry.reason == TWICE).items():
            right = (self.review.right if self.review else {}).get(name, twice.take(slice(0)))
            # Where the files have lost the row since, nothing says any longer that the point is right.
            rowless = twice.take(~np.isin(twice.steps, right.steps) & ~exactly_in(twice, wrong.get(name)))
            kept += [right.take(exactly_in(right, twice)), distinct(rowless)]
        return by_key(kept)

    @cached_property
    def going(self) -> list[Series]:
        """The wrong points that the run holds."""
        stored, due = self.review.stored if self.review else {}, points_in(self._due)
        found = (
            one.take(to_remove(one, due[name], self.staying.get(name))) for name, one in stored.items() if name in due
        )
        return [series for series in found if len(series)]

    @cached_property
    def points(self) -> int:
        """How many wrong points the run holds. Totals alone do not count where they would take a replacement."""
        totals = self.review.totals if self.review else set()
        if not self._tracker.limits.removes_points and all(series.key in totals for series in self.going):
            return self._unseen_due
        return count(self.going) + self._unseen_due

    @property
    def _unseen_due(self) -> int:
        is_unseen = not self._has_read_curves or self._file_trouble
        return self._state.due if self._state and is_unseen and not self._found else 0

    # What is done about it.

    @property
    def is_by_a_new_reader(self) -> bool:
        return self._tracker.reader is Reader.EARLIER and bool(self._found) and bool(self.points)

    @property
    def _waits_for_yes(self) -> bool:
        return not self._new_reader_may and self.is_by_a_new_reader

    @property
    def leaves_the_run_alone(self) -> bool:
        """Sending this reading beside the other would give the run each curve twice."""
        if self._tracker.reader is Reader.LATER:
            return any(reason == MOVED for reason, _ in self._found)
        return self._waits_for_yes and not self._diff.extends

    @property
    def _has_ended(self) -> bool:
        """A job that is preempted ten times is replaced once."""
        run = self._diff.disk.run
        if self._tracker.limits.removes_points or (run.says_finished and run.status == "finished"):
            return True
        return self._diff.position is not Position.OLDER and time.time() - run.modified > self._options.stale_after

    @cached_property
    def _obstacle(self) -> str | None:
        tracker, limits = self._tracker, self._tracker.limits
        if tracker.foreign:
            return "the run was logged live"
        if tracker.reader is Reader.LATER:
            return "a later runbridge or plugin has read the run; upgrade this machine, or use `runbridge resend`"
        if limits.removes_points:
            return None
        if not limits.replaces_runs:
            return "this tracker can neither remove a point nor replace a run"
        if self._options.keep_ids:
            return "that takes a new run, which --keep-ids forbids"
        cause = tracker.sink.why_irreplaceable(tracker.run) if self._has_ended else None
        return cause and f"that takes a new run, and {cause}"

    @property
    def cause(self) -> str | None:
        """Why the run cannot be mended."""
        if self._waits_for_yes:
            return (
                f"a change of reader would mend more than {MOST_RUNS_UNASKED} runs; see --dry-run --yes, and add --yes"
            )
        return self._obstacle or self._file_trouble

    @property
    def way(self) -> Way:
        if not self.points:
            return Way.NOTHING
        if self.cause:
            return Way.NEVER
        if self._tracker.limits.removes_points:
            return Way.IN_PLACE
        return Way.REPLACE if self._has_ended else Way.LATER

    def give_up(self, cause: str) -> None:
        """The place for the run's files cannot be used."""
        self._file_trouble = cause

    @cached_property
    def file(self) -> bytes | None:
        """What the run's file is to hold before anything is taken back. None where it need not change."""
        state, may_write = self._state, not self._tracker.foreign and self._tracker.reader is not Reader.LATER
        if state is None or not may_write or self._waits_for_yes:
            return None
        has_changed = bool(self._found and self.points) or (bool(state.due) and self._has_read_curves)
        content = taken_back.as_file(self.entries) if has_changed else None
        return None if self._file_trouble or content in (None, taken_back.as_file(self._entries())) else content

    @property
    def entries(self) -> list[TakenBack]:
        """All that the run's file holds once it is written."""
        return self._done + self._due

    @property
    def changes_the_state(self) -> bool:
        return self._state is not None and (self.points != self._state.due or self.way is Way.IN_PLACE)

    # What the state and the user are told.

    def record_in(self, after: State, update: Update | None) -> None:
        """Notes in the final state what is taken back and what is still due. Call it again after `give_up`."""
        state, way = self._state, self.way
        after.own = self._own_after(update.series if update else [])
        if not (self._diff.says_less or self._waits_for_yes or self._tracker.reader is Reader.LATER):
            note_this_reader(after)
        if state is None:
            return
        after.due = 0 if way is Way.IN_PLACE else self.points
        if self._due and not self._file_trouble:
            after.taken_back = len(self._done if after.due else self.entries)
        if self._due or state.taken_back or state.due:  # a point that is sent up to there may be one of those
            steps = last_step(series for series in self.going if self.review and series.key not in self.review.totals)
            after.extras_until = highest(state.extras_until, after.extras_until, steps)

    def _own_after(self, sent: list[Series]) -> tuple[int, int] | None:
        """`State.own`, once those points have arrived."""
        diff, review, own = self._diff, self.review, self._state.own if self._state else (0, 0)
        totals = {name for name, series in diff.by_tracker_name(diff.run.metrics).items() if series.summary}

        def added(start: int, history: list[Series], are_totals: bool) -> int:
            return checksum((series for series in history if (series.key in totals) == are_totals), start)

        if review is None or diff.says_less or self._waits_for_yes:
            return own and (added(own[0], sent, False), added(own[1], sent, True))
        left = [series for _, series in review.wrong if series.key in totals and not self.points]
        of_totals = added(0, [*review.own.values(), *left, *sent], True)
        if self._has_read_curves:
            return added(0, [*review.own.values(), *sent], False), of_totals
        if own is None:  # the digest of an earlier format shows that the run has these curves
            curves = diff.by_tracker_name(diff.curves)
            return checksum(series.but(key=name) for name, series in curves.items()), of_totals
        return added(own[0], sent, False), of_totals

    def what_is_wrong(self) -> str:
        """Such as `5 points of loss, lr (trained over by a resume)`."""
        names = sorted({series.key for series in self.going})
        reasons = Counter(entry.reason for entry in self._due)
        return counted(self.points, "point") + (f" of {listed(names, 3)} ({'; '.join(reasons)})" if names else "")

    def trouble(self) -> str | None:
        """Set where wrong points stay on the run after this sync."""
        if self.way is Way.NEVER:
            return f"cannot take back {self.what_is_wrong()}: {self.cause}"
        if self.way is Way.LATER:
            when = "the run is replaced once its files record an end, or are silent for --stale-after"
            return f"a mend is due for {self.what_is_wrong()}: {when}, and `runbridge resend` does it now"
        return None

    def doubts(self) -> list[str]:
        return [
            f"{counted(len(series), 'point')} of {series.key} may be wrong ({reason}), the first at step "
            f"{series.steps[0]}; nothing is taken back that someone else may have logged"
            for reason, series in (self.review.doubtful if self.review else ())
            if self.review and series.key not in self.review.totals
        ]

    def done_text(self, is_dry: bool) -> str:
        how = "" if self.way is Way.IN_PLACE else f", by replacing the run {self._tracker.id}"
        return (
            f"would take back {self.what_is_wrong()}{how}"
            if is_dry
            else f"took back {self.what_is_wrong()}{how}; see {FILE_NAME}"
        )
