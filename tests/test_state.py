"""runbridge's own tags stay short, and still spare a growing run its read-back."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import Limits, Precision, RemoteRun
from bridge.identity.state import State, is_among, state_of
from bridge.support.digests import short
from bridge.testing import FaultySink, MemorySink
from bridge.testing.harness import Harness
from bridge.testing.training import Training
from tests import events
from tests.helpers import write_lines


def hex_digits(number):
    return st.text("0123456789abcdef", min_size=number, max_size=number)


STEP = st.just(2**53 - 1) | st.integers(0, 10**6)
NUMBER = st.just(-1.2345678901234567e-300) | st.floats(allow_nan=False)
TIME = st.just(1798195702.9282773)
DIGESTS = st.integers(0, 3000).map(lambda number: [short(one) for one in range(number)])
STATES = st.builds(
    State,
    key=hex_digits(20),
    created=TIME,
    machine=hex_digits(8),
    locations=st.lists(hex_digits(16), min_size=1, max_size=16),
    pending=st.booleans(),
    adopted=st.booleans(),
    settings=st.lists(hex_digits(8), max_size=16),
    facts=hex_digits(16),
    sample=st.lists(st.tuples(hex_digits(8), STEP, NUMBER), max_size=5, unique_by=lambda point: point[0]).map(
        lambda points: [(*point, first) for point in points for first in (True, False)]
    ),
    first_logged=st.dictionaries(st.text("abc", min_size=5, max_size=30), st.tuples(STEP, TIME), max_size=8),
    precision=st.just(Precision(float32=True, absolute=5.000000000000001e-11, relative=5.000000000000001e-11)),
    history=hex_digits(16),
    ends=st.lists(st.tuples(STEP, STEP), max_size=8),
    **dict.fromkeys(("points", "extras_until", "first_step", "last_step", "reach", "saved_step", "open_step"), STEP),
    ended=TIME,
    detail=st.just(10**6),
    status=st.just("finished"),
    anchor=st.lists(st.tuples(STEP, TIME), min_size=2, max_size=13),
    derived=DIGESTS,
    tags=DIGESTS,
    name=hex_digits(8),
    files=hex_digits(8),
    page=hex_digits(8),
    limits=st.just(dict.fromkeys(("param_chars", "tag_chars", "most_params", "most_tags"), 100_000)),
)


@pytest.mark.slow
@given(STATES)
def test_any_state_fits_and_keeps_what_a_sync_cannot_do_without(state):
    tags = state.as_tags()
    assert max(map(len, tags.values())) <= 1000
    read = state_of(RemoteRun("id", "", tags=tags))
    kept = {"key", "pending", "adopted", "status", "last_step", "saved_step", "extras_until", "files", "limits"}
    assert read.model_dump(include=kept) == state.model_dump(include=kept)
    assert (read.locations[-1], read.anchor[0], read.sample[:2]) == (
        state.locations[-1],
        state.anchor[0],
        state.sample[:2],
    )
    assert all(is_among(one, read.derived) for one in state.derived[::50])


def read_backs(tracker):
    """Of a sync that has something to send."""
    counter = FaultySink(tracker.sink)
    assert tracker.one(through=counter).points_sent
    tracker.assert_settled()
    return counter.calls["read_points"] + files_read(counter)


def files_read(counter):
    """Besides the ledger's one."""
    return counter.calls["read_file"] - counter.calls["file_names"]


@pytest.mark.slow
def test_the_state_does_not_grow_with_keys_or_files(tracker, tmp_path):
    lengths = []
    for keys in (10, 1000):
        wide = {f"key_{number}": 1.0 for number in range(keys)}
        training = Training(tmp_path / "a", note="x" * 10 * keys).train(2, wide).add_weights()
        tracker.renew()
        tags = tracker.run(tracker.one().run_id).tags
        lengths.append(len(tags["runbridge.state"]))
    assert lengths[1] == pytest.approx(lengths[0], abs=15)
    training.train(1, wide)
    assert read_backs(tracker) == 0


def test_keys_on_their_own_axes_grow_without_a_read_back(tracker, tmp_path):
    def write(epochs, steps):
        by_batch = [events.scalar("loss", step, 1 / step, events.START + step) for step in range(1, steps + 1)]
        by_epoch = [events.scalar("accuracy", epoch, 0.5, events.START + 9 * epoch) for epoch in range(1, epochs + 1)]
        events.write_events(tmp_path, [*by_batch, *by_epoch])

    write(2, 25)
    tracker.one()
    write(4, 45)
    assert read_backs(tracker) == 0


def test_an_evaluation_that_follows_its_step_needs_no_read_back(tracker, tmp_path):
    rows = [{"step": step, "loss": 1 / step} for step in (1, 2, 3, 4)]
    rows.insert(2, {"step": 2, "eval_loss": 0.6})
    write_lines(tmp_path / "log.jsonl", rows)
    tracker.one()
    write_lines(tmp_path / "log.jsonl", [*rows, {"step": 4, "eval_loss": 0.3}])
    assert read_backs(tracker) == 0


@pytest.mark.slow
def test_many_keys_at_their_own_pace_need_no_read_back(tracker, tmp_path):
    rows = [
        {"step": step, "loss": 1 / step} | {f"every_{n}": 1.0 for n in range(2, 30) if step % n == 0}
        for step in range(1, 200)
    ]
    write_lines(tmp_path / "log.jsonl", rows[:100])
    tracker.one()
    write_lines(tmp_path / "log.jsonl", rows)
    assert read_backs(tracker) == 0


def test_a_new_key_does_not_take_a_chart_that_another_has(tmp_path, monkeypatch):
    """A plugin's adapter may give two keys one chart name."""
    monkeypatch.setattr("bridge.formats.trainer.chart_key", lambda key: f"train/{key.lower()}")
    tracker = Harness(MemorySink(Limits(chart_names=True)), tmp_path)
    training = Training(tmp_path).train(2, {"accuracy": 0.5})
    run_id = tracker.one().run_id
    training.train(1, {"accuracy": 0.5, "Accuracy": 0.25})
    assert tracker.one().warnings[0].startswith("renamed the metric 'Accuracy' to 'train/accuracy_")
    assert tracker.points(run_id, "accuracy") == [(1, 0.5), (2, 0.5), (3, 0.5)]
    tracker.assert_settled()


def test_a_released_state_is_migrated_by_the_first_write(tmp_path, tracker, release_1):
    training = Training(tmp_path).train(3, {f"key_{number}": 1.0 for number in range(100)}).add_weights()
    (before,) = release_1.sync(tracker, tags={"team": "ours"})
    tracker.add(before["run_id"], [], tags={"team": "theirs"})
    assert tracker.actions(tags={"team": "ours"}) == ["unchanged"]
    old = tracker.run(before["run_id"]).tags
    assert (old["runbridge.format"], len(old["runbridge.state"]) > 2000) == ("1", True)

    training.train(1)
    counter = FaultySink(tracker.sink)
    assert tracker.one(through=counter, tags={"team": "ours"}).points_sent == 2
    assert (counter.calls["read_points"], files_read(counter)) == (0, 0)
    new = tracker.run(before["run_id"]).tags
    assert (new["runbridge.format"], new["team"]) == ("3", "theirs")
    assert len(new["runbridge.state"]) <= 1000
    assert json.loads(new["runbridge.state"])["key"] == json.loads(old["runbridge.state"])["key"]


@pytest.mark.parametrize("call", range(1, 7))
@pytest.mark.slow
def test_a_migration_that_is_interrupted(tmp_path, tracker, release, call):
    training = Training(tmp_path).train(3)
    (before,) = release.sync(tracker)
    training.train(2)
    tracker.sync(through=FaultySink(tracker.sink, "*", call, "midway", for_good=True))
    assert tracker.one().run_id == before["run_id"]
    assert tracker.points(before["run_id"]) == training.losses
    tracker.assert_settled()


def test_an_edit_of_any_of_many_tags_stays(tmp_path, tracker):
    training, tags = Training(tmp_path).train(2), {f"tag_{number}": "ours" for number in range(300)}
    run_id = tracker.one(tags=tags).run_id
    tracker.add(run_id, [], tags=dict.fromkeys(tags, "theirs"))
    training.train(1)
    tracker.one(tags=tags | {"tag_299": "newer"})
    stored = tracker.run(run_id).tags
    assert {key: stored[key] for key in tags} == dict.fromkeys(tags, "theirs") | {"tag_299": "newer"}
    assert max(len(str(value)) for value in stored.values()) <= 1000
