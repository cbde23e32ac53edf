"""Whole stories, beyond the single rows of the contract suite."""

import collections
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import bridge
from benchmarks import kills
from bridge.testing import FaultySink, MemorySink
from bridge.testing.harness import Harness
from bridge.testing.training import Training
from tests.helpers import (
    copy_fixture,
    losses,
    mlflow_points,
    mlflow_runs,
    write,
    write_lines,
    write_state,
)
from tests.test_contract import LIKE_MLFLOW, LIKE_WANDB


@pytest.mark.parametrize("to", ["mlflow", "wandb"])
def test_killed_resumed_and_overwritten(tmp_path, database, standin, to):
    def sync(snapshot):
        copy_fixture(f"hf-resumed/{snapshot}", tmp_path / "output")
        report = bridge.sync(tmp_path, to, tracking_uri=database, stale_after="never")
        assert bridge.verify(tmp_path, to, tracking_uri=database, stale_after="never").ok
        return [(result.action, result.status, result.run_id) for result in report]

    ((*first, run_id),) = sync("1-killed")
    assert first == ["created", "running"]
    assert sync("2-resumed") == [("updated", "finished", run_id)]
    old, new = sync("3-overwritten")
    assert (old, new[:2]) == (("unchanged", "finished", run_id), ("created", "finished"))
    assert sync("1-killed") == [("unchanged", "running", run_id)]
    if to == "mlflow":
        run = next(run for run in mlflow_runs(database).values() if run.info.run_id == run_id)
        steps, tags = [step for step, _ in mlflow_points(database, run_id, "loss")], run.data.tags
    else:
        run = next(run for run in standin.runs() if run["name"] == run_id)
        steps, tags = [row["train/global_step"] for row in run["history"] if "train/loss" in row], run["config"]
    assert sorted(steps) == sorted([*range(5, 61, 5), 45, 50])
    assert (tags["runbridge.superseded_by"], tags["runbridge.status"]) == (new[2], "finished")


@pytest.fixture
def tracker(tmp_path):
    return Harness(MemorySink(LIKE_MLFLOW), tmp_path)


def test_a_copy_from_before_the_resume_sends_nothing_that_was_abandoned(tracker, tmp_path):
    copy_fixture("hf-resumed/2-resumed", tmp_path / "output")
    run_id = tracker.one().run_id
    copy_fixture("hf-resumed/1-killed", tmp_path / "output")
    result = tracker.one()
    assert (result.run_id, result.action, tracker.verify().ok) == (run_id, "unchanged", True)


@pytest.mark.parametrize("part", ["runs", "checkpoint-20", "trainer_state.json"])
@pytest.mark.parametrize("part_first", [True, False])
def test_a_partial_copy_elsewhere_is_the_same_run(tracker, tmp_path, part, part_first):
    results = []
    for name in ("part", "whole") if part_first else ("whole", "part"):
        folder = copy_fixture("hf-finished", tmp_path / name)
        for path in [path for path in folder.iterdir() if name == "part" and path.name != part]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        results.append(tracker.one())
        assert tracker.verify().ok
        shutil.rmtree(folder)
    assert results[0].run_id == results[1].run_id
    assert (len(tracker.points(results[0].run_id)), tracker.run(results[0].run_id).status) == (12, "finished")
    assert part_first or results[1].points_sent == 0


def test_the_same_numbers_at_another_time_are_another_training(tracker, tmp_path):
    def train(began):
        write_lines(tmp_path / "metrics.jsonl", [row | {"timestamp": began + row["step"]} for row in losses([1, 2])])
        return tracker.one().action

    assert [train(1.7e9), train(1.7e9), train(1.8e9)] == ["created", "unchanged", "created"]


def test_evaluating_again_does_not_make_another_run(tracker, tmp_path):
    write_state(tmp_path, losses([1, 2]))
    for runtime in (1.5, 2.5):
        write(tmp_path / "eval_results.json", {"eval_runtime": runtime})
        run_id = tracker.one().run_id
    assert (len(tracker.runs()), tracker.points(run_id, "eval_runtime")) == (1, [(2, 1.5), (2, 2.5)])


def test_a_run_that_had_no_history_gets_one(tracker, tmp_path):
    write(tmp_path / "a/.hydra/config.yaml", "lr: 1")
    first = tracker.one()
    (tmp_path / "a").rename(tmp_path / "b")
    assert tracker.one().run_id == first.run_id
    write_lines(tmp_path / "b/metrics.jsonl", losses([1, 2]))
    assert tracker.one().run_id == first.run_id


def test_a_training_that_has_just_begun_does_not_take_the_run_that_made_way(tracker, tmp_path):
    write(tmp_path / "out/.hydra/config.yaml", "lr: 1")
    write_lines(tmp_path / "out/metrics.jsonl", losses([1, 2]))
    first = tracker.one()
    (tmp_path / "out").rename(tmp_path / "out-old")
    write(tmp_path / "out/.hydra/config.yaml", "lr: 1")
    new, old = tracker.sync()
    assert (new.action, old.run_id) == ("created", first.run_id)


def test_two_machines_with_a_copy_each_do_not_take_turns(tracker, tmp_path, monkeypatch):
    def sync_on(machine):
        for module in ("plan", "visit"):
            monkeypatch.setattr(f"bridge.syncing.{module}.this_machine", lambda: machine)
        Training(tmp_path / machine).train(3)
        action = tracker.one().action
        shutil.rmtree(tmp_path / machine)
        return action

    assert list(map(sync_on, "abab")) == ["created", "updated", "unchanged", "unchanged"]


def test_a_run_with_more_keys_than_the_state_can_list(tracker, tmp_path):
    wide = {f"key_{number}": 1.0 for number in range(600)}
    training = Training(tmp_path).train(2, wide)
    run_id = tracker.one().run_id
    training.train(1, wide)
    assert (tracker.one().points_sent, len(tracker.run(run_id).tags["runbridge.state"]) < 5000) == (602, True)


class Lab(RuleBasedStateMachine):
    """Whatever happens, one clean sync leaves each training on the tracker once, with each point once."""

    some = st.integers(0, 10)

    @initialize(limits=st.sampled_from([LIKE_MLFLOW, LIKE_WANDB]))
    def begin(self, limits):
        self.home = Path(tempfile.mkdtemp())
        self.tracker = Harness(MemorySink(limits), self.home)
        self.trainings, self.names = [], 0
        self.start(live_log=True)

    def place(self):
        self.names += 1
        return self.home / f"folder-{self.names}"

    def pick(self, number):
        return self.trainings[number % len(self.trainings)]

    @precondition(lambda self: len(self.trainings) < 4)
    @rule(live_log=st.booleans())
    def start(self, live_log):
        training = Training(self.place(), seed=len(self.trainings))
        training.live_log = live_log
        self.trainings.append(training.train(2, live_log=live_log))

    @rule(which=some, steps=st.integers(1, 4), save=st.booleans())
    def grow(self, which, steps, save):
        self.pick(which).train(steps, save=save, live_log=self.pick(which).live_log)

    @rule(which=some, steps=st.integers(1, 4), save=st.booleans())
    def restart(self, which, steps, save):
        self.pick(which).resume()
        self.grow(which, steps, save)

    @rule(which=some)
    def rotate(self, which):
        self.pick(which).keep_checkpoints(self.pick(which).saved)

    @rule(which=some)
    def move(self, which):
        self.pick(which).move(self.place())

    @rule(one=some, other=some)
    def swap(self, one, other):
        one, other = self.pick(one), self.pick(other)
        if one is not other:
            here, there = one.folder, other.folder
            one.move(self.place())
            other.move(here)
            one.move(there)

    @rule()
    def delete_the_cache(self):
        shutil.rmtree(os.environ["RUNBRIDGE_CACHE_DIR"], ignore_errors=True)

    @rule(call=st.integers(1, 25), when=st.sampled_from(["before", "midway", "after"]), for_good=st.booleans())
    def sync_with_a_failure(self, call, when, for_good):
        report = self.tracker.sync(through=FaultySink(self.tracker.sink, "*", call, when, for_good), jobs=1)
        assert report.ok or for_good
        if report.ok:
            assert self.tracker.verify().ok

    def teardown(self):
        report = self.tracker.sync()
        assert len(self.tracker.runs()) == len({result.run_id for result in report}) == len(self.trainings)
        self.tracker.assert_settled()
        for training in self.trainings:
            (result,) = (result for result in report if result.path == str(training.folder.resolve()))
            stored = collections.Counter(self.tracker.points(result.run_id))
            assert set(training.losses[: training.saved]) <= stored.keys()
            assert (
                set(stored.values())
                == set(collections.Counter(self.tracker.points(result.run_id, "epoch")).values())
                == {1}
            )
        shutil.rmtree(self.home)


TestLab = Lab.TestCase
TestLab.settings = settings(max_examples=int(os.environ.get("RUNBRIDGE_LAB_EXAMPLES", 60)), stateful_step_count=20)


@pytest.mark.parametrize("tracker_name", kills.TRACKERS)
def test_kills_and_overlapping_syncs(tmp_path, tracker_name, request):
    if tracker_name == "server":
        request.getfixturevalue("postgres_uri")  # skips without PostgreSQL
    outcome = kills.exercise(tracker_name, tmp_path, kills=4)
    assert (outcome.kills, outcome.lost, outcome.doubled, outcome.runs_doubled) == (4, 0, 0, 0)
    assert outcome.points > 0
