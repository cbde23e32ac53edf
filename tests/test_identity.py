"""A test for each rule in bridge/identity. `python -m tests.mutations` shows that each fails without its rule."""

import json
import os
import shutil
import subprocess

import fsspec
import pytest

import bridge
from bridge.compose.assembly import read_root
from bridge.model.own_tags import location_of
from bridge.testing import FaultySink, MemorySink
from bridge.testing.harness import Harness
from bridge.testing.training import Training
from tests.events import START, scalar, write_events
from tests.helpers import (
    LIKE_MLFLOW,
    age,
    copy_fixture,
    losses,
    points,
    read_one,
    write,
    write_lines,
    write_state,
)

SUPERSEDED = "runbridge.superseded_by"
SECRET_NAME = "hf_" + "a1" * 17


@pytest.fixture
def tracker(tmp_path):
    return Harness(MemorySink(LIKE_MLFLOW), tmp_path)


@pytest.fixture
def machine(monkeypatch):
    return lambda name: monkeypatch.setattr("socket.gethostname", lambda: name)


def job(folder, rows=(), **settings):
    """Replaces the folder by one with these settings and this log."""
    shutil.rmtree(folder, ignore_errors=True)
    write(folder / ".hydra/config.yaml", json.dumps(settings))
    if rows:
        write_lines(folder / "metrics.jsonl", rows)
    return folder


def weights(folder, arrays=("w",)):
    write(folder / "model.safetensors.index.json", {"weight_map": dict.fromkeys(arrays, "model.safetensors")})


def timed(rows, began):
    return [row | {"timestamp": began + row["step"]} for row in rows]


def reads(tracker, **options):
    """The actions of a sync, and how often it read points back."""
    counter = FaultySink(tracker.sink)
    return tracker.actions(through=counter, **options), counter.calls["read_points"]


def clone(tracker, run_id, **changes):
    """A second run with the same tags and points, as two machines may leave one."""
    run = tracker.run(run_id)
    state = json.dumps(json.loads(run.tags["runbridge.state"]) | changes)
    copy = tracker.sink.create(
        run.collection, bridge.NewRun("", run.name, 0, run.tags | {"runbridge.state": state}, "")
    )
    tracker.sink.append(copy, bridge.Update("finished", 0, 0, params=run.params, summary=run.summary), lambda _: None)
    tracker.add(copy.id, tracker.points(run_id))
    return copy.id


class TestBeginning:
    def test_the_same_numbers_at_another_time_are_another_training(self, tracker, tmp_path):
        actions = []
        for began in (1.7e9, 1.7e9, 1.75e9):
            job(tmp_path / "a", timed(losses([1, 2]), began))
            actions += tracker.actions()
        assert actions == ["created", "unchanged", "created"]

    def test_a_rotated_log_begins_later_and_is_the_same_training(self, tracker, tmp_path):
        job(tmp_path / "a", timed(losses([1, 2, 3]), 1.7e9))
        tracker.one()
        job(tmp_path / "a", timed(losses([2, 3, 4]), 1.7e9))
        assert tracker.one().points_sent == 1

    def test_another_first_value_needs_no_reading_back(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2]))
        tracker.one()
        job(tmp_path / "a", losses([1, 2], scale=2))
        assert reads(tracker) == (["created"], 0)

    def test_growth_reads_nothing_back_even_beside_a_like_run(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2]))
        tracker.one()
        other_course = [*losses([1]), *losses([2, 3, 4], scale=2)]
        job(tmp_path / "a", other_course[:2])
        tracker.one()
        job(tmp_path / "a", other_course)
        assert reads(tracker) == (["updated"], 0)


class TestWhichPointsCount:
    @pytest.mark.parametrize("common", ["epoch", "system/cpu", "lr"])
    def test_epochs_schedules_and_system_metrics_show_nothing(self, tracker, tmp_path, common):
        for key in ("loss", "other_loss"):
            job(tmp_path / "a", [{"step": step, common: step, key: 0.5} for step in (1, 2)])
            assert tracker.actions() == ["created"]

    def test_evaluating_again_makes_no_other_run(self, tracker, tmp_path):
        write_state(tmp_path, [{"step": 1, "loss": 1.0, "eval_loss": 3.0}, {"step": 2, "loss": 0.5}])
        for score in (1.5, 2.5):
            write(tmp_path / "eval_results.json", {"eval_loss": score})
            run_id = tracker.one().run_id
        assert tracker.points(run_id, "eval_loss") == [(1, 3.0), (2, 2.5)]

    def test_a_single_value_may_be_replaced(self, tracker, tmp_path):
        for score, action in ((0.5, "created"), (0.75, "updated")):
            job(tmp_path / "a", [*losses([1, 2]), {"step": 2, "test_score": score}])
            assert tracker.actions() == [action]

    def test_a_total_may_be_replaced(self, tracker, tmp_path):
        for runtime, action in ((5.0, "created"), (6.0, "updated")):
            write_state(tmp_path, [{"step": 1, "loss": 1.0}, {"step": 1, "train_runtime": runtime}])
            assert tracker.actions() == [action]

    def test_totals_alone_tell_trainings_apart(self, tracker, tmp_path):
        for runtime, action in ((5.0, "created"), (5.0, "unchanged"), (6.0, "created")):
            write_state(tmp_path, [{"step": 1, "train_runtime": runtime}])
            assert tracker.actions() == [action]


class TestOtherValuesAtAStep:
    def test_an_unfinished_run_resumed_from_its_last_checkpoint(self, tracker, tmp_path):
        training = Training(tmp_path).train(4, live_log=True).train(2, save=False, live_log=True)
        tracker.one()
        (tmp_path / "trainer_log.jsonl").unlink()
        training.resume().train(4)
        assert tracker.actions() == ["updated"]

    def test_a_resumed_run_that_is_not_yet_as_far_as_it_was_is_no_older_copy(self, tracker, tmp_path):
        training = Training(tmp_path).train(2, live_log=True).train(4, save=False, live_log=True)
        run_id = tracker.one().run_id
        training.arguments["learning_rate"] = 0.5
        training.resume().train(2, live_log=True)
        tracker.one()
        tags = tracker.run(run_id).tags
        assert (tags["runbridge.checkpoint"], tags["runbridge.changed.learning_rate"]) == ("checkpoint-4", "0.5")

    def test_an_older_copy_takes_the_users_tags_and_holds_no_later_one_back(self, tracker, tmp_path):
        training = Training(tmp_path).train(2).train(2)
        run_id = tracker.one().run_id
        training.keep_checkpoints(2)
        for stage in "aba":
            assert tracker.run(tracker.one(tags={"stage": stage}).run_id).tags["stage"] == stage
        assert tracker.run(run_id).tags["runbridge.checkpoint"] == "checkpoint-4"

    def test_a_finished_run_is_not_resumed(self, tracker, tmp_path):
        training = Training(tmp_path, max_steps=6).train(4, live_log=True).train(2, save=False, live_log=True)
        tracker.one()
        (tmp_path / "trainer_log.jsonl").unlink()
        training.resume().train(2)
        assert tracker.actions() == ["created"]

    def test_a_run_without_a_checkpoint_is_not_resumed(self, tracker, tmp_path):
        training = Training(tmp_path).train(4, save=False, live_log=True)
        tracker.one()
        training.resume(2).train(3, save=False)
        write_lines(tmp_path / "trainer_log.jsonl", [row | {"current_steps": row.pop("step")} for row in training.rows])
        assert tracker.actions() == ["created"]

    @pytest.mark.parametrize("keeps_the_old_rows", [True, False])
    def test_a_restart_counts_where_the_files_show_it(self, tracker, tmp_path, keeps_the_old_rows):
        job(tmp_path / "a", losses([1, 2, 3, 4]))
        tracker.one()
        job(tmp_path / "a", losses([1, 2, 3, 4] if keeps_the_old_rows else [1, 2]) + losses([3, 4, 5], scale=2))
        assert tracker.actions() == ["updated" if keeps_the_old_rows else "created"]

    def test_a_restart_from_before_the_last_checkpoint_is_another_course(self, tracker, tmp_path):
        training = Training(tmp_path).train(2, live_log=True).train(3, live_log=True)
        tracker.one()
        training.resume(2).train(4, live_log=True).keep_checkpoints(6)
        assert tracker.actions() == ["created"]

    def test_a_restart_that_shares_nothing_is_another_training(self, tracker, tmp_path):
        write_lines(tmp_path / "metrics.jsonl", losses([1, 2, 3, 4]))
        tracker.one()
        write_lines(tmp_path / "metrics.jsonl", losses([3, 4]) + losses([3, 4, 5], scale=2))
        earlier, later = tracker.sync()
        assert (earlier.points_sent, later.action, later.points_sent) == (0, "created", 3)

    def test_a_copy_from_before_the_resume_sends_nothing_that_was_abandoned(self, tracker, tmp_path):
        copy_fixture("hf-resumed/2-resumed", tmp_path / "output")
        tracker.one()
        copy_fixture("hf-resumed/1-killed", tmp_path / "output")
        assert tracker.actions() == ["unchanged"]
        assert tracker.verify().ok

    def test_a_finished_run_with_another_end_is_no_older_copy(self, tracker, tmp_path):
        training = Training(tmp_path, max_steps=6).train(4, live_log=True).train(2, save=False, live_log=True)
        tracker.one()
        (tmp_path / "trainer_log.jsonl").unlink()
        training.resume()
        rows = [row | {"current_steps": row.pop("step")} for row in training.train(2, save=False).rows]
        write_lines(tmp_path / "trainer_log.jsonl", rows)
        assert tracker.actions() == ["created"]

    @pytest.mark.parametrize(
        ("cut", "whole", "action"),
        [
            ("1,0.5\n2,0.2", "1,0.5\n2,0.25\n", "updated"),
            ("1,0.5\n2,2.5", "1,0.5\n2,2.5e-03\n", "updated"),
            ("1,0.", "1,0.5\n2,0.25\n", "updated"),
            ("1,0.5\n2,0.2", "1,0.5\n2,0.35\n", "created"),
            ("1,0.5\n2,0.2\n", "1,0.5\n2,0.25\n", "created"),
        ],
    )
    def test_a_number_that_was_cut_long_ago_is_completed(self, tracker, tmp_path, cut, whole, action):
        write(tmp_path / "metrics.csv", f"step,loss\n{cut}")
        age(tmp_path, 600)
        assert tracker.one().points_sent == len(cut.split())
        write(tmp_path / "metrics.csv", f"step,loss\n{whole}")
        result = tracker.one()
        assert (result.action, "cut short" in str(result.notes)) == (action, action == "updated")
        assert tracker.points(result.run_id) == points(read_one(tmp_path), "loss")
        tracker.assert_settled()


class TestNothingToCompare:
    def test_a_rotated_log_continues_its_run(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2]))
        tracker.one()
        job(tmp_path / "a", losses([3, 4]))
        assert tracker.actions() == ["updated"]

    def test_later_steps_that_share_only_a_schedule_are_another_training(self, tracker, tmp_path):
        for key, steps in (("loss", (1, 2)), ("policy_loss", (100, 200))):
            job(tmp_path / "a", [{"step": step, key: 0.5, "lr": 0.1} for step in steps])
            assert tracker.actions() == ["created"]

    def test_later_steps_under_other_keys_are_another_training(self, tracker, tmp_path):
        first = write_events(tmp_path, [scalar("loss", step, 1 / step) for step in (1, 2, 3)])
        tracker.one()
        first.unlink()
        later = START + 10 * 86400
        write_events(tmp_path, [scalar("reward", step, step, later + step) for step in (100, 200, 300)], later)
        assert tracker.actions() == ["created"]

    @pytest.mark.parametrize("rows", [[], losses([1, 2])], ids=["no history", "earlier steps"])
    def test_two_users_each_have_their_own_workspace(self, tracker, tmp_path, machine, rows):
        machine("first")
        job(tmp_path / "output", rows)
        first = tracker.one()
        machine("second")
        job(tmp_path / "output", losses([100, 200]))
        assert tracker.actions() == ["created"]
        assert SUPERSEDED not in tracker.run(first.run_id).tags

    def test_the_machine_that_last_added_points_may_go_on_after_a_rotation(self, tracker, tmp_path, machine):
        for name, steps, action in (("a", [1, 2], "created"), ("b", [1, 2, 3], "updated"), ("b", [4, 5], "updated")):
            machine(name)
            job(tmp_path / "output", losses(steps))
            assert tracker.actions() == [action]

    def test_a_job_without_settings_gets_its_first_points(self, tracker, tmp_path):
        job(tmp_path / "a")
        tracker.one()
        job(tmp_path / "a", losses([1, 2]))
        assert tracker.actions() == ["updated"]

    def test_a_first_point_at_step_zero_continues_too(self, tracker, tmp_path):
        job(tmp_path / "a", lr=1)
        tracker.one()
        job(tmp_path / "a", [{"step": 0, "loss": 1.0}], lr=1)
        assert tracker.actions() == ["updated"]

    def test_a_folder_that_lost_its_log_is_still_its_run(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2]), lr=1)
        tracker.one()
        job(tmp_path / "a", lr=1)
        assert tracker.actions() == ["unchanged"]

    @pytest.mark.parametrize(
        ("settings", "arrays", "action"), [({"lr": 1}, "", "updated"), ({}, "w", "updated"), ({}, "wb", "created")]
    )
    def test_another_machine_needs_a_fact_in_common(self, tracker, tmp_path, machine, settings, arrays, action):
        weights(job(tmp_path / "a", **settings))
        tracker.one()
        machine("another")
        job(tmp_path / "a", losses([1, 2]), **settings)
        if arrays:
            weights(tmp_path / "a", arrays)
        assert tracker.actions() == [action]

    @pytest.mark.parametrize(
        ("key", "before", "after"),
        [
            ("lr", 0.1, 0.2),
            ("drop_path", 0.1, 0.2),
            ("rank", 8, 16),
            ("model_name_or_path", "org/small", "org/large"),
            ("model_name_or_path", "/models/small", "/models/large"),
            ("dataset_version", "1.0", "1.1"),
            ("prompt_version", "v1", "v2"),
            ("model_name_or_path", "llama/checkpoint-500", "qwen/checkpoint-900"),
            ("model_name_or_path", "/models/llama/final", "/models/qwen/final"),
            ("drop_path", [0.1, 0.2], [0.2, 0.3]),
            ("init_ckpt", "/models/a.ckpt", "/models/b.ckpt"),
            ("dataroot", "/data/imagenet/train", "/data/cifar/train"),
            ("data.root", "/data/cifar10", "/data/cifar100"),
        ],
    )
    def test_a_job_that_died_is_rerun_with_another_setting(self, tracker, tmp_path, key, before, after):
        job(tmp_path / "a", **{key: before})
        tracker.one()
        job(tmp_path / "a", losses([1, 2]), **{key: after})
        result = tracker.one()
        assert (result.action, tracker.run(result.run_id).params[key]) == ("created", str(after))

    @pytest.mark.parametrize(
        ("before", "after"),
        [
            ({"logging_dir": "runs/Jan01"}, {"logging_dir": "runs/Jan02"}),
            ({"save_path": "/out/a"}, {"save_path": "/out/b"}),
            ({"data_dir": "/tmp/job1/cifar"}, {"data_dir": "/tmp/job2/cifar"}),
            ({"model_name_or_path": "gpt2"}, {"model_name_or_path": "out/checkpoint-500"}),
            ({"model_name_or_path": "out/checkpoint-100"}, {"model_name_or_path": "out/checkpoint-500"}),
            ({"rank": 0, "world_size": 8}, {"rank": 3, "world_size": 8}),
            ({"torch_version": "2.1.0", "resume": False}, {"torch_version": "2.2.0", "resume": True}),
            ({"lr": "<numpy data>"}, {"lr": 0.1}),
            ({"note": "x" * 7000, "a": 1}, {"note": "x" * 7000, "b": 1}),
        ],
    )
    def test_a_job_that_died_is_requeued(self, tracker, tmp_path, before, after):
        job(tmp_path / "a", **before)
        tracker.one()
        job(tmp_path / "a", losses([1, 2]), **after)
        assert tracker.actions() == ["updated"]


class TestMoves:
    @pytest.mark.parametrize("part", ["runs", "checkpoint-20", "trainer_state.json"])
    @pytest.mark.parametrize("part_first", [True, False])
    def test_a_partial_copy_elsewhere_is_the_same_run(self, tracker, tmp_path, part, part_first):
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

    def moved(self, tracker, before, after, settings=None, **later_settings):
        """The action for a folder `b` that turns up once `a` is gone."""
        job(tracker.folder / "a", before, **settings or {})
        tracker.one()
        shutil.rmtree(tracker.folder / "a")
        job(tracker.folder / "b", after, **(settings or {}) | later_settings)
        return tracker.one().action

    @pytest.mark.parametrize("before", [[1], [1, 2, 3]])
    def test_one_equal_loss_is_no_move(self, tracker, before):
        assert self.moved(tracker, losses(before), losses([1])) == "created"

    def test_one_point_with_its_wall_time_is_a_move(self, tracker):
        assert self.moved(tracker, timed(losses([1]), 1.7e9), timed(losses([1]), 1.7e9)) == "updated"

    @pytest.mark.parametrize(
        ("values", "settings", "place", "action"),
        [
            (2, {}, "b", "created"),
            (2, {}, "archive/a", "updated"),
            (2, {"lr": 1}, "b", "updated"),
            (1, {"lr": 1}, "b", "created"),
        ],
    )
    def test_a_single_row_needs_more_to_be_a_move(self, tracker, tmp_path, values, settings, place, action):
        rows = [dict([("step", 1), ("loss", 0.5), ("accuracy", 0.25)][: values + 1])]
        job(tmp_path / "a", rows, **settings)
        tracker.one()
        shutil.rmtree(tmp_path / "a")
        job(tmp_path / place, rows, **settings)
        assert tracker.actions() == [action]

    def test_an_older_copy_moves(self, tracker):
        assert self.moved(tracker, losses([1, 2, 3]), losses([1, 2])) == "updated"

    def test_an_equal_schedule_and_one_equal_loss_are_no_move(self, tracker):
        rows = [{"step": step, "lr": 0.1} for step in (1, 2, 3)]
        assert self.moved(tracker, losses([1]) + rows + losses([3]), losses([1]) + rows[:2] + losses([4])) == "created"

    def test_a_history_with_neither_end_moves(self, tracker):
        assert self.moved(tracker, losses([1, 2, 3, 4]), losses([2, 3])) == "updated"

    def test_later_steps_elsewhere_are_no_move(self, tracker):
        assert self.moved(tracker, losses([1, 2]), losses([3, 4]), {"lr": 1}) == "created"

    def test_other_settings_elsewhere_are_no_move(self, tracker):
        assert self.moved(tracker, losses([1, 2]), losses([1, 2]), {"lr": 1}, lr=2) == "created"

    @pytest.mark.parametrize(("lr", "action"), [(1, "updated"), (2, "created")])
    def test_a_job_without_a_history_moves_by_its_facts(self, tracker, lr, action):
        assert self.moved(tracker, [], [], {"lr": 1}, lr=lr) == action

    def test_weights_move_by_their_arrays(self, tracker, tmp_path):
        weights(tmp_path / "a")
        tracker.one()
        (tmp_path / "a").rename(tmp_path / "b")
        assert tracker.actions() == ["updated"]

    @pytest.mark.parametrize(("place", "action"), [("archive/a", "updated"), ("b", "created")])
    def test_a_job_with_no_facts_at_all_moves_only_under_its_name(self, tracker, tmp_path, place, action):
        job(tmp_path / "a")
        tracker.one()
        shutil.rmtree(tmp_path / "a")
        job(tmp_path / place)
        assert tracker.actions() == [action]

    def test_a_move_reads_nothing_back(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2]))
        tracker.one()
        (tmp_path / "a").rename(tmp_path / "b")
        assert reads(tracker) == (["updated"], 0)

    def test_a_param_as_given_is_not_compared_with_the_same_as_resolved(self, tracker, tmp_path):
        write_state(tmp_path / "a", losses([1, 2]))
        tracker.one()
        (tmp_path / "a").rename(tmp_path / "b")
        write(tmp_path / "b/args.json", {"max_steps": -1})
        assert tracker.actions() == ["updated"]

    def test_the_end_of_a_path_counts_before_its_other_names(self, tracker, tmp_path):
        for name in ("x/y/a", "b/c/x/y"):
            job(tmp_path / name, losses([1, 2]))
        before = {os.path.basename(result.path): result.run_id for result in tracker.sync()}
        for name in "xb":
            shutil.rmtree(tmp_path / name)
        job(tmp_path / "b/c/x/y/new/a", losses([1, 2]))
        assert tracker.one().run_id == before["a"]

    def test_a_run_moves_back_with_a_changed_param(self, tmp_path):
        tmp_path /= SECRET_NAME
        tracker = Harness(MemorySink(LIKE_MLFLOW), tmp_path)
        assert self.moved(tracker, losses([1, 2]), losses([1, 2]), {"lr": 1}) == "updated"
        shutil.rmtree(tmp_path / "b")
        job(tmp_path / "a", losses([1, 2, 3]), lr=2)
        assert tracker.actions() == ["updated"]

    def test_a_copy_from_between_two_changes_of_a_param_moves(self, tracker, tmp_path):
        for lr in (1, 2, 3):
            job(tmp_path / "a", losses(range(1, lr + 2)), lr=lr)
            tracker.one()
        shutil.rmtree(tmp_path / "a")
        job(tmp_path / "b", losses([1, 2, 3]), lr=2)
        assert tracker.actions() == ["updated"]

    def test_a_training_that_has_just_begun_does_not_take_the_run_that_made_way(self, tracker, tmp_path):
        job(tmp_path / "out", losses([1, 2]), lr=1)
        first = tracker.one()
        (tmp_path / "out").rename(tmp_path / "out-old")
        job(tmp_path / "out", lr=1)
        new, old = tracker.sync(jobs=1)
        assert (new.action, old.run_id) == ("created", first.run_id)

    def test_a_moved_run_beats_one_that_merely_fits(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2]), lr=1)
        job(tmp_path / "b", lr=1)
        moving, _ = tracker.sync()
        shutil.rmtree(tmp_path / "b")
        (tmp_path / "a").rename(tmp_path / "b")
        assert tracker.one().run_id == moving.run_id

    def test_a_live_run_that_moves_in_beats_a_deleted_one(self, tracker, tmp_path):
        for name in "ab":
            job(tmp_path / name, losses([1, 2, 3]))
        live, deleted = tracker.sync()
        tracker.sink.delete(tracker.run(deleted.run_id))
        shutil.rmtree(tmp_path / "a")
        job(tmp_path / "b", losses([1, 2]))
        assert tracker.one().run_id == live.run_id

    def test_of_two_gone_runs_the_live_one_is_taken_before_the_more_alike(self, tracker, tmp_path):
        for name in ("old/a", "old/b"):
            job(tmp_path / name, losses([1, 2]))
        deleted, live = tracker.sync()
        tracker.sink.delete(tracker.run(deleted.run_id))
        shutil.rmtree(tmp_path / "old")
        job(tmp_path / "new/a", losses([1, 2]))
        assert tracker.one().run_id == live.run_id

    def test_two_machines_with_a_copy_each_do_not_take_turns(self, tracker, tmp_path, machine):
        actions = []
        for name in "abab":
            machine(name)
            job(tmp_path / name, losses([1, 2]))
            actions += tracker.actions()
            shutil.rmtree(tmp_path / name)
        assert actions == ["created", "updated", "unchanged", "unchanged"]

    @pytest.mark.parametrize("name", [SECRET_NAME, os.fsdecode(b"caf\xe9")], ids=["secret", "not UTF-8"])
    def test_names_that_cannot_be_shown(self, tracker, tmp_path, name):
        job(tmp_path / name / "a", losses([1, 2]))
        first = tracker.one()
        twin = job(tmp_path / "twin", losses([1, 2]))
        assert tracker.actions(twin) == ["created"]
        (tmp_path / name / "a").rename(tmp_path / name / "b")
        assert tracker.one(tmp_path / name).run_id == first.run_id
        assert name not in f"{first} {tracker.runs()}"

    def test_two_folders_that_are_redacted_alike_are_two_runs(self, tracker, tmp_path):
        for number in (1, 2):
            job(tmp_path / f"{SECRET_NAME}{number}", losses([1, 2], scale=number))
            tracker.sync()
        assert [SUPERSEDED in run.tags for run in tracker.runs()] == [False, False]

    def test_release_1s_redacted_location_counts_as_this_one(self, tracker, tmp_path, monkeypatch):
        folder = job(tmp_path / "sk-learn-baseline-experiment-01", losses([1]))
        with monkeypatch.context() as patch:
            patch.setattr("bridge.identity.disk_run.location_of", lambda _: location_of(f"{tmp_path}/[redacted]"))
            first = tracker.one(force=True)
        tracker.sink.set_tags(tracker.run(first.run_id), {"runbridge.path": f"{tmp_path}/[redacted]"})
        write_lines(folder / "metrics.jsonl", losses([1, 2]))
        assert tracker.one().run_id == first.run_id

    def test_a_bucket_that_was_not_named_is_not_contacted(self, tracker, tmp_path, unique):
        system = fsspec.filesystem("memory")
        for place in (f"{unique}/a", f"{unique}/b"):
            system.put(str(job(tmp_path / "a", losses([1, 2]))), f"memory://{place}", recursive=True)
            assert tracker.actions(f"memory://{place}") == ["created"]
        assert tracker.actions() == ["updated"]

    def test_a_folder_that_only_include_finds_still_holds_its_run(self, tracker, tmp_path):
        write(tmp_path / "a/returns.dat", "step,reward\n1,5\n2,6\n")
        tracker.one(include="*.dat")
        shutil.copytree(tmp_path / "a", tmp_path / "b")
        age(tmp_path / "a")
        assert tracker.actions(include="*.dat", since="10m") == ["created"]

    def test_a_like_run_below_the_old_folder_does_not_hold_a_run_back(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2]))
        first = tracker.one()
        (tmp_path / "a").rename(tmp_path / "b")
        job(tmp_path / "a/below", losses([1, 2]))
        assert tracker.one(tmp_path / "b").run_id == first.run_id

    def test_a_more_alike_path_with_other_settings_does_not_stand_in_the_way(self, tracker, tmp_path):
        job(tmp_path / "old/a", losses([1, 2]), lr=1)
        first = tracker.one()
        (tmp_path / "old/a").rename(tmp_path / "b")
        job(tmp_path / "new/a", losses([1, 2]), lr=2)
        assert tracker.sync()[0].run_id == first.run_id

    @pytest.mark.parametrize("length", [2, 3, 4, 5])
    def test_of_gone_runs_with_equally_alike_paths_the_nearest_in_length_is_taken(self, tracker, tmp_path, length):
        for steps in (2, 3, 4, 5):
            job(tmp_path / f"old/{steps}-steps", losses(range(1, steps + 1)))
        before = tracker.sync()
        (tmp_path / f"old/{length}-steps").rename(tmp_path / "new")
        shutil.rmtree(tmp_path / "old")
        assert tracker.one().run_id == before[length - 2].run_id

    def test_a_folder_that_has_its_run_is_parsed_once_even_beside_a_like_one(self, tracker, tmp_path, monkeypatch):
        for name in "ab":
            job(tmp_path / name, losses([1, 2]))
        tracker.sync()
        parsed = []
        monkeypatch.setattr("bridge.compose.workers.read_root", lambda root: parsed.append(root) or read_root(root))
        write_lines(tmp_path / "a/metrics.jsonl", losses([1, 2, 3]))
        assert (tracker.actions(), len(parsed)) == (["updated", "unchanged"], 1)


@pytest.fixture
def second_mount(tmp_path):
    """`tmp_path/tree` is also `tmp_path/mount`."""
    for name in ("tree", "mount"):
        (tmp_path / name).mkdir()
    if subprocess.run(["mount", "--bind", tmp_path / "tree", tmp_path / "mount"], capture_output=True).returncode:
        pytest.skip("this user cannot mount")
    yield tmp_path / "mount"
    subprocess.run(["umount", tmp_path / "mount"], check=True)


class TestTwoMountPoints:
    def test_one_after_the_other(self, tracker, tmp_path, second_mount):
        job(tmp_path / "tree/a", losses([1, 2]), lr=1)
        first = tracker.one(tmp_path / "tree")
        assert tracker.actions(second_mount) == ["unchanged"]
        write(second_mount / "a/.hydra/config.yaml", "lr: 2")
        write_lines(second_mount / "a/metrics.jsonl", losses([1, 2, 3]))
        assert tracker.actions(second_mount) + tracker.actions(tmp_path / "tree") == ["updated", "unchanged"]
        assert [run.id for run in tracker.runs()] == [first.run_id]

    def test_in_one_sync(self, tracker, tmp_path, second_mount):
        job(tmp_path / "tree/a", losses([1, 2]))
        write_lines(tmp_path / "tree/own.jsonl", losses([1, 2], scale=2))
        report = tracker.sync([tmp_path / "tree", second_mount])
        assert [result.action for result in report] == ["created"] * 2
        assert ["second mount" in one.reason for one in report.ignored] == [True] * 2

    def test_from_another_machine_that_sees_both(self, tracker, tmp_path, second_mount, machine):
        job(tmp_path / "tree/a", losses([1, 2]))
        first = tracker.one(tmp_path / "tree")
        machine("another")
        assert tracker.one(second_mount).run_id == first.run_id


def test_another_machines_paths_are_not_looked_at(tracker, tmp_path, machine, monkeypatch):
    job(tmp_path / "theirs", losses([1, 2]))
    tracker.one()
    machine("another")
    looked_at = []
    for module in ("listing", "disk_run"):
        monkeypatch.setattr(f"bridge.identity.{module}.marks_on_disk", lambda path: looked_at.append(path) or set())
    tracker.one(job(tmp_path / "ours", losses([1, 2], scale=2)))
    assert looked_at == [str(tmp_path / "ours")]


class TestAWiderRoot:
    """Folders that were runs of their own become parts of one, when more files arrive or a reader learns more."""

    @pytest.fixture
    def parts(self, tracker, tmp_path, monkeypatch):
        """Syncs each folder below `a` as a run, as a reader that did not know better would."""

        def sync_apart():
            with monkeypatch.context() as patch:
                for adapter in ("tables.adapter.Logs.recognise", "events.adapter.TensorBoard.claim"):
                    patch.setattr(f"bridge.formats.{adapter}", lambda _, file: bridge.Claim(file.folder.path))
                patch.setattr("bridge.scan.bundling.joined", lambda roots, _: roots)
                patch.setenv("RUNBRIDGE_CACHE_DIR", str(tmp_path / "old-cache"))
                return {os.path.basename(result.path): result.run_id for result in tracker.sync()}

        return sync_apart

    def test_weights_that_came_first_are_continued(self, tracker, tmp_path):
        weights(tmp_path / "a/final")
        first = tracker.one()
        write_state(tmp_path / "a", losses([1, 2]))
        assert tracker.one().run_id == first.run_id
        assert tracker.run(first.run_id).tags["runbridge.path"] == str(tmp_path / "a")

    def test_the_run_with_the_curves_goes_on_and_the_others_are_superseded(self, tracker, tmp_path, parts):
        write_lines(tmp_path / "a/logs/metrics.jsonl", losses([1, 2, 3]))
        parts()
        write_events(tmp_path / "a/tb", [scalar("speed", step, 5.0) for step in (2, 3)])
        weights(tmp_path / "a/final")
        before = parts()
        assert tracker.one().run_id == before["logs"]
        superseded = {name: tracker.run(run_id).tags.get(SUPERSEDED) for name, run_id in before.items()}
        assert superseded == {"logs": None, "tb": before["logs"], "final": before["logs"]}
        tracker.assert_settled()

    @pytest.mark.parametrize(("deleted", "action"), [("logs", "skipped"), ("final", "updated")])
    def test_the_training_stays_deleted_where_its_curves_were(self, tracker, tmp_path, parts, deleted, action):
        write_lines(tmp_path / "a/logs/metrics.jsonl", losses([1, 2, 3]))
        weights(tmp_path / "a/final")
        tracker.sink.delete(tracker.run(parts()[deleted]))
        assert tracker.actions() == [action]

    def test_deleted_weights_do_not_keep_their_training_away(self, tracker, tmp_path):
        weights(tmp_path / "a/final")
        tracker.sink.delete(tracker.run(tracker.one().run_id))
        write_state(tmp_path / "a", losses([1, 2]))
        assert tracker.actions() == ["created"]

    def test_another_training_in_an_inner_folder_is_no_part(self, tracker, tmp_path, parts):
        write_lines(tmp_path / "a/logs/metrics.jsonl", losses([1, 2]))
        before = parts()
        write_lines(tmp_path / "a/logs/metrics.jsonl", losses([1, 2], scale=2))
        assert (tracker.actions(), SUPERSEDED in tracker.run(before["logs"]).tags) == (["created"], False)

    def test_an_inner_folder_that_is_still_a_run_keeps_it(self, tracker, tmp_path, monkeypatch):
        monkeypatch.setattr("bridge.scan.bundling.joined", lambda roots, _: roots)
        job(tmp_path / "a/logs")
        inner = tracker.one()
        write_lines(tmp_path / "a/logs/metrics.jsonl", losses([1, 2]))
        outer, again = tracker.sync()
        assert (outer.action, again.run_id) == ("created", inner.run_id)
        assert SUPERSEDED not in tracker.run(inner.run_id).tags


@pytest.mark.parametrize(("rate", "action"), [(0.01, "updated"), (0.02, "created")])
def test_a_log_that_had_only_a_learning_rate_so_far(tracker, tmp_path, rate, action):
    write(tmp_path / "metrics.csv", "step,lr,loss\n4,0.01,\n")
    tracker.one()
    write(tmp_path / "metrics.csv", f"step,lr,loss\n4,{rate},\n4,,0.9\n9,0.01,\n9,,0.7\n")
    assert tracker.actions() == [action]


class TestSeveralRunsAtOneLocation:
    def test_the_newest_of_two_equal_runs_goes_on_and_verify_names_the_other(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2]))
        first = tracker.one().run_id
        copies = [first, *(clone(tracker, first, created=moment) for moment in (1, 2e9, 3))]
        (result,) = tracker.verify()
        assert result.run_id == copies.pop(2)
        assert sorted(result.differences) == [
            f"the run is doubled: {one} has the same history" for one in sorted(copies)
        ]

    @pytest.mark.parametrize("other", ["deleted", "at another time", "with other settings", "another course"])
    def test_a_like_run_is_no_double(self, tracker, tmp_path, other):
        rows = timed(losses([1, 2, 3]), 1.7e9)
        changed = {"at another time": timed(rows, 1.6e9), "another course": rows[:1] + timed(losses([2], 2), 1.7e9)}
        job(tmp_path / "a", changed.get(other, rows), lr=1)
        first = tracker.one().run_id
        if other in ("deleted", "with other settings"):
            tracker.sink.delete(tracker.run(first))
        job(tmp_path / "a", rows, lr=1 + (other == "with other settings"))
        assert tracker.actions(force=True) == ["created"]
        tracker.sink._stored(tracker.run(first)).run.deleted = other == "deleted"
        assert tracker.verify().ok

    def test_two_trainings_that_both_agree_with_a_run_do_not_share_it(self, tracker, tmp_path):
        write_state(tmp_path / "checkpoint-3", losses([1, 2]))
        tracker.one()
        write_state(tmp_path / "checkpoint-3", losses([1, 2, 3]))
        write_state(tmp_path / "checkpoint-4", losses([2]) + losses([3, 4], scale=2))
        assert sorted(tracker.actions()) == ["created", "updated"]

    def test_a_run_that_was_sent_again_goes_on_even_for_an_older_copy(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2]))
        tracker.sink.delete(tracker.run(tracker.one().run_id))
        job(tmp_path / "a", losses([1, 2, 3, 4]))
        again = tracker.one(force=True)
        job(tmp_path / "a", losses([1, 2, 3]))
        assert tracker.one().run_id == again.run_id

    def test_a_shorter_history_continues_the_nearer_run(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2, 3]))
        near = tracker.one().run_id
        job(tmp_path / "a", losses([1, 2]) + losses([3, 4, 5], scale=2))
        tracker.one()
        job(tmp_path / "a", losses([1, 2]))
        assert tracker.one().run_id == near

    def test_two_trainings_of_one_sync_supersede_nothing(self, tracker, tmp_path):
        write_state(tmp_path / "checkpoint-2", losses([1, 2]))
        write_state(tmp_path / "checkpoint-3", losses([1, 2, 3], scale=2))
        for force in (False, True):
            tracker.sync(force=force)
        assert [SUPERSEDED in run.tags for run in tracker.runs()] == [False, False]

    def test_a_later_training_supersedes_one_whose_checkpoints_remain(self, tracker, tmp_path):
        write_state(tmp_path / "checkpoint-2", losses([1, 2]))
        age(tmp_path)
        first = tracker.one()
        write_state(tmp_path / "checkpoint-3", losses([1, 2, 3], scale=2))
        _, second = tracker.sync()
        assert [run.tags.get(SUPERSEDED) for run in tracker.runs()] == [second.run_id, None]
        assert first.run_id == tracker.runs()[0].id

    def test_an_earlier_training_that_turns_up_supersedes_nothing(self, tracker, tmp_path):
        write_state(tmp_path / "checkpoint-3", losses([1, 2, 3]))
        tracker.one()
        age(write_state(tmp_path / "checkpoint-2", losses([1, 2], scale=2)).parent)
        tracker.sync()
        assert [SUPERSEDED in run.tags for run in tracker.runs()] == [False, False]

    def test_a_run_is_superseded_once_and_a_deleted_one_never(self, tracker, tmp_path):
        ids = []
        for scale in (1, 2, 3):
            job(tmp_path / "a", losses([1, 2], scale))
            ids.append(tracker.one().run_id)
            if scale == 2:
                tracker.sink.delete(tracker.run(ids[1]))
        assert [tracker.run(run_id).tags.get(SUPERSEDED) for run_id in ids] == [ids[1], None, None]

    def test_a_deleted_job_without_a_history_stays_deleted(self, tracker, tmp_path):
        job(tmp_path / "a", lr=1)
        tracker.sink.delete(tracker.run(tracker.one().run_id))
        assert tracker.actions() == ["skipped"]


class TestOtherPeoplesRuns:
    @pytest.mark.parametrize("case", ["not reported to", "another folder", "deleted", "forced", "no folder"])
    def test_a_live_run_with_the_same_numbers_is_not_always_this_one(self, tracker, tmp_path, case):
        training = Training(tmp_path, report_to=[] if case == "not reported to" else ["memory"])
        if case == "no folder":
            del training.arguments["output_dir"]
        live = tracker.log_live(training.train(3).losses, output_dir="other" if case == "another folder" else "output")
        if case == "deleted":
            tracker.sink.delete(tracker.run(live))
        assert tracker.actions(force=case == "forced") == ["created"]

    def test_a_run_that_runbridge_sent_was_not_logged_live(self, tracker, tmp_path):
        for name in "ab":
            assert tracker.actions(Training(tmp_path / name, report_to=["memory"]).train(3).folder) == ["created"]

    def test_a_run_without_its_state_is_a_stranger(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2]))
        tracker.sink.set_tags(tracker.run(tracker.one().run_id), {"runbridge.state": None})
        assert tracker.actions(dry_run=True) + tracker.actions() == ["created"] * 2

    def test_a_damaged_state_fails_its_own_folder_only(self, tracker, tmp_path):
        job(tmp_path / "a", losses([1, 2]))
        tracker.sink.set_tags(tracker.run(tracker.one().run_id), {"runbridge.state": "{"})
        job(tmp_path / "b", losses([1, 2], scale=2))
        assert [result.action for result in tracker.sync()] == ["failed", "created"]

    @pytest.mark.parametrize("deleted", [True, False])
    def test_a_run_id_must_be_of_a_live_run(self, tracker, tmp_path, deleted):
        live = tracker.log_live(Training(tmp_path).train(2).losses)
        tracker.sink.delete(tracker.run(live))
        assert "there is no run" in tracker.sync(run_id=live if deleted else "nothing")[0].error

    def test_force_fills_a_run_that_has_other_values(self, tracker, tmp_path):
        Training(tmp_path).train(2)
        live = tracker.log_live([(1, 9.0)])
        assert "loss: 1 point(s) changed" in str(tracker.verify(run_id=live)[0].differences)
        assert tracker.one(run_id=live, force=True).points_sent == 4
