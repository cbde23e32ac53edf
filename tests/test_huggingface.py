import json
import math
import os
import shutil

import pytest

import bridge
from bridge.formats.frameworks.huggingface import HuggingFace
from bridge.testing.training import Training
from tests import events
from tests.helpers import FIXTURES, SECRET, expected, history, losses, points, read_one, write, write_state


def as_points(logged):
    """Equal repeats are one point."""
    return {key: list(dict.fromkeys(map(tuple, pairs))) for key, pairs in logged.items()}


@pytest.mark.parametrize(
    "case", ["hf-finished", "hf-finished-v4", "hf-resumed/1-killed", "hf-resumed/2-resumed", "hf-resumed/3-overwritten"]
)
def test_fixtures_give_what_the_trainer_held(case):
    runs, truths = bridge.read(FIXTURES / case, stale_after="never"), expected(case)["runs"]
    assert len(runs) == len(truths)
    for run, truth in zip(runs, truths, strict=True):
        assert run.status == ("finished" if truth["status"] == "finished" else "running")
        assert (run.warnings, run.checkpoint) == ([], truth["checkpoints"][-1])
        assert run.metrics.keys() == truth["metrics"].keys()
        for key, pairs in as_points(truth["metrics"]).items():
            assert [step for step, _ in points(run, key)] == [step for step, _ in pairs]
            assert run.metrics[key].values == pytest.approx([value for _, value in pairs], rel=1e-6)
        for key in ("learning_rate", "seed", "max_steps", "lr_scheduler_type", "report_to"):
            assert run.params[key] == truth["training_args"][key]
        assert run.params["model.vocab_size"] == truth["model_config"]["vocab_size"]
        assert (run.tags["hardware.world_size"], run.tags["global_batch_size"]) == (1, 4)
        assert SECRET not in run.model_dump_json()


def test_a_point_has_the_states_value_and_the_event_files_time():
    run, truth = read_one(FIXTURES / "hf-finished"), expected("hf-finished")["runs"][0]
    assert points(run, "learning_rate") == as_points(truth["metrics"])["learning_rate"]
    assert not run.times_estimated
    assert run.started < run.metrics["loss"].times[0] < run.metrics["loss"].times[-1] < run.ended < run.started + 10


def test_abandoned_points_are_known_and_not_in_the_history():
    run, truth = read_one(FIXTURES / "hf-resumed/2-resumed"), expected("hf-resumed/2-resumed")["runs"][0]
    assert run.abandoned["loss"].values == pytest.approx([value for _, value in truth["abandoned"]["loss"]], rel=1e-6)
    assert "learning_rate" not in run.abandoned


def test_keys_and_settings_are_the_same_before_the_first_checkpoint(tmp_path):
    shutil.copytree(FIXTURES / "hf-finished/runs", tmp_path / "out/runs")
    early, whole = read_one(tmp_path / "out"), read_one(FIXTURES / "hf-finished")
    assert {key: series.chart_key for key, series in early.metrics.items()} == {
        key: series.chart_key for key, series in whole.metrics.items()
    }
    given = early.params.keys() - set(early.derived_params)
    assert len(given) > 100
    assert {key: early.params[key] for key in given} == {key: whole.params[key] for key in given}


def test_closing_totals_stay_apart_from_the_curve():
    metrics = read_one(FIXTURES / "hf-finished").metrics
    assert (metrics["loss"].chart_key, metrics["eval_loss"].chart_key) == ("train/loss", "eval/loss")
    assert (metrics["train_loss"].summary, len(metrics["train_loss"]), len(metrics["loss"])) == (True, 1, 12)


@pytest.mark.parametrize("inner", ["checkpoint-40", "runs", "checkpoint-40/trainer_state.json"])
def test_an_inner_folder_belongs_to_the_same_root(inner):
    assert read_one(FIXTURES / "hf-finished" / inner).path == (FIXTURES / "hf-finished").as_posix()


def test_two_inner_folders_are_one_run():
    run = read_one([FIXTURES / "hf-finished/checkpoint-20", FIXTURES / "hf-finished/checkpoint-40"])
    assert points(run, "loss")[-1][0] == 40


def test_nested_and_odd_values(tmp_path):
    rows = [{"step": 1, "eval_f1": {"macro": 0.5}, "loss": math.nan, "note": "hi", "lr": "1e-3", "none": None}]
    write_state(tmp_path, rows)
    run = read_one(tmp_path)
    assert (points(run, "eval_f1.macro"), points(run, "lr")) == ([(1, 0.5)], [(1, 0.001)])
    assert math.isnan(run.metrics["loss"].values[0])
    assert run.warnings == ["trainer_state.json: left out values that are not numbers, under note"]


def test_the_best_metric_is_a_point_at_its_step(tmp_path):
    write_state(tmp_path, losses(range(1, 5)), best_metric=0.25, best_model_checkpoint="out/checkpoint-2")
    run = read_one(tmp_path)
    assert (points(run, "best_metric"), run.tags["best_checkpoint"]) == ([(2, 0.25)], "out/checkpoint-2")


def test_a_score_is_a_point_at_the_last_step_unless_the_history_has_it(tmp_path):
    write_state(tmp_path, [*losses([1, 2]), {"step": 1, "eval_loss": 0.7}, *losses([3])])
    write(tmp_path / "eval_results.json", {"eval_loss": 0.7, "eval_f1": 0.9})
    write(tmp_path / "all_results.json", {"eval_loss": 0.7, "eval_f1": 0.1, "predict_f1": 0.8})
    found = history(read_one(tmp_path))
    assert (found["eval_loss"], found["eval_f1"], found["predict_f1"]) == ([(1, 0.7)], [(3, 0.9)], [(3, 0.8)])


def test_results_of_an_earlier_end_do_not_follow_a_training_that_went_on(tmp_path):
    training = Training(tmp_path).train(10)
    write(tmp_path / "train_results.json", {"epoch": 1.0, "train_runtime": 5.0})
    training.train(10)
    run = read_one(tmp_path)
    assert (run.status, "train_runtime" in run.metrics) == ("running", False)


def test_results_of_another_tool_make_no_run(tmp_path):
    write(tmp_path / "test_results.json", {"passed": 3})
    with pytest.raises(bridge.UsageError, match="no run found"):
        bridge.read(tmp_path)


@pytest.mark.parametrize("style", [{"indent": 2}, {"indent": 4}, {}, {"separators": ",:"}])
def test_of_many_checkpoints_one_for_each_training_is_parsed(tmp_path, monkeypatch, style):
    first = Training(tmp_path)
    for _ in range(12):
        first.train(150)
    Training(tmp_path, seed=1).train(150).train(150)
    for state in tmp_path.glob("*/trainer_state.json"):
        state.write_text(json.dumps(json.loads(state.read_text()), **style))
    parsed, read = [], HuggingFace.read
    monkeypatch.setattr(HuggingFace, "read", lambda self, file: parsed.append(file.path) or read(self, file))
    runs = bridge.read(tmp_path)
    assert sorted(len(run.metrics["loss"]) for run in runs) == [300, 1800]
    assert sorted(os.path.relpath(path, tmp_path) for path in parsed) == [
        f"checkpoint-{step}/{name}" for step in (1800, 300) for name in ("trainer_state.json", "training_args.bin")
    ]


def test_a_course_that_parts_late_is_told_apart(tmp_path):
    Training(tmp_path).train(500).train(500).resume(500).train(1)
    assert sorted(len(run.metrics["loss"]) for run in bridge.read(tmp_path)) == [501, 1000]


def test_a_new_training_takes_nothing_that_an_earlier_one_left_at_the_top(tmp_path):
    for name in ("training_args.bin", "train_results.json"):
        os.utime(shutil.copy(FIXTURES / "hf-finished" / name, tmp_path), (events.START - 99,) * 2)
    rows = [
        events.trainer_arguments(seed=77),
        events.scalar("train/loss", 5, 1.0),
        events.scalar("train/epoch", 5, 0.1),
    ]
    events.write_events(tmp_path / "runs/Jan01_00-00-00_h", rows)
    run = read_one(tmp_path)
    assert (run.status, run.params["seed"], run.metrics.keys(), len(run.notes)) == ("running", 77, {"loss", "epoch"}, 2)


@pytest.mark.parametrize("saved_since", [True, False])
def test_a_resume_with_a_changed_setting_is_one_run(tmp_path, saved_since):
    def log(name, steps, scale, started, **arguments):
        scalars = [events.scalar("train/loss", step, scale / step, started + step) for step in steps]
        events.write_events(tmp_path / "runs" / name, [events.trainer_arguments(**arguments), *scalars], started)

    log("Jan01_00-00-00_h", [1, 2, 3], 1, events.START, max_steps=4)
    log("Jan02_00-00-00_h", [3, 4, 5], 2, events.START + 100, max_steps=5)
    rows = losses([1, 2]) + losses([3, 4, 5], 2) * saved_since
    write_state(tmp_path / f"checkpoint-{len(rows)}", rows)
    run = read_one(tmp_path)
    assert (run.params["max_steps"], run.abandoned["loss"].steps.tolist(), len(run.metrics["loss"])) == (5, [3], 5)


def test_the_order_of_target_modules_means_nothing(tmp_path):
    write_state(tmp_path, losses([1]))
    write(tmp_path / "adapter_config.json", {"target_modules": ["v", "q"], "base_model_name_or_path": "org/base"})
    run = read_one(tmp_path)
    assert (run.params["peft.target_modules"], run.tags["base_model"]) == (["q", "v"], "org/base")


def test_a_model_saved_into_a_subfolder_is_part_of_the_run(tmp_path):
    write_state(tmp_path, losses([1]))
    shutil.copytree(FIXTURES / "safetensors-sharded", tmp_path / "merged")
    assert read_one(tmp_path).tags["sharding.arrays"] == 20


@pytest.mark.parametrize(
    ("folder", "arguments", "name"),
    [
        ("bert/outputs/sft", {}, "bert/outputs/sft"),
        ("bert", {"run_name": "output"}, "bert"),
        ("bert", {"run_name": "lr sweep"}, "lr sweep"),
    ],
)
def test_names(tmp_path, folder, arguments, name):
    Training(tmp_path / folder, **arguments).train(1)
    assert read_one(tmp_path).name == name


def test_a_pasted_state_is_known_by_its_content(tmp_path):
    state = json.dumps({"global_step": 2, "log_history": losses([1, 2])}, indent=2)
    write(tmp_path / "notes.txt", f"my run\n\n```\n{state}\n```\n")
    assert points(read_one(tmp_path), "loss") == [(1, 1.0), (2, 0.5)]
