"""Each condition in bridge/identity, put directly: one run is sent, and another on disk is held against it."""

import json
import shutil

import pytest

from bridge import Series
from bridge.compose.assembly import read_root
from bridge.identity import rules
from bridge.identity.disk_run import DiskRun
from bridge.identity.matching import Match, match, merit_of
from bridge.identity.state import Reader, settings_digests
from bridge.identity.tracker_run import TrackerRun
from bridge.model.edits import Edits
from bridge.model.job import JOB_TAG
from bridge.model.own_tags import PATH_TAG, SUPERSEDED_TAG, location_of
from bridge.model.redaction import MASK
from bridge.scan.discovery import discover
from bridge.support.digests import short
from bridge.testing import FaultySink, MemorySink
from bridge.testing.harness import Harness
from tests.helpers import LIKE_MLFLOW, write, write_lines

BEGAN = 1.7e9
VALUES = (0.9173465, 0.7251983, 0.6418527, 0.5392741, 0.4736198, 0.4158362, 0.3827154, 0.3564219)
OTHERS = tuple(value + 1 for value in VALUES)


def rows(steps=(1, 2, 3), values=VALUES, key="loss", began=None):
    times = ({} if began is None else {"timestamp": began + step} for step in steps)
    return [{"step": step, key: value} | time for step, value, time in zip(steps, values, times, strict=False)]


def curve(steps, values, key="loss"):
    return Series.of(key, list(steps), list(values[: len(steps)]))


class Pair:
    def __init__(self, top):
        self._top, self._harness = top, Harness(MemorySink(LIKE_MLFLOW), top)

    def _written(self, folder, log, settings):
        shutil.rmtree(self._top / folder, ignore_errors=True)
        write_lines(self._top / folder / "metrics.jsonl", log)
        if settings:
            write(self._top / folder / "config.yaml", json.dumps(settings))
        return self._top / folder

    def sent(self, log, settings=None, tags=None, reader=Reader.SAME, **state):
        """Its sink counts the calls."""
        self._harness.renew()
        run = self._harness.run(self._harness.one(self._written("a", log, settings)).run_id)
        run.tags.update(tags or {})
        tracker = TrackerRun(FaultySink(self._harness.sink), run, whole=True)
        tracker.stored_state, tracker.reader = tracker.state.model_copy(update=state), reader
        return tracker

    def disk(self, log, settings=None, folder="a", **changes):
        (root,) = discover([self._written(folder, log, settings)]).roots
        (run,) = read_root(root).runs
        return DiskRun(run.model_copy(update=changes), root)


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path)


TIMED = rows(began=BEGAN)


class TestBeginnings:
    def test_another_time_is_not_the_same(self, pair):
        assert not rules.began_at_the_same_time(pair.disk(rows(began=BEGAN + 100)), pair.sent(TIMED))

    def test_only_a_point_at_the_first_step_can_be_the_first(self, pair):
        late = {"step": 2, "acc": 0.5, "timestamp": BEGAN + 1}
        disk = pair.disk([*rows(began=BEGAN - 100), late])
        assert rules.began_at_another_time(disk, pair.sent(TIMED))

    @pytest.mark.parametrize(
        ("sent", "on_disk", "is_so"),
        [
            (TIMED, TIMED, True),
            (TIMED, TIMED[:2], True),
            (rows(), rows(), False),
            (TIMED[:1], TIMED, False),
            (TIMED, rows((1, 9), began=BEGAN), False),
        ],
        ids=["whole", "older", "without times", "one step was sent", "one step in common"],
    )
    def test_a_copy_has_the_same_values_at_the_same_times(self, pair, sent, on_disk, is_so):
        assert rules.is_a_copy(pair.disk(on_disk), pair.sent(sent)) is is_so

    @pytest.mark.parametrize(
        ("sent", "on_disk", "is_so"),
        [
            ({"lr": 1}, {"lr": 2}, False),
            ({"lr": 1}, {"seed": 1}, False),
            ({"lr": 1}, {"lr": 1, "seed": 1}, True),
            ({"lr": 1}, None, True),
            (None, {"lr": 1}, True),
        ],
    )
    def test_a_copy_has_settings_in_common_if_both_have_any(self, pair, sent, on_disk, is_so):
        assert rules.is_a_copy(pair.disk(TIMED, on_disk), pair.sent(TIMED, sent)) is is_so

    def test_settings_that_the_run_has_had_are_in_common(self, pair):
        tracker, disk = pair.sent(TIMED, {"lr": 1}), pair.disk(TIMED, {"seed": 1})
        tracker.state.settings.insert(0, disk.settings_digest)
        assert rules.is_a_copy(disk, tracker)

    def test_a_whole_copy_is_known_without_reading_back(self, pair):
        tracker = pair.sent(TIMED)
        assert (rules.is_a_copy(pair.disk(TIMED), tracker), tracker.sink.calls["read_points"]) == (True, 0)


class TestWhatWasTakenBack:
    """The tracker has a resume's value at step 3. The first attempt's was taken back."""

    RESUMED = rows(values=(*VALUES[:2], OTHERS[2]))

    def sent(self, pair, log=RESUMED, taken=VALUES[2], settings=None):
        tracker = pair.sent(log, settings)
        tracker.taken_back_of = lambda disk: {"loss": curve([3], [taken])}
        return tracker

    def test_a_copy_from_before_the_mend_agrees(self, pair):
        assert match(pair.disk(rows()), self.sent(pair)) is Match.AGREES

    def test_not_with_a_later_checkpoint(self, pair):
        assert not rules.holds_what_was_taken_back(pair.disk(rows(), saved_step=3), self.sent(pair))

    def test_not_where_it_began_at_another_time(self, pair):
        tracker = self.sent(pair, rows(values=(*VALUES[:2], OTHERS[2]), began=BEGAN))
        assert match(pair.disk(rows(began=BEGAN + 100)), tracker) is Match.NONE

    def test_files_without_those_points_cost_no_reading_back(self, pair):
        tracker = self.sent(pair, taken=9.5)
        assert not rules.holds_what_was_taken_back(pair.disk(rows()), tracker)
        assert tracker.sink.calls["read_points"] == 0

    def test_a_run_that_extends_it_is_no_mere_copy(self, pair):
        tracker = self.sent(pair, rows())
        assert match(pair.disk(rows((1, 2, 3, 4))), tracker) is Match.EXTENDS
        tracker = pair.sent(rows(), reader=Reader.EARLIER)
        assert match(pair.disk(rows((1, 2, 3, 4))), tracker) is Match.EXTENDS


@pytest.mark.parametrize(
    ("job", "steps", "found"), [("7", (3, 4), Match.FITS), ("8", (3, 4), Match.NONE), ("7", (0, 3), Match.NONE)]
)
def test_a_requeue_has_the_same_job_id_and_begins_later(pair, job, steps, found):
    disk = pair.disk(rows(steps, OTHERS), tags={JOB_TAG: job})
    assert match(disk, pair.sent(rows(), tags={JOB_TAG: "7"})) is found


class TestSentBeforeItsCurves:
    LATER = rows((2, 3), OTHERS, "acc")

    def test_a_first_learning_rate(self, pair):
        first = rows([1], key="lr")
        assert rules.was_sent_before_its_curves(pair.disk(first + self.LATER), pair.sent(first))

    def test_not_a_curve_of_its_own(self, pair):
        first = rows((0, 1), key="lr")
        assert not rules.was_sent_before_its_curves(pair.disk(first + self.LATER), pair.sent(first))

    def test_not_the_first_point_of_a_curve(self, pair):
        assert not rules.was_sent_before_its_curves(pair.disk(rows()), pair.sent(rows([1])))


def test_a_run_without_points_fits_its_folder_on_the_same_machine_only(pair):
    for machine, found in ((None, Match.FITS), ("another", Match.NONE)):
        state = {"last_step": None, "ends": [], "sample": []} | ({"machine": machine} if machine else {})
        assert match(pair.disk(rows()), pair.sent(rows(), **state)) is found


def test_a_resume_from_the_last_checkpoint_shares_a_point_before_it(pair):
    disk = pair.disk(rows((3, 4), OTHERS))
    assert match(disk, pair.sent(rows(), status="running", saved_step=2)) is Match.NONE


class TestValuesElsewhere:
    def is_so(self, pair, on_disk, sent=None, reader=Reader.SAME):
        return rules.has_its_values_elsewhere(pair.disk(on_disk), pair.sent(sent or rows(), reader=reader))

    def test_under_another_key_or_at_other_steps(self, pair):
        assert self.is_so(pair, rows(key="cost"))
        assert self.is_so(pair, rows((0, 2, 3)))
        assert self.is_so(pair, rows((1, 2, 30)))

    def test_not_where_they_were_sent(self, pair):
        assert not self.is_so(pair, rows((1, 2, 3, 4)))
        assert not self.is_so(pair, rows((1, 2, 3, 4), (*VALUES[:3], VALUES[0])))
        assert self.is_so(pair, rows((1, 2, 3, 4)), reader=Reader.EARLIER)

    def test_another_keys_last_value_shows_nothing(self, pair):
        both = [row | {"acc": value} for row, value in zip(rows(), (*OTHERS[:2], VALUES[1]), strict=True)]
        assert not self.is_so(pair, both, both)

    def test_a_last_value_that_the_files_lack_has_not_moved(self, pair):
        tracker = pair.sent(rows())
        tracker.every_curve = lambda disk: {}
        assert not rules.has_its_values_elsewhere(pair.disk(rows((1, 2))), tracker)

    def test_a_first_value_that_comes_again_has_not_moved(self, pair):
        disk, tracker = pair.disk(rows()), pair.sent(rows())
        tracker.state.sample.append((short("loss"), 9, VALUES[0], True))
        assert not rules._lies_elsewhere(disk.history["loss"], short("loss"), 1, disk, tracker.state)

    def test_with_the_same_reader_each_curve_must_be_there(self, pair):
        both = [row | {"acc": value} for row, value in zip(rows(), OTHERS, strict=False)]
        assert not self.is_so(pair, rows(key="cost"), both)
        assert self.is_so(pair, rows(key="cost"), both, Reader.EARLIER)

    def test_not_where_it_began_at_another_time(self, pair):
        assert not self.is_so(pair, rows((11, 12, 13), began=BEGAN + 100), TIMED)

    def test_not_with_other_settings(self, pair):
        assert match(pair.disk(rows(key="cost"), {"lr": 2}), pair.sent(rows(), {"lr": 1})) is Match.NONE

    def test_a_run_whose_curves_are_empty_has_only_its_sample(self, pair):
        tracker = pair.sent(rows())
        tracker.every_curve = lambda disk: {"loss": curve([], [])}
        assert rules.has_its_values_elsewhere(pair.disk(rows(key="cost")), tracker)

    def test_only_the_curve_with_that_first_value_counts(self, pair):
        tracker = pair.sent(rows())
        tracker.every_curve = lambda disk: {"loss": curve((1, 2, 3), (VALUES[0], *OTHERS)), "x": curve([2], VALUES[1:])}
        assert not rules.has_its_values_elsewhere(pair.disk(rows(key="cost")), tracker)

    def test_the_beginning_alone_counts_only_for_another_reader(self, pair):
        sent = rows(range(1, 7))
        assert self.is_so(pair, rows(key="cost"), sent, Reader.EARLIER)
        assert not self.is_so(pair, rows(key="cost"), sent)

    def test_one_stray_row_counts_only_for_another_reader_and_beside_two_known_ones(self, pair):
        sent, on_disk = rows((1, 2, 3, 43), (*VALUES[:3], 9.5)), rows((1, 2, 3, 4), key="cost")
        assert self.is_so(pair, on_disk, sent, Reader.EARLIER)
        assert not self.is_so(pair, on_disk, sent)
        assert not self.is_so(pair, on_disk, rows((1, 43), (VALUES[0], 9.5)), Reader.EARLIER)

    @pytest.mark.parametrize(
        ("sent", "is_so"), [(VALUES[:3], True), (VALUES[:1], False), ((1.0, 2.0, 3.0), False)], ids=str
    )
    def test_all_values_at_other_steps_are_those_of_a_measured_curve(self, pair, sent, is_so):
        disk = pair.disk(rows((11, 12, 13), (*sent, *VALUES[1:])))
        assert rules.has_all_its_values_at_other_steps(disk, pair.sent(rows(values=sent))) is is_so

    @pytest.mark.parametrize(
        ("stored", "is_so"),
        [
            ([curve((1, 2, 3), VALUES[2:])], True),
            ([curve((1, 2, 3), OTHERS)], False),
            ([curve((1, 2, 3), VALUES[2:]), curve((1, 2, 3, 4), (1, 2, 3, 4), "count")], True),
            ([], False),
        ],
    )
    def test_a_part_is_a_stretch_of_the_main_measured_curve(self, pair, stored, is_so):
        tracker = pair.sent(rows())
        tracker.every_curve = lambda disk: {series.key: series for series in stored}
        assert rules.holds_it_as_a_part(pair.disk(rows(range(8))), tracker) is is_so


@pytest.mark.parametrize(
    ("changes", "is_so"),
    [
        ({}, True),
        ({"locations": ["elsewhere"]}, False),
        ({"tags": {SUPERSEDED_TAG: "x"}}, False),
        ({"machine": "another"}, False),
    ],
)
def test_the_very_files_lie_at_the_runs_place_on_its_machine(pair, changes, is_so):
    tracker = pair.sent(rows(), reader=Reader.EARLIER, created=9e9, **changes)
    assert rules.was_sent_from_these_very_files(pair.disk(rows()), tracker) is is_so


class TestSettings:
    @pytest.mark.parametrize(("on_disk", "is_so"), [({"lr": 2}, True), ({"lr": 1, "seed": 5}, False)])
    def test_a_ledger_has_their_digests(self, pair, on_disk, is_so):
        hashed = " ".join(map("=".join, settings_digests({"lr": 1}).items()))
        assert rules.a_setting_differs(pair.disk(rows(), on_disk), pair.sent(rows(), hashed_settings=hashed)) is is_so

    def test_one_that_the_user_chose_is_not_compared(self, pair):
        disk = pair.disk(rows(), {"lr": 2}, edits=Edits(params={"lr": 1}))
        assert not rules.a_setting_differs(disk, pair.sent(rows(), {"lr": 1}))


class TestMoves:
    @pytest.mark.parametrize(
        ("name", "is_a_location", "is_so"), [("{}", True, True), ("x{}", True, False), ("{}", False, False)]
    )
    def test_a_redacted_path_stands_for_those_that_fit_it(self, pair, tmp_path, name, is_a_location, is_so):
        path = str(tmp_path / name.format(MASK))
        tracker = pair.sent(rows(), tags={PATH_TAG: path}, locations=[location_of(path) if is_a_location else "x"])
        assert rules.has_been_here(pair.disk(rows()), tracker) is is_so

    def test_one_row_is_too_little_to_be_known_by_its_value(self, pair):
        tracker = pair.sent(rows(), reader=Reader.EARLIER)
        tracker.every_curve = lambda disk: {}
        assert not rules.shares_enough_to_have_moved(pair.disk(rows([1])), tracker)

    def test_a_deleted_run_with_other_settings_is_the_same_only_by_its_times(self, pair):
        for log, is_the_same in ((TIMED, True), (rows(), False)):
            tracker = pair.sent(log, {"lr": 1})
            tracker.deleted = True
            assert (merit_of(pair.disk(log, {"lr": 2}), tracker, is_here=True) is not None) is is_the_same

    def test_a_name_tells_runs_apart_only_in_their_own_folder(self, pair):
        tracker, namesake, other = pair.sent(rows()), pair.disk(rows()), pair.disk(rows(), name="b")
        assert merit_of(namesake, tracker, is_here=True) > merit_of(other, tracker, is_here=True)
        assert merit_of(namesake, tracker, is_here=False) == merit_of(other, tracker, is_here=False)


class TestRecorded:
    def recorded(self, pair, ids, **changes):
        disk = pair.disk(TIMED, **changes)
        disk.recorded = ids
        return disk

    def test_the_same_id_is_no_other(self, pair):
        assert not rules.has_another_recorded_id(self.recorded(pair, ["x"]), pair.sent(TIMED, recorded=["x"]))

    @pytest.mark.parametrize("shift", [-1000, 1000])
    @pytest.mark.parametrize(("mine", "theirs", "is_so"), [(["x"], [], True), ([], ["x"], True), ([], [], False)])
    def test_spans_are_compared_where_one_of_the_two_was_recorded(self, pair, shift, mine, theirs, is_so):
        disk = self.recorded(pair, mine, started=BEGAN + shift, ended=BEGAN + shift + 3)
        tracker = pair.sent(TIMED, recorded=theirs)
        assert rules.ran_at_another_time(disk, tracker) is is_so
        assert (merit_of(disk, tracker, is_here=False) is None) is is_so
        assert merit_of(disk, tracker, is_here=True) is not None

    def test_not_without_the_times_of_the_run_that_was_sent(self, pair):
        disk = self.recorded(pair, ["x"], started=BEGAN + 1000)
        assert not rules.ran_at_another_time(disk, pair.sent(TIMED, anchor=[]))


def test_trials_do_not_overwrite_each_other(pair):
    assert not rules.was_overwritten(pair.disk(rows(), trial="seed=1"), pair.sent(rows(), saved_step=3))


@pytest.mark.parametrize(("machine", "right"), [({}, Match.FITS), ({"machine": "another"}, Match.NONE)])
def test_far_later_steps_fit_only_on_the_machine_that_sent_the_run(pair, machine, right):
    tracker = pair.sent(rows(), **machine)
    assert match(pair.disk(rows((101, 102, 103), OTHERS)), tracker) is right
