"""Which files and folders are one training."""

import os

import pytest

import bridge
from tests.events import START, scalar, write_events
from tests.helpers import FIXTURES, copy_fixture, points, read_one, write, write_lines
from tests.layouts import LAYOUTS, STEPS, events, loss, rows, table


def steps(run):
    return {key: series.steps.tolist() for key, series in run.metrics.items()}


def names(path):
    return sorted(run.name for run in bridge.read(path))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_has_its_runs_and_each_point_once(tmp_path, layout):
    runs = layout(tmp_path / "job", 1)
    report = bridge.read(tmp_path)
    assert (len({run.name for run in report}), len(report), report.warnings) == (runs, runs, [])
    for curve in (curve for run in report for curve in steps(run).values()):
        assert curve == sorted(set(curve))
    assert list(STEPS) in steps(report[0]).values()


class TestSplits:
    @pytest.mark.parametrize("other", ["val", "valid", "test", "eval_wiki"])
    def test_a_folder_beside_train(self, tmp_path, other):
        events(tmp_path / "exp/train", STEPS, 1)
        events(tmp_path / "exp" / other, STEPS, 2)
        assert set(read_one(tmp_path).metrics) == {"train/loss", f"{other}/loss"}

    def test_an_experiment_that_is_called_test(self, tmp_path):
        for seed, name in enumerate(["test", "baseline"]):
            events(tmp_path / "runs" / name, STEPS, seed)
        assert [list(run.metrics) for run in bridge.read(tmp_path)] == [["loss"], ["loss"]]

    def test_tables_with_the_same_key(self, tmp_path):
        table(tmp_path / "exp/train.csv", STEPS, 1)
        table(tmp_path / "exp/val.csv", STEPS, 2)
        run = read_one(tmp_path)
        assert (len(run.metrics), points(run, "val/loss")[0]) == (2, (10, loss(10, 2)))

    def test_two_models_with_two_splits_each(self, tmp_path):
        for seed, name in enumerate(["vgg_train", "vgg_val", "resnet_train", "resnet_val"]):
            table(tmp_path / f"results/{name}.csv", STEPS, seed)
        assert [len(run.metrics) for run in bridge.read(tmp_path)] == [2, 2]


class TestSharedPoints:
    @pytest.mark.parametrize(
        ("earlier", "first", "second"), [(0.0174, 0.02, 0.022), (0.03, 0.022, 0.02), (0.61, 0.5234, 0.5236)]
    )
    def test_a_close_second_value_at_a_step_is_no_sign_of_rounding(self, tmp_path, earlier, first, second):
        logged = [(60, earlier), (120, first), (120, second)]
        scores = [{"step": step, "eval_loss": value} for step, value in logged]
        write_lines(tmp_path / "metrics.jsonl", sorted(rows(STEPS, 1) + scores, key=lambda row: row["step"]))
        training = [scalar("loss", step, loss(step, 1)) for step in STEPS]
        write_events(tmp_path, training + [scalar("eval_loss", *point) for point in logged[:2]])
        write_events(tmp_path, [scalar("eval_loss", *logged[2])], START + 500)
        assert points(read_one(tmp_path), "eval_loss") == logged

    def test_one_short_value_does_not_make_a_table_rounded(self, tmp_path):
        scores = [{"step": 60, "eval_loss": 0.0174}, {"step": 120, "eval_loss": 0.02}]
        write_lines(tmp_path / "metrics.jsonl", sorted(rows(STEPS, 1) + scores, key=lambda row: row["step"]))
        training = [scalar("loss", step, loss(step, 1)) for step in STEPS]
        write_events(tmp_path, training + [scalar("eval_loss", row["step"], row["eval_loss"]) for row in scores])
        write_events(tmp_path, [scalar("eval_loss", 120, 0.022)], START + 500)
        assert points(read_one(tmp_path), "eval_loss") == [(60, 0.0174), (120, 0.02), (120, pytest.approx(0.022))]

    def test_a_table_and_an_event_file_in_other_folders(self, tmp_path):
        table(tmp_path / "results/mine.csv", STEPS, 1, style=".3f")
        events(tmp_path / "runs/Jan01_12-00-00_node", STEPS, 1)
        assert steps(read_one(tmp_path)) == {"loss": list(STEPS)}

    @pytest.mark.parametrize("table_is_older", [True, False])
    def test_an_exact_table_gives_its_values_beside_an_event_file(self, tmp_path, table_is_older):
        os.utime(table(tmp_path / "log.csv", STEPS, 1), (START + (-999 if table_is_older else 999),) * 2)
        events(tmp_path, STEPS, 1)
        assert points(read_one(tmp_path), "loss") == [(step, loss(step, 1)) for step in STEPS]

    def test_other_values_are_another_training(self, tmp_path):
        table(tmp_path / "results/mine.csv", STEPS, 1)
        events(tmp_path / "runs/Jan01_12-00-00_node", STEPS, 2)
        assert len(bridge.read(tmp_path)) == 2

    def test_a_table_that_counts_from_1_where_the_event_file_counts_from_0(self, tmp_path):
        write(tmp_path / "log.csv", "epoch,loss\n" + "".join(f"{n + 1},{loss(n, 1)}\n" for n in range(8)))
        events(tmp_path, range(8), 1)
        assert len(read_one(tmp_path).metrics["loss"]) == 8

    def test_two_folds_stay_apart_though_they_agree(self, tmp_path):
        table(tmp_path / "fold_1/metrics.csv", STEPS, 1)
        events(tmp_path / "fold_2", STEPS, 1)
        assert len(bridge.read(tmp_path)) == 2

    def test_a_log_by_epoch_beside_one_by_batch(self, tmp_path):
        table(tmp_path / "exp/log_batches.csv", STEPS, 1)
        write(tmp_path / "exp/log_epochs.csv", "epoch,loss\n0,0.83127\n1,0.61234\n2,0.41236\n")
        assert steps(read_one(tmp_path)) == {"loss": list(STEPS), "epoch/loss": [0, 1, 2]}

    def test_an_event_file_that_repeats_the_log_by_epoch(self, tmp_path):
        table(tmp_path / "exp/log_batches.csv", STEPS, 1)
        write(tmp_path / "exp/log_epochs.csv", "epoch,loss\n" + "".join(f"{n},{loss(n, 3)}\n" for n in range(3)))
        events(tmp_path / "exp", range(3), 3)
        assert steps(read_one(tmp_path)) == {"loss": list(STEPS), "epoch/loss": [0, 1, 2]}


class TestResumes:
    def versions(self, folder, later_steps, later_rate=0.1):
        for number, (logged, rate) in enumerate([(STEPS[:8], 0.1), (later_steps, later_rate)]):
            table(folder / f"lightning_logs/version_{number}/metrics.csv", logged, number)
            write(folder / f"lightning_logs/version_{number}/hparams.yaml", f"lr: {rate}\n")
        return bridge.read(folder)

    def test_a_new_version_takes_back_what_came_after_its_checkpoint(self, tmp_path):
        (run,) = self.versions(tmp_path, STEPS[6:])
        assert points(run, "loss") == [(step, loss(step, step > 60)) for step in STEPS]
        assert run.abandoned["loss"].steps.tolist() == [70, 80]

    def test_a_version_with_other_settings_is_another_training(self, tmp_path):
        assert len(self.versions(tmp_path, STEPS[8:], later_rate=0.2)) == 2

    def test_a_version_that_starts_over_is_another_training(self, tmp_path):
        assert len(self.versions(tmp_path, STEPS)) == 2

    def test_another_seed_continues_nothing(self, tmp_path):
        events(tmp_path / "seed_1", STEPS[:6], 1)
        events(tmp_path / "seed_2", STEPS[6:], 2, started=START + 1000)
        assert len(bridge.read(tmp_path)) == 2

    def test_each_key_is_cut_on_its_own_axis(self, tmp_path):
        def logged(trained, seed, start):
            for number, step in enumerate(trained):
                yield scalar("loss", step, loss(step, seed), start + number)
                yield scalar("accuracy", step // 10, 1 - loss(step, seed), start + number)
                yield scalar("loss_by_tokens", step * 1000, loss(step, seed), start + number)

        write_events(tmp_path, logged(STEPS[:8], 1, START))
        write_events(tmp_path, logged(STEPS[6:], 2, START + 100), START + 100)
        run = read_one(tmp_path)
        assert ({len(one) for one in run.metrics.values()}, {len(one) for one in run.abandoned.values()}) == ({12}, {2})

    def test_a_job_that_moves_its_log_aside_between_two_syncs(self, tracker, tmp_path):
        earlier = events(tmp_path / "job", STEPS[:6], 1)
        first = tracker.one()
        (tmp_path / "job/old_1").mkdir()
        earlier.rename(tmp_path / "job/old_1" / earlier.name)
        events(tmp_path / "job", STEPS[6:], 1, started=START + 1000)
        later = tracker.one()
        assert (later.run_id, later.points_sent) == (first.run_id, 6)


class TestStartingOver:
    def test_within_one_table(self, tmp_path):
        write_lines(tmp_path / "log.txt", rows(STEPS, 1) + rows(STEPS[:5], 2))
        assert [(len(run.metrics["loss"]), run.abandoned) for run in bridge.read(tmp_path)] == [(12, {}), (5, {})]

    def test_within_one_event_file(self, tmp_path):
        logged = [(step, loss(step, seed)) for seed in (1, 9) for step in STEPS]
        write_events(tmp_path, [scalar("loss", *point, START + number) for number, point in enumerate(logged)])
        assert [steps(run) for run in bridge.read(tmp_path)] == [{"loss": list(STEPS)}] * 2

    def test_with_the_same_values_it_is_one_training(self, tmp_path):
        events(tmp_path, STEPS[:4], 1)
        events(tmp_path, STEPS, 1, started=START + 1000)
        assert steps(read_one(tmp_path)) == {"loss": list(STEPS)}

    def test_the_earlier_training_is_not_superseded(self, tracker, tmp_path):
        events(tmp_path, STEPS, 1)
        first = tracker.one()
        events(tmp_path, STEPS, 2, started=START + 1000)
        assert [result.points_sent for result in tracker.sync()] == [0, 12]
        assert "runbridge.superseded_by" not in tracker.run(first.run_id).tags

    @pytest.mark.parametrize("column", ["fold", "seed", "model"])
    def test_a_column_that_tells_trainings_apart(self, tmp_path, column):
        write_lines(tmp_path / "log.jsonl", [{column: n, **row} for n in (1, 2) for row in rows(STEPS, n)])
        assert [(run.params, list(run.metrics)) for run in bridge.read(tmp_path)] == [
            ({column: n}, ["loss"]) for n in (1, 2)
        ]


def test_tables_of_several_ranks(tmp_path):
    for rank in range(3):
        table(tmp_path / f"log_rank{rank}.csv", STEPS, rank)
    assert points(read_one(tmp_path), "loss") == [(step, loss(step, 0)) for step in STEPS]


def test_a_checkpoint_is_known_by_what_it_holds(tmp_path):
    job = copy_fixture("orbax-mesh", tmp_path / "job")
    for step in (100, 200, 300):
        (job / str(step)).rename(job / f"model_{step:06}")
    assert read_one(tmp_path).metrics["loss"].steps.tolist() == [100, 200, 300]


def test_a_log_at_the_top_of_many_runs_takes_no_weights(tmp_path):
    for seed in range(3):
        events(tmp_path / f"try{seed}", STEPS, seed)
    table(tmp_path / "vgg.csv", STEPS, 7)
    copy_fixture("safetensors-sharded", tmp_path / "llama")
    assert [run.name for run in bridge.read(tmp_path) if run.sharding] == ["llama"]
    assert read_one(FIXTURES / "safetensors-sharded").tags == read_one(tmp_path / "llama").tags


class TestNames:
    def test_as_many_parents_as_it_takes(self, tmp_path):
        for seed, top in enumerate(["cats", "dogs"]):
            events(tmp_path / top / "a/b/c/d/policy", STEPS, seed)
        assert names(tmp_path) == ["cats/a/b/c/d/policy", "dogs/a/b/c/d/policy"]

    def test_a_name_grows_when_a_namesake_arrives(self, tracker, tmp_path):
        events(tmp_path / "cats/policy", STEPS, 1)
        tracker.one()
        events(tmp_path / "dogs/policy", STEPS, 2)
        tracker.sync()
        assert sorted(run.name for run in tracker.runs()) == ["cats/policy", "dogs/policy"]
