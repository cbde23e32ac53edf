"""What every sink must make true. There is a test for each row of the tables in docs/guarantees.md."""

from __future__ import annotations

import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import bridge
from bridge.testing.faults import WRITES, FaultySink
from bridge.testing.harness import Harness
from bridge.testing.training import Training

SECRET = "contract-secret-value"


class SinkContract:
    """Subclass it as `TestMySink`, with a fixture `sink` that gives an opened Sink. Tests may share one tracker."""

    @pytest.fixture
    def tracker(self, sink, tmp_path, monkeypatch):
        monkeypatch.setenv("RUNBRIDGE_CACHE_DIR", str(tmp_path / "cache"))
        return Harness(sink, tmp_path / "runs")

    @pytest.fixture
    def training(self, tracker):
        return Training(tracker.folder / "out").train(10)

    @pytest.fixture
    def with_attachments(self, sink, training):
        if not sink.limits.attachments >= {"image", "table", "file"}:
            pytest.skip("the sink does not take images, tables and files")
        (training.folder / "README.md").write_text("The first version")
        return training.log_media()

    @pytest.fixture
    def mends(self, sink):
        if not (sink.limits.removes_points or sink.limits.replaces_runs):
            pytest.skip("the sink can neither remove a point nor replace a run")

    @pytest.fixture
    def sweep(self, sink, tracker):
        if not sink.limits.groups:
            pytest.skip("the sink has no groups")
        return [Training(tracker.folder / "sweep" / f"trial{seed}", seed).train(3) for seed in range(3)]

    def test_a_run_arrives_whole(self, tracker):
        training = Training(tracker.folder / "out", max_steps=10, hub_token=SECRET, layers=[1, 2]).train(10)
        result = tracker.one(name="first", tags={"team": "{1}"})
        run = tracker.run(result.run_id)
        assert (result.action, result.points_sent, run.name, run.status) == ("created", 20, "first", "finished")
        assert tracker.points(run.id) == training.losses
        assert (str(run.params["learning_rate"]), str(run.params["layers"])) == ("0.001", "[1, 2]")
        assert run.tags["team"] == "out"
        assert SECRET not in repr(run)

    def test_nan_infinities_and_repeats_are_points(self, tracker):
        training = Training(tracker.folder / "out").train(3, save=False)
        training.rows += [{"step": 3, "odd": value} for value in (math.nan, math.inf, -math.inf, 1.0, 1.0, 1e-300)]
        training.save()
        stored = [value for _, value in tracker.points(tracker.one().run_id, "odd")]
        finite = sorted(value for value in stored if not math.isnan(value))
        assert (len(stored), finite[1:3]) == (5, [1e-300, 1.0])
        assert finite[0] < -1e308 < 1e308 < finite[3]
        assert tracker.actions(force=True) == ["unchanged"]
        tracker.assert_settled()

    def test_two_keys_never_merge_and_a_sent_name_stays(self, tracker):
        training = Training(tracker.folder / "out").train(2, {"recall@5": 0.5})
        run_id = tracker.one().run_id
        before = tracker.run(run_id).metric_keys
        training.train(2, {"recall@5": 0.5, "recall_5": 0.25})
        assert tracker.one().points_sent == 8
        after = tracker.run(run_id).metric_keys
        assert before <= after
        assert len(after - before) == 1
        tracker.assert_settled()

    def test_two_tags_never_merge(self, tracker, training):
        tags = {"a@b": "first", "a_b": "second"}
        stored = tracker.run(tracker.one(tags=tags).run_id).tags
        assert sorted(value for key, value in stored.items() if key.startswith("a")) == ["first", "second"]
        assert tracker.verify(tags=tags).ok

    def test_files_and_long_values_arrive(self, tracker):
        Training(tracker.folder / "out", note="x" * 200_000).train(2).add_weights()
        run = tracker.run(tracker.one().run_id)
        assert json.loads(tracker.sink.read_file(run, "sharding/arrays.json"))["data"][0][0] == "w"
        assert tracker.sink.read_file(run, "absent.json") is None
        if tracker.sink.limits.param_chars:
            assert "[cut" in run.params["note"]
            assert json.loads(tracker.sink.read_file(run, "params.json"))["note"] == "x" * 200_000
        tracker.assert_settled()

    def test_a_dry_run_writes_nothing(self, tracker, training):
        result = tracker.one(dry_run=True)
        assert (result.action, result.points_sent, tracker.runs()) == ("created", 20, [])

    def test_nothing_happened(self, tracker, training, tmp_path):
        tracker.one()
        tracker.assert_settled()
        shutil.rmtree(tmp_path / "cache")
        tracker.assert_settled()

    def test_training_went_on(self, tracker, training):
        first, counter = tracker.one(), FaultySink(tracker.sink)
        training.train(5)
        second = tracker.one(through=counter)
        assert (second.action, second.run_id, second.points_sent) == ("updated", first.run_id, 10)
        assert counter.calls["read_points"] == 0
        assert tracker.points(first.run_id) == training.losses

    def test_a_key_turns_up_at_steps_already_passed(self, tracker, training):
        run_id = tracker.one().run_id
        for row in training.rows:
            row["accuracy"] = row["step"] / 100
        training.save()
        assert tracker.one().points_sent == 10
        assert tracker.points(run_id, "accuracy") == [(step, step / 100) for step in range(1, 11)]

    def test_resumed_from_the_last_checkpoint(self, tracker):
        training = Training(tracker.folder / "out", max_steps=20).train(10, live_log=True)
        training.train(3, save=False, live_log=True)
        first, abandoned = tracker.one(), training.losses[10:]
        training.resume().train(6, live_log=True)
        second, limits = tracker.one(), tracker.sink.limits
        assert second.run_id == first.run_id
        if limits.removes_points:
            assert (tracker.points(first.run_id), second.points_taken_back) == (training.losses, 3)
        else:
            assert tracker.points(first.run_id) == sorted(training.losses + abandoned)
            assert ("a mend is due" if limits.replaces_runs else "cannot take back") in second.warnings[-1]
        training.train(4, live_log=True)
        last = tracker.one()
        if not (limits.removes_points or limits.replaces_runs):
            assert "cannot take back 3 points" in tracker.verify()[0].differences[0]
            return
        assert last.replaces == (None if limits.removes_points else first.run_id)
        assert ([run.id for run in tracker.runs()], tracker.points(last.run_id)) == ([last.run_id], training.losses)
        assert tracker.taken_back(last.run_id) == abandoned
        tracker.assert_settled()

    def _early_sync_and_a_persons_edits(self, tracker):
        """Returns a training that has since resumed and finished, and the id of its run."""
        shutil.rmtree(tracker.folder, ignore_errors=True)
        training = Training(tracker.folder / "out", max_steps=8).train(4, live_log=True).add_weights().log_media()
        training.train(2, save=False, live_log=True)
        run_id = tracker.one(tags={"team": "ours"}).run_id
        edits = {"name": "renamed", "description": "Mine", "tags": {"team": "theirs", "note": "keep"}}
        tracker.add(run_id, [(500, 8.0)], files={"notes/mine.txt": b"keep"}, params={"added": "yes"}, **edits)
        return training.resume().train(4, live_log=True), run_id

    def _assert_mended(self, tracker, training, run_id):
        (run,) = map(tracker.run, [run.id for run in tracker.runs()])
        assert tracker.points(run.id) == [*training.losses, (500, 8.0)]
        assert (run.name, run.description, run.status) == ("renamed", "Mine", "finished")
        assert (run.tags["team"], run.tags["note"], run.params["added"]) == ("theirs", "keep", "yes")
        assert tracker.sink.read_file(run, "notes/mine.txt") == b"keep"
        assert (len(tracker.taken_back(run.id)), tracker.lacking(run.id)) == (2, {})
        if run.id != run_id:
            old = tracker.run(run_id)
            assert old.tags["runbridge.superseded_by"] == run.id
            assert (run.id in old.description, old.description.endswith("Mine")) == (True, True)

    def test_a_mend_keeps_what_people_added(self, tracker, mends):
        training, run_id = self._early_sync_and_a_persons_edits(tracker)
        assert tracker.one(tags={"team": "ours"}, dry_run=True).points_taken_back == 2
        assert len(tracker.points(run_id)) == 7
        assert tracker.one(tags={"team": "ours"}).points_taken_back == 2
        self._assert_mended(tracker, training, run_id)
        tracker.assert_settled()

    @pytest.mark.parametrize("when", ["before", "midway", "after"])
    def test_each_call_of_a_mend_fails_in_turn(self, tracker, mends, when):
        self._early_sync_and_a_persons_edits(tracker)
        counter = FaultySink(tracker.sink)
        tracker.one(through=counter, tags={"team": "ours"})
        # A read that fails leaves what a failure before the next write does.
        kinds = ["append"] if when == "midway" else WRITES
        for kind, call in ((one, number + 1) for one in kinds for number in range(counter.calls[one])):
            tracker.renew()
            training, run_id = self._early_sync_and_a_persons_edits(tracker)
            tracker.sync(through=FaultySink(tracker.sink, kind, call, when, for_good=True), tags={"team": "ours"})
            tracker.one(tags={"team": "ours"})
            self._assert_mended(tracker, training, run_id)
            assert tracker.verify().ok, (kind, call)

    def test_a_point_that_was_sent_twice_is_mended(self, tracker, mends):
        training = Training(tracker.folder / "out", max_steps=4).train(4)
        tracker.add(tracker.one().run_id, training.losses[1:3])
        result = tracker.one(force=True)
        assert (result.points_taken_back, tracker.points(result.run_id)) == (2, training.losses)
        tracker.assert_settled()

    def test_resend_sends_a_run_clean(self, tracker, training):
        if not tracker.sink.limits.replaces_runs:
            pytest.skip("the sink cannot replace a run")
        old = tracker.one(tags={"team": "ours"}, rename={"loss": "cost"}).run_id
        tracker.add(old, [], description="Mine", tags={"note": "keep"}, files={"notes/mine.txt": b"keep"})
        (result,) = tracker.call("resend", drop="epoch")
        run = tracker.run(result.run_id)
        assert (result.replaces, [one.id for one in tracker.runs()]) == (old, [run.id])
        assert (tracker.points(run.id), tracker.points(run.id, "epoch")) == (training.losses, [])
        assert (run.description, run.tags["note"], "team" in run.tags) == ("Mine", "keep", False)
        assert tracker.sink.read_file(run, "notes/mine.txt") == b"keep"
        tracker.assert_settled()

    def test_retract_keeps_a_run_away_until_resend(self, tracker, training):
        tracker.one()
        assert [result.action for result in tracker.call("retract")] == ["retracted"]
        assert (tracker.actions(), tracker.actions(force=True), tracker.runs()) == (["skipped"], ["skipped"], [])
        (result,) = tracker.call("resend")
        assert tracker.points(result.run_id) == training.losses
        tracker.assert_settled()

    @pytest.mark.parametrize("for_good", [True, False], ids=["killed", "reply lost"])
    @pytest.mark.parametrize(("call", "when"), [("create", "after"), ("append", "midway"), ("append", "after")])
    def test_a_first_sync_was_interrupted(self, tracker, training, call, when, for_good):
        faulty = FaultySink(tracker.sink, call, when=when, for_good=for_good)
        assert tracker.sync(through=faulty).ok is not for_good
        assert faulty.failed
        result = tracker.one()
        assert [run.id for run in tracker.runs()] == [result.run_id]
        assert tracker.points(result.run_id) == training.losses
        tracker.assert_settled()

    @pytest.mark.parametrize("when", ["before", "after"])
    def test_each_call_of_a_run_with_files_fails_in_turn(self, tracker, when):
        training = Training(tracker.folder / "out", max_steps=3).train(3).add_weights()
        counter = FaultySink(tracker.sink)
        tracker.one(through=counter)
        for call in range(1, counter.calls.total() + 1):
            tracker.renew()
            killed = tracker.sync(through=FaultySink(tracker.sink, "*", call, when, for_good=True))
            assert not killed.ok or "ledger" in killed.warnings[0]
            result = tracker.one()
            assert (result.warnings, [run.id for run in tracker.runs()]) == ([], [result.run_id]), call
            assert tracker.points(result.run_id) == training.losses
            assert tracker.verify().ok, call

    def test_an_append_was_interrupted(self, tracker, training):
        run_id = tracker.one().run_id
        training.train(10)
        assert not tracker.sync(through=FaultySink(tracker.sink, "append", when="midway", for_good=True)).ok
        assert tracker.one().points_sent == 10
        assert tracker.points(run_id) == training.losses

    def test_the_folder_was_moved(self, tracker, training):
        first = tracker.one()
        training.move(tracker.folder / "archive" / "moved")
        training.train(1)
        second = tracker.one()
        assert (second.run_id, second.points_sent) == (first.run_id, 2)
        assert tracker.run(first.run_id).tags["runbridge.path"] == second.path
        tracker.assert_settled()

    def test_two_folders_were_swapped(self, tracker):
        a, b = (Training(tracker.folder / name, seed).train(5) for seed, name in enumerate("ab"))
        before = [result.run_id for result in tracker.sync()]
        a.move(tracker.folder / "c")
        b.move(tracker.folder / "a")
        a.move(tracker.folder / "b")
        assert [result.run_id for result in tracker.sync()] == before[::-1]
        assert not any("runbridge.superseded_by" in run.tags for run in tracker.runs())
        tracker.assert_settled()

    def test_the_folder_was_copied_to_another_machine(self, tracker, training, tmp_path, monkeypatch):
        first = tracker.one()
        shutil.copytree(training.folder, tmp_path / "laptop" / "out", copy_function=shutil.copyfile)
        shutil.rmtree(tracker.folder)
        monkeypatch.setenv("RUNBRIDGE_CACHE_DIR", str(tmp_path / "laptop-cache"))
        second = tracker.one(tmp_path / "laptop")
        assert (second.run_id, second.points_sent) == (first.run_id, 0)

    def test_renamed_and_a_new_training_took_its_place(self, tracker, training):
        first = tracker.one()
        training.move(tracker.folder / "out-old")
        Training(tracker.folder / "out", seed=1).train(4)
        new, old = tracker.sync()
        assert (new.action, old.run_id) == ("created", first.run_id)
        assert "runbridge.superseded_by" not in tracker.run(first.run_id).tags
        tracker.assert_settled()

    def test_two_folders_hold_the_same_history(self, tracker, training):
        tracker.one()
        twin = Training(tracker.folder / "again").train(10)
        assert tracker.one(twin.folder).action == "created"
        assert len(tracker.runs()) == 2
        tracker.assert_settled()

    def test_like_folders_that_move_keep_their_own_runs(self, tracker):
        for name in ("a", "b"):
            Training(tracker.folder / "before" / name).train(3)
        before = [result.run_id for result in tracker.sync()]
        (tracker.folder / "before").rename(tracker.folder / "after")
        Training(tracker.folder / "after" / "0").train(3)
        results = tracker.sync()
        assert (results[0].action, [result.run_id for result in results.runs[1:]]) == ("created", before)

    def test_checkpoints_were_rotated_out(self, tracker):
        def save(step):
            file = tracker.folder / "jax" / str(step) / "metrics" / "metrics"
            file.parent.mkdir(parents=True)
            file.write_text(json.dumps({"loss": 1 / step}))
            shutil.rmtree(tracker.folder / "jax" / str(step - 2), ignore_errors=True)

        results = []
        for steps in ((1, 2), (3,), (4, 5)):
            for step in steps:
                save(step)
            results.append(tracker.one())
        assert len({result.run_id for result in results}) == 1
        assert [result.points_sent for result in results] == [2, 1, 2]
        tracker.assert_settled()

    def test_an_older_copy_takes_nothing_back(self, tracker):
        training = Training(tracker.folder / "out", max_steps=20).train(10)
        training.arguments["learning_rate"] = 0.5
        training.train(10)
        run_id = tracker.one().run_id
        before = tracker.run(run_id)
        training.keep_checkpoints(10)
        result = tracker.one()
        after = tracker.run(run_id)
        assert (result.run_id, result.action) == (run_id, "unchanged")
        assert (after.status, after.params, after.tags) == ("finished", before.params, before.tags)
        tracker.assert_settled()

    def test_weights_were_deleted(self, tracker, training):
        index = training.folder / "model.safetensors.index.json"
        index.write_text(json.dumps({"weight_map": {"w": "model-1-of-1.safetensors"}}))
        run_id = tracker.one(tags={"stage": "dev"}).run_id
        index.unlink()
        training.fall_silent(2 * 86400)
        assert not tracker.verify(tags={"stage": "prod"}).ok
        assert tracker.one(tags={"stage": "prod"}).run_id == run_id
        run = tracker.run(run_id)
        assert (run.status, run.tags["stage"], str(run.tags["sharding.arrays"])) == ("killed", "prod", "1")
        tracker.assert_settled()

    def test_another_training_overwrote_the_folder(self, tracker, training):
        first = tracker.one()
        shutil.rmtree(training.folder)
        Training(training.folder, seed=1).train(6)
        second = tracker.one()
        assert second.action == "created"
        assert tracker.run(first.run_id).tags["runbridge.superseded_by"] == second.run_id
        assert tracker.points(first.run_id) == training.losses
        tracker.assert_settled()

    def test_another_course_from_an_older_checkpoint(self, tracker, training):
        training.train(10)
        first, sent = tracker.one(), training.losses
        training.resume(10).train(5).keep_checkpoints(10, 15)
        second = tracker.one()
        assert second.action == "created"
        assert (tracker.points(first.run_id), tracker.points(second.run_id)) == (sent, training.losses)
        assert tracker.run(first.run_id).tags["runbridge.superseded_by"] == second.run_id

    def test_a_param_changed_on_resume(self, tracker, training):
        first = tracker.one()
        training.arguments["learning_rate"] = 2e-05
        training.train(5)
        second = tracker.one()
        run = tracker.run(first.run_id)
        assert second.run_id == first.run_id
        assert any("learning_rate" in warning for warning in second.warnings)
        if tracker.sink.limits.params_can_change:
            assert float(run.params["learning_rate"]) == 2e-05
        else:
            assert (run.params["learning_rate"], run.tags["runbridge.changed.learning_rate"]) == ("0.001", "2e-05")
        assert tracker.one().warnings == []
        tracker.assert_settled()

    def test_the_frameworks_own_logger_sent_it(self, tracker):
        training = Training(tracker.folder / "out", report_to=[tracker.sink.name]).train(10)
        tracker.log_live([(step, 9.0) for step in range(1, 5)], output_dir="output")
        live = tracker.log_live(training.losses[:6], output_dir="output")
        result = tracker.one()
        assert (result.action, result.run_id, len(tracker.runs())) == ("skipped", live, 2)
        assert f"--run-id {live}" in result.warnings[-1]
        assert tracker.one(run_id=live).points_sent == 14
        training.train(1)
        assert tracker.one().run_id == live
        assert tracker.points(live) == training.losses

    def test_a_run_id_of_another_training_is_refused(self, tracker, training):
        live = tracker.log_live([(1, 9.0), (2, 9.0)])
        (result,) = tracker.sync(run_id=live)
        assert "another training" in result.error
        assert len(tracker.points(live)) == 2

    def test_someone_edited_the_run(self, tracker, training):
        run_id = tracker.one(tags={"team": "ours"}).run_id
        tracker.add(run_id, [(3, 7.0), (500, 8.0)], name="renamed", tags={"team": "theirs", "note": "keep"})
        training.train(5)
        assert tracker.one(tags={"team": "ours"}).run_id == run_id
        run = tracker.run(run_id)
        assert (run.name, run.tags["team"], run.tags["note"]) == ("renamed", "theirs", "keep")
        assert tracker.points(run_id) == sorted([*training.losses, (3, 7.0), (500, 8.0)])
        assert "2 more point" in tracker.verify()[0].warnings[0]
        tracker.assert_settled()

    def test_someone_deleted_the_run(self, tracker, training):
        first = tracker.one()
        tracker.sink.delete(tracker.run(first.run_id))
        training.train(1)
        assert (tracker.actions(), tracker.runs()) == (["skipped"], [])
        assert "missing" in tracker.verify()[0].differences[0]
        forced = tracker.one(force=True)
        assert (forced.action, tracker.points(forced.run_id)) == ("created", training.losses)
        tracker.assert_settled()

    def test_a_deleted_runs_folder_gains_settings_and_moves(self, tracker, training):
        tracker.sink.delete(tracker.run(tracker.one().run_id))
        (training.folder / "params.yaml").write_text("dropout: 0.1")
        assert tracker.actions() == ["skipped"]
        training.move(tracker.folder / "moved")
        assert (tracker.actions(), tracker.runs()) == (["skipped"], [])

    def test_a_new_training_where_a_run_was_deleted(self, tracker, training):
        tracker.sink.delete(tracker.run(tracker.one().run_id))
        shutil.rmtree(training.folder)
        Training(training.folder, learning_rate=0.7).train(10)
        assert tracker.actions() == ["created"]

    def test_the_tracker_is_new(self, tracker, training):
        tracker.one()
        tracker.renew()
        assert tracker.one().points_sent == 20

    def test_two_syncs_at_once(self, tracker):
        trainings = [Training(tracker.folder / str(seed), seed).train(30) for seed in range(3)]
        with ThreadPoolExecutor(3) as pool:
            reports = list(pool.map(lambda _: tracker.sync(), range(3)))
        assert all(report.ok for report in reports)
        assert len(tracker.runs()) == 3
        assert [tracker.points(result.run_id) for result in reports[0]] == [one.losses for one in trainings]

    def test_a_silent_run_is_killed_until_it_grows(self, tracker, training):
        run_id = tracker.one().run_id
        statuses = [tracker.run(run_id).status]
        training.fall_silent(7200)
        assert tracker.verify(stale_after="1h").ok
        for change in ({"stale_after": "never"}, {"stale_after": "1h"}):
            tracker.one(**change)
            statuses.append(tracker.run(run_id).status)
        training.train(1)
        tracker.one(stale_after="1h")
        assert [*statuses, tracker.run(run_id).status] == ["running", "running", "killed", "running"]

    def test_verify_names_what_is_missing_and_doubled(self, tracker, training):
        run_id = tracker.one().run_id
        tracker.add(run_id, training.losses[1:2])
        training.train(2)
        differences = "\n".join(tracker.verify()[0].differences)
        assert "loss: 2 point(s) missing, the first at step 11" in differences
        assert "loss: 1 point(s) doubled, the first at step 2" in differences

    def test_a_failed_run_says_why_until_it_is_resumed(self, tracker):
        with pytest.raises(MemoryError), bridge.record(tracker.folder, None) as recorder:
            recorder.log({"loss": 0.7}, 1)
            raise MemoryError("no room")
        run = tracker.run(tracker.one().run_id)
        assert run.status == ("failed" if tracker.sink.limits.knows_failed else "killed")
        assert (run.tags["exit.reason"], run.tags["exit.message"]) == ("out_of_memory", "MemoryError: no room")
        tracker.assert_settled()
        with bridge.record(tracker.folder, None) as recorder:
            recorder.log({"loss": 0.6}, 2)
        resumed = tracker.run(tracker.one().run_id)
        assert (resumed.id, resumed.status) == (run.id, "finished")
        assert "exit.reason" not in resumed.tags

    def test_a_description_follows_the_run_until_someone_edits_it(self, tracker, training):
        run_id = tracker.one().run_id
        if tracker.run(run_id).description is None:
            pytest.skip("the sink has no descriptions")
        training.train(2)
        assert "step 12" in tracker.run(tracker.one().run_id).description
        tracker.add(run_id, [], description="Mine")
        training.train(2)
        assert tracker.run(tracker.one(force=True).run_id).description == "Mine"
        tracker.assert_settled()

    def test_figures_follow_a_run_that_is_resumed_after_its_end(self, tracker):
        if not tracker.sink.limits.sorts_by_summary:
            pytest.skip("the sink keeps no figures")
        training = Training(tracker.folder / "out", max_steps=2).train(2, {"acc": 0.25})
        run_id = tracker.one().run_id
        assert tracker.run(run_id).summary["summary/best_acc"] == 0.25
        training.max_steps = 3
        assert tracker.one(training.train(1, {"acc": 0.5}).folder).points_sent == 3
        assert tracker.run(run_id).summary["summary/best_acc"] == 0.5
        tracker.add(run_id, [], summary={"summary/best_acc": 0.75})
        assert tracker.verify()[0].differences == ["summary summary/best_acc: 0.75 on the tracker, 0.5 in the files"]
        assert tracker.actions(force=True) == ["updated"]
        tracker.assert_settled()

    @pytest.mark.parametrize("order", [["sft", "dpo"], ["dpo", "sft"], [""]], ids=str)
    def test_a_run_links_to_the_one_that_it_started_from(self, tracker, order):
        Training(tracker.folder / "sft").train(3)
        Training(tracker.folder / "dpo", seed=1, init_from="sft/checkpoint-3").train(2)
        ids = {result.path[-3:]: result.run_id for name in order for result in tracker.sync(tracker.folder / name)}
        tags = tracker.run(ids["dpo"]).tags
        assert (tags["parent.run_id"], str(tags["parent.step"])) == (ids["sft"], "3")
        tracker.assert_settled()

    def test_attachments_are_sent_once_and_a_changed_file_again(self, tracker, with_attachments):
        run_id = tracker.one(files="auto").run_id
        assert tracker.lacking(run_id, files="auto") == {}
        with_attachments.train(1).log_media()
        (with_attachments.folder / "README.md").write_text("The other version")
        assert tracker.lacking(run_id, files="auto").keys() >= {"val/sample", "generated", "README.md"}
        differences = tracker.verify(files="auto")[0].differences
        assert {"val/sample: 1 image(s) missing, the first at step 11", "file README.md: changed"} <= set(differences)
        watched = FaultySink(tracker.sink)
        tracker.one(through=watched, files="auto")
        assert sorted(one.step for one in watched.attachments if one.kind == "image") == [11]
        assert tracker.lacking(run_id, files="auto") == {}
        tracker.assert_settled(files="auto")
        assert tracker.actions(files="auto", force=True) == tracker.actions() == ["unchanged"]

    @pytest.mark.parametrize("when", ["before", "midway", "after"])
    def test_a_kill_among_attachments_loses_and_doubles_none(self, tracker, with_attachments, when):
        with_attachments.train(1).log_media()
        killed, second = FaultySink(tracker.sink, "append", when=when, for_good=True), FaultySink(tracker.sink)
        assert not tracker.sync(through=killed, files="auto").ok
        run_id = tracker.one(through=second, files="auto").run_id
        sent = [one.id for one in killed.attachments + second.attachments]
        assert (len(sent), tracker.lacking(run_id, files="auto")) == (len(set(sent)), {})
        tracker.assert_settled(files="auto")

    def test_shards_that_run_at_once_make_one_group(self, tracker, sweep):
        with ThreadPoolExecutor(3) as pool:
            reports = list(pool.map(lambda part: tracker.sync(group="{1}", shard=f"{part}/3"), range(3)))
        (group,) = {tracker.run(result.run_id).group for report in reports for result in report}
        assert [run.id for run in tracker.parents()] == ([group] if tracker.sink.limits.groups == "parent" else [])
        assert group is not None
        assert len(tracker.runs()) == len(sweep)
        tracker.assert_settled(group="{1}")

    @pytest.mark.parametrize("call", ["create", "append", "set_tags"])
    def test_runs_join_a_group_later_and_a_kill_does_not_double_it(self, tracker, sweep, call):
        ids = [result.run_id for result in tracker.sync()]
        assert tracker.verify(group="g")[0].differences == ["group: the run is not in g"]
        tracker.sync(through=FaultySink(tracker.sink, call, for_good=True), group="g", jobs=1)
        assert [result.run_id for result in tracker.sync(group="g")] == ids
        (group,) = {tracker.run(run_id).group for run_id in ids}
        assert group is not None
        assert len(tracker.parents()) <= 1
        assert tracker.actions() == ["unchanged"] * len(sweep)
